//! Getting at the sealed segments, and at their tables through the cache.

use std::sync::Arc;

use super::tables::Key;
use crate::fs::Access;
use crate::segment::{Batch, Segment, Span, Summary};
use crate::shared::Shared;
use crate::{Result, ShardId};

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
