//! What a worker tells the others, and what status shows of them all.

use std::collections::BTreeMap;

use fanlog_storage::{CursorName, ShardId, Timestamp};

use super::Fleet;
use super::balance::Class;
use super::rows::WorkerData;
use super::view::Unfinished;
use super::worker::Worker;
use crate::cursor::Assignment;
use crate::position::Place;
use crate::position::place::lag_at_tip;
use crate::{FleetCursorStatus, FleetStatus, LeaseStatus, Trouble, WorkerStatus};

impl Fleet {
    pub fn status(&self) -> FleetStatus {
        let (mut status, troubles) = (self.status.lock().clone(), self.troubles.lock());
        let mut all = [&troubles.renewing, &troubles.reading, &troubles.writing].into_iter();
        let has_run_out = status.worker.is_some() && !self.grants.is_valid();
        status.has_lease = status.worker.is_some() && !has_run_out;
        let run_out =
            || Trouble::new(format!("the lease in table {} has run out", self.table.name));
        status.trouble = all.find_map(Clone::clone).or(has_run_out.then(run_out));
        status
    }
}

impl Worker<'_> {
    /// How long the next record that the cursor wants of a shard has waited, at the most.
    fn lag_ms(&self, cursor: &CursorName, id: &ShardId) -> Option<u64> {
        let is_placed = self.owned.get(id).is_some_and(|owned| owned.placed.contains_key(cursor));
        let local = self.fleet.log.state(|state| {
            let is_at_tip = state.index_of(cursor, id) >= state.shards.get(id)?.tip.index;
            Some((Place::of(state, cursor, id)?, is_at_tip)).filter(|_| is_placed)
        });
        let (place, is_at_tip) =
            local.or_else(|| Some((self.view.checkpoint(cursor, id)?.place, false)))?;
        let lag =
            if is_at_tip { lag_at_tip(place.time) } else { Timestamp::now().since(place.time) };
        Some(lag.as_millis() as u64)
    }

    /// The cursor's worst lag in those of `shards` in which it is due.
    fn worst_lag<'s>(
        &self,
        cursor: &CursorName,
        shards: impl Iterator<Item = &'s ShardId>,
        unfinished: &Unfinished,
    ) -> Option<u64> {
        let is_due =
            |id| self.view.shards.get(id).is_some_and(|it| unfinished.is_due(cursor, id, &it.data));
        shards.filter(|id| is_due(*id)).filter_map(|id| self.lag_ms(cursor, id)).max()
    }

    pub fn report(&mut self, classes: &BTreeMap<ShardId, Class>, unfinished: &Unfinished) {
        let (cursors, registry) = (&self.cursors.0, &self.fleet.registry);
        let pins = self.fleet.log.state(|state| {
            let is_pinned =
                |id: &&ShardId| cursors.iter().any(|it| self.relies_on_log(state, it, id));
            classes.keys().filter(is_pinned).cloned().collect()
        });
        let lag = |it: &CursorName| {
            Some((it.clone(), self.worst_lag(it, self.owned.keys(), unfinished)?))
        };
        let old = self.member.data.borrow().clone();
        let new = WorkerData {
            lease_ms: old.lease_ms,
            version: old.version + u64::from(self.has_news),
            leaving: self.is_leaving(),
            serves: cursors.iter().filter(|it| registry.open.is_held(it)).cloned().collect(),
            pins,
            lag_ms: self.view.cursors.keys().filter_map(lag).collect(),
        };
        self.has_news = false;
        let is_urgent = WorkerData { lag_ms: old.lag_ms.clone(), ..new.clone() } != old;
        self.member.data.send_if_modified(|data| {
            data.clone_from(&new);
            is_urgent
        });
        if let Some(row) = self.view.workers.get_mut(&self.member.id) {
            row.data = new;
        }
        *self.fleet.status.lock() = self.status(classes, unfinished);
    }

    fn status(&self, classes: &BTreeMap<ShardId, Class>, unfinished: &Unfinished) -> FleetStatus {
        let view = &self.view;
        let leases = classes.iter().map(|(id, class)| LeaseStatus {
            shard_id: id.to_string(),
            open: *class == Class::Open,
            worker: view.owner(id).map(String::from),
        });
        let leases: Vec<_> = leases.collect();
        let mut counts = BTreeMap::<_, usize>::new();
        leases
            .iter()
            .for_each(|it| *counts.entry((it.worker.as_deref(), it.open)).or_default() += 1);
        let count = |id: &str, open| counts.get(&(Some(id), open)).copied().unwrap_or(0);
        let workers = view.workers.iter().map(|(id, row)| WorkerStatus {
            name: id.clone(),
            open_shards: count(id, true),
            closed_shards: count(id, false),
            leaving: row.data.leaving,
            cursors: row.data.serves.iter().map(ToString::to_string).collect(),
            lag_ms: row.data.lag_ms.values().copied().max().unwrap_or(0),
        });
        let workers = workers.collect();
        let cursors = view.cursors.keys().map(|cursor| {
            let owner = |id| view.workers.get(view.owner(id)?).map(|row| &row.data);
            let wanted = classes.keys().filter(|id| unfinished.is_unfinished(cursor, id));
            let unserved =
                wanted.clone().filter(|id| owner(*id).is_none_or(|it| !it.serves.contains(cursor)));
            let told = view.workers.values().filter_map(|row| row.data.lag_ms.get(cursor).copied());
            let unowned =
                self.worst_lag(cursor, wanted.filter(|id| owner(*id).is_none()), unfinished);
            FleetCursorStatus {
                name: cursor.to_string(),
                lag_ms: told.chain(unowned).max().unwrap_or(0),
                unserved_shards: unserved.count(),
            }
        });
        FleetStatus {
            worker: Some(self.member.id.clone()),
            workers,
            cursors: cursors.collect(),
            leases,
            ..FleetStatus::new(self.fleet.table.name.clone())
        }
    }
}
