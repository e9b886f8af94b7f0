//! Batches that wait before a fetch gets them: for more records during a batch window, or because they
//! keep coming back.
//!
//! The batch is kept in flight, so that only its own shard waits. It is then put back, and the shard's
//! next batch has all that has come meanwhile.

use std::collections::HashSet;
use std::time::Duration;

use fanlog_storage::{ShardId, Timestamp};
use tokio::task::JoinSet;

use super::limits::BATCH_BYTES;
use crate::processor::Pulled;
use crate::{Batch, Cursor, Result};

/// What a fetch waits for.
#[derive(Clone, Copy, Debug)]
pub(super) struct Window {
    /// How old a batch's first record may get.
    pub time: Duration,
    /// A batch with this many records is full.
    pub records: usize,
}

#[derive(Debug, Default)]
pub(super) struct Gathering {
    /// The shards that have waited for their next batch. None waits twice, whatever the clocks say.
    waited: HashSet<ShardId>,
    /// Dropping these frees the batches.
    timers: JoinSet<()>,
}

impl Gathering {
    /// The cursor's next batch that is to be delivered. It is cancel-safe.
    pub async fn next(
        &mut self,
        cursor: &mut Cursor,
        window: Window,
        pulled: &Pulled,
    ) -> Result<Option<Batch>> {
        while let Some(batch) = cursor.take(window.records).await? {
            let rest = Some(pulled.rest_of(&batch)).filter(|rest| !rest.is_zero());
            match rest.or_else(|| self.time_to_fill(&batch, window)) {
                Some(time) => self.keep_for(time, batch),
                None => return Ok(Some(batch)),
            }
        }
        Ok(None)
    }

    /// `None` if the batch is to be delivered now.
    fn time_to_fill(&mut self, batch: &Batch, window: Window) -> Option<Duration> {
        if self.waited.remove(&batch.claim.shard) || window.time.is_zero() {
            return None;
        }
        let is_full = batch.len() >= window.records || batch.slice.size() >= BATCH_BYTES / 2;
        let age = Timestamp::now().since(batch.slice.record(0).arrival());
        if is_full || age >= window.time {
            return None;
        }
        self.waited.insert(batch.claim.shard.clone());
        Some(window.time - age)
    }

    fn keep_for(&mut self, time: Duration, batch: Batch) {
        while self.timers.try_join_next().is_some() {}
        self.timers.spawn(async move {
            let generation = &batch.claim.generation;
            tokio::select! {
                () = tokio::time::sleep(time) => {}
                () = generation.draining.wait() => {}
                () = generation.void.wait() => {}
            }
            batch.put_back();
        });
    }
}
