//! Pull clients as a processor: which batches keep coming back, and getting past those.
//!
//! Clients decide when to give up, so a failure here exhausts no record. All that is remembered is in
//! the cursor's entry.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use fanlog_storage::{CursorName, SequenceNumber, ShardId};
use tokio::time::Instant;

use super::dead_letters::{DeadLetter, Store};
use super::options::ProcessorOptions;
use super::stalls::{named, not_stuck_at_all, not_stuck_on, unreadable};
use crate::backoff::Backoff;
use crate::cursor::failures::{Action, Attempt, FailedRecord, LastFailure, RetryPolicy, Span};
use crate::cursor::{Batch, FailuresByShard, Meters, Registry, Returned, ShardFailures};
use crate::reader::read_again;
use crate::record::{Record, Slice};
use crate::{Error, ErrorKind, ProcessorStatus, Result, Stall, StallKind, text};

/// How long an isolation waits for a client's next answer.
const PATIENCE: Duration = Duration::from_secs(90);

/// Any batch can come back once, so this starts with the second time.
const BACKOFF: Backoff =
    Backoff { first: Duration::from_millis(100), longest: Duration::from_secs(5) };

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
    failures: Arc<FailuresByShard>,
    meters: Arc<Meters>,
}

impl Pulled {
    pub(super) fn new(registry: Arc<Registry>, store: Store) -> Self {
        let failures = registry.table.failures(&store.cursor);
        let meters = registry.table.client_meters(&store.cursor, registry.log().name());
        Self { registry, store, failures, meters }
    }

    fn name(&self) -> &CursorName {
        &self.store.cursor
    }

    /// How much longer a batch that keeps coming back has to wait.
    pub fn rest_of(&self, batch: &Batch) -> Duration {
        let retry_at = self
            .failures
            .read(|shards| Some(shards.get(&batch.claim.shard)?.returned.as_ref()?.retry_at));
        retry_at.map_or(Duration::ZERO, |it| it.saturating_duration_since(Instant::now()))
    }

    /// Cuts a batch to what a client is to get, and gives its attempt. Gives `None` if it starts with
    /// a record that was set aside, which then goes to `ack`.
    pub fn prepare(&self, mut batch: Batch, ack: impl FnOnce(Batch)) -> Option<(Batch, Attempt)> {
        let next = self.failures.read(|shards| {
            let shard = shards.get(&batch.claim.shard)?;
            Some(shard.failures.next(batch.records().map(|record| record.id())))
        });
        let Some(next) = next else { return Some((batch, Attempt::default())) };
        batch.truncate(next.max_records);
        if let Action::Deliver(attempt) = next.action {
            return Some((batch, attempt));
        }
        let claim = batch.claim.clone();
        ack(batch);
        self.failures.change(&claim.shard, |shard| shard.failures.forget(|| claim.acked()));
        None
    }

    /// A client is done with the batch's first `count` records, after having had it for `time`.
    pub fn note_done(&self, batch: &Batch, count: usize, time: Duration) {
        self.meters.note_call(time);
        self.meters.handled.add(count);
        if count > 0 && !batch.is_void() {
            self.failures.change(&batch.claim.shard, |shard| {
                shard.returned = None;
                shard.failures.succeeded(batch.records().take(count).map(|record| record.id()));
                shard.failures.forget(|| batch.claim.acked());
            });
        }
    }

    /// The batch's records from `start` on, of which there is at least one, come again.
    pub fn note_returned(&self, batch: &Batch, start: usize, attempt: Attempt, cause: Cause<'_>) {
        if batch.is_void() {
            return;
        }
        let records = batch.records().skip(start);
        let failed = records.clone().map(|it| FailedRecord { id: it.id(), age: Duration::ZERO });
        let failed = Vec::from_iter(failed);
        let (why, has_failed) = match cause {
            Cause::Failed(why) => (why, true),
            Cause::Other(why) => (why, attempt.earlier > 0),
        };
        self.meters.failures.add(has_failed.into());
        let id = &batch.claim.shard;
        let stall =
            Stall::new(StallKind::Retrying, id, records, attempt.number(), &text::printable(why));
        let acked = batch.claim.acked();
        self.failures.change(id, |shard| {
            shard.failures.failed(&failed, attempt, RetryPolicy::PULL);
            let since = shard.returned.as_ref().map_or(stall.since, |before| before.stall.since);
            let rests = attempt.earlier > 0 && !shard.failures.is_isolating();
            let rest = if rests { BACKOFF.jittered(attempt.earlier) } else { Duration::ZERO };
            shard.returned = Some(Returned {
                retry_at: Instant::now() + rest,
                stall: Stall { since, ..stall },
                is_stuck: has_failed || shard.failures.is_isolating(),
                span: Span::new(failed.len(), |index| failed[index].id.clone()),
                from: batch.slice.record(start).log_position_before(),
                readers: batch.claim.readers().clone(),
                acked,
            });
        });
    }

    /// The shards that are stuck. Any in which the cursor was moved, or which have gone to another
    /// worker, are forgotten first.
    fn stuck(&self) -> Vec<(ShardId, Returned)> {
        let assignment = self.registry.store().map(|store| store.assignment());
        self.failures.retain(|id, shard| {
            let log = self.registry.log();
            let acked =
                log.state(|state| state.cursors.get(self.name())?.positions.get(id).cloned());
            assignment.as_ref().is_ok_and(|assignment| assignment.includes(self.name(), id))
                && shard.returned.as_ref().is_none_or(|it| it.holds_up(&acked.unwrap_or_default()))
        });
        self.failures.read(|shards| {
            shards
                .iter()
                .filter_map(|(id, shard)| Some((id.clone(), shard.stuck()?.clone())))
                .collect()
        })
    }

    /// `None` while it has neither a client nor a batch that keeps coming back.
    pub(super) fn status(&self) -> Option<ProcessorStatus> {
        let stalls = Vec::from_iter(self.stuck().into_iter().map(|(_, returned)| returned.stall));
        self.meters.stalled.set(stalls.len() as f64);
        let is_shown = !stalls.is_empty() || self.registry.table.is_held(self.name());
        is_shown.then(|| ProcessorStatus { stalls, ..self.meters.status() })
    }

    /// Halves each batch that keeps coming back, until clients have given one record back alone.
    pub(super) async fn isolate(&self) -> Result<Vec<Stall>> {
        let name = self.name();
        let mut changes = self.failures.subscribe();
        for (id, returned) in self.stuck() {
            self.failures.change(&id, |shard| shard.failures.isolate(&returned.span));
        }
        let suspects = self.failures.read(|shards| {
            let is_suspect =
                |shard: &ShardFailures| shard.stuck().is_some() || shard.failures.is_isolating();
            Vec::from_iter(
                shards.iter().filter(|(_, shard)| is_suspect(shard)).map(|(id, _)| id.clone()),
            )
        });
        if suspects.is_empty() {
            return Err(not_stuck_at_all(name));
        }
        loop {
            let alone =
                self.stuck().into_iter().filter(|(_, returned)| returned.stall.records == 1);
            let (found, stalls): (Vec<_>, _) = alone
                .filter(|(id, _)| suspects.contains(id))
                .map(|(id, it)| (id, it.stall))
                .unzip();
            let is_searching = self.failures.read(|shards| {
                let unfound = suspects.iter().filter(|id| !found.contains(id));
                unfound.filter_map(|id| shards.get(id)).any(|shard| shard.failures.is_isolating())
            });
            let remedy = if !is_searching {
                return Ok(stalls);
            } else if self.registry.table.control(name).paused {
                "it is paused, so resume it"
            } else if tokio::time::timeout(PATIENCE, changes.changed()).await.is_err() {
                "no client has answered lately, so start one"
            } else {
                continue;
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
        let (name, stuck) = (self.name(), self.stuck());
        let Some((_, returned)) = stuck.iter().find(|(id, _)| id == shard) else {
            return Err(match stuck.first() {
                Some((_, other)) => not_stuck_on(name, &other.stall),
                None => not_stuck_at_all(name),
            });
        };
        let Returned { stall, span, from, readers, .. } = returned;
        let slices = read_again(readers, shard, from.clone(), stall.records).await?;
        let records = || slices.iter().flat_map(Slice::records);
        let id = named(records().map(|record| record.id()), number, sub)?;
        let Some(record) = id.and_then(|id| records().find(|record| record.is(&id))) else {
            let has_read_all = records().count() >= stall.records;
            return Err(if has_read_all { not_stuck_on(name, stall) } else { unreadable() });
        };
        let letter = DeadLetter::set_aside(name, &record, stall);
        self.keep(&letter).await?;
        self.failures.change(shard, |shard| {
            shard.returned = None;
            shard.failures.set_aside(span, record.id());
        });
        Ok(letter)
    }

    /// The dead letter that a client asks for, of a record in its batch.
    pub fn letter<'a>(
        &self,
        mut records: impl Iterator<Item = Record<'a>> + Clone,
        number: &SequenceNumber,
        sub: Option<u32>,
        reason: &str,
        attempts: u32,
    ) -> Result<DeadLetter> {
        let id = named(records.clone().map(|record| record.id()), number, sub)?;
        let Some(record) = id.and_then(|id| records.find(|record| record.is(&id))) else {
            let message = format_args!("the batch has no such record as {number}");
            return Err(Error::new(ErrorKind::NotFound, message));
        };
        let last =
            LastFailure { error: text::printable(reason), time: SystemTime::now(), attempts };
        Ok(DeadLetter::new(self.name(), &record, last))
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
