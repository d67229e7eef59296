//! Delays that double up to a ceiling, with jitter so that replicas fall out of step.

use std::time::Duration;

#[derive(Clone, Debug)]
pub(crate) struct Delays {
    first: Duration,
    ceiling: Duration,
    failures: u32,
}

impl Delays {
    pub const fn new(first: Duration, ceiling: Duration) -> Self {
        Self { first, ceiling, failures: 0 }
    }

    pub fn next(&mut self) -> Duration {
        let delay = self.first.saturating_mul(1 << self.failures.min(20)).min(self.ceiling);
        self.failures = self.failures.saturating_add(1);
        delay.mul_f64(0.5 + fastrand::f64() / 2.0)
    }

    pub fn reset(&mut self) {
        self.failures = 0;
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
