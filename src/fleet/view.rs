//! What the table's rows mean together: where each cursor is, and which shards need a worker.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use fanlog_storage::{CursorName, HashRange, Shard, ShardId, Timestamp};

use super::balance::Class;
use super::rows::{Checkpoint, CursorData, Row, ShardData, TroubleData, WorkerData};
use crate::cursor::control::Control;
use crate::lineage::Lineage;
use crate::position::{At, ShardPosition};
use crate::secret::Secret;
use crate::{FleetCursorStatus, FleetStatus, LeaseStatus, WorkerStatus};

/// Another worker needs this long, at the least, to fetch a record before Kinesis drops it.
const EXPIRY_MARGIN: Duration = Duration::from_secs(600);

/// How long a shard that has ended stays with its worker, for the endpoint's clients to finish it.
const AFTER_THE_END: Duration = Duration::from_secs(300);

#[derive(Debug, Default)]
pub(super) struct View {
    /// Read after the shards, so that an owner who is not here is gone.
    pub workers: BTreeMap<String, Row<WorkerData>>,
    /// Read before the shards, so that a seek's place is not missing from both.
    pub cursors: BTreeMap<CursorName, Row<CursorData>>,
    pub controls: BTreeMap<CursorName, Row<Control>>,
    pub shards: BTreeMap<ShardId, Row<ShardData>>,
    pub retention: Duration,
    /// The time from which the workers' logs have the stream.
    pub start: Option<Timestamp>,
    pub secret: Option<Secret>,
}

/// Each cursor's unfinished shards: those whose end, or an ancestor's, it has not reached.
#[derive(Debug)]
pub(super) struct Unfinished(BTreeMap<CursorName, HashSet<ShardId>>);

impl Unfinished {
    pub fn is_unfinished(&self, cursor: &CursorName, shard: &ShardId) -> bool {
        self.0.get(cursor).is_some_and(|shards| shards.contains(shard))
    }

    /// Whether the cursor has something to read in the shard, and nothing to read before it.
    pub fn is_due(&self, cursor: &CursorName, shard: &ShardId, data: &ShardData) -> bool {
        self.is_unfinished(cursor, shard)
            && !data.parents.iter().any(|parent| self.is_unfinished(cursor, parent))
    }

    fn is_wanted(&self, shard: &ShardId) -> bool {
        self.0.values().any(|shards| shards.contains(shard))
    }
}

impl View {
    /// The shard's owner, if that is still a worker.
    pub fn owner(&self, shard: &ShardId) -> Option<&str> {
        self.shards.get(shard)?.owner.as_deref().filter(|it| self.workers.contains_key(*it))
    }

    /// Whether Kinesis may have dropped, or is about to, records that are wanted from `time` on.
    pub fn is_at_risk(&self, time: Timestamp) -> bool {
        time + self.retention < Timestamp::now() + EXPIRY_MARGIN.min(self.retention / 2)
    }

    /// The same, for those of the records that a log can have.
    pub fn is_log_at_risk(&self, time: Timestamp) -> bool {
        self.is_at_risk(time.max(self.start.unwrap_or_default()))
    }

    /// Where a cursor is in a shard: the newest of its checkpoint there and its seeks.
    pub fn checkpoint(&self, cursor: &CursorName, shard: &ShardId) -> Option<Checkpoint> {
        let cursor_data = &self.cursors.get(cursor)?.data;
        let (from, data) = (&cursor_data.from, self.shards.get(shard).map(|row| &row.data));
        let stored = data.and_then(|data| data.checkpoints.get(cursor));
        let newest = [cursor_data.shards.get(shard), stored].into_iter().flatten();
        Some(match newest.filter(|it| it.epoch >= from.epoch).max_by_key(|it| it.epoch) {
            Some(newest) => newest.clone(),
            None => Checkpoint { epoch: from.epoch, place: self.start_in(&from.place, data) },
        })
    }

    /// The cursors whose own rows have a place in the shard, from a seek or an import.
    pub fn sought_in(&self, shard: &ShardId) -> impl Iterator<Item = &CursorName> {
        let sought = self.cursors.iter().filter(move |(_, it)| it.data.shards.contains_key(shard));
        sought.map(|(cursor, _)| cursor)
    }

    /// What a place that was given for all shards comes to in one, which may be much younger.
    fn start_in(&self, from: &ShardPosition, shard: Option<&ShardData>) -> ShardPosition {
        let parents = shard.into_iter().flat_map(|it| &it.parents);
        let born = parents.filter_map(|parent| self.shards.get(parent)?.data.ended).max();
        match (&from.at, shard.and_then(|shard| shard.ended), born) {
            (At::Time, Some(time), _) if time < from.time => ShardPosition { at: At::End, time },
            // A shard's start in a log would pass what it has from before the fleet's start.
            (At::Time, ..) if !self.is_at_risk(from.time) || self.precedes_start(from.time) => {
                from.clone()
            }
            (_, _, Some(time)) if time > from.time => ShardPosition { at: At::Start, time },
            _ => from.clone(),
        }
    }

    /// Whether Kinesis may have records from `time` on that came before the fleet's start.
    fn precedes_start(&self, time: Timestamp) -> bool {
        self.start.is_some_and(|start| time < start && start + self.retention > Timestamp::now())
    }

    pub fn unfinished(&self) -> Unfinished {
        let lineage: Lineage<'_> =
            self.shards.iter().map(|(id, row)| (id, &row.data.parents[..])).collect();
        let unfinished_of = |cursor: &CursorName| {
            let has_ended =
                |id| self.checkpoint(cursor, id).is_some_and(|it| it.place.at == At::End);
            let unended = self.shards.keys().filter(|id| !has_ended(id));
            (cursor.clone(), lineage.with_descendants(unended).into_iter().cloned().collect())
        };
        Unfinished(self.cursors.keys().map(unfinished_of).collect())
    }

    pub fn has_endpoint(&self) -> bool {
        self.workers.values().any(|row| row.data.has_endpoint)
    }

    /// The shards that need a worker.
    pub fn classes(&self, unfinished: &Unfinished) -> BTreeMap<ShardId, Class> {
        let parents: HashSet<_> = self.shards.values().flat_map(|row| &row.data.parents).collect();
        let (has_endpoint, now) = (self.has_endpoint(), Timestamp::now());
        let class = |(id, row): (&ShardId, &Row<ShardData>)| {
            let is_closed = row.data.ended.is_some() || parents.contains(id);
            let has_clients =
                has_endpoint && row.data.ended.is_none_or(|ended| now < ended + AFTER_THE_END);
            let class = match is_closed {
                false => Class::Open,
                true if unfinished.is_wanted(id) => Class::Closed,
                true => has_clients.then_some(Class::ForClients)?,
            };
            Some((id.clone(), class))
        };
        self.shards.iter().filter_map(class).collect()
    }

    /// The row for a new shard. A log that never knew its parents, or whole generations before it,
    /// does not name them, so the last shards here that had its keys count as parents too.
    pub fn new_row(&self, id: &ShardId, shard: &Shard) -> Row<ShardData> {
        let mut data = ShardData::from(shard);
        let earlier =
            self.shards.range(..id.clone()).rev().map(|(id, it)| (id, &it.data.hash_range));
        let mut later = Vec::<&HashRange>::new();
        for (id, keys) in earlier.filter(|(_, keys)| keys.overlaps(&shard.hash_range)) {
            if !later.iter().any(|it| it.overlaps(keys)) && !data.parents.contains(id) {
                data.parents.push(id.clone());
            }
            later.push(keys);
        }
        Row::new(1, data)
    }

    /// Whether a shard without a row has had its day: a later shard with some of its keys has one.
    pub fn is_bygone(&self, shard: &ShardId, keys: &HashRange) -> bool {
        let mut later = self.shards.range(shard.clone()..);
        !self.shards.contains_key(shard) && later.any(|(_, it)| it.data.hash_range.overlaps(keys))
    }

    pub fn is_due(&self, cursor: &CursorName, shard: &ShardId, unfinished: &Unfinished) -> bool {
        self.shards.get(shard).is_some_and(|row| unfinished.is_due(cursor, shard, &row.data))
    }

    pub fn status(
        &self,
        table: &str,
        classes: &BTreeMap<ShardId, Class>,
        unfinished: &Unfinished,
    ) -> FleetStatus {
        let leases = classes.iter().map(|(id, class)| LeaseStatus {
            shard_id: id.to_string(),
            open: *class == Class::Open,
            worker: self.owner(id).map(String::from),
        });
        let leases: Vec<_> = leases.collect();
        let mut counts = BTreeMap::<_, usize>::new();
        leases
            .iter()
            .for_each(|it| *counts.entry((it.worker.as_deref(), it.open)).or_default() += 1);
        let count = |id: &str, open| counts.get(&(Some(id), open)).copied().unwrap_or(0);
        let workers = self.workers.iter().map(|(id, row)| {
            let TroubleData { problems, more_problems, .. } =
                row.data.trouble.clone().unwrap_or_default();
            WorkerStatus {
                problems,
                more_problems,
                name: id.clone(),
                address: row.data.contact.as_ref().map(|contact| contact.address.clone()),
                open_shards: count(id, true),
                closed_shards: count(id, false),
                leaving: row.data.leaving,
                cursors: row.data.serves.iter().map(ToString::to_string).collect(),
                lag_ms: row.data.lag_ms.values().copied().max().unwrap_or(0),
            }
        });
        let workers = workers.collect();
        let cursors = self.cursors.keys().map(|cursor| {
            let owner = |id| self.workers.get(self.owner(id)?).map(|row| &row.data);
            let wanted = classes.keys().filter(|id| unfinished.is_unfinished(cursor, id));
            let unserved =
                wanted.clone().filter(|id| owner(*id).is_none_or(|it| !it.serves.contains(cursor)));
            let told = self.workers.values().filter_map(|row| row.data.lag_ms.get(cursor).copied());
            let unowned =
                wanted.filter(|id| owner(*id).is_none() && self.is_due(cursor, id, unfinished));
            let unowned = unowned.filter_map(|id| {
                Some(self.checkpoint(cursor, id)?.place.age(self.retention).as_millis() as u64)
            });
            let fails = |data: &WorkerData| {
                data.trouble.as_ref().is_some_and(|it| it.failing.contains(cursor.as_str()))
            };
            let failing = self.workers.iter().filter(|(_, row)| fails(&row.data));
            let Control { paused, max_records_per_second, .. } =
                self.controls.get(cursor).map(|row| row.data).unwrap_or_default();
            FleetCursorStatus {
                name: cursor.to_string(),
                lag_ms: told.chain(unowned).max().unwrap_or(0),
                unserved_shards: unserved.count(),
                failing_on: failing.map(|(id, _)| id.clone()).collect(),
                paused,
                max_records_per_second,
            }
        });
        FleetStatus {
            workers,
            cursors: cursors.collect(),
            leases,
            ..FleetStatus::new(table.into())
        }
    }
}
