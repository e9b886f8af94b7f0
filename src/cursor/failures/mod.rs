//! What to deliver after a failure: counting attempts, halving a delivery, and giving records up.
//!
//! A processor's lanes and the HTTP API's clients both drive this. It has no clock and does no I/O.
//! It names records as Kinesis does, so what it knows still holds when they are read again.
//!
//! 1. Records that have failed together are delivered together again. No others join them, unless
//!    the policy says so.
//! 2. Halving a delivery costs no attempt.
//! 3. A record that is given up is never delivered again, until [`Failures::forget`].

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use fanlog_storage::LogPosition;

use crate::record::RecordId;

#[derive(Clone, Copy, Debug)]
pub(crate) struct RetryPolicy {
    pub max_attempts: Option<u32>,
    pub max_record_age: Option<Duration>,
    /// Whether every delivery that fails is halved, and not only when an operator asks for that.
    pub bisect: bool,
    /// Whether newer records may join those that come again, unless a record is being isolated.
    pub refills: bool,
}

impl RetryPolicy {
    /// Pull clients choose their batches' sizes, and decide for themselves when to give up.
    pub const PULL: Self =
        Self { max_attempts: None, max_record_age: None, bisect: false, refills: true };
}

/// One try at some records. It is handed back with their failure.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Attempt {
    /// How often these records have been tried before.
    pub earlier: u32,
    is_isolating: bool,
}

const ISOLATING: Attempt = Attempt { earlier: 0, is_isolating: true };

impl Attempt {
    /// Counted from 1.
    pub fn number(self) -> u32 {
        self.earlier.saturating_add(1)
    }

    /// The attempt of the records that are left after the first `done` have succeeded. Progress
    /// starts the count again.
    pub fn after(self, done: usize) -> Self {
        if done == 0 { self } else { Self { earlier: 0, ..self } }
    }
}

/// What to do with the next records.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Deliver(Attempt),
    /// The record has had its last attempt, and is yet to be stored as a dead letter.
    DeadLetter(LastFailure),
    /// The record was skipped or made a dead letter, so the cursor moves past it.
    Pass,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct LastFailure {
    pub error: String,
    pub time: SystemTime,
    pub attempts: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Next {
    pub action: Action,
    /// The most records that the action may cover.
    pub max_records: usize,
    /// Whether the records are known from a failure, so that there is no point in waiting for more.
    pub is_retry: bool,
}

/// A record of a delivery that has failed.
#[derive(Clone, Debug)]
pub(crate) struct FailedRecord {
    pub id: RecordId,
    /// The time since it reached Kinesis.
    pub age: Duration,
}

/// What a failure comes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    /// The records go again at once, as two deliveries.
    Halved,
    /// The first `exhausted` records have had their last attempt, and the caller decides what
    /// becomes of them. Any others are tried again.
    Counted { attempts: u32, exhausted: usize },
}

/// Records that were delivered together, with all that it takes to halve them later.
#[derive(Clone, Debug)]
pub(crate) struct Span {
    pub first: RecordId,
    middle: RecordId,
    len: usize,
}

impl Span {
    /// `len` is at least 1.
    pub fn new(len: usize, id_at: impl Fn(usize) -> RecordId) -> Self {
        Self { first: id_at(0), middle: id_at(len / 2), len }
    }
}

/// What is remembered under the first record of a delivery.
#[derive(Clone, Debug)]
enum Remembered {
    Retry { len: usize, attempt: Attempt },
    DeadLetter(LastFailure),
    Pass,
}

/// The failures in one sequence of records: a lane's, or a whole shard's.
#[derive(Clone, Debug, Default)]
pub(crate) struct Failures {
    by_first_record: BTreeMap<RecordId, Remembered>,
    /// How many of the next records are under isolation, after those before them in their half have
    /// succeeded. A pull client can take less than a half, and the rest's first record is not known.
    suspects_left: usize,
}

impl Failures {
    /// `upcoming` are the next records, in order. They are not looked at unless anything has failed.
    pub fn next(&self, mut upcoming: impl Iterator<Item = RecordId>) -> Next {
        let fresh = Action::Deliver(Attempt::default());
        if self.is_empty() {
            return Next { action: fresh, max_records: usize::MAX, is_retry: false };
        }
        let remembered = upcoming.next().and_then(|first| self.by_first_record.get(&first));
        let (action, len) = match remembered {
            None if self.suspects_left > 0 => (Action::Deliver(ISOLATING), self.suspects_left),
            None => (fresh, usize::MAX),
            Some(Remembered::Retry { len, attempt }) => (Action::Deliver(*attempt), *len),
            Some(Remembered::DeadLetter(last)) => (Action::DeadLetter(last.clone()), 1),
            Some(Remembered::Pass) => (Action::Pass, 1),
        };
        let next_remembered =
            upcoming.take(len - 1).position(|id| self.by_first_record.contains_key(&id));
        let max_records = next_remembered.map_or(len, |others| 1 + others);
        Next { action, max_records, is_retry: remembered.is_some() }
    }

    /// The records have been handled, or the cursor has moved past them.
    pub fn succeeded(&mut self, records: impl Iterator<Item = RecordId>) {
        if self.is_empty() {
            return;
        }
        for id in records {
            if let Some(Remembered::Retry { len, attempt }) = self.by_first_record.remove(&id) {
                self.suspects_left = if attempt.is_isolating { len } else { 0 };
            }
            self.suspects_left = self.suspects_left.saturating_sub(1);
        }
    }

    /// `records` are those at fault, of which there is at least one.
    pub fn failed(
        &mut self,
        records: &[FailedRecord],
        attempt: Attempt,
        policy: RetryPolicy,
    ) -> Outcome {
        let is_isolating = attempt.is_isolating || self.is_isolating();
        self.suspects_left = 0;
        if (policy.bisect || is_isolating) && records.len() > 1 {
            let span = Span::new(records.len(), |index| records[index].id.clone());
            self.halve(&span, Attempt { is_isolating, ..attempt });
            return Outcome::Halved;
        }
        let attempts = attempt.number();
        let is_exhausted = |record: &&FailedRecord| {
            policy.max_attempts.is_some_and(|most| attempts >= most)
                || policy.max_record_age.is_some_and(|most| record.age >= most)
        };
        let exhausted = records.iter().take_while(is_exhausted).count();
        self.forget_retry(&records[0].id);
        if let Some(first) = records.get(exhausted) {
            let len = if policy.refills && !is_isolating {
                usize::MAX
            } else {
                records.len() - exhausted
            };
            self.retry(&first.id, len, Attempt { earlier: attempts, is_isolating });
        }
        Outcome::Counted { attempts, exhausted }
    }

    /// Makes two deliveries of `span`, unless it is one record. The first half keeps the count.
    pub fn halve(&mut self, span: &Span, attempt: Attempt) {
        let half = span.len / 2;
        if half > 0 {
            self.retry(&span.first, half, attempt);
            self.retry(&span.middle, span.len - half, attempt.after(half));
        }
    }

    /// A record can be given up while a pull client has it, and stays so when that client fails.
    fn retry(&mut self, first: &RecordId, len: usize, attempt: Attempt) {
        self.forget_retry(first);
        self.by_first_record.entry(first.clone()).or_insert(Remembered::Retry { len, attempt });
    }

    fn forget_retry(&mut self, first: &RecordId) {
        if let Some(Remembered::Retry { .. }) = self.by_first_record.get(first) {
            self.by_first_record.remove(first);
        }
    }

    /// Halves the records that are `stuck`, and each part that fails, until one fails alone.
    pub fn isolate(&mut self, stuck: &Span) {
        self.halve(stuck, ISOLATING);
    }

    /// `record`, one of those that are `stuck`, has been made a dead letter. The others start with
    /// fresh attempts, since the failures were that record's.
    pub fn set_aside(&mut self, stuck: &Span, record: RecordId) {
        self.forget_retry(&stuck.first);
        self.pass(record);
    }

    /// The record is to become a dead letter, however many tries it takes to store that.
    pub fn dead_letter(&mut self, record: RecordId, last: LastFailure) {
        self.by_first_record.insert(record, Remembered::DeadLetter(last));
    }

    /// The record is given up, and is passed whenever it comes.
    pub fn pass(&mut self, record: RecordId) {
        self.by_first_record.insert(record, Remembered::Pass);
    }

    /// Takes over the records that `other` has given up.
    pub fn inherit(&mut self, other: &Self) {
        let passed = other.by_first_record.iter().filter(|(_, it)| matches!(it, Remembered::Pass));
        passed.for_each(|(id, _)| self.pass(id.clone()));
    }

    /// Forgets all that is `acked`, and so will not come again.
    pub fn forget(&mut self, acked: impl FnOnce() -> LogPosition) {
        let Some(mark) =
            (!self.by_first_record.is_empty()).then(acked).and_then(|acked| acked.mark)
        else {
            return;
        };
        self.by_first_record.retain(|(sequence, sub_sequence), _| {
            match sequence.cmp(&mark.sequence) {
                std::cmp::Ordering::Equal => mark.done.is_some_and(|done| *sub_sequence >= done),
                order => order.is_gt(),
            }
        });
    }

    pub fn is_empty(&self) -> bool {
        self.by_first_record.is_empty() && self.suspects_left == 0
    }

    /// Whether any records are still to be tried again.
    pub fn has_retries(&self) -> bool {
        self.by_first_record.values().any(|it| matches!(it, Remembered::Retry { .. }))
    }

    pub fn is_isolating(&self) -> bool {
        self.suspects_left > 0
            || self
                .by_first_record
                .values()
                .any(|it| matches!(it, Remembered::Retry { attempt, .. } if attempt.is_isolating))
    }

    /// Whether it holds so many records that memory matters more than remembering another.
    pub fn is_crowded(&self) -> bool {
        self.by_first_record.len() > 1000
    }
}

#[cfg(test)]
mod tests;
