//! Keeps controllers running: a panic is a restart.

use std::time::Duration;

use futures::future::BoxFuture;
use tokio::time::sleep;

use crate::{cluster, cluster::Delays, metrics::METRICS};

/// Runs a controller in a task of its own, and starts it again whenever it ends or panics.
pub(super) async fn supervise<F: Future<Output = ()> + Send + 'static>(name: &'static str, start: impl Fn() -> F) {
    let mut delays = Delays::new(Duration::from_millis(500), Duration::from_secs(30));
    loop {
        let error = cluster::spawn(start()).await.err().map(|error| error.to_string());
        METRICS.reconcile_errors.get_or_create(&[("controller", name)]).inc();
        tracing::error!(controller = name, error, "the controller stopped; restarting it");
        sleep(delays.next()).await;
    }
}

/// As [`supervise`], for a controller that each start takes a copy of.
pub(crate) fn supervised<C, F>(name: &'static str, controller: C, run: fn(C) -> F) -> BoxFuture<'static, ()>
where
    C: Clone + Send + 'static,
    F: Future<Output = ()> + Send + 'static,
{
    Box::pin(supervise(name, move || run(controller.clone())))
}

#[cfg(test)]
mod tests {
    use tokio::{sync::mpsc, time::timeout};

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
