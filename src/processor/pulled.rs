//! Pull clients as a processor: which batches keep coming back, and getting past those.
//!
//! Clients do their own retries, so this only counts, and chooses where the next batch ends. It is
//! kept in memory while the cursor exists, because a client that fails often closes it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use fanlog_storage::{CursorName, LogPosition, SequenceNumber, ShardId};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::call::Failure;
use super::dead_letters::{DeadLetter, Store};
use super::meters::Meters;
use super::options::ProcessorOptions;
use super::stalls::{named, not_stuck_at_all, not_stuck_on, unreadable};
use crate::cursor::Registry;
use crate::reader::Group;
use crate::record::{RecordId, Slice};
use crate::{Batch, Error, ErrorKind, ProcessorStatus, Result, Stall, StallKind};

/// How long an isolation waits for a client's next answer.
const PATIENCE: Duration = Duration::from_secs(90);

/// Why records come again.
pub(crate) enum Cause<'a> {
    /// The client has said that they failed.
    Failed(&'a str),
    /// Once, this can happen to any batch.
    Other(&'static str),
}

pub(crate) struct Pulled {
    registry: Arc<Registry>,
    store: Store,
    meters: Meters,
    /// Only those that have anything to remember.
    shards: Mutex<BTreeMap<ShardId, Shard>>,
    /// Tells of each batch that is settled in one of those.
    settled: watch::Sender<()>,
}

#[derive(Default)]
struct Shard {
    returned: Option<Returned>,
    /// While a record is being isolated: how many of the next records it is among.
    suspects: Option<usize>,
    set_aside: BTreeSet<RecordId>,
}

/// The records that came back last.
#[derive(Clone)]
struct Returned {
    stall: Stall,
    is_stuck: bool,
    first: RecordId,
    /// How to read them again.
    from: LogPosition,
    readers: Arc<Group>,
    /// Where the cursor was, which is earlier if batches were released.
    acked: LogPosition,
}

impl Returned {
    /// Whether a cursor that is now `at` has neither gone back nor passed the first record.
    fn holds_up(&self, at: &LogPosition) -> bool {
        let done = |it: &LogPosition| {
            it.mark.clone().map(|mark| (mark.sequence, mark.done.unwrap_or(u32::MAX)))
        };
        (self.acked.index..=self.from.index).contains(&at.index)
            && done(at) <= Some(self.first.clone())
    }
}

impl Shard {
    fn stall(&self) -> Option<&Stall> {
        self.returned.as_ref().filter(|it| it.is_stuck).map(|it| &it.stall)
    }

    fn is_isolating(&self) -> bool {
        self.suspects.is_some() && self.stall().is_none_or(|stall| stall.records > 1)
    }
}

impl Pulled {
    pub(super) fn new(registry: Arc<Registry>, store: Store) -> Self {
        let meters = Meters::new(&registry.source.stream, store.cursor.clone());
        Self { registry, store, meters, shards: Mutex::default(), settled: watch::Sender::new(()) }
    }

    fn name(&self) -> &CursorName {
        &self.store.cursor
    }

    /// Cuts a batch to what a client is to get, and gives its attempt. Gives `None` if it starts with
    /// a record that was set aside, which then goes to `ack`. That says whether the checkpoint moved.
    pub fn prepare(
        &self,
        mut batch: Batch,
        ack: impl FnOnce(Batch) -> bool,
    ) -> Option<(Batch, u32)> {
        let mut shards = self.shards.lock();
        let Some(shard) = shards.get_mut(&batch.claim.shard) else { return Some((batch, 1)) };
        let first = batch.slice.record(0).id();
        if shard.set_aside.contains(&first) {
            batch.truncate(1);
            if ack(batch) {
                shard.set_aside.remove(&first);
            }
            return None;
        }
        let aside = batch
            .records()
            .position(|it| !shard.set_aside.is_empty() && shard.set_aside.contains(&it.id()));
        let half = shard.suspects.map(|suspects| (suspects / 2).max(1));
        aside.into_iter().chain(half).for_each(|len| batch.truncate(len));
        let before = shard.returned.as_ref().filter(|it| it.first == first);
        Some((batch, before.map_or(1, |it| it.stall.attempts.saturating_add(1))))
    }

    /// A client is done with the batch's first `count` records, after having had it for `time`.
    pub fn note_done(&self, batch: &Batch, count: usize, time: Duration) {
        self.meters.note_call(time);
        self.meters.handled.add(count);
        let mut shards = self.shards.lock();
        let Some(shard) = shards.get_mut(&batch.claim.shard).filter(|_| count > 0) else { return };
        let last = batch.slice.record(count - 1).id();
        shard.returned = None;
        shard.suspects =
            shard.suspects.and_then(|it| it.checked_sub(count)).filter(|&left| left > 0);
        shard.set_aside.retain(|id| *id > last);
        if shard.suspects.is_none() && shard.set_aside.is_empty() {
            shards.remove(&batch.claim.shard);
        }
        self.publish(&shards);
    }

    /// The batch's records from `start` on come again. They have had this many attempts.
    pub fn note_returned(&self, batch: &Batch, start: usize, attempts: u32, cause: Cause<'_>) {
        let (id, records) = (&batch.claim.shard, batch.records().skip(start));
        let Some(first) = records.clone().next().filter(|_| !batch.is_void()) else { return };
        let (why, has_failed) = match cause {
            Cause::Failed(why) => (why, true),
            Cause::Other(why) => (why, attempts > 1),
        };
        let mut stall = Stall::new(StallKind::Retrying, id, records, attempts, &Failure::new(why));
        let acked = batch.claim.acked();
        self.meters.failures.add(has_failed.into());

        let mut shards = self.shards.lock();
        let shard = shards.entry(id.clone()).or_default();
        stall.since = shard.returned.as_ref().map_or(stall.since, |before| before.stall.since);
        shard.suspects = shard.suspects.map(|suspects| suspects.min(stall.records));
        let (is_stuck, readers) =
            (has_failed || shard.suspects.is_some(), batch.claim.readers().clone());
        shard.returned = Some(Returned {
            stall,
            is_stuck,
            first: first.id(),
            from: first.log_position_before(),
            readers,
            acked,
        });
        self.publish(&shards);
    }

    fn publish(&self, shards: &BTreeMap<ShardId, Shard>) {
        self.meters.stalled.set(shards.values().filter_map(Shard::stall).count() as f64);
        self.settled.send_replace(());
    }

    /// The shards, less those in which the cursor was moved or which have gone to another worker.
    fn current(&self) -> parking_lot::MutexGuard<'_, BTreeMap<ShardId, Shard>> {
        let (mut shards, store) = (self.shards.lock(), self.registry.store());
        let (count, assignment) = (shards.len(), store.map(|store| store.assignment()));
        shards.retain(|id, shard| {
            let now = self
                .registry
                .log()
                .state(|it| it.cursors.get(self.name())?.positions.get(id).cloned());
            let now = now.unwrap_or_default();
            assignment.as_ref().is_ok_and(|it| it.includes(self.name(), id))
                && shard.returned.as_ref().is_none_or(|it| it.holds_up(&now))
        });
        if shards.len() < count {
            self.publish(&shards);
        }
        shards
    }

    /// `None` while it has neither a client nor a batch that keeps coming back.
    pub(super) fn status(&self) -> Option<ProcessorStatus> {
        let stalls: Vec<_> = self.current().values().filter_map(Shard::stall).cloned().collect();
        let is_shown = !stalls.is_empty() || self.registry.table.is_held(self.name());
        is_shown.then(|| ProcessorStatus { stalls, ..self.meters.status() })
    }

    /// Halves each batch that keeps coming back, until clients have given one record back alone.
    pub(super) async fn isolate(&self) -> Result<Vec<Stall>> {
        let (name, mut settled, mut stuck) =
            (self.name(), self.settled.subscribe(), BTreeSet::new());
        for (id, shard) in self.current().iter_mut() {
            shard.suspects = shard.suspects.or(shard.stall().map(|stall| stall.records));
            stuck.extend(shard.suspects.map(|_| id.clone()));
        }
        if stuck.is_empty() {
            return Err(not_stuck_at_all(name));
        }
        loop {
            {
                let shards = self.current();
                let stuck = stuck.iter().filter_map(|id| shards.get(id));
                if !stuck.clone().any(Shard::is_isolating) {
                    return Ok(stuck
                        .filter(|it| it.suspects.is_some())
                        .filter_map(Shard::stall)
                        .cloned()
                        .collect());
                }
            }
            let remedy = match self.registry.table.control(name).paused {
                true => "it is paused, so resume it",
                false if tokio::time::timeout(PATIENCE, settled.changed()).await.is_ok() => {
                    continue;
                }
                false => "no client has answered lately, so start one",
            };
            let message =
                format_args!("{name}'s batches are being halved, but {remedy} and try again");
            return Err(Error::new(ErrorKind::Unavailable, message));
        }
    }

    pub(super) async fn set_aside(
        &self,
        shard: &ShardId,
        number: &SequenceNumber,
        sub: Option<u32>,
    ) -> Result<DeadLetter> {
        let name = self.name();
        let Returned { stall, from, readers, .. } = {
            let shards = self.current();
            let other =
                shards.values().find_map(Shard::stall).ok_or_else(|| not_stuck_at_all(name))?;
            let returned =
                shards.get(shard).and_then(|it| it.returned.clone()).filter(|it| it.is_stuck);
            returned.ok_or_else(|| not_stuck_on(name, other))?
        };
        let slices = readers.read_again(shard, from, stall.records).await?;
        let records = || slices.iter().flat_map(Slice::records);
        let id = named(records().map(|it| it.id()), number, sub)?;
        let letter = id.as_ref().and_then(|id| {
            Some(DeadLetter::set_aside(name, &records().find(|it| it.is(id))?, &stall))
        });
        let Some((id, letter)) = id.zip(letter) else {
            return Err(if records().count() < stall.records {
                unreadable()
            } else {
                not_stuck_on(name, &stall)
            });
        };
        self.keep(&letter).await?;
        let mut shards = self.shards.lock();
        let shard = shards.entry(shard.clone()).or_default();
        // The others start with fresh attempts: the failures were this record's.
        (shard.returned, shard.suspects) = (None, None);
        shard.set_aside.insert(id);
        self.publish(&shards);
        Ok(letter)
    }

    /// The dead letter that a client asks for, of a record in its batch.
    pub fn letter(
        &self,
        batch: &Batch,
        number: &SequenceNumber,
        sub: Option<u32>,
        reason: &str,
        attempts: u32,
    ) -> Result<DeadLetter> {
        let id = named(batch.records().map(|it| it.id()), number, sub)?;
        let record = id.and_then(|id| batch.records().find(|it| it.is(&id)));
        let record = record.ok_or_else(|| {
            Error::new(
                ErrorKind::NotFound,
                format_args!("the batch has no such record as {number}"),
            )
        })?;
        Ok(DeadLetter::new(
            self.name(),
            &record,
            &Failure::new(reason),
            SystemTime::now(),
            attempts,
        ))
    }

    pub async fn keep(&self, letter: &DeadLetter) -> Result<()> {
        self.store.add(letter, ProcessorOptions::default().max_dead_letter_bytes).await?;
        let (sequence, sub_sequence) = (letter.sequence_number(), letter.sub_sequence_number());
        tracing::warn!(cursor = %self.name(), sequence, sub_sequence, "kept a dead letter: {}", letter.error());
        self.meters.dead_lettered.add(1);
        Ok(())
    }
}

impl std::fmt::Debug for Pulled {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Pulled").field(self.name()).finish()
    }
}
