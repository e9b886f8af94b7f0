//! A cursor's failures in each shard. They are kept in its entry, and so outlive its holder: a pull
//! client that fails often closes the cursor, and a reload starts a processor again.

use std::collections::BTreeMap;
use std::sync::Arc;

use fanlog_storage::{LogPosition, ShardId};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

use super::failures::{Failures, Span};
use crate::Stall;
use crate::reader::Group;

#[derive(Debug, Default)]
pub(crate) struct FailuresByShard {
    /// Only the shards that have anything to remember.
    shards: Mutex<BTreeMap<ShardId, ShardFailures>>,
    changed: watch::Sender<()>,
}

#[derive(Debug, Default)]
pub(crate) struct ShardFailures {
    pub failures: Failures,
    pub returned: Option<Returned>,
    /// The checkpoint's index when a processor last left records here.
    left_at: u64,
}

/// The records that a pull client gave back last.
#[derive(Clone, Debug)]
pub(crate) struct Returned {
    pub stall: Stall,
    /// Whether status shows the stall. Any batch can come back once.
    pub is_stuck: bool,
    /// When they may be delivered again.
    pub retry_at: Instant,
    pub span: Span,
    /// How to read the records again.
    pub from: LogPosition,
    pub readers: Arc<Group>,
    /// Where the cursor was, which is before `from` if batches were released.
    pub acked: LogPosition,
}

impl Returned {
    /// Whether a cursor that is now at `position` has neither gone back nor passed the first record.
    pub fn holds_up(&self, position: &LogPosition) -> bool {
        let done = position.mark.clone().map(|mark| (mark.sequence, mark.done.unwrap_or(u32::MAX)));
        (self.acked.index..=self.from.index).contains(&position.index)
            && done.as_ref() <= Some(&self.span.first)
    }
}

impl ShardFailures {
    pub fn stuck(&self) -> Option<&Returned> {
        self.returned.as_ref().filter(|returned| returned.is_stuck)
    }

    fn is_empty(&self) -> bool {
        self.failures.is_empty() && self.returned.is_none()
    }
}

impl FailuresByShard {
    pub fn read<T>(&self, read: impl FnOnce(&BTreeMap<ShardId, ShardFailures>) -> T) -> T {
        read(&self.shards.lock())
    }

    pub fn change<T>(&self, id: &ShardId, change: impl FnOnce(&mut ShardFailures) -> T) -> T {
        let mut shards = self.shards.lock();
        let remembered = shards.remove(id);
        let had_any = remembered.is_some();
        let mut shard = remembered.unwrap_or_default();
        let result = change(&mut shard);
        if had_any || !shard.is_empty() {
            self.changed.send_replace(());
        }
        if !shard.is_empty() {
            shards.insert(id.clone(), shard);
        }
        result
    }

    /// Forgets the shards for which `keep` says no.
    pub fn retain(&self, mut keep: impl FnMut(&ShardId, &ShardFailures) -> bool) {
        let mut shards = self.shards.lock();
        if shards.extract_if(.., |id, shard| !keep(id, shard)).count() > 0 {
            self.changed.send_replace(());
        }
    }

    pub fn subscribe(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    /// Keeps, for the shard's next lanes, the records that a lane has given up while earlier ones
    /// were unfinished. The checkpoint is at `index`, and so has not passed them.
    pub fn leave(&self, id: &ShardId, index: u64, lane: &Failures) {
        self.change(id, |shard| {
            shard.failures.inherit(lane);
            shard.left_at = shard.left_at.max(index);
        });
    }

    /// What new lanes start with, given that the checkpoint is now at `index`. If another worker has
    /// moved the cursor back meanwhile, the handler gets those records like any others.
    pub fn take(&self, id: &ShardId, index: u64) -> Failures {
        let left = self.change(id, std::mem::take);
        let mut failures = Failures::default();
        if left.left_at <= index {
            failures.inherit(&left.failures);
        }
        failures
    }
}
