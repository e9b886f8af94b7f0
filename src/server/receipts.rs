//! The batches that a client has released, and is to acknowledge later.
//!
//! A client acknowledges each batch by itself, in any order, but a shard has only one checkpoint.
//! So the checkpoint stops at the first batch that is not acknowledged, and later
//! acknowledgements wait here behind that one.

use std::collections::{HashMap, VecDeque};

use fanlog_storage::ShardId;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::limits::RELEASED_BATCHES;
use super::problem::{ApiError, Reply};
use crate::{Batch, Receipt};

/// Each shard's receipts, in the order of delivery. The first of each is not acknowledged.
#[derive(Debug)]
pub(super) struct Receipts {
    shards: HashMap<ShardId, VecDeque<Entry>>,
    /// The cursor's users, among which each receipt counts.
    users: TaskTracker,
}

#[derive(Debug)]
struct Entry {
    receipt: Receipt,
    /// The batch's id, until the client acknowledges it.
    awaited: Option<String>,
    _counted: TaskTrackerToken,
}

impl Entry {
    fn awaits(&self, id: &str) -> bool {
        self.awaited.as_deref() == Some(id)
    }
}

/// What acknowledging a released batch came to.
pub(super) enum Acked {
    Done,
    Void,
}

impl Receipts {
    pub fn new(users: TaskTracker) -> Self {
        Self { shards: HashMap::new(), users }
    }

    pub fn clear(&mut self) {
        self.shards.clear();
    }

    pub fn awaits(&self, id: &str) -> bool {
        self.shards.values().flatten().any(|entry| entry.awaits(id))
    }

    /// Whether the batch's shard has an earlier batch that is not acknowledged.
    pub fn holds_back(&self, batch: &Batch) -> bool {
        let last = self.shards.get(&batch.claim.shard).and_then(VecDeque::back);
        last.is_some_and(|entry| !entry.receipt.is_void())
    }

    /// Fails unless one more batch may be released.
    pub fn check_room(&mut self) -> Reply<()> {
        if self.shards.values().map(VecDeque::len).sum::<usize>() < RELEASED_BATCHES {
            return Ok(());
        }
        self.shards.retain(|_, entries| {
            entries.retain(|entry| !entry.receipt.is_void());
            !entries.is_empty()
        });
        let mut awaited = self.shards.values().flatten().filter_map(|entry| entry.awaited.as_ref());
        match (awaited.next(), awaited.count() + 1) {
            (Some(id), RELEASED_BATCHES..) => Err(ApiError::invalid(format_args!(
                "a cursor has at most {RELEASED_BATCHES} released batches; acknowledge each of \
                 them, such as {id}"
            ))),
            _ => Ok(()),
        }
    }

    pub fn release(&mut self, id: String, batch: Batch) {
        self.push(batch, Some(id));
    }

    /// Acknowledges a batch that is out.
    pub fn ack(&mut self, batch: Batch) {
        match self.holds_back(&batch) {
            true => self.push(batch, None),
            false => batch.ack(),
        }
    }

    /// Gives `None` if no batch with this id is awaited.
    pub fn ack_released(&mut self, id: &str) -> Option<Acked> {
        let (shard, entries, index) = self.shards.iter_mut().find_map(|(shard, entries)| {
            let index = entries.iter().position(|entry| entry.awaits(id))?;
            Some((shard.clone(), entries, index))
        })?;
        let acked = if entries[index].receipt.is_void() { Acked::Void } else { Acked::Done };
        entries[index].awaited = None;
        merge_acknowledged(entries, index + 1);
        merge_acknowledged(entries, index);
        if let Some(first) = entries.pop_front_if(|entry| entry.awaited.is_none()) {
            first.receipt.ack();
        }
        if entries.is_empty() {
            self.shards.remove(&shard);
        }
        Some(acked)
    }

    fn push(&mut self, batch: Batch, awaited: Option<String>) {
        let entries = self.shards.entry(batch.claim.shard.clone()).or_default();
        // Those from before a seek or a handover come again, and must hold nothing back.
        if entries.back().is_some_and(|entry| entry.receipt.is_void()) {
            entries.clear();
        }
        entries.push_back(Entry {
            receipt: batch.release(),
            awaited,
            _counted: self.users.token(),
        });
        merge_acknowledged(entries, entries.len() - 1);
    }
}

/// Drops the entry before `index` if both are acknowledged, since the later receipt covers it.
fn merge_acknowledged(entries: &mut VecDeque<Entry>, index: usize) {
    let is_acked = |index| entries.get(index).is_some_and(|entry: &Entry| entry.awaited.is_none());
    if index > 0 && is_acked(index - 1) && is_acked(index) {
        entries.remove(index - 1);
    }
}
