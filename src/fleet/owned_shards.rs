//! The shards that a worker holds: starting them from the table's checkpoints, storing new ones,
//! and giving them up.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use fanlog_storage as storage;
use fanlog_storage::{Assignment, Assignments, CursorName, Shard, ShardId, Timestamp};

use super::owned::{Owned, Stage};
use super::rows::{Checkpoint, Row, ShardData};
use super::view::Unfinished;
use super::worker::{Worker, Write};
use crate::cursor::Assignment as _;
use crate::error::blocking;
use crate::position::{At, ShardPosition};
use crate::{Mode, Result};

/// On a quiet shard only a checkpoint's time changes, and that is stored this rarely.
const QUIET_REFRESH: Duration = Duration::from_secs(60);
/// The endpoint's clients can be a little behind the leading cursor. A log starts up to this much
/// earlier for them, which spares each a refetch.
const CLIENTS_LAG: Duration = Duration::from_secs(15);
/// Time for a subscription to begin.
const START_MARGIN: Duration = Duration::from_secs(300);

impl Worker<'_> {
    /// Holds the shards whose rows name this worker, and no others.
    pub fn match_holdings(&mut self) {
        let is_ours = |row: &Row<ShardData>| row.owner.as_ref() == Some(&self.member.id);
        let is_lost = |id: &ShardId, _: &mut _| !self.view.shards.get(id).is_some_and(is_ours);
        for (shard, _) in self.owned.extract_if(.., is_lost) {
            self.fleet.grants.revoke(&shard);
            tracing::info!(%shard, "no longer holds a shard");
        }
        for (shard, row) in self.view.shards.iter().filter(|(_, row)| is_ours(row)) {
            self.owned.entry(shard.clone()).or_insert_with(|| {
                tracing::info!(%shard, "took a shard");
                let (counter, placed, checkpointed) =
                    (row.counter, BTreeMap::new(), Instant::now());
                Owned { counter, placed, is_followed: false, stage: Stage::Serving, checkpointed }
            });
        }
    }

    /// The shard's row, with what its cursors have acknowledged by now.
    pub fn current(&self, id: &ShardId) -> Option<ShardData> {
        let (mut data, owned) = (self.view.shards.get(id)?.data.clone(), self.owned.get(id)?);
        data.checkpoints.retain(|cursor, _| self.view.cursors.contains_key(cursor));
        // A seek of a cursor that nobody reads here leaves the cursor's row like any other.
        for cursor in self.view.sought_in(id).filter(|it| !owned.placed.contains_key(*it)) {
            data.checkpoints.insert(cursor.clone(), self.view.checkpoint(cursor, id)?);
        }
        self.fleet.log.state(|state| {
            let shard = state.shards.get(id);
            let ended = shard.filter(|it| it.ended).map(|it| it.progress.time.max(it.tip.latest));
            data.ended = data.ended.or(ended);
            // Whoever has the shard next must find a gap that is not accepted again.
            let placed =
                owned.placed.iter().filter(|(cursor, _)| state.own_gap(cursor, id).is_none());
            for (cursor, &epoch) in placed {
                // The log forgets a shard only when each of its cursors has finished it.
                let end = || ShardPosition {
                    at: At::End,
                    time: data.ended.unwrap_or_else(Timestamp::now),
                };
                let place = ShardPosition::of(state, cursor, id).or(shard.is_none().then(end));
                data.checkpoints
                    .extend(place.map(|it| (cursor.clone(), Checkpoint { epoch, place: it })));
            }
        });
        Some(data)
    }

    /// The place after the log's last record of a shard. There is none while a gap follows that
    /// record, since the next owner must find the gap again.
    fn tip(&self, id: &ShardId) -> Option<ShardPosition> {
        self.fleet.log.state(|state| {
            let shard = state.shards.get(id)?;
            if state.gap_at(id, shard.tip.index.checked_sub(1)?).is_some() {
                return None;
            }
            Some(ShardPosition::after(shard.tip.last.clone()?, state.whole_until(shard)))
        })
    }

    fn next_write(&mut self, shard: ShardId, data: ShardData, keeps: bool) -> Option<Write> {
        let owned = self.owned.get_mut(&shard)?;
        (owned.counter, owned.checkpointed) = (owned.counter + 1, Instant::now());
        let row =
            Row { counter: owned.counter, owner: keeps.then(|| self.member.id.clone()), data };
        Some(Write { shard, row, over: None })
    }

    /// Stores the checkpoints that are due, in one write a shard. An end is due at once, because
    /// children wait for it, and with `at_once` all are.
    pub async fn checkpoint(&mut self, at_once: bool) {
        let mut due = Vec::new();
        for (id, owned) in self.owned.iter().filter(|(_, owned)| owned.stage != Stage::Released) {
            let Some((mut data, row)) = self.current(id).zip(self.view.shards.get(id)) else {
                continue;
            };
            let has_moved = |(cursor, new): &(&CursorName, &Checkpoint)| {
                let old = row.data.checkpoints.get(*cursor).filter(|old| old.epoch == new.epoch);
                is_worth_storing(old.map(|old| &old.place), &new.place)
            };
            let tip = self.tip(id).filter(|_| owned.is_followed);
            let has_grown =
                tip.as_ref().is_some_and(|it| is_worth_storing(data.ingested.as_ref(), it));
            data.ingested = tip.or(data.ingested).filter(|_| self.view.has_endpoint());
            let moved: Vec<_> = data.checkpoints.iter().filter(has_moved).collect();
            let ends =
                data.ended != row.data.ended || moved.iter().any(|it| it.1.place.at == At::End);
            let is_time = owned.checkpointed.elapsed() >= self.fleet.intervals.checkpoint_after();
            if ends || ((is_time || at_once) && !moved.is_empty()) || (is_time && has_grown) {
                self.has_news |= ends;
                due.push((id.clone(), data));
            }
        }
        let writes = due.into_iter().filter_map(|(id, data)| self.next_write(id, data, true));
        let writes = writes.collect();
        self.write(writes).await;
    }

    /// Drains the shards that are to go, and gives up those that are drained or out of time.
    pub async fn give_up(&mut self, goes: impl Fn(&ShardId) -> bool) {
        let (grants, grace) = (&self.fleet.grants, (self.fleet.grace)());
        let mut released = Vec::new();
        for (shard, owned) in &mut self.owned {
            owned.stage = match owned.stage {
                Stage::Released => Stage::Released,
                _ if !goes(shard) => Stage::Serving,
                Stage::Serving => Stage::Draining(Instant::now()),
                draining => draining,
            };
            if let Stage::Draining(since) = owned.stage {
                if !grants.drain(shard) {
                    if since.elapsed() < grace {
                        continue;
                    }
                    tracing::warn!(%shard, "batches are still out after {grace:?}, and will come again");
                }
                grants.revoke(shard);
                owned.stage = Stage::Released;
            }
            released.extend((owned.stage == Stage::Released).then(|| shard.clone()));
        }
        if released.is_empty() {
            return;
        }
        // Otherwise this subscription would fight the next owner's.
        let mut ingested =
            BTreeSet::from_iter(self.fleet.map().current.borrow().ingested.keys().cloned());
        released.iter().for_each(|shard| _ = ingested.remove(shard));
        self.fleet.ingest_only(ingested);
        let pins = self.member.data.borrow().pins.clone();
        for shard in released.iter().filter(|shard| pins.contains(*shard) && self.is_leaving()) {
            tracing::error!(%shard, "this log holds unread records that Kinesis may have dropped; \
                 start a worker on this directory again to deliver them");
        }
        let writes = released.into_iter().filter_map(|id| {
            let data = self.current(&id)?;
            self.next_write(id, data, false)
        });
        let writes = writes.collect();
        self.has_news |= !self.write(writes).await.is_empty();
        self.match_holdings();
    }

    /// Places and admits cursors, and has ingest read the shards in which any is due, or which the
    /// endpoint's clients need.
    pub async fn serve(&mut self, unfinished: &Unfinished) {
        let serving = self.owned.iter().filter(|(_, owned)| !owned.is_draining());
        let shards: Vec<_> = serving.map(|(id, _)| id.clone()).collect();
        for shard in &shards {
            let placed = self.place_cursors(shard, unfinished).await;
            self.noting(placed);
        }

        // Nothing waits from here on, so the lease cannot be found to have run out in between.
        let (grants, is_leased) = (&self.fleet.grants, self.fleet.grants.is_valid());
        let (mut wanted, mut assignments) = (BTreeSet::new(), self.waits_for_parents(unfinished));
        for shard in shards {
            let Some((owned, row)) = self.owned.get(&shard).zip(self.view.shards.get(&shard))
            else {
                continue;
            };
            for (cursor, &epoch) in &owned.placed {
                let is_current =
                    self.view.checkpoint(cursor, &shard).is_some_and(|it| it.epoch == epoch);
                let is_due =
                    is_leased && is_current && unfinished.is_due(cursor, &shard, &row.data);
                // A cursor at the end stays admitted, so that its handler hears of the end.
                let has_ended =
                    is_leased && is_current && !unfinished.is_unfinished(cursor, &shard);
                grants.assign(cursor, &shard, is_due || has_ended);
                if is_due {
                    wanted.insert(shard.clone());
                    assignments.entry(cursor.clone()).or_default().due.insert(shard.clone());
                }
            }
        }
        // The endpoint's clients are not held up while cursors drain.
        let followed =
            self.owned.iter().filter(|(_, it)| it.is_followed && it.stage != Stage::Released);
        if is_leased && self.view.has_endpoint() && !self.is_leaving() {
            wanted.extend(followed.map(|(id, _)| id.clone()));
        }
        self.fleet.log.assign(assignments);
        self.fleet.ingest_only(wanted);
    }

    /// The shards that each cursor may not read yet, on any worker.
    fn waits_for_parents(&self, unfinished: &Unfinished) -> Assignments {
        let assignment = |cursor: &CursorName| {
            let children = self.view.shards.iter().filter(|(_, row)| {
                row.data.parents.iter().any(|parent| unfinished.is_unfinished(cursor, parent))
            });
            let after_parents = children.map(|(id, _)| id.clone()).collect();
            (cursor.clone(), Assignment { after_parents, ..Assignment::default() })
        };
        self.cursors.0.iter().map(assignment).collect()
    }

    /// Puts each cursor where the table has it, unless it is there since the same epoch.
    async fn place_cursors(&mut self, id: &ShardId, unfinished: &Unfinished) -> Result<()> {
        let Some((owned, row)) = self.owned.get(id).zip(self.view.shards.get(id)) else {
            return Ok(());
        };
        let (cursors, changed) = &self.cursors;
        let is_first = !owned.has_begun();
        let has_clients = self.view.has_endpoint() && row.data.ended.is_none();
        // The first cursors say where the log starts, so those that open together are waited for.
        let may_begin = changed.elapsed() >= self.fleet.intervals.refresh_every()
            && (has_clients
                || cursors.iter().any(|cursor| unfinished.is_due(cursor, id, &row.data)))
            && !self.fleet.ingest.is_reading(id);
        let checkpoints = cursors.iter().filter_map(|cursor| {
            let checkpoint = self.view.checkpoint(cursor, id)?;
            // A checkpoint can be of a seek that the next refresh will show.
            let is_known = checkpoint.epoch <= self.view.cursors.get(cursor)?.data.epoch;
            let is_new = owned.placed.get(cursor) != Some(&checkpoint.epoch);
            (is_known && is_new).then(|| (cursor.clone(), checkpoint))
        });
        let checkpoints: Vec<_> = checkpoints.collect();
        let is_to_follow = has_clients && !owned.is_followed;
        if (checkpoints.is_empty() && !is_to_follow) || (is_first && !may_begin) {
            return Ok(());
        }

        let (log, shard, data) = (self.fleet.log.clone(), id.clone(), &row.data);
        if !is_first && log.state(|state| !state.shards.contains_key(id)) {
            // The log has forgotten it, with the ends that the table has by now. All start again.
            self.fleet.grants.revoke(id);
            self.owned.get_mut(id).into_iter().for_each(|owned| {
                owned.placed.clear();
                owned.is_followed = false;
            });
            return Ok(());
        }
        // The listing may be older than the shard, or the shard may have left it.
        log.add_shard(id, Shard::new(data.parents.clone(), data.hash_range, Timestamp::default()))?;
        let located = blocking(move || {
            let locate =
                |(cursor, it): (_, Checkpoint)| Ok((cursor, it.place.locate(&log, &shard)?, it));
            checkpoints.into_iter().map(locate).collect::<Result<Vec<_>>>()
        });
        let located = located.await?;
        let places: Vec<_> = located.iter().map(|(cursor, _, it)| (cursor, &it.place)).collect();
        let clients = row.data.ingested.as_ref().filter(|_| has_clients);
        let skipped = is_first && self.begin_log(id, &places, clients)?;
        self.owned.get_mut(id).into_iter().for_each(|owned| owned.is_followed |= has_clients);
        for (cursor, mut located, checkpoint) in located {
            let before =
                self.fleet.log.state(|it| it.cursors.get(&cursor)?.positions.get(id).cloned());
            let has_records =
                self.fleet.log.state(|it| it.shards.get(id).is_some_and(Shard::has_records));
            // In a hole the refetch finds out what is lost, and this log may have had it all along.
            let was_here = has_records
                && before.is_some_and(|it| ShardPosition::from(it).at == checkpoint.place.at);
            located.lost_until.take_if(|_| skipped || was_here);
            self.fleet.grants.assign(&cursor, id, false);
            self.fleet.registry.table.place(&cursor, [(id.clone(), located)].into())?;
            self.owned.get_mut(id).and_then(|owned| owned.placed.insert(cursor, checkpoint.epoch));
        }
        Ok(())
    }

    /// Has the log go on from the leading cursor, or from where the endpoint's `clients` are. Says
    /// whether that leaves a hole for the others.
    fn begin_log(
        &self,
        id: &ShardId,
        places: &[(&CursorName, &ShardPosition)],
        clients: Option<&ShardPosition>,
    ) -> Result<bool> {
        let (log, registry) = (&self.fleet.log, &self.fleet.registry);
        let Some(shard) = log.state(|state| state.shards.get(id).cloned()).filter(|it| !it.ended)
        else {
            return Ok(false);
        };
        let unfinished = || places.iter().filter(|(_, place)| place.at != At::End);
        // The log never reaches back beyond the fleet's start, whatever its cursors do.
        let marks = || {
            unfinished().filter_map(|(cursor, place)| match &place.at {
                At::Record(mark) if Some(place.time) >= self.view.start => {
                    Some((registry.table.is_held(cursor), mark, place.time))
                }
                _ => None,
            })
        };
        // A cursor that nobody reads here would make all the others refetch.
        let any_is_held = unfinished().any(|(cursor, _)| registry.table.is_held(cursor));
        let sought = unfinished().filter(|(cursor, place)| {
            place.at == At::Time && registry.table.is_held(cursor) == any_is_held
        });
        let sought = sought.map(|(_, place)| place.time).max();
        self.fleet.ingest.start_from(id, sought.filter(|_| clients.is_none()));
        let readers = marks().filter(|(is_held, ..)| *is_held == any_is_held);
        let leader = readers.map(|(_, mark, time)| (&mark.sequence, time)).max();
        let clients = clients.and_then(|place| Some((place.sequence_number()?, place.time)));
        let start = match (leader, clients) {
            (Some(leader), Some(clients)) if leader.1.since(clients.1) > CLIENTS_LAG => {
                Some(leader)
            }
            _ => clients.or(leader),
        };
        if let Some((number, time)) = start
            && Some(number) > shard.tip.highest.as_ref()
        {
            log.skip(id, number.clone(), time)?;
            return Ok(true);
        }

        // The log may have been away for long, while the cursors know that it has missed nothing.
        let all = marks().map(|(_, mark, time)| (&mark.sequence, time)).chain(clients);
        let at_tip = all.filter(|(number, _)| Some(*number) == shard.tip.last.as_ref());
        let oldest = Timestamp::now() - self.view.retention + START_MARGIN;
        // A poller skips to the shard's time, and a cursor at the start wants older records too.
        let polls = self.fleet.ingest.settings.mode == Mode::Polling;
        let wanted = unfinished().map(|it| it.1.time).chain(clients.map(|it| it.1)).min();
        let wanted = wanted.map(|time| if polls { time.min(oldest) } else { time });
        let known = at_tip.map(|(_, time)| time).chain(wanted);
        // With nothing in the log, each cursor that has missed something has a gap of its own.
        let fresh = (shard.tip.index == 0).then_some(oldest);
        let time = known.chain(fresh).fold(shard.progress.time, Timestamp::max);
        log.advance(id, storage::Progress { time, ..shard.progress })?;
        Ok(false)
    }
}

/// On a quiet shard only a place's time changes.
fn is_worth_storing(old: Option<&ShardPosition>, new: &ShardPosition) -> bool {
    old.is_none_or(|old| {
        old.at != new.at || (new.at != At::End && new.time.since(old.time) >= QUIET_REFRESH)
    })
}
