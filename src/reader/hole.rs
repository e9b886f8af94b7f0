//! The records that a reader wants next and the log lacks, and what it does about them.

use std::time::Duration;

use fanlog_storage::{
    CursorName, Gap, Hole, HoleEnd, LogPosition, Mark, SequenceNumber, ShardId, State,
};

use crate::position::place::{is_before_log, seeks_past};

/// The index of all that lies past the log's last record, for a reader that does not wait for it.
pub(super) const PAST_THE_LOG: u64 = u64::MAX - 1;
/// The index of every record of a shard that the log does not know.
pub(super) const UNKNOWN_SHARD: u64 = u64::MAX - 2;

/// A log is taken to have all records up to a time once it has been whole for this much longer.
pub(super) const SETTLED: Duration = Duration::from_secs(60);

/// What a reader does where the log lacks its next records.
#[derive(Clone, Debug)]
pub(crate) enum OnHole {
    /// It reads them from Kinesis.
    Refetch,
    /// It moves past them, and says so.
    Report,
    /// As `Report` for what a full log has deleted, if this cursor's `when_full` is skip at that
    /// moment. Otherwise as `Refetch`.
    AsStored(CursorName),
}

/// Where the records lie that the log lacks.
#[derive(Clone, Debug)]
pub(super) enum Missing {
    /// Before the time from which the log has the stream. They end before the record `first` or, if
    /// that is not known, at that time.
    BeforeLog {
        first: Option<SequenceNumber>,
    },
    /// Between records that the log has had: retention, a repair or another worker has taken them.
    InLog(Hole),
    PastLog,
    UnknownShard,
}

impl Missing {
    /// Set if a reader at `position` may want records from before the log's start.
    pub fn before_log(state: &State, shard: &ShardId, position: &LogPosition) -> Option<Self> {
        let first = state.shards.get(shard)?.first.clone().filter(|_| state.has_whole_stream());
        is_before_log(state, shard, position).then_some(Self::BeforeLog { first })
    }

    /// Whether it can reach further back than the time from which the log has the stream.
    pub fn can_precede_log(&self) -> bool {
        matches!(self, Self::BeforeLog { .. } | Self::UnknownShard)
    }
}

/// Whether a reader at `position` wants none of the hole's records.
pub(super) fn is_read(hole: &Hole, position: &LogPosition) -> bool {
    let sought = position.mark.as_ref().filter(|_| position.seeking).map(|mark| &mark.sequence);
    match &hole.end {
        HoleEnd::After { highest, .. } => is_at_last(hole, position) || sought > Some(highest),
        HoleEnd::Before(next) => sought >= Some(next),
    }
}

/// The mark after the hole's last record, if that is known.
fn last_mark(hole: &Hole) -> Option<Mark> {
    match &hole.end {
        HoleEnd::After { last, .. } => Some(Mark { sequence: last.clone(), done: None }),
        HoleEnd::Before(_) => None,
    }
}

fn is_at_last(hole: &Hole, position: &LogPosition) -> bool {
    position.mark.is_some() && position.mark == last_mark(hole)
}

/// Where a reader at `position` is once it has left the hole.
pub(super) fn after(hole: &Hole, position: &LogPosition) -> LogPosition {
    let seeking = position.seeking && !is_at_last(hole, position);
    let mark = last_mark(hole).filter(|_| !seeking).or_else(|| position.mark.clone());
    LogPosition { index: hole.indexes.end, mark, time: position.time, seeking }
}

/// The first gap between `position` and the hole's end that comes after the gap with the id `passed`.
pub(super) fn next_gap(
    state: &State,
    shard: &ShardId,
    hole: &Hole,
    position: &LogPosition,
    passed: Option<u64>,
) -> Option<Gap> {
    let indexes = position.index..hole.indexes.end;
    let is_inside =
        |gap: &&Gap| gap.shard == *shard && gap.index.is_some_and(|at| indexes.contains(&at));
    let mut gaps = state.gaps.values().filter(is_inside);
    gaps.find(|gap| Some(gap.id) > passed && !seeks_past(position, gap)).cloned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hole() -> Hole {
        let end = HoleEnd::After { last: "70".parse().unwrap(), highest: "75".parse().unwrap() };
        Hole { indexes: 0..8, end }
    }

    fn position(number: &str, seeking: bool) -> LogPosition {
        let mark = Some(Mark { sequence: number.parse().unwrap(), done: None });
        LogPosition { mark, seeking, ..LogPosition::default() }
    }

    #[test]
    fn a_hole_is_read_at_its_last_record_or_when_a_later_one_is_sought() {
        let cases = [("69", false), ("70", false), ("75", false), ("75", true), ("76", true)];
        let answers = cases.map(|(number, seeking)| is_read(&hole(), &position(number, seeking)));
        assert_eq!(answers, [false, true, false, false, true]);
    }

    #[test]
    fn a_reader_that_leaves_a_hole_goes_on_seeking_a_later_record() {
        let at_end = |position| LogPosition { index: 8, ..position };
        assert_eq!(after(&hole(), &position("90", true)), at_end(position("90", true)));
        assert_eq!(after(&hole(), &position("70", true)), at_end(position("70", false)));
        assert_eq!(after(&hole(), &position("12", false)), at_end(position("70", false)));
    }
}
