//! Delays that double while something keeps failing.

use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Backoff {
    pub first: Duration,
    pub longest: Duration,
}

impl Backoff {
    /// The delay after so many failures in a row.
    pub fn after(self, failures: u32) -> Duration {
        let doublings = failures.saturating_sub(1);
        self.first.saturating_mul(2_u32.saturating_pow(doublings)).min(self.longest)
    }

    /// The same, less up to half, so that those who failed together do not try again together.
    pub fn jittered(self, failures: u32) -> Duration {
        self.after(failures).mul_f64(0.5 + fastrand::f64() / 2.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BACKOFF: Backoff =
        Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(5) };

    #[test]
    fn a_delay_doubles_up_to_the_longest() {
        assert_eq!(
            [1, 2, 3, 4, u32::MAX].map(|failures| BACKOFF.after(failures).as_secs()),
            [1, 2, 4, 5, 5]
        );
    }

    #[test]
    fn jitter_takes_off_at_most_half() {
        assert!((0..100).all(|_| (2.0..=4.0).contains(&BACKOFF.jittered(3).as_secs_f64())));
    }
}
