//! Creating, moving, pausing and deleting a cursor for the whole fleet.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};
use std::time::Duration;

use fanlog_storage::{CursorName, MAX_CURSORS, ShardId, Timestamp};
use futures_util::FutureExt;

use super::Fleet;
use super::client::with_retry;
use super::grants::Grants;
use super::rows::{Checkpoint, CursorData, Key, Row, WorkerData};
use super::table::{FleetRows, Table, When};
use super::view::View;
use crate::aws::retry;
use crate::cursor::control::{Change, Control, Controls};
use crate::cursor::{
    Answer, Assignment, CheckpointStore, Intent, Seek, exists_already, name_is_taken,
};
use crate::error::blocking;
use crate::position::{At, Kept, Located, Move, Position, SeekPlan, ShardPosition};
use crate::{Error, ErrorKind, FleetStatus, Result, text};

/// How often a write is tried while other workers keep changing the same row.
const TRIES: usize = 100;

impl Table {
    fn contended(&self) -> Error {
        let message = format_args!("lease table {} keeps changing; try again", self.name);
        Error::new(ErrorKind::Unavailable, message)
    }

    /// A number above all that were given out, unless another worker took it first.
    async fn next_epoch(&self, rows: &FleetRows) -> Result<Option<u64>> {
        let Some(row) = &rows.stream else {
            let message = format_args!("lease table {} was emptied; start again", self.name);
            return Err(Error::new(ErrorKind::WrongStream, message));
        };
        let next = Row::new(row.counter + 1, row.data.clone());
        Ok(self
            .put(&Key::Stream, &next, When::Unchanged(row.counter))
            .await?
            .then_some(next.counter))
    }

    /// Moves a cursor, or with `creates` makes it. Says whether it was there, or missing, as that
    /// needs.
    pub(super) async fn seek(&self, cursor: &CursorName, to: &Move, creates: bool) -> Result<bool> {
        for _ in 0..TRIES {
            let rows = self.fleet_rows().await?;
            let before = rows.cursors.get(cursor);
            if before.is_some() == creates {
                return Ok(false);
            }
            if creates && rows.cursors.len() >= MAX_CURSORS {
                return Err(fanlog_storage::Error::TooManyCursors(cursor.clone()).into());
            }
            let Some(epoch) = self.next_epoch(&rows).await? else { continue };
            let at = |place: &ShardPosition| Checkpoint { epoch, place: place.clone() };
            let mut data = match (&to.others, before) {
                (None, Some(before)) => CursorData { epoch, ..before.data.clone() },
                (others, _) => {
                    let oldest = ShardPosition { at: At::Start, time: Timestamp::now() };
                    let from = at(others.as_ref().unwrap_or(&oldest));
                    CursorData { epoch, from, shards: BTreeMap::new() }
                }
            };
            data.shards.extend(to.shards.iter().map(|(id, place)| (id.clone(), at(place))));
            // No deleted cursor of the same name had this counter.
            let row = Row::new(epoch << 20, data);
            let when = before.map_or(When::Absent, |before| When::Unchanged(before.counter));
            if self.put(&Key::Cursor(cursor.clone()), &row, when).await? {
                return Ok(true);
            }
        }
        Err(self.contended())
    }

    /// A cursor's checkpoints, if it exists.
    pub async fn places(
        &self,
        cursor: &CursorName,
        retention: Duration,
    ) -> Result<Option<BTreeMap<ShardId, ShardPosition>>> {
        let FleetRows { cursors, stream, .. } = self.fleet_rows().await?;
        let start = stream.and_then(|row| row.data.stream.start);
        let Some(sought) = cursors.get(cursor).map(|row| row.data.shards.clone()) else {
            return Ok(None);
        };
        let view =
            View { cursors, shards: self.shards().await?, retention, start, ..View::default() };
        let unfinished = view.unfinished();
        let place = |id: &ShardId| {
            let place = view.checkpoint(cursor, id)?.place;
            // An empty shard is not finished until its ancestors are.
            let counts = place.at != At::End || !unfinished.is_unfinished(cursor, id);
            counts.then(|| (id.clone(), place))
        };
        Ok(Some(view.shards.keys().chain(sought.keys()).filter_map(place).collect()))
    }

    /// Says whether there is such a cursor.
    pub async fn control(
        &self,
        cursor: &CursorName,
        new: impl Fn(Control) -> Control,
    ) -> Result<bool> {
        for _ in 0..TRIES {
            let (rows, key) = (self.fleet_rows().await?, Key::Control(cursor.clone()));
            if !rows.cursors.contains_key(cursor) {
                return Ok(false);
            }
            let before = rows.controls.get(cursor);
            let is_stored = match (new(before.map(|row| row.data).unwrap_or_default()), before) {
                (new, None) if new.is_unset() => true,
                (new, None) => self.put(&key, &Row::new(1, new), When::Absent).await?,
                (new, Some(row)) if new == row.data => true,
                (new, Some(row)) if new.is_unset() => self.delete(&key, row.counter).await?,
                (new, Some(row)) => {
                    self.put(&key, &Row::new(row.counter + 1, new), When::Unchanged(row.counter))
                        .await?
                }
            };
            if is_stored {
                return Ok(true);
            }
        }
        Err(self.contended())
    }

    pub async fn controls(&self) -> Result<Controls> {
        let FleetRows { cursors, controls, .. } = with_retry(|| self.fleet_rows()).await?;
        // A crash can come between deleting a cursor and deleting its control.
        let controls = controls.into_iter().filter(|(name, _)| cursors.contains_key(name));
        Ok(controls.map(|(name, row)| (name, row.data)).collect())
    }

    /// Takes out a worker whose row has stayed at `counter` for its whole lease.
    #[cfg(feature = "cli")]
    pub async fn evict(&self, worker: &str, counter: u64) -> Result<()> {
        self.delete(&Key::Worker(worker.into()), counter).await.map(drop)
    }

    pub(super) async fn register(&self, cursor: &CursorName) -> Result<bool> {
        self.seek(cursor, &Move::default(), true).await
    }
}

impl Fleet {
    /// Has this worker act on what was just written, and gives it a moment to.
    async fn catch_up(&self) {
        let mut refreshes = self.refreshes.subscribe();
        let begun = refreshes.borrow().0;
        self.poke.notify_one();
        if begun > 0 && !self.stop.is_cancelled() {
            let ended = refreshes.wait_for(|(_, ended)| *ended > begun);
            let _ = tokio::time::timeout(self.intervals.lease(), ended).await;
        }
    }

    fn check_free(&self, cursor: &CursorName, rows: &FleetRows) -> Result<()> {
        let me = self.status.lock().worker.clone();
        let serves = |(id, row): &(&String, &Row<WorkerData>)| match &me {
            Some(me) if me == *id => self.registry.table.is_held(cursor),
            _ => row.data.serves.contains(cursor),
        };
        let Some((worker, _)) = rows.workers.iter().find(serves) else { return Ok(()) };
        let worker = text::printable(worker);
        let message = format_args!("cursor {cursor} is in use on worker {worker}; stop it there");
        Err(Error::new(ErrorKind::InUse, message))
    }

    /// The new cursor is whole before the old one is deleted.
    async fn rename(&self, cursor: &CursorName, new_name: &CursorName) -> Result<()> {
        // This worker stores its last checkpoints of the cursor. Any other has, once it is free there.
        self.catch_up().await;
        let rows = self.table.fleet_rows().await?;
        self.check_free(cursor, &rows)?;
        let retention = self.log.state(|state| state.retention);
        let places = self.table.places(cursor, retention).await?;
        let (shards, row) = places
            .zip(rows.cursors.get(cursor))
            .ok_or_else(|| self.registry.no_such_cursor(cursor))?;
        let to = Move { shards, others: Some(row.data.from.place.clone()) };
        if rows.cursors.contains_key(new_name) {
            return Err(name_is_taken(new_name));
        }
        // A control counts only once its cursor exists, which then has its pause from the start. An
        // earlier try can have left one.
        let control_key = Key::Control(new_name.clone());
        self.table.delete(&control_key, u64::MAX).await?;
        if let Some(control) = rows.controls.get(cursor)
            && !self.table.put(&control_key, &Row::new(1, control.data), When::Absent).await?
        {
            return Err(self.table.contended());
        }
        match self.table.seek(new_name, &to, true).await {
            Ok(true) => {}
            Ok(false) => return Err(name_is_taken(new_name)),
            Err(error) => {
                // Otherwise a later cursor of that name would get this one's pause and owner.
                if self
                    .table
                    .fleet_rows()
                    .await
                    .is_ok_and(|now| !now.cursors.contains_key(new_name))
                {
                    let _ = self.table.delete(&control_key, u64::MAX).await;
                }
                return Err(error);
            }
        }
        with_retry(|| self.delete(cursor)).await.map(drop).map_err(|error| {
            error.context(format_args!(
                "{new_name} is ready, and {cursor} has yet to be disowned and deleted"
            ))
        })
    }

    async fn delete(&self, cursor: &CursorName) -> Result<bool> {
        let rows = self.table.fleet_rows().await?;
        self.check_free(cursor, &rows)?;
        let FleetRows { cursors, controls, .. } = rows;
        let deleted = cursors.contains_key(cursor)
            && self.table.delete(&Key::Cursor(cursor.clone()), u64::MAX).await?;
        if controls.contains_key(cursor) {
            self.table.delete(&Key::Control(cursor.clone()), u64::MAX).await?;
        }
        self.catch_up().await;
        Ok(deleted)
    }
}

/// The lease table as the cursors' checkpoint store. The fleet holds the cursors, so this is weak.
#[derive(Debug)]
pub(super) struct TableStore {
    pub fleet: Weak<Fleet>,
    pub grants: Arc<Grants>,
}

impl TableStore {
    fn fleet(&self) -> Result<Arc<Fleet>> {
        self.fleet
            .upgrade()
            .ok_or_else(|| Error::new(ErrorKind::Closed, "the consumer is shut down"))
    }
}

impl CheckpointStore for TableStore {
    fn assignment(&self) -> Arc<dyn Assignment> {
        self.grants.clone()
    }

    fn has<'a>(&'a self, cursor: &'a CursorName) -> Answer<'a, bool> {
        async {
            let fleet = self.fleet()?;
            Ok(with_retry(|| fleet.table.fleet_rows()).await?.cursors.contains_key(cursor))
        }
        .boxed()
    }

    fn register<'a>(&'a self, cursor: &'a CursorName, _: bool) -> Answer<'a, bool> {
        async {
            let fleet = self.fleet()?;
            with_retry(|| fleet.table.register(cursor)).await.inspect(|_| fleet.poke.notify_one())
        }
        .boxed()
    }

    fn checkpoints<'a>(
        &'a self,
        cursor: &'a CursorName,
    ) -> Answer<'a, Option<BTreeMap<ShardId, ShardPosition>>> {
        async {
            let fleet = self.fleet()?;
            let retention = fleet.log.state(|state| state.retention);
            with_retry(|| fleet.table.places(cursor, retention)).await
        }
        .boxed()
    }

    fn seek(&self, Seek { cursor, target, intent, .. }: Seek) -> Answer<'_, SeekPlan> {
        async move {
            let (fleet, kept) =
                (self.fleet()?, self.checkpoints(&cursor).await?.unwrap_or_default());
            let (log, name, to) = (fleet.log.clone(), cursor.clone(), target.clone());
            let FleetStatus { leases, worker: me, .. } = fleet.status();
            let (held, elsewhere): (HashMap<_, _>, HashMap<_, _>) = leases
                .into_iter()
                .filter_map(|it| Some((it.shard_id, it.worker?)))
                .partition(|it| Some(&it.1) == me.as_ref());
            let planning = blocking(move || {
                let shards = log.outline().shards.into_keys();
                let moved =
                    shards.filter_map(|id| Some((to.shards.get(&id).or(to.others.as_ref())?, id)));
                let located = moved.map(|(place, id)| place.locate(&log, &id).map(|it| (id, it)));
                SeekPlan::new(
                    &log,
                    &name,
                    &located.collect::<Result<_>>()?,
                    Some(Kept { places: kept, held: held.into_keys().collect() }),
                )
            });
            let (mut plan, creates) = (planning.await?, intent == Intent::Create);
            for shard in plan.shards.iter_mut().filter(|shard| shard.uncounted) {
                shard.worker = elsewhere.get(&shard.shard_id).cloned();
            }
            if intent != Intent::Plan {
                match fleet.table.seek(&cursor, &target, creates).await? {
                    true => fleet.catch_up().await,
                    false if creates => return Err(exists_already(&cursor)),
                    false => return Err(fleet.registry.no_such_cursor(&cursor)),
                }
            }
            Ok(plan)
        }
        .boxed()
    }

    fn start_after(&self, _: &CursorName, _: &[Position]) -> Result<BTreeMap<ShardId, Located>> {
        Err(Error::invalid(
            "start_after cannot be used with a lease table, because shards come to a worker while \
             its cursor is open; use Consumer::seek",
        ))
    }

    /// No worker's log has every shard.
    fn local_since(&self) -> Result<Option<Timestamp>> {
        Ok(None)
    }

    fn control<'a>(&'a self, cursor: &'a CursorName, change: Change) -> Answer<'a, bool> {
        async move {
            let fleet = self.fleet()?;
            let exists =
                with_retry(|| fleet.table.control(cursor, move |it| it.with(change))).await?;
            fleet.catch_up().await;
            Ok(exists)
        }
        .boxed()
    }

    fn controls(&self) -> Answer<'_, Controls> {
        async { self.fleet()?.table.controls().await }.boxed()
    }

    fn check_free<'a>(&'a self, cursor: &'a CursorName) -> Answer<'a, ()> {
        async {
            let fleet = self.fleet()?;
            // The others' rows tell of a holder that has just left only after their next refresh.
            let mut waits = [fleet.intervals.refresh_every() / 2; 6].into_iter();
            let look = || async { fleet.check_free(cursor, &fleet.table.fleet_rows().await?) };
            retry(look, |error| waits.next().filter(|_| error.kind() == ErrorKind::InUse)).await
        }
        .boxed()
    }

    fn rename<'a>(&'a self, cursor: &'a CursorName, new_name: &'a CursorName) -> Answer<'a, ()> {
        async { self.fleet()?.rename(cursor, new_name).await }.boxed()
    }

    fn delete<'a>(&'a self, cursor: &'a CursorName) -> Answer<'a, bool> {
        async {
            self.check_free(cursor).await?;
            self.fleet()?.delete(cursor).await
        }
        .boxed()
    }
}
