//! What the writer, the readers and the handle share, behind one lock that is never held over I/O.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;
use parking_lot::{Condvar, Mutex};
use tokio::sync::watch;

use crate::patient_fs::PatientFs;
use crate::read::{Catalog, Tables};
use crate::segment::Batch;
use crate::state::Append;
use crate::watch::{Wakers, Watchers};
use crate::write::{Admission, Queue};
use crate::{
    Assignments, Condition, Directory, Edge, Error, Limits, Result, ShardId, State, Stored,
    Timestamp, Usage, Visibility,
};

#[derive(Debug)]
pub(crate) struct Shared {
    pub dir: Directory,
    /// The directory's file system.
    pub fs: Arc<PatientFs>,
    pub inner: Mutex<Inner>,
    pub wake_writer: Condvar,
    pub condition: watch::Sender<Condition>,
    pub tables: Tables,
    pub catalog: Catalog,
}

#[derive(Debug)]
pub(crate) struct Inner {
    /// The state with every accepted change applied, whether or not it is written yet.
    pub head: State,
    /// For each shard, the index below which its entries are synced.
    pub synced: HashMap<ShardId, u64>,
    pub active: Active,
    pub tip: Tip,
    pub queue: Queue,
    pub admission: Admission,
    pub watchers: Watchers,
    pub assignments: Assignments,
    pub usage: Usage,
    pub limits: Limits,
    /// The limit on the disk has been lowered, and the writer has yet to look at it.
    pub must_shrink: bool,
    /// While the writer is at work, since when the oldest of that work has waited.
    pub writing_since: Option<Instant>,
    pub is_read_only: bool,
    /// Why nothing more is accepted.
    pub stopped: Option<Error>,
}

impl Inner {
    pub fn check_open(&self) -> Result<()> {
        self.stopped.clone().map_or(Ok(()), Err)
    }

    /// Sets the room for unsynced records, and shows cursors any that this admits.
    pub fn admit(&mut self, room: u64, wakers: &mut Wakers) {
        for shard in self.admission.set_room(room) {
            self.watchers.tell(&shard, Visibility::Admitted..=Visibility::Admitted, wakers);
        }
    }
}

/// The table of the segment that is being written.
#[derive(Debug)]
pub(crate) struct Active {
    pub id: u64,
    pub spans: BTreeMap<ShardId, OpenSpan>,
    pub batches: u64,
}

#[derive(Clone, Debug)]
pub(crate) struct OpenSpan {
    pub from: Edge,
    pub earliest: Timestamp,
    pub batches: Vec<Batch>,
}

impl Active {
    pub fn new(id: u64) -> Self {
        Self { id, spans: BTreeMap::new(), batches: 0 }
    }

    /// Notes where `append` lies. `before` is its shard's tip without it.
    pub fn note(&mut self, append: &Append, before: &Edge, offset: u64, len: u32) {
        let span = self.spans.entry(append.shard.clone()).or_insert_with(|| OpenSpan {
            from: before.clone(),
            earliest: append.earliest,
            batches: Vec::new(),
        });
        span.earliest = span.earliest.min(append.earliest);
        let count = append.records.len() as u32;
        span.batches.push(Batch { index: append.index, count, offset, len });
        self.batches += 1;
    }
}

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
