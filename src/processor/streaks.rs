//! Counting a lane's failures that cost no record an attempt, so that its delays still grow.

use std::time::Duration;

use tokio::time::Instant;

#[derive(Debug, Default)]
pub(super) struct Streaks {
    /// Calls in a row that never reached the handler.
    pub unsent: u32,
    /// Tries in a row to keep a dead letter.
    pub unkept: u32,
    /// Failures that are no record's, such as at the shard's end, and when the last was.
    faults: Option<(u32, Instant)>,
}

impl Streaks {
    pub fn has_faults(&self) -> bool {
        self.faults.is_some()
    }

    /// Gives the fault's number in its streak. Pending records come again after each fault, and
    /// succeed, so a success ends no streak. Only a `calm` with no fault does.
    pub fn count_fault(&mut self, calm: Duration) -> u32 {
        let recent = self.faults.filter(|(_, last)| last.elapsed() < calm);
        let count = recent.map_or(1, |(count, _)| count.saturating_add(1));
        self.faults = Some((count, Instant::now()));
        count
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_streak_of_faults_ends_only_after_a_calm() {
        let (mut streaks, calm) = (Streaks::default(), Duration::from_secs(60));
        let mut counts = Vec::new();
        for seconds in [0, 59, 59, 60, 1] {
            tokio::time::advance(Duration::from_secs(seconds)).await;
            counts.push(streaks.count_fault(calm));
        }
        assert_eq!(counts, [1, 2, 3, 1, 2]);
    }
}
