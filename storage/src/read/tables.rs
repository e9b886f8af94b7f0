//! Finding the sealed segment that holds a place, with a bounded cache of segment tables.

use std::sync::Arc;

use quick_cache::Weighter;
use quick_cache::sync::Cache;

use crate::segment::{Batch, Summary};
use crate::{Edge, SequenceNumber, ShardId, Timestamp};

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
pub(super) struct ByBytes;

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
    pub(super) summaries: Cache<u64, Arc<Summary>, ByBytes>,
    pub(super) batches: Cache<(u64, ShardId), Arc<[Batch]>, ByBytes>,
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
