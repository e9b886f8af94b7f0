//! The ways in which the state changes. The same code applies a change when it is accepted, when
//! it is written and when it is recovered.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    Edge, Gap, HashRange, Hole, HoleEnd, LogPosition, MAX_ENTRIES, Progress, Shard, State, WhenFull,
};
use crate::{CursorName, Records, SequenceNumber, ShardId, Timestamp};

/// Accepted gaps that lie before the log's start are forgotten beyond this many.
const GAPS_KEPT: usize = 1000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Change {
    AddShard(ShardId, Box<Shard>),
    Progress(ShardId, Progress),
    EndShard(ShardId),
    ForgetShard(ShardId),
    Retention(Duration),
    Gap(Box<Gap>),
    AcceptGap(u64),
    /// Creates the cursor if it is missing.
    Commit(CursorName, WhenFull, Vec<(ShardId, LogPosition)>),
    DeleteCursor(CursorName),
    /// Frees a segment, the oldest, and gives the end of each shard that has records in it.
    Trim(u64, Vec<(ShardId, Edge)>),
    /// Gives a shard back the parents and hash range that damage took.
    Lineage(ShardId, Vec<ShardId>, HashRange),
    Skip(Box<Skip>),
    /// Names the lease table.
    Join(String),
}

/// An entry that stands for records which the log never got, and Kinesis has.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Skip {
    pub shard: ShardId,
    pub index: u64,
    /// The last of them, and a time before which no other followed it.
    pub last: SequenceNumber,
    pub time: Timestamp,
}

impl Change {
    /// The shard among whose entries this has its place, if it has one.
    pub fn shard(&self) -> Option<&ShardId> {
        match self {
            Self::AddShard(id, _)
            | Self::Progress(id, _)
            | Self::EndShard(id)
            | Self::ForgetShard(id)
            | Self::Lineage(id, ..) => Some(id),
            Self::Gap(gap) => Some(&gap.shard),
            Self::Skip(skip) => Some(&skip.shard),
            _ => None,
        }
    }

    /// Whether this could be a frame of that segment.
    pub fn is_possible_in(&self, segment: u64) -> bool {
        match self {
            Self::AddShard(_, shard) => shard.is_possible(),
            Self::Gap(gap) => gap.id.max(gap.index.unwrap_or(0)) < MAX_ENTRIES - 1,
            Self::Skip(skip) => skip.index < MAX_ENTRIES - 1,
            Self::Trim(freed, edges) => {
                *freed < segment && edges.iter().all(|(_, edge)| edge.index < MAX_ENTRIES)
            }
            _ => true,
        }
    }
}

/// Records for the log, with what the state needs to know of them worked out once.
#[derive(Clone, Debug)]
pub(crate) struct Append {
    pub shard: ShardId,
    /// The first record's index.
    pub index: u64,
    pub records: Records,
    pub earliest: Timestamp,
    pub first: SequenceNumber,
    last: SequenceNumber,
    highest: SequenceNumber,
    latest: Timestamp,
    ascending: bool,
}

impl Append {
    /// Gives `None` if there are no records.
    pub fn new(shard: ShardId, index: u64, records: Records) -> Option<Self> {
        let mut rest = records.iter();
        let first = rest.next()?;
        let (mut last, mut highest) = (first, first);
        let (mut earliest, mut latest, mut ascending) = (first.arrival(), first.arrival(), true);
        for record in rest {
            if record.follows(&highest) {
                highest = record;
            } else {
                ascending = false;
            }
            earliest = earliest.min(record.arrival());
            latest = latest.max(record.arrival());
            last = record;
        }
        // These are mostly the same record, and a clone allocates nothing.
        let number = last.sequence();
        let [first, highest] =
            [first, highest].map(|record| match record.digits() == last.digits() {
                true => number.clone(),
                false => record.sequence(),
            });
        let last = number;
        Some(Self { shard, index, records, earliest, first, last, highest, latest, ascending })
    }

    pub fn end(&self) -> u64 {
        self.index.saturating_add(self.records.len() as u64)
    }
}

impl Edge {
    pub(crate) fn extend(&mut self, append: &Append) {
        *self = Self {
            index: append.end(),
            last: Some(append.last.clone()),
            highest: self.highest.take().max(Some(append.highest.clone())),
            latest: self.latest.max(append.latest),
        };
    }

    pub(crate) fn skip(&mut self, skip: &Skip) {
        *self = Self {
            index: skip.index.saturating_add(1),
            last: Some(skip.last.clone()),
            highest: self.highest.take().max(Some(skip.last.clone())),
            latest: self.latest.max(skip.time),
        };
    }
}

impl Shard {
    pub(crate) fn append(&mut self, append: &Append) {
        let highest = self.tip.highest.as_ref();
        if !append.ascending || highest.is_some_and(|highest| append.first <= *highest) {
            self.ordered_from = append.end();
        }
        if self.tip.last.is_none() {
            self.first.get_or_insert_with(|| append.first.clone());
        }
        self.tip.extend(append);
        self.progress = Progress { continuation: None, time: append.latest };
    }

    fn skip(&mut self, skip: &Skip) {
        self.tip.skip(skip);
        self.progress = Progress { continuation: Some(skip.last.clone()), time: skip.time };
        let adjacent = self.holes.pop_if(|hole| hole.indexes.end == skip.index);
        let start = adjacent.map_or(skip.index, |hole| hole.indexes.start);
        let end = HoleEnd::After { last: skip.last.clone(), highest: skip.last.clone() };
        self.holes.push(Hole { indexes: start..self.tip.index, end });
    }
}

impl State {
    pub(crate) fn append(&mut self, append: &Append) {
        self.update(&append.shard, |shard| shard.append(append));
    }

    pub(crate) fn apply(&mut self, change: &Change) {
        match change {
            Change::AddShard(id, shard) => {
                self.shards.entry(id.clone()).or_insert_with(|| (**shard).clone());
            }
            Change::Progress(id, progress) => {
                let Some(shard) = self.shards.get_mut(id) else { return };
                shard.progress = progress.clone();
                // Caught-up cursors move on too, so that a quiet shard does not look like a gap.
                let cursors = self.cursors.values_mut();
                let positions = cursors.filter_map(|cursor| cursor.positions.get_mut(id));
                let is_caught_up = |position: &&mut LogPosition| {
                    position.index == shard.tip.index && !position.may_precede(&self.stream)
                };
                for position in positions.filter(is_caught_up) {
                    // A time that is sought must not move, or records would be passed with it.
                    match position.sought_time() {
                        None => position.time = position.time.max(progress.time),
                        Some(time) if time > progress.time => {}
                        Some(_) => {
                            *position =
                                LogPosition { time: progress.time, ..LogPosition::at(&shard.tip) }
                        }
                    }
                }
            }
            Change::EndShard(id) => self.update(id, |shard| shard.ended = true),
            Change::ForgetShard(id) => {
                self.shards.remove(id);
                self.gaps.retain(|_, gap| gap.shard != *id);
                for cursor in self.cursors.values_mut() {
                    cursor.positions.remove(id);
                }
            }
            Change::Retention(retention) => self.retention = *retention,
            Change::Gap(gap) => {
                if let Some(index) = gap.index {
                    self.update(&gap.shard, |shard| {
                        shard.tip.index = index.saturating_add(1);
                        shard.progress.time = shard.progress.time.max(gap.to);
                    });
                }
                self.last_gap = self.last_gap.max(gap.id);
                self.gaps.insert(gap.id, (**gap).clone());
            }
            Change::AcceptGap(id) => {
                if let Some(gap) = self.gaps.get_mut(id) {
                    gap.accepted = true;
                }
            }
            Change::Commit(name, when_full, positions) => {
                let cursor = self.cursors.entry(name.clone()).or_default();
                cursor.when_full = *when_full;
                let known = positions.iter().filter(|(id, _)| self.shards.contains_key(id));
                cursor.positions.extend(known.cloned());
            }
            Change::DeleteCursor(name) => {
                self.cursors.remove(name);
                self.gaps.retain(|_, gap| gap.cursor.as_ref() != Some(name));
            }
            Change::Trim(segment, edges) => {
                self.first_segment = segment.saturating_add(1);
                for (id, edge) in edges {
                    self.update(id, |shard| {
                        shard.trimmed = edge.clone();
                        shard.holes.retain(|hole| hole.indexes.end > edge.index);
                    });
                }
                self.forget_old_gaps();
            }
            Change::Lineage(id, parents, hash_range) => self.update(id, |shard| {
                (shard.parents, shard.hash_range) = (parents.clone(), *hash_range);
                shard.lineage_lost = false;
            }),
            Change::Skip(skip) => self.update(&skip.shard, |shard| shard.skip(skip)),
            Change::Join(table) => self.lease_table = Some(table.clone()),
        }
    }

    fn update(&mut self, id: &ShardId, update: impl FnOnce(&mut Shard)) {
        if let Some(shard) = self.shards.get_mut(id) {
            update(shard);
        }
    }

    fn forget_old_gaps(&mut self) {
        let mut excess = self.gaps.len().saturating_sub(GAPS_KEPT);
        self.gaps.retain(|_, gap| {
            let start = self.shards.get(&gap.shard).map(|shard| shard.trimmed.index);
            let forget = excess > 0 && gap.accepted && gap.index < start;
            excess -= usize::from(forget);
            !forget
        });
    }
}
