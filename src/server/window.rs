//! A fetch's batch window: a batch that is not full waits for more records.
//!
//! The batch is kept in flight, so that only its own shard waits. It is then put back, and the shard's
//! next batch has all that has come meanwhile.

use std::collections::HashSet;
use std::time::Duration;

use fanlog_storage::{ShardId, Timestamp};
use tokio::task::JoinSet;

use super::limits::BATCH_BYTES;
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
    pub async fn next(&mut self, cursor: &mut Cursor, window: Window) -> Result<Option<Batch>> {
        while let Some(batch) = cursor.take(window.records).await? {
            if let Some(batch) = self.admit(batch, window) {
                return Ok(Some(batch));
            }
        }
        Ok(None)
    }

    /// Gives the batch back to the caller if it is to be delivered now.
    fn admit(&mut self, batch: Batch, window: Window) -> Option<Batch> {
        if self.waited.remove(&batch.claim.shard) || window.time.is_zero() {
            return Some(batch);
        }
        let is_full = batch.len() >= window.records || batch.slice.size() >= BATCH_BYTES / 2;
        let age = Timestamp::now().since(batch.slice.record(0).arrival());
        if is_full || age >= window.time {
            return Some(batch);
        }
        self.waited.insert(batch.claim.shard.clone());
        while self.timers.try_join_next().is_some() {}
        self.timers.spawn(async move {
            let generation = &batch.claim.generation;
            tokio::select! {
                () = tokio::time::sleep(window.time - age) => {}
                () = generation.draining.wait() => {}
                () = generation.void.wait() => {}
            }
            batch.put_back();
        });
        None
    }
}
