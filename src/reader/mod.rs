//! The one way out of the log: a shard's records from memory, from disk or again from Kinesis.
//!
//! A [`ShardReader`] stores nothing and decides nothing. At a gap, or where the log has let records
//! go, it says so, and its owner chooses what to do.

mod filter_stage;
mod refetch;
#[cfg(feature = "server")]
pub(crate) mod scan;
mod shard;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use fanlog_storage::{Log, LogPosition, ShardId, Stream, Timestamp, Visibility};
#[cfg(feature = "server")]
pub(crate) use refetch::CLOCK_SKEW;
pub(crate) use shard::{Read, ShardReader};
use tokio_util::task::TaskTracker;

use crate::kinesis::Api;
use crate::memory::{MemoryBudget, Pool, Use};
use crate::record::{Aggregates, Limit, Slice};
use crate::transform::Selection;
use crate::{Error, Result};

/// Whether more records can come.
#[derive(Clone, Debug)]
pub(crate) enum Phase {
    Running,
    /// There is no ingest, so readers stop at the log's end.
    Offline,
    Failed(Error),
    ShutDown,
}

/// Where all of a consumer's readers get their records.
#[derive(Debug)]
pub(crate) struct Source {
    pub log: Arc<Log>,
    pub stream: Arc<Stream>,
    /// For refetching, with the memory for replies that are being received.
    pub api: Option<Arc<Api>>,
    pub replies: Pool,
    pub phase: parking_lot::Mutex<Phase>,
}

impl Source {
    pub fn new(log: Arc<Log>, api: Option<Arc<Api>>, replies: Pool) -> Arc<Self> {
        let phase = if api.is_some() { Phase::Running } else { Phase::Offline }.into();
        let stream = log.state(|state| Arc::new(state.stream.clone()));
        Arc::new(Self { log, stream, api, replies, phase })
    }

    pub fn phase(&self) -> Phase {
        self.phase.lock().clone()
    }
}

/// What the shard readers of one cursor, or of one scan, share.
#[derive(Debug)]
pub(crate) struct Group {
    pub source: Arc<Source>,
    pub visibility: Visibility,
    pub aggregates: Aggregates,
    /// It is set before the first read, if at all.
    pub selection: OnceLock<Arc<Selection>>,
    /// If set, a shard ends before its first record that arrived at this time or later. What lies
    /// between the log's last record and that one is a hole.
    pub until: Option<Timestamp>,
    pub memory: Arc<MemoryBudget>,
    pub refetched: metrics::Counter,
    pub strays: metrics::Counter,
    /// The records that filters have passed over, for status and as a metric.
    pub filtered: (AtomicU64, metrics::Counter),
    /// They read the disk one at a time, and apply the selection one at a time.
    disk: Arc<tokio::sync::Mutex<()>>,
    judging: Arc<tokio::sync::Mutex<()>>,
    /// Counts those that read from the disk or from Kinesis.
    behind: TaskTracker,
}

impl Group {
    pub fn new(
        source: Arc<Source>,
        visibility: Visibility,
        aggregates: Aggregates,
        memory: Arc<MemoryBudget>,
    ) -> Self {
        let (refetched, strays) = (metrics::Counter::noop(), metrics::Counter::noop());
        let (selection, disk, judging, behind) = Default::default();
        let filtered = (0.into(), metrics::Counter::noop());
        Self {
            source,
            visibility,
            aggregates,
            selection,
            until: None,
            memory,
            refetched,
            strays,
            filtered,
            disk,
            judging,
            behind,
        }
    }

    /// Another that gives the same records.
    pub fn alike(&self, memory: Arc<MemoryBudget>) -> Self {
        let group = Self::new(self.source.clone(), self.visibility, self.aggregates, memory);
        Self { selection: self.selection.clone(), ..group }
    }

    /// Up to `records` from `position` on, read beside any cursor, as far as they are still to be had.
    pub async fn read_again(
        &self,
        shard: &ShardId,
        position: LogPosition,
        mut records: usize,
    ) -> Result<Vec<Slice>> {
        let range = self.source.log.state(|state| Some(state.shards.get(shard)?.hash_range));
        let (Some(range), mut slices) = (range, Vec::new()) else { return Ok(Vec::new()) };
        let group = self.alike(MemoryBudget::unlimited()).into();
        let mut reader = ShardReader::new(group, shard.clone(), range, position);
        while records > 0 && reader.trouble.is_none() {
            let limit = Limit { records, bytes: 1 << 20 };
            match reader.next(limit).await? {
                Read::Records(slice) => {
                    records = records.saturating_sub(slice.len());
                    slices.push(slice);
                }
                Read::Hole(hole) if !reader.after(&hole).1 => {
                    reader.refetch(hole, Timestamp::default(), limit)?
                }
                _ => break,
            }
        }
        Ok(slices)
    }

    fn selection(&self) -> Option<&Arc<Selection>> {
        self.selection.get().filter(|it| !it.changes_nothing())
    }

    /// Whether records are split into log events.
    pub fn splits(&self) -> bool {
        self.selection().is_some_and(|it| it.splits())
    }

    fn count_filtered(&self, count: u64) {
        self.filtered.0.fetch_add(count, Relaxed);
        self.filtered.1.increment(count);
    }

    /// How many bytes to read at once, up to `most`. The shards that are behind share half of the
    /// memory for reading ahead. When they are many, each reads only what its next batch will take.
    fn read_size(&self, limit: Limit, most: usize) -> usize {
        let memory = self.memory.limit(Use::ReadAhead) / 2;
        let batch = limit.bytes.min(limit.records.saturating_mul(4 << 10)).min(512 << 10);
        (memory / self.behind.len().max(1)).max(batch.min(memory)).clamp(64 << 10, most)
    }
}
