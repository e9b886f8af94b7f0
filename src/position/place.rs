//! A place in a shard, in Kinesis's terms, and the ways between it and a position in one log.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use fanlog_storage::{
    CursorName, Gap, Log, LogPosition, Lookup, Mark, SequenceNumber, Shard, ShardId, State,
    Timestamp,
};
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::lineage::Lineage;
use crate::text::rfc3339;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Spelled", into = "Spelled")]
pub(crate) struct ShardPosition {
    pub at: At,
    /// No record that is still wanted arrived before this. Once Kinesis's retention has passed it,
    /// some may be lost.
    pub time: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum At {
    /// The shard's first record from the log's start time on.
    Start,
    /// The first record that arrived at the place's time or later.
    Time,
    Record(Mark),
    End,
}

/// A place as JSON. No field may be left out, so that a mistyped name cannot move a cursor.
#[derive(Serialize, Deserialize)]
struct Spelled {
    r#type: Type,
    #[serde(deserialize_with = "Option::deserialize")]
    sequence_number: Option<SequenceNumber>,
    #[serde(deserialize_with = "Option::deserialize")]
    sub_sequence_number: Option<u32>,
    #[serde(with = "rfc3339")]
    time: SystemTime,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
enum Type {
    AfterSequenceNumber,
    AtSequenceNumber,
    AtTimestamp,
    ShardStart,
    ShardEnd,
}

impl From<ShardPosition> for Spelled {
    fn from(ShardPosition { at, time }: ShardPosition) -> Self {
        let (r#type, sequence_number, sub_sequence_number) = match at {
            At::Start => (Type::ShardStart, None, None),
            At::Time => (Type::AtTimestamp, None, None),
            At::End => (Type::ShardEnd, None, None),
            At::Record(Mark { sequence, done: Some(0) }) => {
                (Type::AtSequenceNumber, Some(sequence), None)
            }
            At::Record(Mark { sequence, done }) => {
                (Type::AfterSequenceNumber, Some(sequence), done.map(|done| done - 1))
            }
        };
        Self { r#type, sequence_number, sub_sequence_number, time: time.into() }
    }
}

impl TryFrom<Spelled> for ShardPosition {
    type Error = &'static str;

    fn try_from(spelled: Spelled) -> Result<Self, Self::Error> {
        let at = match (spelled.r#type, spelled.sequence_number, spelled.sub_sequence_number) {
            (Type::AfterSequenceNumber, Some(sequence), sub) => {
                At::Record(Mark { sequence, done: sub.map(|sub| sub.saturating_add(1)) })
            }
            (Type::AtSequenceNumber, Some(sequence), sub) => {
                At::Record(Mark { sequence, done: Some(sub.unwrap_or(0)) })
            }
            (Type::AfterSequenceNumber | Type::AtSequenceNumber, None, _) => {
                return Err("this type of position needs a sequence_number");
            }
            (Type::AtTimestamp, None, None) => At::Time,
            (Type::ShardStart, None, None) => At::Start,
            (Type::ShardEnd, None, None) => At::End,
            _ => return Err("this type of position takes no sequence or sub-sequence number"),
        };
        Ok(Self { at, time: spelled.time.into() })
    }
}

impl From<LogPosition> for ShardPosition {
    fn from(LogPosition { mark, time, seeking, .. }: LogPosition) -> Self {
        let at = match mark {
            Some(_) if mark == beyond_all() => At::End,
            Some(mark) => At::Record(mark),
            None if seeking => At::Time,
            None => At::Start,
        };
        Self { at, time }
    }
}

/// Where a place lies in a log.
#[derive(Clone, Debug)]
pub(crate) struct Located {
    pub position: LogPosition,
    /// It lies among records that the log does not hold, so its index is only a lower bound.
    pub is_missing: bool,
    /// What lay between it and the log's first record may have expired, up to this time.
    pub lost_until: Option<Timestamp>,
}

impl From<LogPosition> for Located {
    fn from(position: LogPosition) -> Self {
        Self { position, is_missing: false, lost_until: None }
    }
}

impl ShardPosition {
    /// The oldest record that the log or Kinesis has, even from before the log's start.
    pub const TRIM_HORIZON: Self = Self::at_time(Timestamp::EPOCH);

    pub const fn at_time(time: Timestamp) -> Self {
        Self { at: At::Time, time }
    }

    /// `time` is when the record arrived, or the epoch if that is not known.
    pub fn at_record(sequence: SequenceNumber, time: Timestamp) -> Self {
        Self { at: At::Record(Mark { sequence, done: Some(0) }), time }
    }

    /// As [`Self::at_record`], for the record after that one.
    pub fn after(sequence: SequenceNumber, time: Timestamp) -> Self {
        Self { at: At::Record(Mark { sequence, done: None }), time }
    }

    /// How old the oldest record that is still wanted can be.
    #[cfg(feature = "fleet")]
    pub fn age(&self, retention: Duration) -> Duration {
        if *self == Self::TRIM_HORIZON { retention } else { Timestamp::now().since(self.time) }
    }

    pub fn sequence_number(&self) -> Option<&SequenceNumber> {
        if let At::Record(mark) = &self.at { Some(&mark.sequence) } else { None }
    }

    /// How far a cursor has acknowledged a shard that the log knows. An end here says nothing of
    /// the shard's parents.
    pub fn of(state: &State, cursor: &CursorName, id: &ShardId) -> Option<Self> {
        let (shard, cursor) = (state.shards.get(id)?, state.cursors.get(cursor)?);
        let position = cursor.positions.get(id).cloned().unwrap_or_default();
        if shard.ended && position.index >= shard.tip.index && !is_before_log(state, id, &position)
        {
            return Some(Self { at: At::End, time: shard.progress.time });
        }
        Some(position.into())
    }

    /// Whether a cursor that is here must have finished the shard's parents.
    pub fn follows_parents(&self) -> bool {
        matches!(&self.at, At::Record(Mark { done: None | Some(1..), .. }) | At::End)
    }

    /// Finds it in the log. This blocks.
    pub fn locate(&self, log: &Log, id: &ShardId) -> Result<Located> {
        let (shard, retention) = log.state(|it| (it.shards.get(id).cloned(), it.retention));
        let first = shard.as_ref().and_then(|shard| shard.first.as_ref());
        let (time, mut mark, mut seeking) = (self.time, None, self.at == At::Time);
        let (lookup, precedes_log) = match (&self.at, &shard) {
            (At::End, shard) => return Ok(end_of(shard.as_ref()).into()),
            (At::Start | At::Time, None) => (Lookup::Absent(0), true),
            (At::Start | At::Time, Some(shard)) => {
                let lookup = log.find_time(id, time)?;
                let precedes_log = matches!(lookup, Lookup::Found(0) | Lookup::Absent(0));
                let start = shard.hole_at(0).map_or(Lookup::Found(0), |_| Lookup::Missing(0));
                (if self.at == At::Time { lookup } else { start }, precedes_log)
            }
            (At::Record(sought), shard) => {
                let lookup = shard.as_ref().map(|shard| find(log, id, shard, sought));
                let lookup = lookup.transpose()?.unwrap_or(Lookup::Absent(0));
                // Records that have left the disk can still be in memory, and are read from there.
                (mark, seeking) = (Some(sought.clone()), !matches!(lookup, Lookup::Found(_)));
                let is_below = match lookup {
                    Lookup::Absent(index) => first.map_or(index == 0, |it| sought.sequence < *it),
                    _ => false,
                };
                (lookup, is_below)
            }
        };
        let (Lookup::Found(mut index) | Lookup::Absent(mut index) | Lookup::Missing(mut index)) =
            lookup;
        // A look-up gives a record, and the place may lie in a gap before that.
        let reaches = |state: &State, at| state.gap_at(id, at).is_some_and(|gap| gap.to >= time);
        while seeking && index > 0 && log.state(|state| reaches(state, index - 1)) {
            index -= 1;
        }
        let (is_missing, horizon) =
            (matches!(lookup, Lookup::Missing(_)), Timestamp::now() - retention);
        Ok(Located {
            position: LogPosition { index, mark, time, seeking },
            is_missing,
            // In a hole, the refetch finds out what is lost.
            lost_until: (precedes_log
                && !is_missing
                && time < horizon
                && *self != Self::TRIM_HORIZON)
                .then_some(horizon),
        })
    }
}

/// Gives the index of a cursor that is at `mark`.
fn find(log: &Log, id: &ShardId, shard: &Shard, mark: &Mark) -> Result<Lookup> {
    let mut edges = [&shard.trimmed, &shard.tip].into_iter().filter(|_| mark.done.is_none());
    if let Some(edge) = edges.find(|edge| edge.last.as_ref() == Some(&mark.sequence))
        // An edge counts the gaps after its last record, which the cursor has yet to pass.
        && log.state(|state| state.gap_at(id, edge.index.saturating_sub(1)).is_none())
    {
        return Ok(Lookup::Found(edge.index));
    }
    Ok(match log.find(id, &mark.sequence)? {
        Lookup::Found(index) => Lookup::Found(index + u64::from(mark.done.is_none())),
        other => other,
    })
}

/// A number that no record's exceeds.
pub(crate) fn above_all() -> Result<SequenceNumber> {
    Ok("9".repeat(SequenceNumber::MAX_DIGITS).parse()?)
}

/// Passes every record of a shard whose end the log does not have yet.
pub(crate) fn beyond_all() -> Option<Mark> {
    Some(Mark { sequence: above_all().ok()?, done: None })
}

fn end_of(shard: Option<&Shard>) -> LogPosition {
    let at_tip = shard.map(|shard| LogPosition::at(&shard.tip)).unwrap_or_default();
    match shard {
        Some(shard) if shard.ended => at_tip,
        _ => LogPosition { mark: beyond_all(), seeking: true, ..at_tip },
    }
}

/// As [`LogPosition::may_precede`], and with what the log knows of the shard's first record.
pub(crate) fn is_before_log(state: &State, id: &ShardId, position: &LogPosition) -> bool {
    position.may_precede(&state.stream) && position.mark != beyond_all() && {
        let first = state.shards.get(id).and_then(|shard| shard.first.as_ref());
        let first = first.filter(|_| state.has_whole_stream());
        position.mark.as_ref().zip(first).is_none_or(|(mark, first)| mark.sequence < *first)
    }
}

/// Whether a cursor has yet to read records of the shard from before the log's start.
pub(crate) fn needs_history(state: &State, cursor: &CursorName, id: &ShardId) -> bool {
    let position = state.cursors.get(cursor).and_then(|cursor| cursor.positions.get(id));
    position.is_some_and(|position| is_before_log(state, id, position))
}

/// Whether a position from outside lies beyond `gap`: its owner had those records from elsewhere.
pub(crate) fn seeks_past(position: &LogPosition, gap: &Gap) -> bool {
    position.seeking && (position.time > gap.to || position.mark == beyond_all())
}

/// How far behind Kinesis a reader is that has all of a shard that the log has, which was last
/// known to be whole at `time`.
pub(crate) fn lag_at_tip(time: Timestamp) -> Duration {
    /// Heartbeats keep a shard that is caught up fresher than this.
    const FRESH: Duration = Duration::from_secs(10);
    Some(Timestamp::now().since(time)).filter(|&lag| lag >= FRESH).unwrap_or_default()
}

/// A cursor's place in each shard.
pub(crate) fn all_of(state: &State, cursor: &CursorName) -> BTreeMap<ShardId, ShardPosition> {
    let places =
        state.shards.keys().filter_map(|id| Some((id, ShardPosition::of(state, cursor, id)?)));
    let places: BTreeMap<_, _> = places.collect();
    let unended = places.iter().filter(|(_, place)| place.at != At::End).map(|(&id, _)| id);
    let unfinished = Lineage::of(state).with_descendants(unended);
    let start = ShardPosition { at: At::Start, time: Timestamp::now() };
    let checked = |(&id, place): (&&ShardId, &ShardPosition)| {
        let is_unstarted = match place.at {
            At::Start => place.time == Timestamp::default(),
            // An empty shard is not finished until its ancestors are.
            At::End => unfinished.contains(id),
            At::Time | At::Record(_) => false,
        };
        (id.clone(), if is_unstarted { start.clone() } else { place.clone() })
    };
    places.iter().map(checked).collect()
}
