//! Checking a target against what the log and Kinesis still hold.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fanlog_storage::{Log, Lookup, Next, SequenceNumber, ShardId, State, Timestamp, Visibility};

use crate::aws::Cause;
use crate::error::blocking;
use crate::kinesis::Start;
use crate::lineage::{Lineage, with_ancestors};
use crate::position::{self, At, Move, Position, SeekTo, ShardPosition};
use crate::reader::Source;
use crate::{Error, ErrorKind, Result, text};

/// A time that is no further ahead than this passes for now.
pub(super) const CLOCK_TOLERANCE: Duration = Duration::from_secs(1);

/// Gives the time from which every shard can be read without Kinesis, if there is one. It blocks.
pub(super) type LocalSince = Arc<dyn Fn() -> Result<Option<Timestamp>> + Send + Sync>;

pub(super) async fn resolve(source: &Source, to: &SeekTo, local_since: LocalSince) -> Result<Move> {
    let everywhere =
        |at, time| Move { others: Some(ShardPosition { at, time }), ..Move::default() };
    match to {
        SeekTo::TrimHorizon
            if source.stream.start.is_some() || source.log.state(State::has_whole_stream) =>
        {
            Ok(Move { others: Some(ShardPosition::TRIM_HORIZON), ..Move::default() })
        }
        SeekTo::Oldest | SeekTo::TrimHorizon => Ok(everywhere(At::Start, Timestamp::now())),
        SeekTo::Latest => Ok(everywhere(At::Time, now(source).await)),
        SeekTo::Time(time) => {
            let time = reachable(source, (*time).into(), local_since).await?;
            Ok(everywhere(At::Time, time))
        }
        SeekTo::Record { shard_id, sequence_number } => {
            at_record(source, shard_id.parse()?, sequence_number.parse()?, local_since).await
        }
        SeekTo::Positions(positions) => {
            let shards = imported(&source.log.state(|state| state.with_only(None)), positions)?;
            Ok(Move { shards, ..everywhere(At::Start, Timestamp::now()) })
        }
    }
}

/// Kinesis's time if it answers, since that is what records are stamped with.
async fn now(source: &Source) -> Timestamp {
    let called = Timestamp::now();
    match &source.api {
        Some(api) => api.describe().await.map_or(called, |description| description.now),
        None => called,
    }
}

/// Fails unless the log and Kinesis between them have all records from `time` on. Gives the time to
/// read from, which is later only if the stream did not exist yet.
pub(super) async fn reachable(
    source: &Source,
    time: Timestamp,
    local_since: LocalSince,
) -> Result<Timestamp> {
    let (shown, created) = (text::time(time), source.stream.created);
    if time > Timestamp::now() + CLOCK_TOLERANCE {
        let remedy = "use `latest` or an earlier time";
        return Err(Error::invalid(format_args!("{shown} is in the future; {remedy}")));
    }
    let earliest = match horizon(source) {
        horizon if time >= horizon => horizon,
        _ => earliest(source, local_since).await?,
    };
    if time.max(created) >= earliest {
        return Ok(time.max(created.min(earliest)));
    }
    let earliest = text::time(earliest);
    Err(Error::invalid(format_args!(
        "{shown} has left both the log and Kinesis; the earliest possible time is {earliest}"
    )))
}

fn horizon(source: &Source) -> Timestamp {
    Timestamp::now() - source.log.state(|state| state.retention)
}

/// The earliest time from which every shard can be read, from the log or from Kinesis.
async fn earliest(source: &Source, local_since: LocalSince) -> Result<Timestamp> {
    let held = blocking(move || local_since()).await?;
    let held = held.map(|time| time.max(source.stream.start.unwrap_or_default()));
    Ok(held.into_iter().fold(horizon(source), Timestamp::min))
}

/// The time from which the log has deleted nothing.
pub(super) fn whole_since(log: &Log, state: &State) -> Result<Option<Timestamp>> {
    let (mut deleted_until, mut firsts) = (None, Vec::new());
    for (id, shard) in &state.shards {
        let first = arrival(log, id, 0)?;
        let has_lost_parent = shard.parents.iter().any(|it| !state.shards.contains_key(it));
        deleted_until = deleted_until.max(match shard.trimmed.last {
            Some(_) => Some(shard.trimmed.latest + Duration::from_millis(1)),
            None => has_lost_parent.then(|| first.unwrap_or(shard.progress.time)),
        });
        firsts.extend(first);
    }
    Ok(deleted_until.or(firsts.into_iter().min()))
}

/// When the record at `index` arrived, if the log holds it.
pub(crate) fn arrival(log: &Log, id: &ShardId, index: u64) -> Result<Option<Timestamp>> {
    let Next::Records(batches) = log.read(id, index, Visibility::Received, 0)? else {
        return Ok(None);
    };
    let mut records = batches.iter().flat_map(|it| (it.index..).zip(it.records.iter()));
    Ok(records.find(|(at, _)| *at == index).map(|(_, record)| record.arrival()))
}

async fn at_record(
    source: &Source,
    id: ShardId,
    sequence: SequenceNumber,
    local_since: LocalSince,
) -> Result<Move> {
    let state = source.log.state(|state| state.with_only(None));
    let Some(shard) = state.shards.get(&id) else { return Err(unknown(&id)) };
    let (log, key) = (source.log.clone(), (id.clone(), sequence.clone()));
    let in_log = blocking(move || match log.find(&key.0, &key.1)? {
        Lookup::Found(index) => arrival(&log, &key.0, index),
        Lookup::Absent(_) | Lookup::Missing(_) => Ok(None),
    });
    let time = match in_log.await? {
        Some(time) => Some(time),
        None => arrival_in_kinesis(source, &id, &sequence).await?,
    };
    let Some(time) = time else {
        let searched = if source.api.is_some() { "the log or Kinesis" } else { "the log" };
        let earliest = text::time(earliest(source, local_since).await?);
        let message = format_args!(
            "{id} has no record {sequence} in {searched}; check the shard and the number, or move \
             to a time from {earliest} on"
        );
        return Err(Error::new(ErrorKind::NotFound, message));
    };
    let place = ShardPosition::at_record(sequence, time);

    let ancestors = with_ancestors(&state, &shard.parents).into_iter();
    let ancestors = ancestors.filter(|id| state.shards.contains_key(*id));
    let descendants = Lineage::of(&state).with_descendants([&id].into_iter()).into_iter();
    let others = ancestors.map(|id| (id, At::End)).chain(descendants.map(|id| (id, At::Start)));
    let mut shards: BTreeMap<_, _> =
        others.map(|(id, at)| (id.clone(), ShardPosition { at, time })).collect();
    shards.insert(id, place);
    position::reach_before_log(&state, &mut shards, false);
    Ok(Move { shards, others: None })
}

async fn arrival_in_kinesis(
    source: &Source,
    id: &ShardId,
    sequence: &SequenceNumber,
) -> Result<Option<Timestamp>> {
    let Some(api) = &source.api else { return Ok(None) };
    let poller = source.poller(api, id);
    match poller.first_from(&Start::At(sequence.clone())).await {
        Err(failure) if matches!(failure.cause, Cause::Invalid | Cause::NotFound) => Ok(None),
        first => Ok(first?.filter(|(number, _)| number == sequence).map(|(_, arrival)| arrival)),
    }
}

fn imported(state: &State, positions: &[Position]) -> Result<BTreeMap<ShardId, ShardPosition>> {
    let mut places = position::import(state, positions)?;
    places.retain(|id, place| state.shards.contains_key(id) || place.at != At::End);
    position::reach_before_log(state, &mut places, true);
    position::adopt_orphans(state, &mut places);
    let horizon = Timestamp::now() - state.retention;
    places.retain(|id, place| state.shards.contains_key(id) || place.time >= horizon);
    match places.keys().find(|id| !state.shards.contains_key(*id)) {
        Some(id) => Err(unknown(id)),
        None => Ok(places),
    }
}

fn unknown(id: &ShardId) -> Error {
    let remedy = "`fanlog shards` lists those that it knows, and `fanlog run` finds new ones";
    Error::new(ErrorKind::NotFound, format_args!("the log knows no shard {id}; {remedy}"))
}
