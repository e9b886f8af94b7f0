//! The segment that is being written, and beginning a new one.

use std::collections::BTreeMap;

use super::table::OpenSpan;
use super::{Batch, Group, Kind, Segment, file_name};
use crate::directory::spare_path;
use crate::error::Context;
use crate::fs::Access;
use crate::state::Append;
use crate::{Directory, Edge, Result, ShardId, State};

/// The segment that is being written.
#[derive(Debug)]
pub(crate) struct OpenSegment {
    pub segment: Segment,
    pub snapshot_end: u64,
    /// Where the next group goes. Everything below is synced.
    pub end: u64,
    /// How much of the file is reserved.
    pub limit: u64,
    /// Whether a closing stamp lies at `end`.
    pub stamped: bool,
}

/// Makes the spare into segment `id`, starting with a snapshot of `state`.
pub(crate) fn begin_segment(dir: &Directory, id: u64, state: &State) -> Result<OpenSegment> {
    let (fs, path) = (&dir.options.fs, spare_path(dir));
    let file = fs.open(&path, Access::Write).context("open", &path)?;
    let mut segment = Segment { id, salt: fastrand::u64(..), path, file };
    let mut group = Group::first(&segment);
    group.push(Kind::Snapshot, state)?;
    group.write(&segment)?;
    // The snapshot is durable before the name, so that the last segment can always be read.
    segment.sync()?;
    let path = dir.segments.join(file_name(id));
    fs.rename(&segment.path, &path).context("create", &path)?;
    // The name is durable before any frame in the file is said to be.
    fs.sync_dir(&dir.segments).context("sync", &dir.segments)?;
    segment.path = path;
    let end = group.end();
    let limit = dir.options.segment_size().max(end);
    Ok(OpenSegment { segment, snapshot_end: end, end, limit, stamped: true })
}

/// The table of the segment that is being written.
#[derive(Debug)]
pub(crate) struct Active {
    pub id: u64,
    pub spans: BTreeMap<ShardId, OpenSpan>,
    pub batches: u64,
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
