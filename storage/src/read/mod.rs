//! Reading a shard: from memory at the tip, and from the segments behind it.
//!
//! A reader names a shard and an index, and holds nothing open between reads. Every frame from
//! disk is checked before any of it is handed out.

mod catalog;
mod catalog_thread;
mod loaded;
mod lookup;
mod sealed;
mod tables;

pub(crate) use catalog::Catalog;
pub(crate) use loaded::Loaded;
pub use lookup::Lookup;
use tables::Key;
pub(crate) use tables::Tables;

use crate::records::Stored;
use crate::segment::{Batch, Kind, Segment};
use crate::shared::Inner;
use crate::{Affected, Error, Gap, Hole, Log, Result, ShardId, Visibility};

/// One read gives no more batches than this, however short they are.
const MAX_BATCHES: usize = 4096;

/// What a shard has at an index.
#[derive(Clone, Debug)]
pub enum Next {
    /// Consecutive batches. The first holds the index, and may start before it.
    Records(Vec<Stored>),
    /// As `Records`, and the shard has nothing after them yet. Only [`Log::peek`] gives this.
    Newest(Vec<Stored>),
    /// Records that only [`Log::read`] can get.
    OnDisk,
    /// A gap, which takes up this one index.
    Gap(Gap),
    /// Records that the log no longer holds.
    Missing(Hole),
    /// Nothing yet.
    Pending,
    /// The shard's end.
    End,
}

impl Log {
    /// What `shard` has at `index`, as far as memory tells: about `bytes` of records, and at least
    /// one batch. This never waits for the disk.
    pub fn peek(
        &self,
        shard: &ShardId,
        index: u64,
        visibility: Visibility,
        bytes: usize,
    ) -> Result<Next> {
        self.shared.inner.lock().peek(shard, index, visibility, bytes)
    }

    /// Like [`Self::peek`], but blocks to read from disk, and never gives [`Next::OnDisk`].
    pub fn read(
        &self,
        shard: &ShardId,
        index: u64,
        visibility: Visibility,
        bytes: usize,
    ) -> Result<Next> {
        loop {
            let inner = self.shared.inner.lock();
            match inner.peek(shard, index, visibility, bytes)? {
                Next::OnDisk => {}
                Next::Newest(batches) => return Ok(Next::Records(batches)),
                next => return Ok(next),
            }
            let first_segment = inner.head.first_segment;
            let span = inner.active.spans.get(shard).filter(|span| span.from.index <= index);
            let active = span.map(|span| (inner.active.id, run(&span.batches, index, bytes)));
            drop(inner);

            let located = active.map_or_else(|| self.locate_sealed(shard, index, bytes), Ok);
            match located.and_then(|(id, batches)| self.load(id, shard, index, &batches)) {
                // Retention may have taken the segment away under the read.
                Err(_) if self.has_trimmed_since(first_segment) => {}
                result => return result.map(Next::Records),
            }
        }
    }

    fn has_trimmed_since(&self, first_segment: u64) -> bool {
        let has_trimmed = || self.state(|state| state.first_segment) != first_segment;
        has_trimmed() || {
            self.catch_up_with_trims();
            has_trimmed()
        }
    }

    fn locate_sealed(
        &self,
        shard: &ShardId,
        index: u64,
        bytes: usize,
    ) -> Result<(u64, Vec<Batch>)> {
        let located = self.shared.locate(shard, Key::Index(index)).and_then(|found| {
            let (id, span) = found.ok_or_else(|| {
                Error::damaged(&self.shared.dir.segments, 0, "no segment has the records")
            })?;
            Ok((id, run(&self.shared.batches(id, shard, &span)?, index, bytes)))
        });
        located.map_err(|error| error.affecting([affected(shard, index..index + 1)]))
    }

    /// Reads `batches`, up to a damaged one. That is an error only if it is the first.
    fn load(&self, id: u64, shard: &ShardId, index: u64, batches: &[Batch]) -> Result<Vec<Stored>> {
        let here = |error: Error| error.affecting([affected(shard, index..index + 1)]);
        let segment = self.shared.open_segment(id).map_err(here)?;
        let mut loaded = Vec::with_capacity(batches.len());
        for batch in batches {
            match self.shared.loaded.get(id, batch, || load_batch(&segment, shard, batch)) {
                Ok(stored) => loaded.push(stored),
                Err(_) if !loaded.is_empty() => break,
                Err(error) => {
                    return Err(error.affecting([affected(shard, batch.index..batch.end())]));
                }
            }
        }
        if loaded.is_empty() {
            return Err(here(segment.damaged(0, "its table lacks the records")));
        }
        Ok(loaded)
    }
}

fn affected(shard: &ShardId, indexes: std::ops::Range<u64>) -> Affected {
    Affected { shard: shard.clone(), indexes, after: None, before: None }
}

fn load_batch(segment: &Segment, shard: &ShardId, batch: &Batch) -> Result<Stored> {
    let frame = segment.read_frame(Kind::Records, batch.offset, batch.len)?;
    let (owner, index, records) = frame.records(segment)?;
    if owner != *shard || index != batch.index || records.len() != batch.count as usize {
        return Err(frame.malformed(segment));
    }
    Ok(Stored { index, records })
}

/// The consecutive batches from the one that holds `index`, up to about `bytes`.
fn run(batches: &[Batch], index: u64, bytes: usize) -> Vec<Batch> {
    let from = &batches[batches.partition_point(|batch| batch.end() <= index)..];
    let extent = |it: &Batch| (it.index, it.end(), it.len as usize);
    consecutive(from.iter(), index, bytes, extent)
}

/// Takes batches while each goes on from the last and they fit in `bytes`; the first always fits.
/// `extent` gives a batch's first index, its end and its size.
fn consecutive<'a, T: Clone + 'a>(
    batches: impl Iterator<Item = &'a T>,
    index: u64,
    bytes: usize,
    extent: impl Fn(&T) -> (u64, u64, usize),
) -> Vec<T> {
    let (mut next, mut used) = (index, 0);
    let goes_on = |batch: &&T| {
        let (start, end, size) = extent(batch);
        let goes_on = start <= next && (used == 0 || used + size <= bytes);
        (next, used) = (end, used + size);
        goes_on
    };
    batches.take(MAX_BATCHES).take_while(goes_on).cloned().collect()
}

impl Inner {
    fn peek(&self, id: &ShardId, index: u64, visibility: Visibility, bytes: usize) -> Result<Next> {
        let shard = self.head.shards.get(id).ok_or_else(|| Error::UnknownShard(id.clone()))?;
        let synced = || self.synced.get(id).copied().unwrap_or(0);
        let visible = match visibility {
            Visibility::Synced => synced(),
            Visibility::Admitted => {
                self.admission.withheld_from(id).map_or(shard.tip.index, |from| from.max(synced()))
            }
            Visibility::Received => shard.tip.index,
        };
        if index >= visible {
            let ended = shard.ended && index >= shard.tip.index;
            return if ended { Ok(Next::End) } else { self.check_open().map(|()| Next::Pending) };
        }
        let in_memory = self.tip.from(id, index).take_while(|batch| batch.index < visible);
        let batches =
            consecutive(in_memory, index, bytes, |it| (it.index, it.end(), it.records.footprint()));
        Ok(if let Some(last) = batches.last() {
            let is_newest = last.end() >= visible && !shard.ended;
            if is_newest { Next::Newest(batches) } else { Next::Records(batches) }
        } else if let Some(gap) = self.head.gap_at(id, index) {
            Next::Gap(gap.clone())
        } else {
            shard.hole_at(index).map_or(Next::OnDisk, Next::Missing)
        })
    }
}
