//! Creating, moving and deleting a cursor for the whole fleet.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use fanlog_storage::{CursorName, MAX_CURSORS, ShardId, Timestamp};
use futures_util::FutureExt;

use super::Fleet;
use super::client::with_retry;
use super::grants::Grants;
use super::rows::{Checkpoint, CursorData, Key, Row, WorkerData};
use super::table::{Control, Table, When};
use super::view::View;
use crate::cursor::{Answer, Assignment, CheckpointStore, Intent, Seek, exists_already};
use crate::error::blocking;
use crate::position::{At, Located, Move, Place, Position, SeekPlan};
use crate::{Error, ErrorKind, Result, text};

/// How often a write is tried while other workers keep changing the same row.
const TRIES: usize = 100;

impl Table {
    fn contended(&self) -> Error {
        let message = format_args!("lease table {} keeps changing; try again", self.name);
        Error::new(ErrorKind::Unavailable, message)
    }

    /// A number above all that were given out, unless another worker took it first.
    async fn next_epoch(&self, control: &Control) -> Result<Option<u64>> {
        let Some(row) = &control.stream else {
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
            let control = self.control().await?;
            let before = control.cursors.get(cursor);
            if before.is_some() == creates {
                return Ok(false);
            }
            if creates && control.cursors.len() >= MAX_CURSORS {
                return Err(fanlog_storage::Error::TooManyCursors(cursor.clone()).into());
            }
            let Some(epoch) = self.next_epoch(&control).await? else { continue };
            let at = |place: &Place| Checkpoint { epoch, place: place.clone() };
            let mut data = match (&to.others, before) {
                (None, Some(before)) => CursorData { epoch, ..before.data.clone() },
                (others, _) => {
                    let oldest = Place { at: At::Start, time: Timestamp::now() };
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
    ) -> Result<Option<BTreeMap<ShardId, Place>>> {
        let cursors = self.control().await?.cursors;
        let Some(sought) = cursors.get(cursor).map(|row| row.data.shards.clone()) else {
            return Ok(None);
        };
        let view = View { cursors, shards: self.shards().await?, retention, ..View::default() };
        let unfinished = view.unfinished();
        let place = |id: &ShardId| {
            let place = view.checkpoint(cursor, id)?.place;
            // An empty shard is not finished until its ancestors are.
            let counts = place.at != At::End || !unfinished.is_unfinished(cursor, id);
            counts.then(|| (id.clone(), place))
        };
        Ok(Some(view.shards.keys().chain(sought.keys()).filter_map(place).collect()))
    }

    pub(super) async fn enrol(&self, cursor: &CursorName) -> Result<bool> {
        self.seek(cursor, &Move::default(), true).await
    }
}

impl Fleet {
    /// Has this worker act on what was just written, and gives it a moment to.
    async fn catch_up(&self) {
        let mut looks = self.looks.subscribe();
        let begun = looks.borrow().0;
        self.poke.notify_one();
        if begun > 0 && !self.stop.is_cancelled() {
            let ended = looks.wait_for(|(_, ended)| *ended > begun);
            let _ = tokio::time::timeout(self.intervals.lease(), ended).await;
        }
    }

    async fn delete(&self, cursor: &CursorName) -> Result<bool> {
        let (Control { workers, cursors, .. }, me) =
            (self.table.control().await?, self.status.lock().worker.clone());
        let serves = |(id, row): &(&String, &Row<WorkerData>)| match &me {
            Some(me) if me == *id => self.registry.open.is_held(cursor),
            _ => row.data.serves.contains(cursor),
        };
        if let Some((worker, _)) = workers.iter().find(serves) {
            let worker = text::printable(worker);
            let message =
                format_args!("cursor {cursor} is in use on worker {worker}; stop it there");
            return Err(Error::new(ErrorKind::InUse, message));
        }
        let deleted = cursors.contains_key(cursor)
            && self.table.delete(&Key::Cursor(cursor.clone()), u64::MAX).await?;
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
            Ok(with_retry(|| fleet.table.control()).await?.cursors.contains_key(cursor))
        }
        .boxed()
    }

    fn enrol<'a>(&'a self, cursor: &'a CursorName, _: bool) -> Answer<'a, bool> {
        async {
            let fleet = self.fleet()?;
            with_retry(|| fleet.table.enrol(cursor)).await.inspect(|_| fleet.poke.notify_one())
        }
        .boxed()
    }

    fn checkpoints<'a>(
        &'a self,
        cursor: &'a CursorName,
    ) -> Answer<'a, Option<BTreeMap<ShardId, Place>>> {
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
            let planning = blocking(move || {
                let shards = log.outline().shards.into_keys();
                let moved =
                    shards.filter_map(|id| Some((to.shards.get(&id).or(to.others.as_ref())?, id)));
                let located = moved.map(|(place, id)| place.locate(&log, &id).map(|it| (id, it)));
                SeekPlan::new(&log, &name, &located.collect::<Result<_>>()?, Some(kept))
            });
            let (plan, creates) = (planning.await?, intent == Intent::Create);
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

    fn delete<'a>(&'a self, cursor: &'a CursorName) -> Answer<'a, bool> {
        async { self.fleet()?.delete(cursor).await }.boxed()
    }
}
