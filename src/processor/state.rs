//! What the lanes of one processor share, and what status shows of them.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, SystemTime};

use fanlog_storage::CursorName;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::call::{Failure, Item};
use super::dead_letters::{DeadLetter, Store};
use super::fd_permits::FdPermits;
use super::forward::Forward;
use super::long_calls::LongCalls;
use super::options::ProcessorOptions;
use super::rate::{Rate, SharedPace};
use super::stalls::Stalls;
use crate::budget::{MemoryBudget, MemoryGuard, Use};
use crate::cursor::failures::Failures;
use crate::cursor::{Claim, FailuresByShard, Meters, Template};
use crate::error::blocking;
use crate::record::{Limit, Record};
use crate::transform::Selection;
use crate::{Error, ErrorKind, ProcessorStatus, Result, Trouble};

/// What the lanes on one cursor share: the live one, or a replay's.
pub(super) struct Throughput {
    pub rate: Rate,
    pub handled: AtomicU64,
}

pub(super) struct ProcessorState {
    pub name: CursorName,
    /// Its stream's.
    pub span: tracing::Span,
    pub options: ProcessorOptions,
    pub store: Store,
    failures: Arc<FailuresByShard>,
    pub template: Template,
    pub selection: Option<Arc<Selection>>,
    forwards: Vec<Forward>,
    pub live: Arc<Throughput>,
    pub fd_permits: Option<FdPermits>,
    pub stalls: Arc<Stalls>,
    pub long_calls: Arc<LongCalls>,
    pub stopping: CancellationToken,
    pub meters: Meters,
    /// Kept only to log it once: status lists gaps by themselves, and knows when one is accepted.
    gap: Mutex<Option<Trouble>>,
    damage: Mutex<Option<Trouble>>,
}

impl ProcessorState {
    pub fn new(
        template: Template,
        store: Store,
        failures: Arc<FailuresByShard>,
        options: ProcessorOptions,
        pace: Arc<SharedPace>,
        forwards: Vec<Forward>,
        stopping: CancellationToken,
    ) -> Self {
        let (name, readers) = (store.cursor.clone(), template.readers());
        let meters = Meters::new(readers.source.log.name(), name.clone());
        let rate = Rate::new(options.max_records_per_second, pace, template.control());
        Self {
            fd_permits: options.fd_limit.map(|fd_limit| FdPermits::new(name.clone(), fd_limit)),
            stalls: Stalls::new(name.clone(), meters.stalled.clone()).into(),
            name,
            span: readers.source.log.span().clone(),
            options,
            store,
            failures,
            selection: readers.selection.get().cloned(),
            template,
            forwards,
            live: Throughput { rate, handled: AtomicU64::new(0) }.into(),
            long_calls: Arc::default(),
            stopping,
            meters,
            gap: Mutex::default(),
            damage: Mutex::default(),
        }
    }

    pub fn is_stopping(&self) -> Error {
        Error::new(ErrorKind::Closed, format_args!("the reader of {} is stopping", self.name))
    }

    /// Leaves the records that a lane has given up, and the checkpoint has not passed, for the
    /// shard's next lanes. A replay's have no successor.
    pub fn leave_failures(&self, claim: &Claim, lane: &Failures) {
        if !claim.is_replay() {
            self.failures.leave(&claim.shard, claim.acked().index, lane);
        }
    }

    pub fn take_failures(&self, claim: &Claim) -> Failures {
        match claim.is_replay() {
            true => Failures::default(),
            false => self.failures.take(&claim.shard, claim.acked().index),
        }
    }

    /// What the handler gets of `items`, as far as they decode and fit a call, and the memory that
    /// this takes. The inner error is the first record's.
    pub async fn transform(
        &self,
        items: &Arc<[Item]>,
        memory: &Arc<MemoryBudget>,
    ) -> Result<Result<(Arc<[Item]>, Option<MemoryGuard>), Failure>> {
        let is_decoded = || items.iter().all(|it| it.record().is_log_event());
        let Some(transform) = self.options.transform().filter(|_| !is_decoded()) else {
            return Ok(Ok((items.clone(), None)));
        };
        // Its size is known only afterwards, so calls are decoded one at a time.
        let _turn = memory.turn(Use::Decoded).await;
        let bytes = self.options.max_batch_bytes.min(memory.limit(Use::Decoded) / 4);
        let (items, limit) = (items.clone(), Limit { records: usize::MAX, bytes });
        let work = move || Ok(transform.apply(items.iter().map(Item::record).enumerate(), limit));
        let result = blocking(work).await?;
        let Some(slice) = result.records else {
            return Ok(Err(Failure::new(String::from_iter(
                result.failures.into_iter().map(|it| it.1),
            ))));
        };
        let charge = memory.charge(Use::Decoded, slice.size());
        Ok(Ok((Item::all_of(slice.into()).collect(), Some(charge))))
    }

    /// Tries once to hand a letter on to each place that wants it.
    async fn forward(
        &self,
        letter: &DeadLetter,
        mut is_slow: impl FnMut(Failure),
    ) -> Result<(), Failure> {
        // A function's timeout is far longer.
        let limit = self.options.timeout.min(Duration::from_secs(60));
        for forward in &self.forwards {
            forward.try_once(letter, limit, &mut is_slow).await?;
        }
        Ok(())
    }

    /// Tries once to store and forward a letter, which has been tried `tries` times in a row. After
    /// a failure, gives the delay before the next try.
    pub async fn keep(
        &self,
        letter: &DeadLetter,
        tries: u32,
        is_slow: impl FnMut(Failure),
    ) -> Result<(), (Failure, Duration)> {
        /// How often a lane looks whether dead letters have been purged.
        const FULL_POLL: Duration = Duration::from_millis(500);
        let stored = self.store.add(letter, self.options.max_dead_letter_bytes).await;
        stored.map_err(|error| (error.into(), FULL_POLL))?;
        self.forward(letter, is_slow)
            .await
            .map_err(|failure| (failure, self.options.backoff(tries)))?;
        let (sequence, sub_sequence) = (letter.sequence_number(), letter.sub_sequence_number());
        tracing::warn!(
            sequence,
            sub_sequence,
            attempts = letter.attempts(),
            "kept a dead letter: {}",
            letter.error()
        );
        self.meters.dead_lettered.add(1);
        Ok(())
    }

    pub fn skip(&self, record: &Record<'_>, failure: &Failure, attempts: u32) {
        let (sequence, sub_sequence) = (record.sequence_number(), record.sub_sequence_number());
        tracing::warn!(sequence, sub_sequence, attempts, "skipped a record: {failure}");
        self.meters.skipped.add(1);
    }

    /// Stores and forwards a letter with one try, because someone waits for the answer.
    pub async fn set_aside(&self, letter: DeadLetter) -> Result<DeadLetter> {
        // Another lane may have passed the record already, if one of the two is a replay's.
        let is_new =
            self.store.get(letter.id()).await.is_err_and(|it| it.kind() == ErrorKind::NotFound);
        self.store.add(&letter, self.options.max_dead_letter_bytes).await?;
        if let Err(failure) = self.forward(&letter, drop).await {
            if is_new {
                self.store.remove(letter.id()).await?;
            }
            let message = format_args!("the record stays, because fanlog {failure}");
            return Err(Error::new(ErrorKind::Unavailable, message));
        }
        let (sequence, sub_sequence) = (letter.sequence_number(), letter.sub_sequence_number());
        tracing::warn!(sequence, sub_sequence, "set a record aside as a dead letter");
        self.meters.dead_lettered.add(1);
        Ok(letter)
    }

    pub fn note_cursor_error(&self, error: &Error) {
        let last = if error.kind() == ErrorKind::Gap { &self.gap } else { &self.damage };
        if Trouble::note(&mut last.lock(), error.to_string()) {
            tracing::error!(processor = %self.name, "a shard has stopped: {error}");
        }
    }

    pub fn status(&self) -> ProcessorStatus {
        ProcessorStatus {
            stalls: self.stalls.all(),
            trouble: (self.damage.lock().clone())
                .or_else(|| self.long_calls.trouble(SystemTime::now()))
                .or_else(|| self.fd_permits.as_ref()?.trouble()),
            ..self.meters.status()
        }
    }
}
