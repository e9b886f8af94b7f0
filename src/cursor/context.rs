//! What all the shards of one open cursor share.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fanlog_storage::{CursorName, Log, LogPosition, ShardId, Watch};
use tokio::sync::watch;
use tokio_util::task::TaskTracker;

use super::assignment::Assignment;
use super::control::InForce;
use super::own_gaps::OwnGaps;
use super::replay_positions::ReplayPositions;
use super::shard::Window;
use crate::budget::Use;
use crate::reader::Group;
use crate::record::Limit;

/// What a cursor does when it reaches a [`Gap`](crate::Gap).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum OnGap {
    /// Gives an error for that shard until the gap is accepted.
    #[default]
    Stop,
    /// Logs a warning and goes on.
    Continue,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Options {
    pub on_gap: OnGap,
    pub limit: Limit,
    /// Set for a holder that keeps state for each shard. Such a holder has up to so many records in
    /// flight beyond a shard's oldest batch, is told of a shard's end, and gets an error once.
    pub window: Option<usize>,
}

pub(super) struct Context {
    pub name: CursorName,
    pub options: Options,
    pub readers: Arc<Group>,
    pub assignment: Arc<dyn Assignment>,
    pub control: watch::Receiver<InForce>,
    /// A replay keeps its positions here, and not in the log.
    pub replay: Option<ReplayPositions>,
    pub watch: Watch,
    /// Counts the unfinished shards that have delivered records.
    pub active: TaskTracker,
    /// The name has another holder now.
    pub is_retired: AtomicBool,
    pub delivered: metrics::Counter,
    pub returned: metrics::Counter,
}

impl Context {
    pub fn new(
        name: CursorName,
        options: Options,
        mut readers: Group,
        assignment: Arc<dyn Assignment>,
        control: watch::Receiver<InForce>,
        replay: Option<ReplayPositions>,
    ) -> Self {
        let stream = readers.source.log.name().to_owned();
        let labels = [("stream", stream), ("cursor", name.to_string())];
        readers.refetched = metrics::counter!("fanlog_cursor_refetched_records_total", &labels);
        readers.strays = metrics::counter!("fanlog_cursor_out_of_range_records_total", &labels);
        readers.filtered.1 = metrics::counter!("fanlog_cursor_filtered_records_total", &labels);
        Self {
            watch: match replay {
                None => readers.source.log.watch_as(&name, readers.options.visibility),
                Some(_) => readers.source.log.watch(readers.options.visibility),
            },
            control,
            replay,
            name,
            options,
            readers: readers.into(),
            assignment,
            active: TaskTracker::new(),
            is_retired: false.into(),
            delivered: metrics::counter!("fanlog_cursor_delivered_records_total", &labels),
            returned: metrics::counter!("fanlog_cursor_returned_records_total", &labels),
        }
    }

    pub fn log(&self) -> &Arc<Log> {
        &self.readers.source.log
    }

    pub fn acked(&self, shard: &ShardId) -> LogPosition {
        if let Some(replay) = &self.replay {
            return replay.get(shard);
        }
        let stored =
            self.log().state(|it| it.cursors.get(&self.name)?.positions.get(shard).cloned());
        stored.unwrap_or_default()
    }

    pub fn commit(&self, shard: &ShardId, position: LogPosition) {
        if let Some(replay) = &self.replay {
            replay.set(shard, position);
        } else if !self.is_retired.load(Relaxed) {
            // If the log has stopped, `recv` and `flush` say so, and the records come again.
            let _ = self.log().commit(&self.name, shard, position);
        }
    }

    pub fn own_gaps(&self) -> OwnGaps<'_> {
        let accepts = self.options.on_gap == OnGap::Continue;
        OwnGaps { log: self.log(), cursor: &self.name, accepts }
    }

    /// A batch takes at most a quarter of the memory for batches.
    pub fn limit(&self, records: usize) -> Limit {
        let (limit, memory) = (self.options.limit, self.readers.memory.limit(Use::InFlight));
        Limit { records: limit.records.min(records), bytes: limit.bytes.min(memory / 4) }
    }

    /// Further batches stay within the budget's floor, so that slow shards leave each of the others
    /// room for its first, whatever other readers do.
    pub fn may_fill_window(&self) -> bool {
        let memory = &self.readers.memory;
        memory.used(Use::InFlight) < memory.floor(Use::InFlight)
    }

    /// How many feeds it may have before those with nothing to do are dropped.
    pub fn idle_feeds(&self) -> usize {
        /// With all that it points to.
        const FEED_SIZE: usize = 2 << 10;
        self.readers.memory.floor(Use::ReadAhead) / 2 / FEED_SIZE
    }

    pub fn window(&self) -> Window {
        let Some(records) = self.options.window.filter(|_| self.may_fill_window()) else {
            return Window::default();
        };
        let bytes = self.readers.memory.floor(Use::InFlight) / self.active.len().max(1);
        Window { records, bytes }
    }
}
