//! How a fleet tells ingest which shards to read.

use std::collections::BTreeSet;

use fanlog_storage::{ShardId, Timestamp};

use super::Ingest;
use super::assignment::Shards;

impl Ingest {
    /// Whether a fleet keeps the shard from being read here.
    pub fn is_withheld(&self, shard: &ShardId) -> bool {
        self.assignment.shards.lock().assigned.as_ref().is_some_and(|it| !it.contains(shard))
    }
}

#[cfg(feature = "fleet")]
impl Ingest {
    /// Reads these shards, and stops reading all others.
    pub fn assign(&self, shards: BTreeSet<ShardId>) {
        let Shards { assigned, tasks } = &mut *self.assignment.shards.lock();
        tasks.iter().filter(|(shard, _)| !shards.contains(*shard)).for_each(|it| it.1.abort());
        *assigned = Some(shards);
        self.assignment.changed.notify_one();
    }

    /// Has the shard's next task leave out what arrived before `time`, for cursors to refetch.
    pub fn start_from(&self, shard: &ShardId, time: Option<Timestamp>) {
        let mut wanted_from = self.assignment.wanted_from.lock();
        match time {
            Some(time) => wanted_from.insert(shard.clone(), time),
            None => wanted_from.remove(shard),
        };
    }

    /// Whether anything may still append to the shard.
    pub fn is_reading(&self, shard: &ShardId) -> bool {
        self.assignment.shards.lock().tasks.contains_key(shard)
    }

    pub fn list_shards_soon(&self) {
        self.discovery.request();
    }

    /// Whether the last listing lacks the shard, and has later ones.
    pub fn precedes_listing(&self, shard: &ShardId) -> bool {
        let view = self.discovery.view();
        let next = view.listing.as_ref().and_then(|it| it.range(shard.clone()..).next());
        next.is_some_and(|(id, _)| id != shard)
    }

    /// Whether the last listing lacks the shard, and shows that its keys have moved on.
    pub fn has_left_kinesis(&self, shard: &ShardId, keys: &fanlog_storage::HashRange) -> bool {
        self.discovery.view().listing.as_ref().is_some_and(|listing| {
            let mut sharing = listing.values().filter(|it| it.hash_range.overlaps(keys));
            sharing.next().is_some_and(|oldest| oldest.id > *shard)
        })
    }
}
