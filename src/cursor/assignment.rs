//! Which shards a cursor may read here, and what becomes of its batches when that changes.

use std::fmt::Debug;

use fanlog_storage::{CursorName, ShardId};
use tokio::sync::SetOnce;
use tokio_util::task::TaskTracker;

/// By default a cursor has every shard, for good.
pub(crate) trait Assignment: Debug + Send + Sync {
    fn includes(&self, _: &CursorName, _: &ShardId) -> bool {
        true
    }

    /// Whether records may be handed on at this instant. If not, every shard is about to be revoked.
    fn is_valid(&self) -> bool {
        true
    }

    /// Whether a shard is included only once the cursor has finished its parents.
    fn puts_parents_first(&self) -> bool {
        false
    }

    /// Whether a shard can be revoked, and read on from its checkpoint with another log.
    fn is_revocable(&self) -> bool {
        false
    }
}

#[derive(Debug)]
pub(super) struct Everything;

impl Assignment for Everything {}

/// As in Kafka: it lasts until the cursor is moved in the shard, or the shard is revoked. Batches of
/// an earlier generation are void, and acknowledging them has no effect.
#[derive(Debug, Default)]
pub(crate) struct Generation {
    /// Asks whoever has records to finish them, and to start on no more.
    pub draining: SetOnce<()>,
    pub void: SetOnce<()>,
    /// Counts the claims on the shard: each batch and receipt has one, and so has a processor.
    pub(super) claims: TaskTracker,
}

impl Generation {
    pub(super) fn drain(&self) {
        let _ = self.draining.set(());
    }

    pub(super) fn end(&self) {
        let _ = self.void.set(());
        self.drain();
    }
}
