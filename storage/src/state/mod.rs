//! All that the log knows besides the records themselves.
//!
//! A snapshot is a [`State`] and every later frame is a [`Change`], both in postcard's encoding.
//! The order of fields and variants here is therefore part of the on-disk format.

mod change;
mod counts;

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

pub(crate) use change::{Append, Change, Skip};
pub use counts::Counts;
use serde::{Deserialize, Serialize};

use crate::{CursorName, SequenceNumber, ShardId, Timestamp};

/// An index on disk is below this, which leaves room for any arithmetic on it.
pub(crate) const MAX_ENTRIES: u64 = 1 << 62;

/// The stream, its shards, the cursors and the gaps.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct State {
    /// The stream that this log belongs to.
    pub stream: Stream,
    /// How long Kinesis keeps a record, as last seen.
    pub retention: Duration,
    /// Segments below this one are deleted, or about to be.
    pub(crate) first_segment: u64,
    /// Every shard that Kinesis or the log still holds.
    pub shards: BTreeMap<ShardId, Shard>,
    /// Every cursor.
    pub cursors: BTreeMap<CursorName, Cursor>,
    /// Gaps by id.
    pub gaps: BTreeMap<u64, Gap>,
    pub(crate) last_gap: u64,
    /// The table that keeps this log's positions, once it has joined a fleet.
    pub lease_table: Option<String>,
}

impl State {
    pub(crate) fn new(stream: Stream, retention: Duration) -> Self {
        let (shards, cursors, gaps, last_gap, lease_table) = Default::default();
        Self { stream, retention, first_segment: 1, shards, cursors, gaps, last_gap, lease_table }
    }

    /// A copy that has no other cursor than this one. All cursors' positions can take much memory.
    pub fn with_only(&self, cursor: Option<&CursorName>) -> Self {
        let cursor = cursor.and_then(|name| self.cursors.get_key_value(name));
        Self {
            stream: self.stream.clone(),
            shards: self.shards.clone(),
            cursors: cursor.map(|(name, it)| (name.clone(), it.clone())).into_iter().collect(),
            gaps: self.gaps.clone(),
            lease_table: self.lease_table.clone(),
            ..*self
        }
    }

    /// The most bytes that this takes on disk once every cursor has a position in every shard, if ids and
    /// numbers are as long as Kinesis makes them. To encode it and count would take too long.
    pub(crate) fn usual_len(&self) -> u64 {
        const SHARD_OR_GAP: u64 = 512;
        const POSITION: u64 = 96;
        let [shards, cursors, gaps] =
            [self.shards.len(), self.cursors.len(), self.gaps.len()].map(|count| count as u64);
        (shards + gaps) * SHARD_OR_GAP + shards * cursors * POSITION
    }

    /// Whether this could be the snapshot of that segment.
    pub(crate) fn is_possible_in(&self, segment: u64) -> bool {
        (1..=segment).contains(&self.first_segment)
            && self.last_gap < MAX_ENTRIES
            && self.shards.values().all(Shard::is_possible)
    }

    /// The index of the first entry of `shard` that `cursor` has not wholly acknowledged.
    pub fn index_of(&self, cursor: &CursorName, shard: &ShardId) -> u64 {
        self.cursors.get(cursor).map_or(0, |cursor| cursor.index(shard))
    }

    /// The cursor's own gap that lies just ahead of it in `shard`, unless that is accepted.
    pub fn own_gap(&self, cursor: &CursorName, shard: &ShardId) -> Option<&Gap> {
        let position = self.cursors.get(cursor)?.positions.get(shard);
        let after = position.and_then(|it| it.mark.as_ref()).map(|mark| &mark.sequence);
        let sought = position.and_then(LogPosition::sought_time);
        let ours = |gap: &&Gap| gap.shard == *shard && gap.cursor.as_ref() == Some(cursor);
        let mut open = self.gaps.values().filter(|gap| !gap.accepted).filter(ours);
        open.find(|gap| gap.after.as_ref() == after && sought <= Some(gap.to))
    }

    /// Whether all of the stream is ingested here. A fleet's worker has only the shards that it was
    /// given, and only for as long as it had them, so its log cannot vouch for what it lacks.
    pub fn has_whole_stream(&self) -> bool {
        self.lease_table.is_none()
    }

    /// The time before which the log has all of a shard. One that has had nothing yet was opened
    /// after its parents were last seen open.
    pub fn whole_until(&self, shard: &Shard) -> Timestamp {
        let parents = shard.parents.iter().filter_map(|id| self.shards.get(id));
        let inherited = parents.filter(|_| shard.tip.index == 0).map(|it| it.progress.time);
        inherited.fold(shard.progress.time, Timestamp::max)
    }

    /// The gap that is entry `index` of `shard`.
    pub fn gap_at(&self, shard: &ShardId, index: u64) -> Option<&Gap> {
        self.gaps.values().find(|gap| gap.index == Some(index) && gap.shard == *shard)
    }
}

/// What is fixed when a log is created.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stream {
    /// The stream's ARN.
    pub arn: String,
    /// When Kinesis created it, which tells it from a later stream of the same name.
    pub created: Timestamp,
    /// The name to register a consumer under when none is given.
    pub consumer_name: String,
    /// The time from which the stream is read, or `None` for its trim horizon.
    pub start: Option<Timestamp>,
}

impl Stream {
    /// The stream's name.
    pub fn name(&self) -> &str {
        self.arn.rsplit('/').next().unwrap_or_default()
    }
}

/// One shard's lineage, and how far the log has it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shard {
    /// The shards that are read before this one. One that the log does not know holds nothing up.
    pub parents: Vec<ShardId>,
    /// Its part of the hash key space.
    pub hash_range: HashRange,
    /// The number of its first record, unless that was skipped or damage has taken it.
    pub first: Option<SequenceNumber>,
    /// The end of all that was ever appended.
    pub tip: Edge,
    /// The end of what retention has deleted.
    pub trimmed: Edge,
    /// Ranges that a repair took out, or that were skipped, in order.
    pub holes: Vec<Hole>,
    /// No record from this index on is numbered below one before it.
    pub ordered_from: u64,
    /// Where to go on reading.
    pub progress: Progress,
    /// Whether the log has the shard's end.
    pub ended: bool,
    /// Damage took its parents and hash range. They are a repair's guess until it is added again.
    pub lineage_lost: bool,
}

impl Shard {
    /// A shard with nothing in it, whose records are wanted from `time` on.
    pub fn new(parents: Vec<ShardId>, hash_range: HashRange, time: Timestamp) -> Self {
        Self {
            parents,
            hash_range,
            first: None,
            tip: Edge::default(),
            trimmed: Edge::default(),
            holes: Vec::new(),
            ordered_from: 0,
            progress: Progress { continuation: None, time },
            ended: false,
            lineage_lost: false,
        }
    }

    fn is_possible(&self) -> bool {
        self.tip.index.max(self.trimmed.index) < MAX_ENTRIES
    }

    /// Whether the segments hold any of its records.
    pub fn has_records(&self) -> bool {
        let sizes = self.holes.iter().map(|it| it.indexes.end.saturating_sub(it.indexes.start));
        let absent = sizes.fold(self.trimmed.index, u64::saturating_add);
        self.tip.last != self.trimmed.last && absent < self.tip.index
    }

    /// The range around `index` that the log once had and has no more.
    pub fn hole_at(&self, index: u64) -> Option<Hole> {
        match &self.trimmed {
            Edge { index: end, last: Some(last), highest: Some(highest), .. } if index < *end => {
                let last = HoleEnd::After { last: last.clone(), highest: highest.clone() };
                Some(Hole { indexes: 0..*end, end: last })
            }
            _ => self.holes.iter().find(|hole| hole.indexes.contains(&index)).cloned(),
        }
    }
}

/// An inclusive range of hash keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HashRange {
    /// The lowest key.
    pub low: u128,
    /// The highest key.
    pub high: u128,
}

impl HashRange {
    /// Every key.
    pub const ALL: Self = Self { low: 0, high: u128::MAX };

    /// Whether `key` is in the range.
    pub fn contains(&self, key: u128) -> bool {
        (self.low..=self.high).contains(&key)
    }

    /// Whether the ranges share a key.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.low <= other.high && other.low <= self.high
    }
}

/// Sums up a shard's entries below an index. `index`, `highest` and `latest` only grow along the
/// log, even when numbers and times do not, so look-ups can search by them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Edge {
    /// How many entries lie below.
    pub index: u64,
    /// The last record's number.
    pub last: Option<SequenceNumber>,
    /// The highest number.
    pub highest: Option<SequenceNumber>,
    /// The latest arrival time.
    pub latest: Timestamp,
}

/// How far a shard has been read from Kinesis.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    /// The continuation number, if an event without records came after the last record.
    pub continuation: Option<SequenceNumber>,
    /// The log has all that arrived before this time.
    pub time: Timestamp,
}

/// Records that the log no longer holds, and Kinesis may.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hole {
    /// Their indexes.
    pub indexes: Range<u64>,
    /// How to recognise their end in Kinesis.
    pub end: HoleEnd,
}

/// Where a [`Hole`] ends.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum HoleEnd {
    /// With a known record.
    After {
        /// The hole's last record.
        last: SequenceNumber,
        /// No record in the hole is numbered above this.
        highest: SequenceNumber,
    },
    /// Just before this record.
    Before(SequenceNumber),
}

/// A cursor's durable part.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cursor {
    /// What happens when it holds back a full log.
    pub when_full: WhenFull,
    /// What it has acknowledged. It is at index 0 of any shard that is not here.
    pub positions: BTreeMap<ShardId, LogPosition>,
}

impl Cursor {
    /// The index of the first entry of `shard` that is not wholly acknowledged.
    pub fn index(&self, shard: &ShardId) -> u64 {
        self.positions.get(shard).map_or(0, |position| position.index)
    }
}

/// What happens when the log is full, a reader is waiting for more, and a cursor still needs the
/// oldest records.
// `fanlog` re-exports this, so its names and traits are promised.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum WhenFull {
    /// The log moves on, and the cursor later reads the range from Kinesis. If Kinesis has dropped
    /// it by then, the cursor gets a gap.
    #[default]
    Refetch,
    /// Ingest pauses until the cursor has read it, which holds up every other cursor.
    Block,
    /// The cursor jumps over it, and the gap is recorded.
    Skip,
}

/// A cursor's place in one shard.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogPosition {
    /// The first entry that is not wholly behind the cursor.
    pub index: u64,
    /// The last record that is behind it, in whole or in part, as Kinesis names it.
    pub mark: Option<Mark>,
    /// That record's arrival time, or a later time at which the cursor had everything.
    pub time: Timestamp,
    /// The position came from outside. From `index` on, the entries up to the mark are to be
    /// passed or, if there is no mark, those that arrived before `time`.
    pub seeking: bool,
}

impl LogPosition {
    /// The place just after everything below `edge`.
    pub fn at(edge: &Edge) -> Self {
        let mark = edge.last.clone().map(|sequence| Mark { sequence, done: None });
        Self { index: edge.index, mark, time: edge.latest, seeking: false }
    }

    /// The time before which records are to be passed, if it seeks one.
    pub fn sought_time(&self) -> Option<Timestamp> {
        (self.seeking && self.mark.is_none()).then_some(self.time)
    }

    /// Whether it may want records from before the time from which the log has the stream. Its index
    /// is then 0, which says nothing of what it has left to read.
    pub fn may_precede(&self, stream: &Stream) -> bool {
        self.index == 0 && Some(self.time) < stream.start && (self.seeking || self.mark.is_some())
    }

    /// As much of this as can be stored while the log is written only up to `tip`. Records that a
    /// seek passes stay passed: those of this position's own, and those of the `stored` one's if the
    /// cursor has since got to its target.
    pub(crate) fn limited_to(&self, tip: &Edge, stored: Option<&Self>) -> Self {
        let is_between = |stored: &&Self| match &stored.mark {
            Some(Mark { sequence, .. }) => {
                let here = self.mark.as_ref().map(|mark| &mark.sequence);
                tip.highest.as_ref() < Some(sequence) && here >= Some(sequence)
            }
            None => tip.latest < stored.time && self.time >= stored.time,
        };
        let reached = stored.filter(|stored| stored.seeking).filter(is_between);
        match self.seeking.then_some(self).or(reached) {
            Some(seek) => Self { index: tip.index, ..seek.clone() },
            None => Self::at(tip),
        }
    }

    /// How many entries the log must have for this to be a place in it. The aggregate at its index
    /// counts, if that is partly acknowledged.
    pub(crate) fn needs(&self) -> u64 {
        let partly = self.mark.as_ref().is_some_and(|mark| mark.done.is_some());
        self.index.saturating_add(u64::from(partly && !self.seeking))
    }
}

/// A record, or a part of one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    /// The record's number.
    pub sequence: SequenceNumber,
    /// How many of its inner records are behind the cursor, or `None` if all are. With 0 the
    /// record comes next.
    pub done: Option<u32>,
}

/// A stretch of a shard whose records, if it had any, will never be delivered.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gap {
    /// Its number within this log, from 1.
    pub id: u64,
    /// The shard.
    pub shard: ShardId,
    /// Its place among the shard's entries, if the log itself never got the records.
    pub index: Option<u64>,
    /// The cursor that missed them, if the log had them.
    pub cursor: Option<CursorName>,
    /// The last record before it.
    pub after: Option<SequenceNumber>,
    /// The arrival time at which it starts.
    pub from: Timestamp,
    /// The arrival time at which it ends.
    pub to: Timestamp,
    /// Why the records are gone.
    pub reason: GapReason,
    /// Whether cursors may pass it.
    pub accepted: bool,
}

/// Why there is a gap.
// `fanlog` re-exports this, so its names and traits are promised.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum GapReason {
    /// Kinesis's retention ran out before the records were read.
    Expired,
    /// The log was full, and the cursor had chosen [`WhenFull::Skip`].
    Skipped,
}

/// No more cursors are created than this. Each adds to every segment's snapshot, and to status.
pub const MAX_CURSORS: usize = 1000;
