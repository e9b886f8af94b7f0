//! Noticing that Kinesis's retention has overtaken a running subscription or poller, which then
//! goes on at the trim horizon without a word.

use std::time::Duration;

use fanlog_storage::{SequenceNumber, ShardId, Timestamp};

use super::Ingest;
use crate::aws::{Cause, RetryDelays};
use crate::budget::Pool;
use crate::kinesis::{Poller, Start};

/// Records that follow each other this closely, well past the horizon, have had none between them.
const STEP: Duration = Duration::from_secs(1);
const TRIES: u32 = 3;

/// Whether records may have been dropped between the time up to which the log has a shard, and
/// that at which a page goes on. Kinesis trims late, and pages wait in buffers, so records from
/// past the horizon can still come.
pub(super) fn may_have_skipped(
    whole_until: Timestamp,
    next: Timestamp,
    horizon: Timestamp,
) -> bool {
    whole_until < horizon.min(next) && (next + STEP >= horizon || next.since(whole_until) > STEP)
}

impl Ingest {
    /// Whether Kinesis is seen to have this record, and so all that followed it.
    pub(super) async fn still_holds(&self, shard: &ShardId, number: &SequenceNumber) -> bool {
        let mut backoff = RetryDelays::new(self.api.timing.takeover_window);
        for _ in 0..TRIES {
            // The caller has a page's memory, so this must not wait for more of the same.
            let poller = Poller::new(self.api.clone(), shard.clone(), Pool::new(1));
            match poller.first_from(&Start::At(number.clone())).await {
                Ok(first) => return first.is_some_and(|(first, _)| first == *number),
                Err(failure) if !matches!(failure.cause, Cause::Transient | Cause::Throttled) => {
                    break;
                }
                Err(failure) => tokio::time::sleep(backoff.after(failure.cause) / 4).await,
            }
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_step_from_past_the_horizon_that_jumps_or_ends_at_it_is_in_doubt() {
        let doubt = |from: u64, to: u64| may_have_skipped(from.into(), to.into(), 60_000.into());
        assert!(doubt(0, 60_000) && doubt(0, 30_000) && doubt(59_700, 59_900) && doubt(0, 1 << 30));
        assert!(!doubt(60_000, 1 << 30) && !doubt(0, 500) && !doubt(59_900, 59_900));
    }
}
