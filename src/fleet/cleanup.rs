//! Keeping the table and the log in step as cursors and shards come and go.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use fanlog_storage::{CursorName, LogPosition, ShardId, State};

use super::balance::Class;
use super::rows::{Key, Row};
use super::table::When;
use super::worker::{Worker, Write};
use super::{DynamoDeadLetters, Fleet};
use crate::position::At;
use crate::{FleetStatus, Result};

impl Worker<'_> {
    /// A cursor that the table lacks was deleted on another worker, unless it is in use here.
    pub async fn match_cursors(&mut self) {
        let (fleet, registry) = (self.fleet, &self.fleet.registry);
        let local: Vec<_> = fleet.log.state(|state| state.cursors.keys().cloned().collect());
        let (known, mut unknown): (Vec<_>, Vec<_>) =
            local.into_iter().partition(|name| self.view.cursors.contains_key(name));
        unknown.retain(|name| self.older_cursors.contains(name));
        for cursor in unknown {
            if registry.table.delete(&cursor).is_err() {
                let registered = fleet.table.register(&cursor).await;
                self.noting(registered);
            }
        }
        for (shard, owned) in &mut self.owned {
            let gone = owned.placed.extract_if(.., |cursor, _| !known.contains(cursor));
            gone.for_each(|(cursor, _)| fleet.grants.assign(&cursor, shard, false));
        }
        if known != self.cursors.0 {
            self.cursors = (known, Instant::now());
        }
    }

    /// Gives a row to each shard that the log has heard of, parents first.
    pub async fn add_rows(&mut self) {
        loop {
            let view = &self.view;
            let writes: Vec<_> = self.fleet.log.state(|state| {
                let is_new = |id: &ShardId| {
                    let keys = state.shards.get(id).map(|shard| &shard.hash_range);
                    !view.shards.contains_key(id) && keys.is_some_and(|it| !view.is_bygone(id, it))
                };
                let new = state.shards.iter().filter(|(id, it)| !it.lineage_lost && is_new(id));
                let next = new.filter(|(_, shard)| !shard.parents.iter().any(is_new));
                next.map(|(id, it)| Write {
                    shard: id.clone(),
                    row: view.new_row(id, it),
                    over: Some(0),
                })
                .collect()
            });
            let count = writes.len();
            self.has_news |= count > 0;
            if count == 0 || self.write(writes).await.len() < count {
                return;
            }
        }
    }

    pub async fn clean_up(&mut self, classes: &BTreeMap<ShardId, Class>) {
        let freed = self.free_log(classes);
        self.noting(freed);
        if self.view.workers.keys().next() == Some(&self.member.id) {
            if self.listed.elapsed() >= self.fleet.intervals.list_every() {
                self.listed = Instant::now();
                self.fleet.ingest.list_shards_soon();
            }
            let deleted = self.delete_rows(classes).await;
            self.settle_finished(classes).await;
            let pruned = self.prune_seeks().await;
            self.noting(deleted.and(pruned));
            for key in std::mem::take(&mut self.stale_requests) {
                let deleted = self.fleet.table.delete(&key, u64::MAX).await;
                self.noting(deleted);
            }
        }
    }

    /// Whether the log holds the cursor's next record, which Kinesis may drop before it is read.
    pub fn relies_on_log(&self, state: &State, cursor: &CursorName, id: &ShardId) -> bool {
        let shard = state.shards.get(id).filter(|_| self.view.shards.contains_key(id));
        let index = state.index_of(cursor, id);
        shard.is_some_and(|it| index < it.tip.index && it.hole_at(index).is_none())
            && state.gap_at(id, index).is_none()
            && state.own_gap(cursor, id).is_none()
            && (self.view.checkpoint(cursor, id))
                .is_some_and(|it| it.place.at != At::End && self.view.is_log_at_risk(it.place.time))
    }

    /// Moves the log's cursors past the shards that are read elsewhere, so that those records make
    /// way for new ones, and ends the shards that the fleet is done with, so that the log forgets
    /// them.
    fn free_log(&self, classes: &BTreeMap<ShardId, Class>) -> Result<()> {
        let (log, view) = (&self.fleet.log, &self.view);
        let (mut passed, mut bygone) = (Vec::new(), Vec::new());
        log.state(|state| {
            for (id, shard) in &state.shards {
                // One that is looking for a worker may come here.
                if classes.contains_key(id) && view.owner(id).is_none() {
                    continue;
                }
                if !shard.ended && view.is_bygone(id, &shard.hash_range) {
                    bygone.push((id.clone(), shard.hash_range));
                }
                let is_placed =
                    |it| self.owned.get(id).is_some_and(|owned| owned.placed.contains_key(it));
                let behind =
                    self.cursors.0.iter().filter(|it| state.index_of(it, id) < shard.tip.index);
                let idle =
                    behind.filter(|it| !is_placed(*it) && !self.relies_on_log(state, it, id));
                passed.extend(idle.map(|cursor| (cursor, id.clone(), LogPosition::at(&shard.tip))));
            }
        });
        for (cursor, shard, tip) in passed {
            log.place(cursor, vec![(shard, tip)])?;
        }
        let ingest = &self.fleet.ingest;
        bygone.retain(|(id, keys)| ingest.has_left_kinesis(id, keys) && !ingest.is_reading(id));
        Ok(bygone.iter().try_for_each(|(id, _)| log.end_shard(id))?)
    }

    /// Deletes the rows of shards that every cursor has finished and Kinesis has dropped.
    async fn delete_rows(&mut self, classes: &BTreeMap<ShardId, Class>) -> Result<()> {
        let shards = &self.view.shards;
        let spent = shards.iter().filter(|(id, row)| {
            !classes.contains_key(*id)
                && self.view.owner(id).is_none()
                && !row.data.parents.iter().any(|parent| shards.contains_key(parent))
                && self.fleet.ingest.has_left_kinesis(id, &row.data.hash_range)
                // Until a child has a row, nothing would tell that this shard is bygone.
                && shards.values().any(|child| child.data.parents.contains(id))
        });
        for (id, counter) in spent.map(|(id, row)| (id.clone(), row.counter)).collect::<Vec<_>>() {
            if self.fleet.table.delete(&Key::Shard(id.clone()), counter).await? {
                self.view.shards.remove(&id);
                self.has_news = true;
            }
        }
        Ok(())
    }

    /// Copies seeks to the rows of finished shards, which have no owner to do that. Every worker
    /// reads a cursor's row each second, so it must not keep them.
    async fn settle_finished(&mut self, classes: &BTreeMap<ShardId, Class>) {
        let view = &self.view;
        let finished = view
            .shards
            .iter()
            .filter(|(id, _)| !classes.contains_key(*id) && view.owner(id).is_none());
        let writes = finished.filter_map(|(id, row)| {
            let mut data = row.data.clone();
            for cursor in view.sought_in(id) {
                data.checkpoints.insert(cursor.clone(), view.checkpoint(cursor, id)?);
            }
            let over = Some(row.counter);
            (data != row.data).then(|| Write {
                shard: id.clone(),
                row: Row::new(row.counter + 1, data),
                over,
            })
        });
        let writes = writes.collect();
        self.write(writes).await;
    }

    /// Takes out of cursors' rows the places that shards' rows have caught up with.
    async fn prune_seeks(&self) -> Result<()> {
        for (cursor, row) in self.view.cursors.iter().filter(|(_, it)| !it.data.shards.is_empty()) {
            let mut data = row.data.clone();
            data.shards.retain(|id, sought| match self.view.shards.get(id) {
                Some(shard) => {
                    shard.data.checkpoints.get(cursor).is_none_or(|it| it.epoch < sought.epoch)
                }
                // It has yet to get a row, unless it is finished and later shards have theirs.
                None => {
                    let is_gone = self.fleet.ingest.precedes_listing(id);
                    sought.place.at != At::End
                        || !(is_gone || self.view.is_at_risk(sought.place.time))
                        || self.view.shards.range(id.clone()..).next().is_none()
                }
            });
            if data != row.data {
                let (key, pruned) = (Key::Cursor(cursor.clone()), Row::new(row.counter + 1, data));
                self.fleet.table.put(&key, &pruned, When::Unchanged(row.counter)).await?;
            }
        }
        Ok(())
    }
}

impl Fleet {
    /// The first of the workers sweeps up after unfinished dead letters once a day, since a sweep
    /// reads all of them. This never returns.
    pub async fn sweep_dead_letters(&self) {
        let letters = DynamoDeadLetters::new(self.table.clone());
        loop {
            tokio::time::sleep(self.intervals.lease()).await;
            let FleetStatus { worker, workers, .. } = self.status();
            if worker.is_some() && worker.as_ref() == workers.iter().map(|it| &it.name).min() {
                if let Err(error) = letters.sweep(self.intervals.lease() * 12).await {
                    tracing::warn!("cannot sweep up unfinished dead letters: {error}");
                }
                tokio::time::sleep(Duration::from_secs(24 * 3600)).await;
            }
        }
    }
}
