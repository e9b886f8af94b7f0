//! Records on their way through a [`Selection`]: those still to be evaluated, and those that it has
//! kept and that are still to be given.

use fanlog_storage::LogPosition;

use crate::record::{Limit, RecordId, Slice};
use crate::transform::Selection;

/// How much is cut for filtering at once.
pub(super) const INPUT: Limit = Limit { records: 10_000, bytes: 1 << 20 };
/// A round ends once it has looked at this many bytes.
const ROUND: usize = 1 << 20;
/// With simple patterns, this much is filtered in less time than it takes to hand it to another thread and back.
const LIGHT: usize = 32 << 10;

pub(super) struct FilterStage {
    input: Slice,
    evaluated: usize,
    /// The position after all of the input.
    end: LogPosition,
    /// The first log event that is wanted of the first record.
    first_event: u32,
    kept: Slice,
    /// How many of those are given, until all are.
    given: Option<usize>,
}

/// Counts the records that filters pass over, once each however often they are read.
#[derive(Clone, Debug, Default)]
pub(super) struct Tally {
    last: Option<RecordId>,
    pub new: u64,
}

impl FilterStage {
    /// `input` has at least one record, and lies between the positions.
    pub fn new(input: Slice, from: &LogPosition, end: LogPosition) -> Self {
        let mark = from.mark.as_ref().filter(|mark| mark.sequence == input.record(0).id().0);
        let first_event = mark.and_then(|mark| mark.done).unwrap_or(0);
        Self { kept: input.sharing(), input, evaluated: 0, end, first_event, given: None }
    }

    /// The memory that it keeps alive.
    pub fn size(&self) -> usize {
        self.kept.size().max(self.input.size())
    }

    pub fn is_light(&self, selection: &Selection) -> bool {
        let bytes = self.input.records().map(|it| it.size()).sum::<usize>();
        !selection.decodes() && bytes * selection.weight() <= LIGHT
    }

    /// Whether the last round's records have been taken, so that the next is due.
    pub fn is_due(&self) -> bool {
        self.given.is_none()
    }

    pub fn is_finished(&self) -> bool {
        self.is_due() && self.evaluated == self.input.len()
    }

    /// Evaluates the next records, at least one. It must be due, and not finished.
    pub fn evaluate(&mut self, selection: &Selection, tally: &mut Tally) {
        (self.kept, self.given) = (self.input.sharing(), Some(0));
        let mut bytes = 0;
        while bytes < ROUND && self.evaluated < self.input.len() {
            let record = self.input.record(self.evaluated);
            let evaluated =
                selection.apply(&record, std::mem::take(&mut self.first_event), &mut self.kept);
            tally.last.take_if(|last| record.id() > *last);
            tally.new += if tally.last.is_none() { evaluated.filtered } else { 0 };
            (bytes, self.evaluated) = (bytes + evaluated.bytes, self.evaluated + 1);
        }
        tally.last.get_or_insert_with(|| self.input.record(self.evaluated - 1).id());
    }

    /// The next of what it has kept, which may be nothing, and the position after that. It must
    /// not be due.
    pub fn take(&mut self, limit: Limit) -> (Slice, LogPosition) {
        let start = self.given.unwrap_or_default();
        let part = self.kept.part(start, limit);
        self.given = Some(start + part.len()).filter(|&given| given < self.kept.len());
        let position = match self.given {
            Some(given) => self.kept.record(given - 1).log_position(),
            None if self.is_finished() => self.end.clone(),
            None => self.input.record(self.evaluated - 1).log_position(),
        };
        (part, position)
    }
}
