//! What a lane has learned from failures: where to cut its calls, and how often each was tried.
//!
//! It names records as Kinesis does, so that it still holds after a rewind.

use std::collections::BTreeMap;

use fanlog_storage::{LogPosition, SequenceNumber};

use super::call::Item;

/// A sequence number and a sub-sequence number.
pub(super) type RecordId = (SequenceNumber, u32);

pub(super) fn id_of(item: &Item) -> Option<RecordId> {
    let record = item.record();
    Some((record.sequence_number().parse().ok()?, record.sub_sequence_number()))
}

/// The last record that is behind `position`.
pub(super) fn last_behind(position: LogPosition) -> Option<RecordId> {
    let mark = position.mark?;
    Some((mark.sequence, mark.done.map_or(Some(u32::MAX), |done| done.checked_sub(1))?))
}

/// Whether `position` lies just after the record `id`. Order would not tell, because numbers can
/// come out of order.
pub(super) fn ends_at(position: &LogPosition, id: &RecordId) -> bool {
    let mark = position.mark.as_ref();
    let is_last = |done: u32| done.checked_sub(1) == Some(id.1);
    mark.is_some_and(|mark| mark.sequence == id.0 && mark.done.is_none_or(is_last))
}

/// Records that make a call of their own.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Part {
    pub len: usize,
    pub attempts: u32,
    /// It was skipped or made a dead letter, and is not for the handler if it comes again.
    pub is_passed: bool,
}

/// Parts, by their first record.
#[derive(Debug, Default)]
pub(super) struct Plan(BTreeMap<RecordId, Part>);

impl Plan {
    pub fn get(&self, first: &Item) -> Option<Part> {
        if self.0.is_empty() { None } else { self.0.get(&id_of(first)?).copied() }
    }

    pub fn len_at(&self, first: &Item) -> Option<usize> {
        self.get(first).map(|part| part.len)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether no part is left to try.
    pub fn is_settled(&self) -> bool {
        self.0.values().all(|part| part.is_passed)
    }

    pub fn remove(&mut self, first: &Item) {
        if let Some(id) = (!self.0.is_empty()).then(|| id_of(first)).flatten() {
            self.0.remove(&id);
        }
    }

    /// Makes `items` a part that has been tried `attempts` times.
    pub fn set(&mut self, items: &[Item], attempts: u32) {
        let part = Part { len: items.len(), attempts, is_passed: false };
        self.0.extend(items.first().and_then(id_of).map(|id| (id, part)));
    }

    pub fn pass(&mut self, item: &Item) {
        self.0.extend(id_of(item).map(|id| (id, Part { len: 1, attempts: 0, is_passed: true })));
    }

    /// Forgets the parts that start at or before `acked`, which will not come again.
    pub fn forget_through(&mut self, acked: Option<RecordId>) {
        while let Some(first) = self.0.first_entry().filter(|it| Some(it.key()) <= acked.as_ref()) {
            first.remove();
        }
    }
}
