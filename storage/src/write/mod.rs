//! The writer thread: it takes what is queued, writes it, syncs once and publishes it.
//!
//! 1. Only this thread changes segment files while the log is open.
//! 2. Nothing is written past a group until that group is synced, which makes each stamp true.
//! 3. Records are written only while a spare segment is reserved on disk, but for those that cursors
//!    have already seen. When the disk fills, the open segment is therefore at least half empty,
//!    and commits can go on until they free an old one.
//! 4. Records gather for the sync interval, unless something waits for their sync or Kinesis will
//!    soon drop them. Until then Kinesis is their only durable copy.

mod admission;
mod flush_timer;
mod pause;
mod queue;
mod retention;
mod rotation;
mod rules;

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(crate) use admission::Admission;
pub(crate) use flush_timer::Caller;
pub use pause::{Pause, Reason};
pub(crate) use queue::{Item, Queue};
pub(crate) use rules::REFETCH_MARGIN;

use crate::directory::remove_spare;
use crate::segment::{Group, Kind, OpenSegment};
use crate::shared::Shared;
use crate::state::{Append, Change};
use crate::watchers::Wakers;
use crate::{Edge, Error, Result, State, Usage, Visibility};

/// How long the log is quiet before it gets a closing stamp.
const STAMP_DELAY: Duration = Duration::from_millis(200);
/// How often a paused log looks for room.
const RETRY_DELAY: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub(crate) struct Writer {
    shared: Arc<Shared>,
    /// The state as written.
    state: State,
    open: OpenSegment,
    /// How many batches the open segment has, and since when it has had any.
    batches: u64,
    filling_since: Instant,
    sealed: VecDeque<(u64, u64)>,
    sealed_bytes: u64,
    has_spare: bool,
    paused: Option<Pause>,
    last_write: Instant,
    next_age_check: Option<Instant>,
    meters: Meters,
}

#[derive(Debug)]
struct Meters {
    written: metrics::Counter,
    sync_time: metrics::Histogram,
    size: metrics::Gauge,
    paused: metrics::Gauge,
}

/// Where a frame of records went, and its shard's tip before it.
type Placed = (u64, u32, Edge);

impl Writer {
    pub fn new(
        shared: Arc<Shared>,
        state: State,
        open: OpenSegment,
        sealed: VecDeque<(u64, u64)>,
    ) -> Self {
        let labels = [("stream", shared.name.clone())];
        let meters = Meters {
            written: metrics::counter!("fanlog_log_written_bytes_total", &labels),
            sync_time: metrics::histogram!("fanlog_log_sync_duration_seconds", &labels),
            size: metrics::gauge!("fanlog_log_size_bytes", &labels),
            paused: metrics::gauge!("fanlog_log_paused", &labels),
        };
        let now = Instant::now();
        let batches = shared.inner.lock().active.batches;
        let writer = Self {
            next_age_check: shared.dir.options.max_age.map(|_| now),
            sealed_bytes: sealed.iter().map(|(_, len)| len).sum(),
            shared,
            state,
            open,
            batches,
            filling_since: now,
            sealed,
            has_spare: false,
            paused: None,
            last_write: now,
            meters,
        };
        writer.publish_usage();
        writer
    }

    pub fn run(mut self) {
        let result = catch_unwind(AssertUnwindSafe(|| self.serve()))
            .unwrap_or_else(|_| Err(Error::Internal("its writer panicked".into())));
        let error = result.err().unwrap_or(Error::Closed);
        if !matches!(error, Error::Closed) {
            tracing::error!("the log has stopped: {error}");
        }
        let mut wakers = Wakers::default();
        let mut inner = self.shared.inner.lock();
        inner.queue.abandon(&error);
        (inner.stopped, inner.writing_since) = (Some(error), None);
        inner.watchers.wake_all(&mut wakers);
        drop(inner);
        self.shared.condition.send_modify(|condition| condition.has_stopped = true);
    }

    fn serve(&mut self) -> Result<()> {
        let mut idle = true;
        loop {
            let Some((first, closing)) = self.wait(idle) else {
                self.stamp(false)?;
                continue;
            };
            // Expiry can rotate, so it must not come between making room and using it.
            self.expire()?;
            self.shrink()?;
            self.make_room(first.unwrap_or(0))?;

            let taken = {
                let inner = &mut *self.shared.inner.lock();
                let queued_since = inner.queue.waiting_since().filter(|_| self.paused.is_none());
                inner.writing_since = inner.writing_since.into_iter().chain(queued_since).min();
                let (room, room_if_admitted) = (self.room(), self.room_for_admitted());
                let is_admitted = |append: &Append| {
                    inner.admission.withheld_from(&append.shard).is_none_or(|it| append.index < it)
                };
                let room = |item: &Item| match item {
                    Item::Records(append, _) if !is_admitted(append) => room,
                    _ => room_if_admitted,
                };
                inner.queue.take(room, &self.state, &inner.head, closing)
            };
            idle = taken.items.is_empty();
            let result = if idle { Ok(()) } else { self.write(&taken.items) };
            for waiter in taken.waiters {
                let _ = waiter.send(result.clone());
            }
            result?;

            if idle && closing {
                return self.stamp(true);
            }
        }
    }

    /// Waits until there is something to do. Gives the room that the first item needs, and
    /// whether the log is closing. Gives nothing if only the stamp is due: records go on gathering.
    fn wait(&self, was_idle: bool) -> Option<(Option<u64>, bool)> {
        // What was just written may have freed a segment.
        let delay = if was_idle { RETRY_DELAY } else { Duration::ZERO };
        let retry = self.paused.as_ref().map(|_| Instant::now() + delay);
        let mut inner = self.shared.inner.lock();
        inner.writing_since = None;
        loop {
            let (due, closing) = (inner.queue.due(), inner.stopped.is_some());
            let items_at = due.items_at.filter(|_| due.first == Some(0) || self.paused.is_none());
            let timers = [items_at, due.at, retry, self.next_age_check];
            let timer = timers.into_iter().flatten().min();
            let now = Instant::now();
            if closing || due.urgent || inner.must_shrink || timer.is_some_and(|at| at <= now) {
                inner.writing_since = Some(now);
                return Some((due.first, closing));
            }
            match timer.into_iter().chain(self.stamp_due()).min() {
                Some(at) if at <= now => {
                    inner.writing_since = Some(now);
                    return None;
                }
                Some(at) => drop(self.shared.wake_writer.wait_until(&mut inner, at)),
                None => self.shared.wake_writer.wait(&mut inner),
            }
        }
    }

    fn stamp_due(&self) -> Option<Instant> {
        (!self.open.stamped).then(|| self.last_write + STAMP_DELAY)
    }

    /// Writes the next group's stamp ahead of time, so that damage to the last group is not taken
    /// for a torn write. It is true whenever it reaches the disk, so only closing waits for it.
    fn stamp(&mut self, sync: bool) -> Result<()> {
        if !std::mem::replace(&mut self.open.stamped, true) {
            match Group::stamped(&self.open.segment, self.open.end).write(&self.open.segment) {
                Err(error) if error.is_disk_full() => {}
                result => result?,
            }
        }
        if sync { self.open.segment.sync() } else { Ok(()) }
    }

    /// Writes, syncs and publishes one group.
    fn write(&mut self, items: &[Item]) -> Result<()> {
        let mut group = Group::stamped(&self.open.segment, self.open.end);
        let mut placed = Vec::new();
        for item in items {
            match item {
                Item::Records(append, _) => {
                    let (offset, len) = group.push_records(append)?;
                    let shard = self.state.shards.get_mut(&append.shard);
                    let before = shard.as_ref().map(|shard| shard.tip.clone());
                    placed.push((offset, len, before.unwrap_or_default()));
                    shard.into_iter().for_each(|shard| shard.append(append));
                }
                Item::Change(change) => {
                    group.push(Kind::Change, change)?;
                    self.state.apply(change);
                }
            }
        }
        self.write_patiently(&group)?;
        let started = Instant::now();
        self.open.segment.sync()?;
        self.last_write = Instant::now();
        if self.batches == 0 {
            self.filling_since = self.last_write;
        }
        self.meters.sync_time.record(self.last_write - started);
        self.meters.written.increment(group.end() - self.open.end);
        self.batches += placed.len() as u64;
        (self.open.end, self.open.stamped) = (group.end(), false);
        self.publish(items, &placed);
        Ok(())
    }

    /// Waits out a full disk. Reserved room is not certain on every file system.
    fn write_patiently(&mut self, group: &Group) -> Result<()> {
        let (before, mut gave_up_spare) = (self.paused.clone(), false);
        loop {
            match group.write(&self.open.segment) {
                Err(error) if error.is_disk_full() => {
                    // An earlier process may have left a spare, whatever `has_spare` says.
                    if !std::mem::replace(&mut gave_up_spare, true) {
                        self.has_spare = false;
                        remove_spare(&self.shared.dir)?;
                        continue;
                    }
                    self.set_paused(Some(Pause::new(Reason::NoSpace)));
                    let mut inner = self.shared.inner.lock();
                    if inner.stopped.is_some() {
                        return Err(error);
                    }
                    self.shared.wake_writer.wait_for(&mut inner, RETRY_DELAY);
                    inner.writing_since = Some(Instant::now());
                }
                result => {
                    self.set_paused(before);
                    return result;
                }
            }
        }
    }

    /// Shows readers what has just been synced.
    fn publish(&self, items: &[Item], placed: &[Placed]) {
        let _evicted;
        let mut wakers = Wakers::default();
        let inner = &mut *self.shared.inner.lock();
        let mut placed = placed.iter();
        for item in items {
            let (shard, end) = match item {
                Item::Records(append, _) => {
                    if let Some((offset, len, before)) = placed.next() {
                        inner.active.note(append, before, *offset, *len);
                    }
                    inner.tip.mark_synced(append);
                    inner.admission.note_synced(append.records.len(), item.cost());
                    (&append.shard, append.end())
                }
                Item::Change(Change::Gap(gap)) => match gap.index {
                    Some(index) => (&gap.shard, index + 1),
                    None => continue,
                },
                Item::Change(Change::Skip(skip)) => (&skip.shard, skip.index + 1),
                Item::Change(Change::ForgetShard(shard)) => {
                    inner.synced.remove(shard);
                    continue;
                }
                Item::Change(_) => continue,
            };
            inner.synced.insert(shard.clone(), end);
            let was_withheld = inner.admission.withheld_from(shard).is_some();
            let waited = if was_withheld { Visibility::Admitted } else { Visibility::Synced };
            inner.watchers.tell(shard, ..=waited, &mut wakers);
        }
        inner.admit(self.room_to_admit(), &mut wakers);
        inner.queue.flushes.note_synced();
        inner.usage.syncs += 1;
        _evicted = inner.tip.evict(inner.limits.tip_size, &inner.head);
    }

    fn set_paused(&mut self, pause: Option<Pause>) {
        if self.paused != pause {
            match &pause {
                Some(pause) => tracing::warn!("ingest is paused: {pause}"),
                None => tracing::info!("the log has room again"),
            }
            self.paused = pause;
            self.publish_usage();
            self.shared.condition.send_modify(|it| it.is_full = self.paused.is_some());
        }
    }

    fn disk_bytes(&self) -> u64 {
        let spare = u64::from(self.has_spare) * self.shared.dir.options.segment_size();
        self.sealed_bytes + self.open.limit.max(self.open.end) + spare
    }

    fn publish_usage(&self) {
        let (bytes, segments) = (self.disk_bytes(), self.sealed.len() as u64 + 1);
        self.meters.size.set(bytes as f64);
        self.meters.paused.set(u8::from(self.paused.is_some()));
        let mut wakers = Wakers::default();
        let mut inner = self.shared.inner.lock();
        if inner.usage.paused.is_some() {
            inner.queue.note_resumed();
        }
        let (kept_free, paused) = (self.room_for_state(&inner.head), self.paused.clone());
        inner.usage = Usage { bytes, kept_free, segments, paused, ..inner.usage };
        inner.admit(self.room_to_admit(), &mut wakers);
    }
}
