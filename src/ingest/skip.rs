//! Starting a shard at a time, for a fleet whose leading cursor was moved there.
//!
//! The log can leave out only what ends in a known record, so one is looked for first. Cursors that
//! want earlier records refetch them.

use std::time::Duration;

use fanlog_storage::{SequenceNumber, ShardId, Timestamp};

use super::Ingest;
use crate::Result;
use crate::aws::{CallError, RetryDelays};
use crate::kinesis::{Poller, Start};

/// After this many failures the shard is read from where the log stops, which only takes longer.
const TRIES: u32 = 3;

/// The search ends at a record that others follow for no longer than this.
const NEAR: Duration = Duration::from_secs(4);

impl Ingest {
    /// Leaves out the shard's records before the time from which it is wanted, if there is one.
    pub(super) async fn skip_ahead(&self, shard: &ShardId) -> Result<()> {
        let Some(time) = self.assignment.wanted_from.lock().get(shard).copied() else {
            return Ok(());
        };
        let (floor, highest) = self.log.state(|state| {
            let tip = state.shards.get(shard).map(|it| it.tip.clone()).unwrap_or_default();
            let origin = state.stream.created.max(state.stream.start.unwrap_or_default());
            (tip.latest.max(origin).max(Timestamp::now() - state.retention), tip.highest)
        });
        let mut backoff = RetryDelays::new(self.api.timing.takeover_window);
        for _ in 0..TRIES {
            match self.record_near(shard, time, floor).await {
                Ok(Some((last, arrival))) if Some(&last) > highest.as_ref() => {
                    self.log.skip(shard, last, arrival)?;
                    break;
                }
                Ok(_) => break,
                Err(failure) => {
                    tracing::warn!(%shard, "cannot find where to start: {failure}");
                    tokio::time::sleep(backoff.after(failure.cause)).await;
                }
            }
        }
        self.assignment.wanted_from.lock().remove(shard);
        Ok(())
    }

    /// One of the last records before `time`, if there is one after `floor`.
    async fn record_near(
        &self,
        shard: &ShardId,
        time: Timestamp,
        floor: Timestamp,
    ) -> Result<Option<(SequenceNumber, Timestamp)>, CallError> {
        let first_from = async |from, until| {
            let poller = Poller::new(self.api.clone(), shard.clone(), self.memory.clone());
            let first =
                poller.first_older_than(Timestamp::now().since(until), &Start::Time(from)).await;
            first.map(|first| first.filter(|(_, arrival)| *arrival < time))
        };
        // Most often the shard is younger than the time, and one look shows that.
        let Some(mut found) = (if floor < time { first_from(floor, time).await? } else { None })
        else {
            return Ok(None);
        };
        // A busy shard has a record within the first few steps back. In one that was closed or fell
        // quiet long ago, halving then finds the last records.
        let (mut none_from, mut step) = (time, NEAR);
        while none_from.since(found.1) > NEAR {
            let from = none_from - step.min(none_from.since(found.1) / 2);
            match first_from(from, none_from).await? {
                Some(later) if later.1 > found.1 => found = later,
                _ => none_from = from,
            }
            step = step.saturating_mul(4);
        }
        Ok(Some(found))
    }
}
