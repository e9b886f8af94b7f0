//! Spacing deliveries out to a limit on records a second.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep_until};

/// Time lost up to this is made good, or the timer's coarseness would lower the rate.
const SLACK: Duration = Duration::from_millis(10);

/// The last delivery. The next is worked out from the limit of the moment, so a change holds at once.
#[derive(Debug, Default)]
pub(crate) struct Pace(Option<(Instant, usize)>);

impl Pace {
    /// A delivery has at most a second's worth of records.
    pub fn longest(per_second: Option<f64>) -> usize {
        per_second.map_or(usize::MAX, |limit| (limit as usize).max(1))
    }

    fn free(&self, per_second: f64) -> Option<Instant> {
        let (at, records) = self.0?;
        let records = records.min(Self::longest(Some(per_second)));
        Some(at + Duration::from_secs_f64(records as f64 / per_second))
    }

    /// When the next delivery may start, unless it may now.
    pub fn due(&self, per_second: f64, now: Instant) -> Option<Instant> {
        self.free(per_second).filter(|&free| free > now)
    }

    pub fn spend(&mut self, records: usize, per_second: f64, now: Instant) {
        let start = self.free(per_second).max(now.checked_sub(SLACK));
        self.0 = Some((start.unwrap_or(now).min(now), records));
    }
}

/// A pace for a cursor that is polled.
#[derive(Debug, Default)]
pub(crate) struct Throttle {
    pub pace: Pace,
    timer: Option<Pin<Box<Sleep>>>,
}

impl Throttle {
    pub fn poll(&mut self, cx: &mut Context<'_>, per_second: f64) -> Poll<()> {
        if let Some(due) = self.pace.due(per_second, Instant::now()) {
            ready!(self.timer.insert(Box::pin(sleep_until(due))).as_mut().poll(cx));
        }
        Poll::Ready(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_limit_holds_at_once_and_idleness_earns_nothing() {
        let (mut pace, now) = (Pace::default(), Instant::now());
        let wait =
            |pace: &Pace, limit, at| pace.due(limit, at).map(|due| (due - at + SLACK).as_millis());
        assert_eq!(wait(&pace, 100.0, now), None);
        pace.spend(50, 100.0, now);
        let waits = [100.0, 1000.0, 1.0, 0.25].map(|limit| wait(&pace, limit, now));
        assert_eq!(waits, [500, 50, 1000, 4000].map(Some));

        let later = now + Duration::from_secs(60);
        pace.spend(100, 100.0, later);
        assert_eq!(wait(&pace, 100.0, later), Some(1000));
    }
}
