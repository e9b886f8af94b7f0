//! What the lanes of one processor share, and what status shows of them.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use fanlog_storage::{CursorName, ShardId};
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::builder::{Forward, Rules};
use super::dead_letters::Store;
use super::long_calls::LongCalls;
use super::rate::Rate;
use super::slots::Slots;
use super::stuck::Board;
use super::{Call, DeadLetters, Failure};
use crate::consumer::Attached;
use crate::{Error, ErrorKind, ProcessorStatus, Stall, Trouble};

pub(super) type Redrive =
    Box<dyn Fn(&ShardId, Call) -> BoxFuture<'static, Result<(), Failure>> + Send + Sync>;

/// A metric that status can read too.
pub(super) struct Count(AtomicU64, metrics::Counter);

impl Count {
    pub fn add(&self, count: usize) {
        self.0.fetch_add(count as u64, Relaxed);
        self.1.increment(count as u64);
    }
}

pub(super) struct Running {
    pub name: CursorName,
    pub rules: Rules,
    pub store: Store,
    pub forward: Option<Forward>,
    pub rate: Rate,
    pub slots: Option<Slots>,
    pub board: Board,
    pub calls: LongCalls,
    /// Locked for the length of a redrive, so that a letter is not handled twice at once.
    pub redrive: OnceLock<tokio::sync::Mutex<Redrive>>,
    pub stopping: CancellationToken,
    pub handled: Count,
    pub failures: Count,
    pub dead_lettered: Count,
    pub skipped: Count,
    pub call_time: metrics::Histogram,
    stalled: metrics::Gauge,
    /// By shard and lane.
    stalls: Mutex<BTreeMap<(ShardId, usize), Stall>>,
    /// Kept only to log it once: status lists gaps by themselves, and knows when one is accepted.
    gap: Mutex<Option<Trouble>>,
    damage: Mutex<Option<Trouble>>,
}

impl Running {
    pub fn new(letters: DeadLetters, rules: Rules, forward: Option<Forward>) -> Self {
        let DeadLetters { store, stream, .. } = letters;
        let labels = [("stream", stream.name().to_owned()), ("cursor", store.cursor.to_string())];
        let count = |name: &'static str| Count(AtomicU64::new(0), metrics::counter!(name, &labels));
        Self {
            name: store.cursor.clone(),
            slots: rules.max_slots.map(|count| Slots::new(store.cursor.clone(), count)),
            rules,
            store,
            forward,
            rate: Rate::new(rules.max_records_per_second),
            board: Board::default(),
            calls: LongCalls::default(),
            redrive: OnceLock::new(),
            stopping: CancellationToken::new(),
            handled: count("fanlog_processor_handled_records_total"),
            failures: count("fanlog_processor_failures_total"),
            dead_lettered: count("fanlog_processor_dead_letters_total"),
            skipped: count("fanlog_processor_skipped_records_total"),
            call_time: metrics::histogram!("fanlog_processor_call_duration_seconds", &labels),
            stalled: metrics::gauge!("fanlog_processor_stalled_lanes", &labels),
            stalls: Mutex::default(),
            gap: Mutex::default(),
            damage: Mutex::default(),
        }
    }

    pub fn set_redrive(&self, redrive: Redrive) {
        self.redrive.get_or_init(|| redrive.into());
    }

    /// Shows why a lane is not moving, or with `None` that it is.
    pub fn set_stall(&self, shard: &ShardId, lane: usize, stall: Option<Stall>) {
        let mut stalls = self.stalls.lock();
        let before = stalls.remove(&(shard.clone(), lane));
        if let Some(mut stall) = stall {
            stall.since = before.map_or(stall.since, |before| before.since);
            stalls.insert((shard.clone(), lane), stall);
        }
        self.stalled.set(stalls.len() as f64);
    }

    pub fn note_cursor_error(&self, error: &Error) {
        let last = if error.kind() == ErrorKind::Gap { &self.gap } else { &self.damage };
        if Trouble::note(&mut last.lock(), error.to_string()) {
            tracing::error!(processor = %self.name, "a shard has stopped: {error}");
        }
    }
}

impl Attached for Running {
    fn status(&self) -> ProcessorStatus {
        ProcessorStatus {
            name: self.name.to_string(),
            handled_records: self.handled.0.load(Relaxed),
            failures: self.failures.0.load(Relaxed),
            dead_letters: self.dead_lettered.0.load(Relaxed),
            skipped_records: self.skipped.0.load(Relaxed),
            stalls: self.stalls.lock().values().cloned().collect(),
            trouble: (self.damage.lock().clone())
                .or_else(|| self.calls.trouble(SystemTime::now()))
                .or_else(|| self.slots.as_ref()?.trouble()),
        }
    }

    fn grace(&self) -> Duration {
        self.rules.shutdown_grace
    }
}

impl fmt::Debug for Running {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Running").field(&self.name).finish()
    }
}
