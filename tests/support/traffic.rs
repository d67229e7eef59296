//! Good and bad requests that stream in while something is done to the server.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use serde_json::json;

use super::{Cluster, equal, pod, privileged};

/// Sends a request, and fails unless it gets the right verdict.
pub type Call = fn(&Cluster) -> Result<(), String>;

pub fn good_pod(cluster: &Cluster) -> Result<(), String> {
    let stored = cluster.dry_run(&pod("default", "p", json!({}))).map_err(|refusal| refusal.message)?;
    equal(&stored["spec"]["automountServiceAccountToken"], &json!(false))
}

pub fn bad_pod(cluster: &Cluster) -> Result<(), String> {
    cluster.refusal(&pod("default", "p", privileged())).is("InvalidSpec", "privileged")
}

pub struct Traffic {
    stop: Arc<AtomicBool>,
    senders: Vec<JoinHandle<Vec<Result<(), String>>>>,
}

impl Traffic {
    /// Repeats each call on a thread of its own.
    pub fn start(cluster: &Arc<Cluster>, pause: Duration, calls: &[Call]) -> Self {
        let stop = Arc::<AtomicBool>::default();
        let sender = |&call: &Call| {
            let cluster = cluster.clone();
            let stop = stop.clone();
            thread::spawn(move || {
                let mut results = Vec::new();
                while !stop.load(Ordering::Relaxed) {
                    results.push(call(&cluster));
                    thread::sleep(pause);
                }
                results
            })
        };
        Self { senders: calls.iter().map(sender).collect(), stop }
    }

    /// Stops. Each call must have been made `at_least` times. Returns how many were made in all.
    #[track_caller]
    pub fn assert_flawless(mut self, at_least: usize) -> usize {
        self.stop.store(true, Ordering::Relaxed);
        let results: Vec<_> = self.senders.drain(..).map(|sender| sender.join().unwrap()).collect();
        let sent: Vec<_> = results.iter().map(Vec::len).collect();
        let wrong: Vec<_> = results.into_iter().flatten().filter_map(Result::err).collect();
        assert!(wrong.is_empty() && sent.iter().all(|&count| count >= at_least), "of {sent:?}: {wrong:#?}");
        sent.iter().sum()
    }
}

impl Drop for Traffic {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
    }
}
