//! Keeps controllers running: a pass that fails is tried again, and a panic is a restart.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::PassError;
use crate::{
    cluster::{self, Backoff},
    metrics::METRICS,
};

/// A request to an API server that went away in silence would otherwise hang for minutes.
const PASS: Duration = Duration::from_secs(60);

/// Runs a controller in a task of its own, and starts it again whenever it ends or panics.
pub(crate) async fn supervise<F: Future<Output = ()> + Send + 'static>(name: &'static str, start: impl Fn() -> F) {
    let mut backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(30));
    loop {
        let error = cluster::spawn(start()).await.err().map(|error| error.to_string());
        METRICS.reconcile_errors.get_or_create(&[("controller", name)]).inc();
        tracing::error!(controller = name, error, "the controller stopped; restarting it");
        sleep(backoff.next()).await;
    }
}

/// Counts, bounds and logs the passes of one controller, and spaces out those that fail.
#[derive(Clone, Debug)]
pub(super) struct Passes {
    name: &'static str,
    backoff: Backoff,
}

impl Passes {
    pub fn new(name: &'static str) -> Self {
        Self::with_ceiling(name, Duration::from_secs(3))
    }

    pub fn with_ceiling(name: &'static str, ceiling: Duration) -> Self {
        drop(METRICS.reconcile_errors.get_or_create(&[("controller", name)]));
        Self { name, backoff: Backoff::new(Duration::from_millis(100), ceiling) }
    }

    /// The pass's result, or how long to wait before the next try.
    pub async fn run<T>(&mut self, pass: impl Future<Output = Result<T, PassError>>) -> Result<T, Duration> {
        METRICS.reconciles.get_or_create(&[("controller", self.name)]).inc();
        match timeout(PASS, pass).await.unwrap_or_else(|_| Err(PassError::other("timed out"))) {
            Ok(value) => {
                self.backoff.reset();
                Ok(value)
            }
            Err(error) if error.is_conflict() => Err(Duration::from_millis(20)),
            Err(error) => {
                METRICS.reconcile_errors.get_or_create(&[("controller", self.name)]).inc();
                tracing::warn!(controller = self.name, error = error.to_string(), "a pass failed; trying again");
                Err(self.backoff.next())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::mpsc;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_controller_that_panics_is_started_again() {
        let (started, mut starts) = mpsc::unbounded_channel();
        let _supervisor = cluster::spawn(supervise("test", move || {
            let started = started.clone();
            async move {
                started.send(()).unwrap();
                panic!("a bug");
            }
        }));
        for _ in 0..3 {
            assert_eq!(timeout(Duration::from_secs(60), starts.recv()).await, Ok(Some(())));
        }
    }
}
