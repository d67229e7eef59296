//! Delays that double up to a ceiling, with jitter so that replicas fall out of step.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

#[derive(Debug)]
pub(crate) struct Delays {
    policy: ExponentialBuilder,
    current: ExponentialBackoff,
}

impl Delays {
    /// backon's jitter can double a delay, so it is given half of each bound.
    pub fn new(first: Duration, ceiling: Duration) -> Self {
        let policy = ExponentialBuilder::new().with_min_delay(first / 2).with_max_delay(ceiling / 2);
        let policy = policy.with_jitter().without_max_times();
        Self { policy, current: policy.build() }
    }

    pub fn next(&mut self) -> Duration {
        self.current.next().unwrap_or_default()
    }

    pub fn reset(&mut self) {
        self.current = self.policy.build();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn backoff_doubles_to_its_ceiling_and_starts_over() {
        let mut delays = Delays::new(Duration::from_secs(2), Duration::from_secs(8));
        for most in [2, 4, 8, 8, 8] {
            assert!((most / 2..=most).contains(&delays.next().as_secs()));
        }
        delays.reset();
        assert!(delays.next() <= Duration::from_secs(2));
    }
}
