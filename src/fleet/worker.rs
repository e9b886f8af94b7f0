//! A worker's round: look at the table, work out who should have what, and do its own part.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::{Duration, Instant};

use fanlog_storage::{CursorName, ShardId};
use futures_util::{StreamExt, stream};
use tokio::time::{sleep_until, timeout_at};

use super::balance::Class;
use super::member::Member;
use super::owned::Owned;
use super::rows::{Key, Row, ShardData};
use super::table::{FleetRows, When};
use super::view::{Unfinished, View};
use super::{Fleet, balance, note};
use crate::cursor::control::{Control, InForce};
use crate::reader::Phase;
use crate::{Error, ErrorKind, Result};

const WRITES_AT_ONCE: usize = 32;
/// What all workers' refreshes together may read. A round can read the fleet's rows twice, and their
/// partition gives 3,000 units of 4 KiB a second.
const READ_BYTES_PER_SECOND: f64 = 1200.0 * 4096.0;

pub(super) struct Worker<'a> {
    pub fleet: &'a Fleet,
    pub member: &'a Member,
    pub view: View,
    pub owned: BTreeMap<ShardId, Owned>,
    /// The log's cursors from before the view was read. Any other may be newer than the view.
    pub older_cursors: BTreeSet<CursorName>,
    /// The cursors that are in both the log and the table, and when that last changed.
    pub cursors: (Vec<CursorName>, Instant),
    /// The cursors that had a holder here when this round began. Any other's checkpoints are stored
    /// in this round, before the worker's row says that the cursor is free.
    pub held: BTreeSet<CursorName>,
    /// Whether a shard's row was changed in a way that the others act on.
    pub has_news: bool,
    /// The first failure of this round's writes.
    pub failure: Result<()>,
    pub listed: Instant,
    pub stale_requests: Vec<Key>,
    joined: Instant,
    /// The least time between refreshes, which grows with the fleet.
    least_pause: Duration,
    /// Since when a shard that is to be this worker's has been another's.
    expects_since: Option<Instant>,
    /// What the fleet's rows said before the last scan, and when that was.
    scanned: Option<(Versions, Instant)>,
    /// Each other worker's counter, and since when it has been seen.
    seen: HashMap<String, (u64, Instant)>,
}

type Versions = (Vec<(String, u64)>, Vec<u64>);

/// A write to a shard's row.
pub(super) struct Write {
    pub shard: ShardId,
    pub row: Row<ShardData>,
    /// The counter that the row must still have, if it is not ours. 0 is for no row.
    pub over: Option<u64>,
}

impl<'a> Worker<'a> {
    pub fn new(fleet: &'a Fleet, member: &'a Member) -> Self {
        let now = Instant::now();
        Self {
            fleet,
            member,
            view: View::default(),
            owned: BTreeMap::new(),
            older_cursors: BTreeSet::new(),
            cursors: (Vec::new(), now),
            held: BTreeSet::new(),
            has_news: false,
            failure: Ok(()),
            listed: now,
            stale_requests: Vec::new(),
            joined: now,
            least_pause: Duration::ZERO,
            expects_since: None,
            scanned: None,
            seen: HashMap::new(),
        }
    }

    pub fn is_leaving(&self) -> bool {
        self.fleet.stop.is_cancelled() || !matches!(self.fleet.registry.phase(), Phase::Running)
    }

    /// Returns once it is leaving, and has given up every shard.
    pub async fn work(mut self) {
        let Fleet { intervals, refreshes, troubles, poke, stop, .. } = self.fleet;
        loop {
            let (began, was_leaving) = (Instant::now(), self.is_leaving());
            refreshes.send_modify(|(begun, _)| *begun += 1);
            let refreshed = self.refresh().await;
            note(&mut troubles.lock().reading, &refreshed);
            if refreshed.is_ok() {
                self.act().await;
                note(&mut troubles.lock().writing, &std::mem::replace(&mut self.failure, Ok(())));
            }
            refreshes.send_modify(|(begun, ended)| *ended = *begun);
            if was_leaving && self.owned.is_empty() {
                return;
            }
            let due = match refreshed.is_ok() && self.is_in_a_hurry() {
                true => began + intervals.hurried_refresh_every(),
                false => began + intervals.refresh_every(),
            };
            tokio::select! {
                _ = timeout_at(due.into(), poke.notified()) => {}
                () = self.fleet.map().hurried.notified() => {}
                () = stop.cancelled(), if !was_leaving => {}
            }
            if began.elapsed() < self.least_pause {
                sleep_until((began + self.least_pause).into()).await;
            }
        }
    }

    /// Whether a shard is moving. One that a dead worker has is not waited for in a hurry for long.
    fn is_in_a_hurry(&self) -> bool {
        self.owned.values().any(Owned::is_draining)
            || self.expects_since.is_some_and(|it| it.elapsed() < self.fleet.intervals.lease())
            || self.fleet.map().is_hurried()
    }

    async fn fleet_rows(&self) -> Result<FleetRows> {
        let (table, rows) = (&self.fleet.table, self.fleet.table.fleet_rows().await?);
        let ours = self.fleet.log.state(|state| state.stream.clone());
        if rows.stream.as_ref().is_none_or(|row| row.data.stream != ours) {
            let what = "was emptied or replaced; start each worker again";
            let message = format_args!("lease table {} {what}", table.name);
            return Err(Error::new(ErrorKind::WrongStream, message));
        }
        Ok(rows)
    }

    async fn refresh(&mut self) -> Result<()> {
        self.older_cursors = self.fleet.log.state(|state| state.cursors.keys().cloned().collect());
        let FleetRows { mut workers, cursors, controls, requests, was_auto, secret, bytes, .. } =
            self.fleet_rows().await?;
        self.least_pause =
            Duration::from_secs_f64((bytes * workers.len()) as f64 / READ_BYTES_PER_SECOND);
        self.fleet.table.letter_budget.share_among(workers.len());
        self.view.secret = secret;
        self.share_placement(was_auto).await;
        self.stale_requests =
            self.fleet.rpc.notice(&requests, &self.member.id, |id| workers.contains_key(id));
        let others = workers.iter().filter(|(id, _)| **id != self.member.id);
        let versions = (
            others.map(|(id, row)| (id.clone(), row.data.version)).collect(),
            cursors.values().map(|row| row.counter).collect(),
        );
        let is_fresh = |(known, at): &(Versions, Instant)| {
            *known == versions && at.elapsed() < self.fleet.intervals.scan_every()
        };
        if !self.scanned.as_ref().is_some_and(is_fresh) {
            let shards = self.scan().await?;
            workers = self.fleet_rows().await?.workers;
            self.learn_of_new(&shards);
            (self.view.shards, self.scanned) = (shards, Some((versions, Instant::now())));
        }
        (self.view.workers, self.view.cursors, self.view.controls) = (workers, cursors, controls);
        (self.view.retention, self.view.start) =
            self.fleet.log.state(|state| (state.retention, state.stream.start));
        Ok(())
    }

    /// A shard that another worker has found is soon known to this log too, for its readers.
    fn learn_of_new(&self, shards: &BTreeMap<ShardId, Row<ShardData>>) {
        let mut new = shards.keys().filter(|id| !self.view.shards.contains_key(*id));
        let is_first_look = self.view.shards.is_empty();
        if !is_first_look && self.fleet.log.state(|it| new.any(|id| !it.shards.contains_key(id))) {
            self.fleet.ingest.list_shards_soon();
        }
    }

    /// What one worker knows of the stream's having been `AUTO`, all must know.
    async fn share_placement(&mut self, is_in_table: bool) {
        let api = &self.fleet.ingest.api;
        if is_in_table {
            api.note_was_auto();
        } else if api.was_auto() {
            let stored =
                self.fleet.table.put(&Key::WasAuto, &Row::new(1, true), When::Absent).await;
            self.noting(stored);
        }
    }

    /// A scan is no snapshot: it can show a new child and miss its parent, which was written first.
    /// A parent is gone only if it is missing from a scan that began after its child was seen.
    async fn scan(&self) -> Result<BTreeMap<ShardId, Row<ShardData>>> {
        let mut seen: HashSet<_> = self.view.shards.keys().cloned().collect();
        loop {
            let shards = self.fleet.table.shards().await?;
            let mut new = shards.iter().filter(|(id, _)| !seen.contains(*id));
            if !new.any(|(_, row)| row.data.parents.iter().any(|it| !shards.contains_key(it))) {
                return Ok(shards);
            }
            seen.extend(shards.into_keys());
        }
    }

    /// A limit is shared by the shards in which its cursor is due.
    fn enforce_controls(&self, unfinished: &Unfinished) {
        let in_force = |(cursor, row): (&CursorName, &Row<Control>)| {
            if row.data.max_records_per_second.is_none() {
                return (cursor.clone(), row.data.into());
            }
            let due = self
                .view
                .shards
                .iter()
                .filter(|(id, row)| unfinished.is_due(cursor, id, &row.data));
            let ours = due.clone().filter(|(id, _)| self.owned.contains_key(*id)).count();
            let share = ours.max(1) as f64 / due.count().max(1) as f64;
            (cursor.clone(), InForce { control: row.data, share })
        };
        self.fleet.registry.table.enforce(&self.view.controls.iter().map(in_force).collect());
    }

    async fn act(&mut self) {
        // The writes below can take long, and a pause must not wait for them.
        if self.view.controls.values().any(|row| row.data.paused) {
            self.enforce_controls(&self.view.unfinished());
        }
        self.evict().await;
        let made = self.make_secret().await;
        self.noting(made);
        self.match_cursors().await;
        self.match_holdings();
        let held = self.cursors.0.iter().filter(|name| self.fleet.registry.table.is_held(name));
        self.held = held.cloned().collect();
        let has_left = !self.member.data.borrow().serves.is_subset(&self.held);
        self.checkpoint(has_left).await;
        self.add_rows().await;

        let classes = self.view.classes(&self.view.unfinished());
        let ours = self.share(&classes);
        self.give_up(|shard| !ours.contains_key(shard)).await;
        // Workers that start together see each other first.
        if self.joined.elapsed() >= self.fleet.intervals.refresh_every() {
            self.take(ours.keys().cloned()).await;
        }
        let expects = ours.keys().any(|shard| !self.owned.contains_key(shard));
        self.expects_since = self.expects_since.or(Some(Instant::now())).filter(|_| expects);

        let unfinished = self.view.unfinished();
        self.enforce_controls(&unfinished);
        self.serve(&unfinished).await;
        self.clean_up(&classes).await;
        self.report(&classes, &unfinished);
    }

    /// Keeps the first failure, and gives the value of a success.
    pub fn noting<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.failure = self.failure.clone().and(Err(error))).ok()
    }

    async fn evict(&mut self) {
        let now = Instant::now();
        self.seen.retain(|id, _| self.view.workers.contains_key(id));
        let mut silent = Vec::new();
        for (id, row) in self.view.workers.iter().filter(|(id, _)| **id != self.member.id) {
            let seen = self.seen.entry(id.clone()).or_insert((row.counter, now));
            if seen.0 != row.counter {
                *seen = (row.counter, now);
            } else if now - seen.1 >= Duration::from_millis(row.data.lease_ms) {
                silent.push((id.clone(), row.counter));
            }
        }
        for (id, counter) in silent {
            let evicted = self.fleet.table.delete(&Key::Worker(id.clone()), counter).await;
            if self.noting(evicted) == Some(true) {
                tracing::warn!(evicted = id, "a worker has stopped renewing its lease");
            }
            // Its rows are read again before any is taken.
            self.fleet.poke.notify_one();
        }
    }

    /// The shards that this worker should have.
    fn share(&self, classes: &BTreeMap<ShardId, Class>) -> BTreeMap<ShardId, Class> {
        let staying = self.view.workers.iter().filter(|(_, row)| !row.data.leaving);
        let (ids, rows): (Vec<_>, Vec<_>) = staying.map(|(id, row)| (id.as_str(), row)).unzip();
        let number = |id: &str| ids.binary_search(&id).ok();
        let Some(me) = number(&self.member.id).filter(|_| !self.is_leaving()) else {
            return BTreeMap::new();
        };
        let mut pins = HashMap::<_, Vec<_>>::new();
        for (worker, row) in rows.iter().enumerate() {
            row.data.pins.iter().for_each(|shard| pins.entry(shard).or_default().push(worker));
        }
        let (for_clients, balanced): (Vec<_>, Vec<_>) =
            classes.iter().partition(|(_, class)| **class == Class::ForClients);
        // Such a shard stays where its log is, if that can be reached.
        let listening = || (0..rows.len()).filter(|&worker| rows[worker].data.contact.is_some());
        let for_clients = for_clients.into_iter().filter(|(id, _)| {
            let owner = self.view.owner(id).and_then(number);
            listening().find(|&worker| Some(worker) == owner).or(listening().next()) == Some(me)
        });
        let shards = balanced.iter().map(|&(id, &class)| {
            let (owner, pins) = (self.view.owner(id).and_then(number), pins.get(id));
            let pinned_to =
                pins.and_then(|it| owner.filter(|o| it.contains(o)).or(it.first().copied()));
            balance::Shard { class, owner, pinned_to }
        });
        let owners = balance::assign(ids.len(), &shards.collect::<Vec<_>>());
        let ours = balanced.into_iter().zip(owners).filter(|(_, owner)| *owner == me);
        ours.map(|(shard, _)| shard)
            .chain(for_clients)
            .map(|(id, class)| (id.clone(), *class))
            .collect()
    }

    async fn take(&mut self, shards: impl Iterator<Item = ShardId>) {
        let free = shards.filter(|shard| self.view.owner(shard).is_none());
        let writes = free.filter_map(|shard| {
            let Row { counter, data, .. } = self.view.shards.get(&shard)?.clone();
            let row = Row { counter: counter + 1, owner: Some(self.member.id.clone()), data };
            Some(Write { shard, row, over: Some(counter) })
        });
        let taken = self.write(writes.collect()).await;
        self.has_news |= !taken.is_empty();
        self.match_holdings();
    }

    /// Makes the writes, and keeps the view up to date. Gives the shards whose rows were written.
    pub async fn write(&mut self, writes: Vec<Write>) -> Vec<ShardId> {
        let (table, me) = (&self.fleet.table, self.member.id.as_str());
        let sent = stream::iter(writes).map(|Write { shard, row, over }| async move {
            let when = match over {
                None => When::Ours(Some(me)),
                Some(0) => When::Absent,
                Some(counter) => When::Unchanged(counter),
            };
            (table.put(&Key::Shard(shard.clone()), &row, when).await, shard, row)
        });
        let mut written = Vec::new();
        for (result, shard, row) in sent.buffer_unordered(WRITES_AT_ONCE).collect::<Vec<_>>().await
        {
            if self.noting(result) == Some(true) {
                self.view.shards.insert(shard.clone(), row);
                written.push(shard);
            } else {
                // The view is behind, or it is not known what the row now says.
                (self.scanned, self.has_news) = (None, true);
            }
        }
        written
    }
}
