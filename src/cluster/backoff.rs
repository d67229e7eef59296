//! The loop that controllers share: run a pass, then wait for a change or back off.
//!
//! Invariant: after a pass that failed, no event brings the next one before its back-off is over.

use std::time::Duration;

use tokio::time::{Instant, sleep_until, timeout};

use super::{
    delays::Delays,
    error::{code, describe},
};
use crate::metrics::METRICS;

/// A request to an API server that went away in silence would otherwise hang for minutes.
const PASS: Duration = Duration::from_secs(60);
/// More conflicts than this in a row are no race, but something that stands in the way.
const RACES: u32 = 10;
const AFTER_RACE: Duration = Duration::from_millis(20);

/// Why a pass failed. It is logged and counted, and the pass is tried again.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ReconcileError {
    #[error("{}", describe(.0))]
    Api(#[from] kube::Error),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error("{0}")]
    Other(String),
}

impl ReconcileError {
    pub fn other(error: impl ToString) -> Self {
        Self::Other(error.to_string())
    }

    /// Someone else wrote first, which is no fault.
    fn is_conflict(&self) -> bool {
        matches!(self, Self::Api(error) if code(error) == Some(409))
    }
}

/// Counts, bounds and logs the passes of one controller, and spaces out those that fail.
#[derive(Debug)]
pub(crate) struct Backoff {
    name: &'static str,
    delays: Delays,
    conflicts: u32,
    /// Set by a pass that failed, until it has been waited out.
    retry_at: Option<Instant>,
}

impl Backoff {
    pub fn new(name: &'static str) -> Self {
        drop(METRICS.reconcile_errors.get_or_create(&[("controller", name)]));
        let delays = Delays::new(Duration::from_millis(100), Duration::from_secs(3));
        Self { name, delays, conflicts: 0, retry_at: None }
    }

    /// The pass's result, unless it failed.
    pub async fn run<T>(&mut self, pass: impl Future<Output = Result<T, ReconcileError>>) -> Option<T> {
        METRICS.reconciles.get_or_create(&[("controller", self.name)]).inc();
        self.attempt(pass).await
    }

    /// As [`Self::run`], for a part of a pass. It counts only if it fails.
    pub async fn attempt<T>(&mut self, pass: impl Future<Output = Result<T, ReconcileError>>) -> Option<T> {
        let delay = match timeout(PASS, pass).await.unwrap_or_else(|_| Err(ReconcileError::other("timed out"))) {
            Ok(value) => {
                self.delays.reset();
                self.conflicts = 0;
                self.retry_at = None;
                return Some(value);
            }
            Err(error) if error.is_conflict() && self.conflicts < RACES => {
                self.conflicts += 1;
                AFTER_RACE
            }
            Err(error) => {
                METRICS.reconcile_errors.get_or_create(&[("controller", self.name)]).inc();
                tracing::warn!(controller = self.name, error = error.to_string(), "a pass failed; trying again");
                self.delays.next()
            }
        };
        self.retry_at = Some(Instant::now() + delay);
        None
    }

    /// Waits for `least`, and then for `change`, or until the next pass is due: in `due`, if there is
    /// one, or at the end of the back-off.
    pub async fn wait<C>(
        &mut self,
        least: Duration,
        due: Option<Duration>,
        change: impl Future<Output = C>,
    ) -> Option<C> {
        let earliest = Instant::now() + least;
        let retry_at = self.retry_at.take();
        sleep_until(retry_at.map_or(earliest, |retry_at| retry_at.max(earliest))).await;
        match retry_at.map(|_| Duration::ZERO).or(due) {
            Some(most) => timeout(most, change).await.ok(),
            None => Some(change.await),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use kube::core::Status;

    use super::*;

    fn refusal(code: u16) -> Result<(), ReconcileError> {
        Err(kube::Error::Api(Status::failure("no", "No").with_code(code).boxed()).into())
    }

    async fn wait_after(backoff: &mut Backoff, result: Result<(), ReconcileError>, change: impl Future) -> Duration {
        backoff.run(ready(result)).await;
        let started = Instant::now();
        backoff.wait(Duration::ZERO, Some(PASS), change).await;
        started.elapsed()
    }

    #[tokio::test(start_paused = true)]
    async fn events_do_not_shorten_a_back_off_and_their_absence_does_not_lengthen_it() {
        let backoff = &mut Backoff::new("test");
        let first = Duration::from_millis(50)..=Duration::from_millis(102);
        assert!(first.contains(&wait_after(backoff, refusal(500), ready(())).await));
        assert_eq!(wait_after(backoff, Ok(()), ready(())).await, Duration::ZERO);
        assert!(first.contains(&wait_after(backoff, refusal(500), pending::<()>()).await));
        assert_eq!(wait_after(backoff, Ok(()), pending::<()>()).await, PASS);
    }

    #[tokio::test(start_paused = true)]
    async fn a_conflict_that_will_not_go_is_backed_off_too() {
        let backoff = &mut Backoff::new("test");
        for _ in 0..RACES {
            assert_eq!(wait_after(backoff, refusal(409), ready(())).await, AFTER_RACE);
        }
        assert!(wait_after(backoff, refusal(409), ready(())).await > 2 * AFTER_RACE);
    }
}
