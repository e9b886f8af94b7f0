//! Finding the sealed segment that holds a place, with a bounded cache of segment tables.

use std::sync::Arc;

use quick_cache::Weighter;
use quick_cache::sync::Cache;

use crate::fs::Access;
use crate::segment::{Batch, Segment, Span, Summary};
use crate::shared::Shared;
use crate::{Edge, Result, SequenceNumber, ShardId, Timestamp};

/// The size of each of the two caches.
const CACHE_BYTES: u64 = 4 << 20;

/// A place in a shard: its first entry at or past this index, number or time.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Key<'a> {
    Index(u64),
    Sequence(&'a SequenceNumber),
    Time(Timestamp),
}

impl Key<'_> {
    pub fn is_below(&self, edge: &Edge) -> bool {
        match *self {
            Self::Index(index) => index < edge.index,
            Self::Sequence(number) => edge.highest.as_ref().is_some_and(|it| number <= it),
            Self::Time(time) => edge.last.is_some() && time <= edge.latest,
        }
    }
}

#[derive(Clone, Debug)]
struct ByBytes;

impl Weighter<u64, Arc<Summary>> for ByBytes {
    fn weight(&self, _: &u64, summary: &Arc<Summary>) -> u64 {
        128 + summary.spans.len() as u64 * 512
    }
}

impl Weighter<(u64, ShardId), Arc<[Batch]>> for ByBytes {
    fn weight(&self, _: &(u64, ShardId), batches: &Arc<[Batch]>) -> u64 {
        128 + size_of_val(&**batches) as u64
    }
}

#[derive(Debug)]
pub(crate) struct Tables {
    summaries: Cache<u64, Arc<Summary>, ByBytes>,
    batches: Cache<(u64, ShardId), Arc<[Batch]>, ByBytes>,
}

impl Tables {
    pub fn new() -> Self {
        // So few expected items give one cache shard, which can then hold a large table.
        Self {
            summaries: Cache::with_weighter(32, CACHE_BYTES, ByBytes),
            batches: Cache::with_weighter(32, CACHE_BYTES, ByBytes),
        }
    }

    /// Drops a deleted segment's tables, which would otherwise stay until the caches are full.
    pub fn forget(&self, id: u64, summary: &Summary) {
        self.summaries.remove(&id);
        for shard in summary.spans.keys() {
            self.batches.remove(&(id, shard.clone()));
        }
    }
}

impl Shared {
    pub fn open_segment(&self, id: u64) -> Result<Segment> {
        Segment::open(&*self.dir.options.fs, &self.dir.segments, id, Access::Read)
    }

    /// The ids of the sealed segments.
    pub fn sealed_ids(&self) -> std::ops::Range<u64> {
        let inner = self.inner.lock();
        inner.head.first_segment..inner.active.id
    }

    pub fn summary(&self, id: u64) -> Result<Arc<Summary>> {
        let read = || Ok(self.open_segment(id)?.read_summary()?.into());
        self.tables.summaries.get_or_insert_with(&id, read)
    }

    pub fn batches(&self, id: u64, shard: &ShardId, span: &Span) -> Result<Arc<[Batch]>> {
        let read = || Ok(self.open_segment(id)?.read_batches(span)?.into());
        self.tables.batches.get_or_insert_with(&(id, shard.clone()), read)
    }

    /// The first sealed segment in which `shard` reaches `key`. The catalogue only says where to
    /// look first: its answer is checked against the segment.
    pub fn locate(&self, shard: &ShardId, key: Key<'_>) -> Result<Option<(u64, Span)>> {
        let ids = self.sealed_ids();
        let hint =
            self.catalog.hint(shard, key, ids.start).clamp(ids.start, ids.end.max(ids.start));
        if hint > ids.start
            && let (Some((id, span)), _) = self.first_reaching(shard, key, hint..ids.end)
            && !key.is_below(&span.from)
        {
            return Ok(Some((id, span)));
        }
        match self.first_reaching(shard, key, ids) {
            (Some((id, span)), _) if !key.is_below(&span.from) => Ok(Some((id, span))),
            // The place may lie in a segment that could not be read.
            (found, unread) => unread.map(|()| found),
        }
    }

    /// Also gives the error of the last segment that was passed unread.
    fn first_reaching(
        &self,
        shard: &ShardId,
        key: Key<'_>,
        ids: std::ops::Range<u64>,
    ) -> (Option<(u64, Span)>, Result<()>) {
        let mut unread = Ok(());
        for id in ids {
            match self.summary(id) {
                Ok(summary) => match summary.spans.get(shard) {
                    Some(span) if key.is_below(&span.to) => {
                        return (Some((id, span.clone())), unread);
                    }
                    _ => {}
                },
                Err(error) => unread = Err(error),
            }
        }
        (None, unread)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use crate::*;

    #[test]
    fn the_caches_keep_nothing_of_deleted_segments() {
        let (dir, shard) = (tempfile::tempdir().unwrap(), "shard".parse().unwrap());
        let (segment_size, max_disk) = (Some(16 << 10), 128 << 10);
        let options = Options { segment_size, max_disk, tip_size: 0, ..Options::default() };
        let (arn, consumer_name) = ("arn".into(), "test".into());
        let stream = Stream { arn, created: 1.into(), consumer_name, start: None };
        let log = Directory::lock_or_create(dir.path(), options).unwrap();
        let log = log.create(stream, Duration::from_secs(86_400)).unwrap();
        log.add_shard(&shard, Shard::new(Vec::new(), HashRange::ALL, 1.into())).unwrap();
        let cursor = "a".parse().unwrap();
        log.create_cursor(&cursor, None).unwrap();
        for index in 0..100_u64 {
            let mut records = RecordsBuilder::default();
            records.push(&index.to_string(), None, Timestamp::now(), &[1; 4000]).unwrap();
            log.append(&shard, records.finish(), None).unwrap();
            log.sync().wait().unwrap();
            log.read(&shard, index.saturating_sub(6), Visibility::Synced, 1).unwrap();
            log.commit(&cursor, &shard, LogPosition { index, ..LogPosition::default() }).unwrap();
        }
        log.close().unwrap();

        let (tables, first) = (&log.shared.tables, log.shared.sealed_ids().start);
        let ids = tables.batches.iter().map(|((id, _), _)| id);
        let oldest = ids.chain(tables.summaries.iter().map(|(id, _)| id)).min();
        assert!(first > 10 && oldest >= Some(first), "{oldest:?} is cached, and {first} is first");
    }
}
