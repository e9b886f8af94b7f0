//! The one way out of the log: a shard's records from memory, from disk or again from Kinesis.
//!
//! A [`ShardReader`] stores nothing and decides nothing. At a gap, or where the log has let records
//! go, it says so, and its owner chooses what to do.

mod refetch;
#[cfg(feature = "server")]
pub(crate) mod scan;
mod shard;
mod sieve;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use fanlog_storage::{Log, Stream, Visibility};
pub(crate) use shard::{Read, ShardReader};
use tokio_util::task::TaskTracker;

use crate::Error;
use crate::kinesis::Api;
use crate::memory::{Allowance, Pool, Use};
use crate::record::{Aggregates, Limit};
use crate::transform::Selection;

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
    pub memory: Arc<Allowance>,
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
        memory: Arc<Allowance>,
    ) -> Self {
        let (refetched, strays) = (metrics::Counter::noop(), metrics::Counter::noop());
        let (selection, disk, judging, behind) = Default::default();
        let filtered = (0.into(), metrics::Counter::noop());
        Self {
            source,
            visibility,
            aggregates,
            selection,
            memory,
            refetched,
            strays,
            filtered,
            disk,
            judging,
            behind,
        }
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
