//! Logging the requests that are refused, without letting their senders fill the log.

use std::fmt::Display;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

const PERIOD: Duration = Duration::from_secs(60);
const LINES_IN_A_PERIOD: u32 = 10;

#[derive(Debug, Default)]
pub(super) struct Refusals(Mutex<Period>);

#[derive(Debug, Default)]
struct Period {
    began: Option<Instant>,
    lines: u32,
    /// How many have gone without a line since the last.
    unlogged: u64,
}

impl Refusals {
    pub fn note(&self, address: &str, what: &str, why: impl Display) {
        if let Some(unlogged) = self.take_line() {
            let unlogged = (unlogged > 0).then_some(unlogged);
            tracing::warn!(%address, unlogged, "refused {what}: {why}");
        }
    }

    /// If a line may be logged, gives how many refusals before it were not.
    fn take_line(&self) -> Option<u64> {
        let period = &mut *self.0.lock();
        if period.began.is_none_or(|began| began.elapsed() >= PERIOD) {
            (period.began, period.lines) = (Some(Instant::now()), 0);
        }
        if period.lines == LINES_IN_A_PERIOD {
            period.unlogged += 1;
            return None;
        }
        period.lines += 1;
        Some(std::mem::take(&mut period.unlogged))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn ten_a_minute_are_logged_and_the_next_line_counts_the_rest() {
        let refusals = Refusals::default();
        assert_eq!((0..25).filter_map(|_| refusals.take_line()).count(), 10);
        tokio::time::advance(PERIOD).await;
        assert_eq!([refusals.take_line(), refusals.take_line()], [Some(15), Some(0)]);
    }
}
