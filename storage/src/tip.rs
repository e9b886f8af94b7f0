//! The newest records, which readers at the tip get without the disk.

use std::collections::VecDeque;

use foldhash::HashMap;

use crate::state::Append;
use crate::{ShardId, State, Stored};

/// The newest records, kept in memory. Those that are not synced yet are never evicted.
#[derive(Debug, Default)]
pub(crate) struct Tip {
    shards: HashMap<ShardId, VecDeque<Stored>>,
    /// The shard, end and size of each synced batch, oldest first.
    synced: VecDeque<(ShardId, u64, usize)>,
    synced_bytes: usize,
}

impl Tip {
    /// What a batch costs beyond its buffer.
    const OVERHEAD: usize = 256;
    /// A shard keeps room for this many batches, which at the tip come and go between two syncs.
    const KEPT_SLOTS: usize = 16;

    pub fn push(&mut self, append: &Append) {
        let stored = Stored { index: append.index, records: append.records.clone() };
        self.shards.entry(append.shard.clone()).or_default().push_back(stored);
    }

    pub fn mark_synced(&mut self, append: &Append) {
        let size = append.records.footprint() + Self::OVERHEAD;
        self.synced.push_back((append.shard.clone(), append.end(), size));
        self.synced_bytes += size;
    }

    /// Evicts down to `limit`, and on through what every cursor has acknowledged: memory that is
    /// soon used again is still in the processor's cache. The caller frees the batches once it has
    /// let go of the lock.
    pub fn evict(&mut self, limit: usize, state: &State) -> Vec<Stored> {
        let mut evicted = Vec::new();
        let is_wanted = |shard: &_, end| state.cursors.values().any(|it| it.index(shard) < end);
        while let Some((shard, _, size)) = self
            .synced
            .pop_front_if(|(shard, end, _)| self.synced_bytes > limit || !is_wanted(shard, *end))
        {
            self.synced_bytes -= size;
            let Some(batches) = self.shards.get_mut(&shard) else { continue };
            evicted.extend(batches.pop_front());
            if batches.len() < batches.capacity() / 4 {
                batches.shrink_to(Self::KEPT_SLOTS.max(batches.len() * 2));
            }
        }
        evicted
    }

    /// Drops a forgotten shard's batches, which a later shard of its name must not be given.
    pub fn forget(&mut self, shard: &ShardId) {
        self.shards.remove(shard);
        self.synced.retain(|(id, ..)| id != shard);
        self.synced_bytes = self.synced.iter().map(|(.., size)| size).sum();
    }

    /// The shard's batches from the first that ends after `index`.
    pub fn from(&self, shard: &ShardId, index: u64) -> impl Iterator<Item = &Stored> {
        self.shards.get(shard).into_iter().flat_map(move |batches| {
            // Most readers want the last few, and a search would miss the cache at each step.
            let near = batches.iter().rev().take(8).position(|batch| batch.end() <= index);
            let search = || batches.partition_point(|batch| batch.end() <= index);
            batches.range(near.map_or_else(search, |wanted| batches.len() - wanted)..)
        })
    }
}
