//! What the shard readers of one cursor, one scan or the Kinesis endpoint share.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use fanlog_storage::{Timestamp, Visibility};
use tokio_util::task::TaskTracker;

use super::hole::OnHole;
use super::source::Source;
use crate::budget::{MemoryBudget, Use};
use crate::record::{Aggregates, Limit};
use crate::transform::Selection;

#[derive(Clone, Debug)]
pub(crate) struct ReadOptions {
    pub visibility: Visibility,
    pub aggregates: Aggregates,
    pub on_hole: OnHole,
    /// If set, a shard ends before its first record that arrived at this time or later. What lies
    /// between the log's last record and that one is a hole.
    pub until: Option<Timestamp>,
    /// In a fleet: whether it goes on where this log stops, and takes the tip of the log that
    /// ingests the shard for the shard's tip.
    pub goes_by_fleet: bool,
    /// Whether the reader decodes records, and so needs a part of its budget for that.
    pub decodes: bool,
}

#[derive(Debug)]
pub(crate) struct Group {
    pub source: Arc<Source>,
    pub options: ReadOptions,
    /// It is set before the first read, if at all.
    pub selection: OnceLock<Arc<Selection>>,
    pub memory: Arc<MemoryBudget>,
    pub refetched: metrics::Counter,
    pub strays: metrics::Counter,
    /// The records that filters have passed over, for status and as a metric.
    pub filtered: (AtomicU64, metrics::Counter),
    /// The shards read the disk one at a time, and apply the selection one at a time.
    pub(super) disk: Arc<tokio::sync::Mutex<()>>,
    pub(super) filtering: Arc<tokio::sync::Mutex<()>>,
    /// Counts the shards that read from the disk or from Kinesis.
    pub(super) behind: TaskTracker,
}

impl Group {
    pub fn new(source: Arc<Source>, options: ReadOptions) -> Self {
        Self {
            memory: source.memory.budget(options.decodes),
            source,
            options,
            selection: OnceLock::new(),
            refetched: metrics::Counter::noop(),
            strays: metrics::Counter::noop(),
            filtered: (0.into(), metrics::Counter::noop()),
            disk: Arc::default(),
            filtering: Arc::default(),
            behind: TaskTracker::new(),
        }
    }

    /// Another, with a budget of its own, which gives the same records and refetches every hole.
    pub fn alike(&self, until: Option<Timestamp>) -> Self {
        let options = ReadOptions { on_hole: OnHole::Refetch, until, ..self.options };
        Self { selection: self.selection.clone(), ..Self::new(self.source.clone(), options) }
    }

    pub(super) fn selection(&self) -> Option<&Arc<Selection>> {
        self.selection.get().filter(|it| !it.changes_nothing())
    }

    /// Whether records are split into log events.
    pub fn splits(&self) -> bool {
        self.selection().is_some_and(|it| it.splits())
    }

    pub(super) fn count_filtered(&self, count: u64) {
        self.filtered.0.fetch_add(count, Relaxed);
        self.filtered.1.increment(count);
    }

    /// How many bytes to read at once, up to `most`. The shards that are behind share half of the
    /// memory for reading ahead. When they are many, each reads only what its next batch will take.
    pub(super) fn read_size(&self, limit: Limit, most: usize) -> usize {
        let memory = self.memory.limit(Use::ReadAhead) / 2;
        let batch = limit.bytes.min(limit.records.saturating_mul(4 << 10)).min(512 << 10);
        (memory / self.behind.len().max(1)).max(batch.min(memory)).clamp(64 << 10, most)
    }
}
