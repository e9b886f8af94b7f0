//! Positions that leave the process, and what a set of them means when it comes back.

pub(crate) mod place;
mod plan;
mod seek;

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use fanlog_storage::{self as storage, CursorName, Log, Shard, ShardId, State, Stream, Timestamp};
#[cfg(feature = "fleet")]
pub(crate) use plan::Kept;
pub use plan::{SeekPlan, ShardSeek};
pub(crate) use seek::Move;
pub use seek::SeekTo;
use serde::{Deserialize, Serialize};

use crate::lineage::{Lineage, with_ancestors};
use crate::text::{self, rfc3339};
use crate::{Error, ErrorKind, Result};
pub(crate) use place::{At, Located, ShardPosition};

/// A place in one shard: after or at a record, at a time, or at the shard's start or end.
///
/// It is given in Kinesis's own terms, so it is valid in any log of the same stream. Its text form
/// and its serde form are the same JSON object, which later releases will read too.
///
/// ```
/// # #[cfg(feature = "sim")]
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let kinesis = fanlog::sim::Simulator::builder().start().await?;
/// # kinesis.create_stream("orders", 1)?.put("user-7", "2 apples")?;
/// # let (config, dir) = (kinesis.sdk_config(), tempfile::tempdir()?);
/// # let consumer = fanlog::Consumer::builder("orders", dir.path()).aws_config(&config).start().await?;
/// # let mut billing = consumer.cursor("billing").open().await?;
/// # let batch = billing.recv().await?.ok_or("no batch")?;
/// let stored: String = batch.position().to_string();
/// # drop((batch, billing));
///
/// // After a restart:
/// let position: fanlog::Position = stored.parse()?;
/// let billing = consumer.cursor("billing").start_after([position]).open().await?;
/// # Ok(()) }
/// # #[cfg(not(feature = "sim"))] fn main() {}
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    stream_arn: String,
    #[serde(with = "rfc3339")]
    stream_created: SystemTime,
    shard_id: ShardId,
    #[serde(flatten)]
    place: ShardPosition,
}

impl Position {
    pub(crate) fn new(stream: &Stream, shard: &ShardId, place: ShardPosition) -> Self {
        let (stream_arn, stream_created) = (stream.arn.clone(), stream.created.into());
        Self { stream_arn, stream_created, shard_id: shard.clone(), place }
    }

    #[cfg(feature = "cli")]
    pub(crate) fn parts(&self) -> (&ShardId, &ShardPosition) {
        (&self.shard_id, &self.place)
    }

    /// The stream's identity, and nothing else of it.
    #[cfg(feature = "cli")]
    pub(crate) fn stream(&self) -> Stream {
        let (arn, created) = (self.stream_arn.clone(), self.stream_created.into());
        Stream { arn, created, consumer_name: String::new(), start: None }
    }

    /// The shard.
    pub fn shard_id(&self) -> &str {
        self.shard_id.as_str()
    }

    fn mark(&self) -> Option<&storage::Mark> {
        match &self.place.at {
            At::Record(mark) => Some(mark),
            _ => None,
        }
    }

    /// The record that it is after or at, if it names one.
    pub fn sequence_number(&self) -> Option<&str> {
        Some(self.mark()?.sequence.as_str())
    }

    /// Inside an aggregate, the inner record that it follows.
    pub fn sub_sequence_number(&self) -> Option<u32> {
        self.mark()?.done?.checked_sub(1)
    }

    /// Whether it is the shard's end.
    pub fn is_shard_end(&self) -> bool {
        self.place.at == At::End
    }

    /// The record's arrival time, a later time at which the cursor was caught up, or the time that
    /// the cursor was moved to.
    pub fn time(&self) -> SystemTime {
        self.place.time.into()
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

/// How far back arrival times are taken to go, within a shard or from a parent to its child.
pub(crate) const DISORDER: Duration = Duration::from_secs(10);

pub(crate) fn export(stream: &Stream, places: BTreeMap<ShardId, ShardPosition>) -> Vec<Position> {
    places.into_iter().map(|(id, place)| Position::new(stream, &id, place)).collect()
}

/// The places that `positions` stand for, with the ends of the shards that they come after.
pub(crate) fn import(
    state: &State,
    positions: &[Position],
) -> Result<BTreeMap<ShardId, ShardPosition>> {
    let mut places = BTreeMap::new();
    for position in positions {
        check_stream(position, &state.stream)?;
        let shard = &position.shard_id;
        // Only a time that is sought passes records. Any other may be another machine's "now".
        let allowance = Duration::from_secs(if position.place.at == At::Time { 1 } else { 300 });
        if position.place.time > Timestamp::now() + allowance {
            let time = text::time(position.place.time);
            return Err(Error::invalid(format_args!(
                "the position for {shard} is at {time}, which is in the future; check it, and the clock"
            )));
        }
        if places.insert(shard.clone(), position.place.clone()).is_some() {
            return Err(Error::invalid(format_args!("{shard} has two positions; give the last")));
        }
    }
    let started = places.iter().filter(|(_, place)| place.follows_parents());
    let parents = started.filter_map(|(id, _)| state.shards.get(id)).flat_map(|it| &it.parents);
    let end = ShardPosition { at: At::End, time: Timestamp::now() };
    let finished = with_ancestors(state, parents).into_iter();
    let finished = Vec::from_iter(finished.filter(|id| state.shards.contains_key(*id)).cloned());
    places.extend(finished.into_iter().map(|id| (id, end.clone())));

    // What follows a position must be read whole, even if the log has deleted its start.
    let times = state.shards.keys().filter_map(|id| Some((places.get(id)?.time, id)));
    for (id, time) in Lineage::of(state).inherit_least(times.collect()) {
        if state.shards[id].hole_at(0).is_some() {
            places.entry(id.clone()).or_insert(ShardPosition { at: At::Start, time });
        }
    }
    Ok(places)
}

/// If `place` lies before the time from which the log has the stream, its time.
fn time_before_log(state: &State, id: &ShardId, place: &ShardPosition) -> Option<Timestamp> {
    let first = state.shards.get(id).and_then(|shard| shard.first.as_ref());
    let precedes_log = match &place.at {
        At::Record(mark) => first.is_none_or(|first| mark.sequence < *first),
        At::Time => true,
        At::Start | At::End => false,
    };
    (precedes_log && Some(place.time) < state.stream.start).then_some(place.time)
}

/// Where a place lies before the log's start, has the shards that follow it start as early. They
/// would otherwise start with the log, and pass the records in between. With `everywhere`, so do all
/// other shards that have no place.
pub(crate) fn reach_before_log(
    state: &State,
    places: &mut BTreeMap<ShardId, ShardPosition>,
    everywhere: bool,
) {
    let early =
        places.iter().filter_map(|(id, it)| Some((time_before_log(state, id, it)?, id.clone())));
    let early = Vec::from_iter(early);
    let Some((earliest, _)) = early.iter().min() else { return };
    let following =
        Lineage::of(state).inherit_least(early.iter().map(|(time, id)| (*time, id)).collect());
    for id in state.shards.keys() {
        let place = match (places.get(id).map(|place| &place.at), following.get(id)) {
            (None | Some(At::Start), Some(time)) => ShardPosition::at_time(*time - DISORDER),
            // Its start was that of another log, whose time is not known.
            (Some(At::Start), None) => ShardPosition::TRIM_HORIZON,
            (None, None) if everywhere => ShardPosition::at_time(*earliest - DISORDER),
            _ => continue,
        };
        places.insert(id.clone(), place);
    }
}

/// A place in a shard that has expired has no shard in the log to show its gap. The log's oldest
/// shards may descend from it, so each of those that has no place gets one from that time.
pub(crate) fn adopt_orphans(state: &State, places: &mut BTreeMap<ShardId, ShardPosition>) {
    let horizon = Timestamp::now() - state.retention;
    let unknown = places.iter().filter(|(id, _)| !state.shards.contains_key(*id));
    let times = unknown.map(|(_, place)| place.time);
    let Some(time) = times.filter(|&time| time < horizon).min() else { return };
    let is_oldest = |shard: &Shard| !shard.parents.iter().any(|it| state.shards.contains_key(it));
    for (id, _) in state.shards.iter().filter(|(_, shard)| is_oldest(shard)) {
        places.entry(id.clone()).or_insert(ShardPosition { at: At::Time, time });
    }
}

/// Where a cursor that is opened after `positions` starts in each shard. This blocks.
pub(crate) fn start_after(
    log: &Log,
    cursor: &CursorName,
    positions: &[Position],
) -> Result<BTreeMap<ShardId, Located>> {
    let state = log.state(|state| state.with_only(Some(cursor)));
    let mut places = import(&state, positions)?;
    reach_before_log(&state, &mut places, !state.cursors.contains_key(cursor));
    if !state.cursors.contains_key(cursor) {
        adopt_orphans(&state, &mut places);
    }
    let mut located = no_later_than_oldest(&state, cursor);
    for (id, place) in places {
        located.insert(id.clone(), place.locate(log, &id)?);
    }
    Ok(located)
}

/// The log's oldest record, in each shard in which the cursor has reached it.
pub(crate) fn no_later_than_oldest(
    state: &State,
    cursor: &CursorName,
) -> BTreeMap<ShardId, Located> {
    let shards = state.shards.iter();
    let reached = shards.filter(|(id, shard)| {
        state.index_of(cursor, id) >= shard.trimmed.index
            && !place::needs_history(state, cursor, id)
    });
    reached
        .map(|(id, shard)| (id.clone(), storage::LogPosition::at(&shard.trimmed).into()))
        .collect()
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
