//! What the lanes of one processor share, and what status shows of them.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use fanlog_storage::{CursorName, Stream};
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::call::{Call, Failure, Item};
use super::dead_letters::{DeadLetter, Store};
use super::long_calls::LongCalls;
use super::rate::Rate;
use super::rules::Rules;
use super::session::guarded;
use super::slots::Slots;
use super::stalls::Stalls;
use crate::error::blocking;
use crate::memory::{Allowance, Charge, Use};
use crate::record::{Limit, Slice};
use crate::transform::Selection;
use crate::{Error, ErrorKind, ProcessorStatus, Result, Trouble};

type Callback<T> = dyn Fn(T) -> BoxFuture<'static, Result<(), Failure>> + Send + Sync;
pub(super) type Forward = Arc<Callback<DeadLetter>>;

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
    pub selection: Option<Arc<Selection>>,
    forward: Option<Forward>,
    pub rate: Rate,
    pub slots: Option<Slots>,
    pub stalls: Arc<Stalls>,
    pub long_calls: Arc<LongCalls>,
    /// Gives a dead letter to the handler. It is locked meanwhile, so that none is handled twice at
    /// once.
    pub redrive: OnceLock<tokio::sync::Mutex<Box<Callback<Call>>>>,
    pub stopping: CancellationToken,
    pub handled: Count,
    pub failures: Count,
    pub dead_lettered: Count,
    pub skipped: Count,
    pub call_time: metrics::Histogram,
    /// Kept only to log it once: status lists gaps by themselves, and knows when one is accepted.
    gap: Mutex<Option<Trouble>>,
    damage: Mutex<Option<Trouble>>,
}

impl Running {
    pub fn new(stream: &Stream, store: Store, rules: Rules, forward: Option<Forward>) -> Self {
        let name = store.cursor.clone();
        let labels = [("stream", stream.name().to_owned()), ("cursor", name.to_string())];
        let count = |name: &'static str| Count(AtomicU64::new(0), metrics::counter!(name, &labels));
        let stalled = metrics::gauge!("fanlog_processor_stalled_lanes", &labels);
        Self {
            slots: rules.bound.map(|bound| Slots::new(name.clone(), bound)),
            stalls: Stalls::new(name.clone(), stalled).into(),
            name,
            rules,
            store,
            selection: None,
            forward,
            rate: Rate::new(rules.max_records_per_second),
            long_calls: Arc::default(),
            redrive: OnceLock::new(),
            stopping: CancellationToken::new(),
            handled: count("fanlog_processor_handled_records_total"),
            failures: count("fanlog_processor_failures_total"),
            dead_lettered: count("fanlog_processor_dead_letters_total"),
            skipped: count("fanlog_processor_skipped_records_total"),
            call_time: metrics::histogram!("fanlog_processor_call_duration_seconds", &labels),
            gap: Mutex::default(),
            damage: Mutex::default(),
        }
    }

    /// A dead letter's record or, if that is an envelope which now decodes, its log events.
    pub async fn split(&self, letter: Slice) -> Result<Slice> {
        let selection = self.selection.clone().filter(|_| !letter.record(0).is_log_event());
        let Some(selection) = selection.filter(|it| it.splits()) else { return Ok(letter) };
        blocking(move || {
            let mut events = letter.sharing();
            selection.apply(&letter.record(0), 0, &mut events);
            Ok(events)
        })
        .await
    }

    /// What the handler gets of `items`, as far as they decode and fit a call, and the memory that
    /// this takes. The inner error is the first record's.
    pub async fn transform(
        &self,
        items: &Arc<[Item]>,
        memory: &Arc<Allowance>,
    ) -> Result<Result<(Arc<[Item]>, Option<Charge>), Failure>> {
        let is_decoded = || items.iter().all(|it| it.record().is_log_event());
        let Some(transform) = self.rules.transform().filter(|_| !is_decoded()) else {
            return Ok(Ok((items.clone(), None)));
        };
        // Its size is known only afterwards, so calls are decoded one at a time.
        let _turn = memory.turn(Use::Decoded).await;
        let bytes = self.rules.max_batch_bytes.min(memory.limit(Use::Decoded) / 4);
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

    /// Tries once to hand a letter on, if that is asked for.
    pub async fn forward(&self, letter: &DeadLetter) -> Result<(), Failure> {
        let Some(forward) = &self.forward else { return Ok(()) };
        // A function's timeout is far longer.
        guarded(self.rules.timeout.min(Duration::from_secs(60)), async {
            forward(letter.clone()).await
        })
        .await
    }

    /// Stores and forwards a letter with one try, because someone waits for the answer.
    pub async fn set_aside(&self, letter: DeadLetter) -> Result<DeadLetter> {
        self.store.add(&letter, self.rules.max_dead_letter_bytes).await?;
        if let Err(failure) = self.forward(&letter).await {
            self.store.remove(letter.id()).await?;
            let message = format_args!(
                "the record stays, because its dead letter was not forwarded: {failure}"
            );
            return Err(Error::new(ErrorKind::Unavailable, message));
        }
        let (sequence, sub_sequence) = (letter.sequence_number(), letter.sub_sequence_number());
        tracing::warn!(sequence, sub_sequence, "set a record aside as a dead letter");
        self.dead_lettered.add(1);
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
            name: self.name.to_string(),
            handled_records: self.handled.0.load(Relaxed),
            failures: self.failures.0.load(Relaxed),
            dead_letters: self.dead_lettered.0.load(Relaxed),
            skipped_records: self.skipped.0.load(Relaxed),
            stalls: self.stalls.all(),
            trouble: (self.damage.lock().clone())
                .or_else(|| self.long_calls.trouble(SystemTime::now()))
                .or_else(|| self.slots.as_ref()?.trouble()),
        }
    }
}
