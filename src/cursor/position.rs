//! Positions that leave the process, and finding their places in a log again.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;
use std::time::SystemTime;

use fanlog_storage::{
    self as storage, CursorName, Log, Lookup, Mark, SequenceNumber, Shard, ShardId, State, Stream,
    Timestamp,
};
use serde::{Deserialize, Serialize};

use crate::text::{self, rfc3339};
use crate::{Error, ErrorKind, Result};

/// A place in one shard, just after a record or at the shard's end.
///
/// It is given in Kinesis's own terms, so it is valid in any log of the same stream. Its text form
/// and its serde form are the same JSON object, which later releases will read too.
///
/// ```no_run
/// # fn example(batch: fanlog::Batch) -> Result<(), fanlog::Error> {
/// let stored: String = batch.position().to_string();
/// let position: fanlog::Position = stored.parse()?;
/// assert_eq!(position.shard_id(), batch.shard_id());
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    stream_arn: String,
    #[serde(with = "rfc3339")]
    stream_created: SystemTime,
    shard_id: ShardId,
    /// Null stands for the shard's end. It is never just left out, so that a mistyped name cannot
    /// skip a shard.
    #[serde(deserialize_with = "Option::deserialize")]
    sequence_number: Option<SequenceNumber>,
    #[serde(deserialize_with = "Option::deserialize")]
    sub_sequence_number: Option<u32>,
    #[serde(with = "rfc3339")]
    time: SystemTime,
}

impl Position {
    pub(super) fn new(
        stream: &Stream,
        shard: &ShardId,
        mark: Option<Mark>,
        time: Timestamp,
    ) -> Self {
        Self {
            stream_arn: stream.arn.clone(),
            stream_created: stream.created.into(),
            shard_id: shard.clone(),
            sub_sequence_number: mark.as_ref().and_then(|mark| mark.inner),
            sequence_number: mark.map(|mark| mark.sequence),
            time: time.into(),
        }
    }

    /// The shard.
    pub fn shard_id(&self) -> &str {
        self.shard_id.as_str()
    }

    /// The record that it follows, or `None` at the shard's end.
    pub fn sequence_number(&self) -> Option<&str> {
        self.sequence_number.as_ref().map(SequenceNumber::as_str)
    }

    /// Inside an aggregate, the inner record that it follows; `None` after a whole record.
    pub fn sub_sequence_number(&self) -> Option<u32> {
        self.sub_sequence_number
    }

    /// The record's arrival time, or a later time at which the cursor was caught up.
    pub fn time(&self) -> SystemTime {
        self.time
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(self).or(Err(fmt::Error))?)
    }
}

impl FromStr for Position {
    type Err = Error;

    fn from_str(json: &str) -> Result<Self> {
        serde_json::from_str(json).map_err(|error| {
            Error::invalid(format_args!("not a position: {}", text::printable(&error.to_string())))
        })
    }
}

/// Passes every record of a shard whose end the log does not have yet.
fn beyond_all() -> Option<Mark> {
    Some(Mark { sequence: "9".repeat(129).parse().ok()?, inner: None })
}

/// Whether a position from outside lies beyond `gap`: its owner had those records from elsewhere.
pub(super) fn seeks_past(position: &storage::Position, gap: &storage::Gap) -> bool {
    position.seeking && (position.time > gap.to || position.mark == beyond_all())
}

/// `from` and all their ancestors that the log knows.
fn with_ancestors<'a>(state: &'a State, mut from: Vec<&'a ShardId>) -> BTreeSet<&'a ShardId> {
    let mut all = BTreeSet::new();
    while let Some(id) = from.pop() {
        if let Some(shard) = state.shards.get(id).filter(|_| all.insert(id)) {
            from.extend(&shard.parents);
        }
    }
    all
}

pub(super) fn export(state: &State, cursor: &CursorName) -> Vec<Position> {
    let Some(cursor) = state.cursors.get(cursor) else { return Vec::new() };
    let beyond_all = beyond_all();
    let is_through = |id: &ShardId| {
        state.shards.get(id).is_none_or(|shard| shard.ended && cursor.index(id) >= shard.tip.index)
            || cursor.positions.get(id).is_some_and(|position| position.mark == beyond_all)
    };
    let position_in = |(id, shard): (&ShardId, &Shard)| {
        // An empty shard is not finished until its ancestors are.
        if is_through(id) && with_ancestors(state, vec![id]).into_iter().all(is_through) {
            return Some(Position::new(&state.stream, id, None, shard.progress.time));
        }
        let position = cursor.positions.get(id)?;
        Some(Position::new(&state.stream, id, Some(position.mark.clone()?), position.time))
    };
    state.shards.iter().filter_map(position_in).collect()
}

/// A place in the log for a position from outside.
#[derive(Debug)]
pub(super) struct Imported {
    pub position: storage::Position,
    /// What lay between it and the log's first record may have expired, up to this time.
    pub lost_until: Option<Timestamp>,
}

/// Finds each position in the log, and finishes their ancestors. This blocks.
pub(super) fn import(
    log: &Log,
    cursor: &CursorName,
    positions: &[Position],
) -> Result<BTreeMap<ShardId, Imported>> {
    let state = log.state(State::clone);
    let mut seen = BTreeSet::new();
    for position in positions {
        check_stream(position, &state.stream)?;
        if !seen.insert(&position.shard_id) {
            let shard = &position.shard_id;
            return Err(Error::invalid(format_args!("{shard} has two positions; give the last")));
        }
    }
    let shards = seen.iter().filter_map(|id| state.shards.get(*id));
    let finished = with_ancestors(&state, shards.flat_map(|shard| &shard.parents).collect());

    let at_end = |id| Imported { position: end_of(state.shards.get(id)), lost_until: None };
    let mut imported: BTreeMap<_, _> =
        finished.iter().map(|&id| (id.clone(), at_end(id))).collect();
    for position in positions.iter().filter(|it| !finished.contains(&it.shard_id)) {
        let place = match &position.sequence_number {
            None => at_end(&position.shard_id),
            Some(number) => find(log, &state, position, number)?,
        };
        imported.insert(position.shard_id.clone(), place);
    }
    if !state.cursors.contains_key(cursor) {
        imported.extend(orphans(&state, positions, &imported));
    }
    Ok(imported)
}

/// A position in a shard that has expired has no shard in the log to show its gap. The log's
/// oldest shards may descend from it, so each of those that has no position shows one instead.
fn orphans(
    state: &State,
    positions: &[Position],
    placed: &BTreeMap<ShardId, Imported>,
) -> Vec<(ShardId, Imported)> {
    let horizon = Timestamp::now() - state.retention;
    let unknown = positions.iter().filter(|it| !state.shards.contains_key(&it.shard_id));
    let times = unknown.map(|position| Timestamp::from(position.time));
    let Some(time) = times.filter(|&time| time < horizon).min() else { return Vec::new() };
    let is_oldest = |shard: &Shard| !shard.parents.iter().any(|it| state.shards.contains_key(it));
    let orphans = state.shards.iter().filter(|(id, it)| is_oldest(it) && !placed.contains_key(*id));
    let from_the_start = |(id, _): (&ShardId, _)| {
        let position = storage::Position { time, ..storage::Position::default() };
        (id.clone(), Imported { position, lost_until: Some(horizon) })
    };
    orphans.map(from_the_start).collect()
}

fn check_stream(position: &Position, stream: &Stream) -> Result<()> {
    if position.stream_arn == stream.arn && stream.created == position.stream_created.into() {
        return Ok(());
    }
    let message = format!(
        "the position for {} is in {} as created at {}, and the log holds {} as created at {}; \
         start without it",
        position.shard_id,
        text::printable(&position.stream_arn),
        text::time(position.stream_created),
        stream.arn,
        text::time(stream.created),
    );
    Err(Error::new(ErrorKind::WrongStream, message))
}

fn end_of(shard: Option<&Shard>) -> storage::Position {
    let at_tip = shard.map(|shard| storage::Position::at(&shard.tip)).unwrap_or_default();
    match shard {
        Some(shard) if shard.ended => at_tip,
        _ => storage::Position { mark: beyond_all(), seeking: true, ..at_tip },
    }
}

fn find(
    log: &Log,
    state: &State,
    position: &Position,
    number: &SequenceNumber,
) -> Result<Imported> {
    let (id, time) = (&position.shard_id, Timestamp::from(position.time));
    let inner = position.sub_sequence_number;
    let shard = state.shards.get(id);
    let lookup = match shard {
        None => Lookup::Absent(0),
        Some(shard) if inner.is_none() && shard.trimmed.last.as_ref() == Some(number) => {
            Lookup::Found(shard.trimmed.index.saturating_sub(1))
        }
        Some(_) => log.find(id, number)?,
    };
    let (index, seeking) = match lookup {
        Lookup::Found(index) => (index + u64::from(inner.is_none()), false),
        // Records that have left the disk can still be in memory, and are then read from there.
        Lookup::Missing(index) | Lookup::Absent(index) => (index, true),
    };

    let precedes_log = matches!(lookup, Lookup::Absent(_))
        && shard.and_then(|it| it.first.as_ref()).is_none_or(|it| number < it);
    if let Some(start) = state.stream.start.filter(|&start| precedes_log && time < start) {
        return Err(Error::invalid(format_args!(
            "the position for {id} is from {}, and this log starts at {}; use a data directory \
             that starts earlier",
            text::time(time),
            text::time(start),
        )));
    }
    let horizon = Timestamp::now() - state.retention;
    let mark = Some(Mark { sequence: number.clone(), inner });
    Ok(Imported {
        position: storage::Position { index, mark, time, seeking },
        lost_until: (precedes_log && time < horizon).then_some(horizon),
    })
}
