//! What a lane has learned from failures: where to cut its calls, and how often each was tried.
//!
//! It names records as Kinesis does, so that it still holds when they are read again.

use std::collections::BTreeMap;
use std::time::SystemTime;

use fanlog_storage::LogPosition;

use super::call::{Failure, Item};
use crate::record::RecordId;

/// Records that make a call of their own.
#[derive(Clone, Debug, Default)]
pub(super) struct Retry {
    pub len: usize,
    pub attempts: u32,
    pub disposition: Disposition,
}

#[derive(Clone, Debug, Default)]
pub(super) enum Disposition {
    #[default]
    Call,
    /// It is to be a dead letter, for a failure at this time.
    DeadLetter(Failure, SystemTime),
    /// It was skipped or made a dead letter, and is not for the handler.
    Passed,
}

/// Retries, by their first record.
#[derive(Debug, Default)]
pub(super) struct RetryState(BTreeMap<RecordId, Retry>);

impl RetryState {
    pub fn passing(records: &[RecordId]) -> Self {
        let mut it = Self::default();
        records.iter().for_each(|id| it.give_up(id.clone(), 0, Disposition::Passed));
        it
    }

    pub fn passed(&self) -> Vec<RecordId> {
        let passed =
            self.0.iter().filter(|(_, retry)| matches!(retry.disposition, Disposition::Passed));
        passed.map(|(id, _)| id.clone()).collect()
    }

    pub fn get(&self, first: &Item) -> Option<Retry> {
        if self.0.is_empty() { None } else { self.0.get(&first.record().id()).cloned() }
    }

    /// Whether nothing is left to try again.
    pub fn is_clear(&self) -> bool {
        self.0.values().all(|retry| !matches!(retry.disposition, Disposition::Call))
    }

    /// Whether it holds so many that memory matters more than remembering another.
    pub fn is_crowded(&self) -> bool {
        self.0.len() > 1000
    }

    pub fn remove(&mut self, first: &RecordId) {
        self.0.remove(first);
    }

    /// The `len` records from `first` on make a call, which has been tried `attempts` times.
    pub fn set(&mut self, first: RecordId, len: usize, attempts: u32) {
        self.0.insert(first, Retry { len, attempts, disposition: Disposition::Call });
    }

    /// Makes two calls of these records, which are at least two.
    pub fn bisect(&mut self, len: usize, id: impl Fn(usize) -> RecordId, attempts: u32) {
        self.set(id(0), len / 2, attempts);
        self.set(id(len / 2), len - len / 2, 0);
    }

    pub fn give_up(&mut self, record: RecordId, attempts: u32, disposition: Disposition) {
        self.0.insert(record, Retry { len: 1, attempts, disposition });
    }

    /// The call that starts with `first` is over.
    pub fn finish(&mut self, first: &Item) {
        if !self.0.is_empty() {
            self.remove(&first.record().id());
        }
    }

    /// Forgets all that is `acked`, and so will not come again.
    pub fn forget(&mut self, acked: impl FnOnce() -> LogPosition) {
        let mark = (!self.0.is_empty()).then(acked).and_then(|it| it.mark);
        let last = mark.and_then(|mark| {
            Some((mark.sequence, mark.done.map_or(Some(u32::MAX), |done| done.checked_sub(1))?))
        });
        while let Some(first) = self.0.first_entry().filter(|it| Some(it.key()) <= last.as_ref()) {
            first.remove();
        }
    }
}
