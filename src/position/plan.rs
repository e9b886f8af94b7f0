//! What a move means for a cursor, counted in records.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use fanlog_storage::{Counts, CursorName, Log, LogPosition, Shard, ShardId};
use serde::{Deserialize, Serialize};

use super::place::{At, Located, ShardPosition, is_before_log};
use crate::Result;

/// What moving a cursor replays and skips. An aggregate counts as one record.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SeekPlan {
    /// The cursor's name.
    pub cursor: String,
    /// Whether it existed before. A new one is counted from the log's oldest record.
    pub exists: bool,
    /// Whether the move is for a whole fleet. Only this worker's log is counted.
    pub fleet: bool,
    /// Records that it had acknowledged, and gets again.
    pub replayed: u64,
    /// Records that it had not acknowledged, and will not get.
    pub skipped: u64,
    /// Of those replayed, the ones that the log no longer holds, which come from Kinesis.
    pub refetched: u64,
    /// Whether there are more of either, which this log cannot count.
    pub uncounted: bool,
    /// The shards in which it moves.
    pub shards: Vec<ShardSeek>,
}

/// One shard's part of a [`SeekPlan`], whose fields mean the same.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ShardSeek {
    /// The shard.
    pub shard_id: String,
    /// Records that come again.
    pub replayed: u64,
    /// Records that are passed over.
    pub skipped: u64,
    /// Replayed records that come from Kinesis.
    pub refetched: u64,
    /// Whether there are more, which this log cannot count.
    pub uncounted: bool,
    /// The other worker of a fleet that holds the shard, and so can count them.
    pub worker: Option<String>,
}

/// Where a fleet has a cursor, and which shards this worker holds.
pub(crate) struct Kept {
    pub places: BTreeMap<ShardId, ShardPosition>,
    pub held: HashSet<String>,
}

impl SeekPlan {
    /// This blocks.
    pub(crate) fn new(
        log: &Log,
        cursor: &CursorName,
        located: &BTreeMap<ShardId, Located>,
        kept: Option<Kept>,
    ) -> Result<Self> {
        let state = log.state(|state| state.with_only(Some(cursor)));
        let (log_counts, mut shards) = (state.counts(), Vec::new());
        for (id, shard, to) in
            located.iter().filter_map(|(id, to)| Some((id, state.shards.get(id)?, to)))
        {
            let from =
                match (kept.as_ref().and_then(|it| it.places.get(id)), state.cursors.get(cursor)) {
                    (Some(place), _) => place.locate(log, id)?.position,
                    (None, Some(cursor)) => cursor.positions.get(id).cloned().unwrap_or_default(),
                    (None, None) => LogPosition::at(&shard.trimmed),
                };
            let mut counts = count(&log_counts, id, shard, &from, to);
            counts.uncounted |=
                [&from, &to.position].iter().any(|it| is_before_log(&state, id, it));
            // Another worker's log may have more of the shard than this one.
            counts.uncounted |=
                kept.as_ref().is_some_and(|it| !it.held.contains(id.as_str())) && !shard.ended;
            if counts.uncounted || counts.replayed + counts.skipped > 0 {
                shards.push(counts);
            }
        }
        let sum = |of: fn(&ShardSeek) -> u64| shards.iter().map(of).sum();
        Ok(Self {
            cursor: cursor.to_string(),
            exists: false,
            fleet: kept.is_some(),
            replayed: sum(|it| it.replayed),
            skipped: sum(|it| it.skipped),
            refetched: sum(|it| it.refetched),
            uncounted: shards.iter().any(|it| it.uncounted),
            shards,
        })
    }
}

fn count(
    counts: &Counts<'_>,
    id: &ShardId,
    shard: &Shard,
    from: &LogPosition,
    to: &Located,
) -> ShardSeek {
    let records = |indexes: Range<u64>| counts.records_in(id, indexes);
    // Inside a hole an index says nothing, so only what follows the hole is counted.
    let past_hole = |index| shard.hole_at(index).map_or(index, |hole| hole.indexes.end);
    let is_vague =
        |it: &LogPosition| (it.seeking || it.mark.is_some()) && shard.hole_at(it.index).is_some();
    let index = |it: &LogPosition| if is_vague(it) { past_hole(it.index) } else { it.index };
    let (old, new) = (index(from), index(&to.position));
    let is_partly_done = from.mark.as_ref().is_some_and(|mark| mark.done > Some(0));
    let is_ahead = to.position.seeking
        && new >= shard.tip.index
        && !shard.ended
        && ShardPosition::from(to.position.clone()).at != At::Time;
    let moves = (from.index, &from.mark) != (to.position.index, &to.position.mark);
    ShardSeek {
        shard_id: id.to_string(),
        replayed: records(new..old) + u64::from(is_partly_done && moves && new <= old),
        skipped: records(old..new),
        refetched: counts.missing_in(id, new..old),
        uncounted: is_ahead || is_vague(from) || is_vague(&to.position),
        worker: None,
    }
}
