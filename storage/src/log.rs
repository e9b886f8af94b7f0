//! The handle on an open log, and all the ways to change it.

use std::ops::Bound;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use crate::patient_fs::PatientFs;
use crate::read::{Catalog, Tables};
use crate::recovery::Recovered;
use crate::segment::{Active, Last};
use crate::shared::{Inner, Shared};
use crate::state::{Append, Change, MAX_CURSORS, Skip};
use crate::usage::Usage;
use crate::watchers::Wakers;
use crate::write::{Caller, Item, Pause, Queue, REFETCH_MARGIN, Reason, Writer};
use crate::{
    Assignments, Condition, Cursor, CursorName, Directory, Error, Gap, Limits, LogPosition,
    Progress, Records, Result, SequenceNumber, Shard, ShardId, State, Timestamp, Visibility, Watch,
    WhenFull,
};

/// An open log. No method waits for the disk unless it says so: changes are queued for one writer
/// thread, and [`Log::sync`] tells when they are durable. Dropping the log closes it.
#[derive(Debug)]
pub struct Log {
    pub(crate) shared: Arc<Shared>,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

impl Log {
    pub(crate) fn start(dir: Directory, recovered: Recovered) -> Result<Self> {
        let Recovered { state, open, active, sealed } = recovered;
        let log = Self::new(dir, state.clone(), active);
        let shared = log.shared.clone();
        let writer = Writer::new(shared.clone(), state, open, sealed);
        log.spawn("fanlog-writer", || writer.run())?;
        if shared.dir.options.catalog {
            log.spawn("fanlog-catalog", move || Catalog::keep(&shared))?;
        }
        Ok(log)
    }

    /// `sizes` has the length of each segment.
    pub(crate) fn read_only(dir: Directory, last: Last, sizes: &[u64]) -> Self {
        let log = Self::new(dir, last.state, last.active);
        let (bytes, segments) = (sizes.iter().sum(), sizes.len() as u64);
        let mut inner = log.shared.inner.lock();
        (inner.is_read_only, inner.usage) = (true, Usage { bytes, segments, ..Usage::default() });
        drop(inner);
        log
    }

    fn new(mut dir: Directory, head: State, active: Active) -> Self {
        let name = dir.options.name.clone().unwrap_or_else(|| head.stream.name().into());
        let inner = Inner {
            synced: head.shards.iter().map(|(id, shard)| (id.clone(), shard.tip.index)).collect(),
            head,
            active,
            tip: Default::default(),
            queue: Queue::new(&dir.options),
            admission: Default::default(),
            watchers: Default::default(),
            assignments: Assignments::new(),
            usage: Usage::default(),
            limits: dir.options.limits(),
            must_shrink: false,
            writing_since: None,
            is_read_only: false,
            stopped: None,
        };
        let condition = tokio::sync::watch::Sender::default();
        let fs = Arc::new(PatientFs::new(dir.options.fs.clone(), condition.clone()));
        dir.options.fs = fs.clone();
        let shared = Arc::new(Shared {
            name,
            dir,
            fs,
            inner: Mutex::new(inner),
            wake_writer: Condvar::new(),
            condition,
            tables: Tables::new(),
            loaded: Default::default(),
            catalog: Catalog::default(),
        });
        Self { shared, threads: Mutex::default() }
    }

    fn spawn(&self, name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
        let span = self.span().clone();
        let thread = std::thread::Builder::new().name(name.into());
        let thread = thread.spawn(move || span.in_scope(work));
        let thread = thread.map_err(|error| Error::Internal(format!("no thread: {error}")))?;
        self.threads.lock().push(thread);
        Ok(())
    }

    /// Its [name](crate::Options::name).
    pub fn name(&self) -> &str {
        &self.shared.name
    }

    /// Its [span](crate::Options::span).
    pub fn span(&self) -> &tracing::Span {
        &self.shared.dir.options.span
    }

    /// Looks at the state, with every accepted change applied. Appends wait meanwhile.
    pub fn state<T>(&self, look: impl FnOnce(&State) -> T) -> T {
        look(&self.shared.inner.lock().head)
    }

    /// The state without the cursors' positions. It is gathered in short steps, between which
    /// appends go on, so its shards are not all of one instant.
    pub fn outline(&self) -> State {
        const STEP: usize = 32;
        let mut outline = self.state(|state| State {
            gaps: state.gaps.clone(),
            lease_table: state.lease_table.clone(),
            ..State::new(state.stream.clone(), state.retention)
        });
        let cursors: Vec<_> = self.state(|state| {
            state.cursors.iter().map(|(name, it)| (name.clone(), it.when_full)).collect()
        });
        let cursor = |(name, when_full)| (name, Cursor { when_full, ..Cursor::default() });
        outline.cursors = cursors.into_iter().map(cursor).collect();
        loop {
            let after = outline.shards.keys().next_back().map_or(Bound::Unbounded, Bound::Excluded);
            let step: Vec<_> = self.state(|state| {
                let shards = state.shards.range::<ShardId, _>((after, Bound::Unbounded)).take(STEP);
                shards.map(|(id, shard)| (id.clone(), shard.clone())).collect()
            });
            if step.is_empty() {
                return outline;
            }
            outline.shards.extend(step);
        }
    }

    /// How full the log is.
    pub fn usage(&self) -> Usage {
        let inner = self.shared.inner.lock();
        let queued_since = inner.queue.waiting_since().filter(|_| inner.usage.paused.is_none());
        let since = inner.writing_since.into_iter().chain(queued_since).min();
        let since = since.and(since.max(self.shared.fs.last_wait()));
        let shortage = (self.shared.condition.borrow().descriptor_waits > 0)
            .then(|| Pause::new(Reason::NoDescriptors));
        Usage {
            paused: shortage.or_else(|| inner.usage.paused.clone()),
            unsynced_records: inner.admission.unsynced_records,
            unsynced_for: since.map(|it| it.elapsed()).unwrap_or_default(),
            ..inner.usage
        }
    }

    /// Tells whenever the log pauses, goes on or stops.
    pub fn condition(&self) -> tokio::sync::watch::Receiver<Condition> {
        self.shared.condition.subscribe()
    }

    /// The limits that hold now.
    pub fn limits(&self) -> Limits {
        self.shared.inner.lock().limits
    }

    /// Changes the limits. A log that is over the new limit deletes the segments that a full one may.
    pub fn set_limits(&self, limits: Limits) {
        let mut inner = self.shared.inner.lock();
        inner.must_shrink |= limits.max_disk < inner.limits.max_disk;
        inner.queue.set_intervals(limits);
        inner.limits = limits;
        self.shared.wake_writer.notify_one();
    }

    /// Tells a worker's log what its cursors may read, which it goes by when it is full.
    pub fn assign(&self, mut assignments: Assignments) {
        std::mem::swap(&mut self.shared.inner.lock().assignments, &mut assignments);
    }

    /// Fails if the log is closed or has failed.
    pub fn check(&self) -> Result<()> {
        self.shared.inner.lock().check_open()
    }

    /// Starts to collect the shards that change, for a reader without a cursor.
    pub fn watch(&self, visibility: Visibility) -> Watch {
        Watch::new(self.shared.clone(), None, visibility)
    }

    /// The same for a cursor, which counts as open until the watch is closed.
    pub fn watch_as(&self, cursor: &CursorName, visibility: Visibility) -> Watch {
        Watch::new(self.shared.clone(), Some(cursor.clone()), visibility)
    }

    /// Runs `change` under the lock if the log is open, then wakes the writer and readers.
    fn change<T>(&self, change: impl FnOnce(&mut Inner, &mut Wakers) -> Result<T>) -> Result<T> {
        let mut wakers = Wakers::default();
        let mut inner = self.shared.inner.lock();
        inner.check_open()?;
        if inner.is_read_only {
            return Err(Error::ReadOnly);
        }
        let due = inner.queue.due();
        let result = change(&mut inner, &mut wakers);
        let sooner = inner.queue.due() != due;
        drop(inner);
        // Waking the writer is a system call, which readers should not wait for.
        drop(wakers);
        if sooner {
            self.shared.wake_writer.notify_one();
        }
        result
    }

    /// Queues a change behind its shard's records.
    fn push(inner: &mut Inner, wakers: &mut Wakers, shard: &ShardId, change: Change) {
        inner.head.apply(&change);
        inner.queue.push(Item::Change(change));
        inner.watchers.tell(shard, .., wakers);
    }

    /// Queues a change that is written even while records wait for room.
    fn push_urgent(inner: &mut Inner, change: Change) {
        inner.head.apply(&change);
        inner.queue.push_urgent(change);
    }

    /// Adds a shard, unless the log knows it. Its known parents must have been added before.
    /// A known shard takes only the lineage, and only if damage took its own.
    pub fn add_shard(&self, id: &ShardId, shard: Shard) -> Result<()> {
        self.change(|inner, wakers| {
            let change = match inner.head.shards.get(id) {
                None => Change::AddShard(id.clone(), shard.into()),
                Some(known) if known.lineage_lost => {
                    Change::Lineage(id.clone(), shard.parents, shard.hash_range)
                }
                Some(_) => return Ok(()),
            };
            Self::push(inner, wakers, id, change);
            Ok(())
        })
    }

    /// Appends records to a shard. `permit` is held until they are synced, which is how the caller
    /// bounds the queue. If its semaphore has run out, they are synced at once.
    pub fn append(
        &self,
        shard: &ShardId,
        records: Records,
        permit: Option<OwnedSemaphorePermit>,
    ) -> Result<()> {
        let Some(mut append) = Append::new(shard.clone(), 0, records) else { return Ok(()) };
        self.change(|inner, wakers| {
            let held = unended(&mut inner.head, shard)?;
            append.index = held.tip.index;
            held.append(&append);
            inner.tip.push(&append);
            let is_expiring =
                append.earliest + inner.head.retention < Timestamp::now() + REFETCH_MARGIN;
            let (index, count) = (append.index, append.records.len());
            let is_short =
                permit.as_ref().is_some_and(|it| it.semaphore().available_permits() == 0);
            let item = Item::Records(append, permit);
            let is_admitted = inner.admission.add(shard, index, count, item.cost());
            if is_admitted && !is_expiring && !is_short && !inner.watchers.any_waits_for_syncs() {
                inner.queue.gather(item);
            } else {
                inner.queue.push(item);
            }
            let sees_it = if is_admitted { Visibility::Admitted } else { Visibility::Received };
            inner.watchers.tell(shard, sees_it.., wakers);
            Ok(())
        })
    }

    /// Notes how far a shard has been read when no records came. This reaches the disk within
    /// about a minute, or at closing.
    pub fn advance(&self, shard: &ShardId, progress: Progress) -> Result<()> {
        self.change(|inner, _| {
            unended(&mut inner.head, shard)?;
            inner.head.apply(&Change::Progress(shard.clone(), progress.clone()));
            inner.queue.note_progress(shard, progress);
            Ok(())
        })
    }

    /// Leaves out a shard's records up to `last`, which must be above all that the log has. They
    /// become a hole of one entry. No other record followed `last` before `time`.
    pub fn skip(&self, shard: &ShardId, last: SequenceNumber, time: Timestamp) -> Result<()> {
        self.change(|inner, wakers| {
            let index = unended(&mut inner.head, shard)?.tip.index;
            let skip = Skip { shard: shard.clone(), index, last, time };
            Self::push(inner, wakers, shard, Change::Skip(skip.into()));
            Ok(())
        })
    }

    /// Notes that `table` keeps the cursors' positions from now on.
    pub fn join(&self, table: &str) -> Result<()> {
        self.change(|inner, _| {
            Self::push_urgent(inner, Change::Join(table.into()));
            Ok(())
        })
    }

    /// Marks a shard's end.
    pub fn end_shard(&self, shard: &ShardId) -> Result<()> {
        self.change(|inner, wakers| {
            unended(&mut inner.head, shard)?;
            Self::push(inner, wakers, shard, Change::EndShard(shard.clone()));
            Ok(())
        })
    }

    /// Forgets a shard if it has ended, the segments hold none of its records, every cursor has
    /// finished it, and its parents are forgotten. Says whether it did.
    pub fn forget_shard(&self, id: &ShardId) -> Result<bool> {
        self.change(|inner, wakers| {
            let state = &inner.head;
            let done = state.shards.get(id).is_some_and(|shard| {
                shard.ended
                    && !shard.has_records()
                    && state.cursors.values().all(|cursor| cursor.index(id) >= shard.tip.index)
                    && state.cursors.keys().all(|cursor| state.own_gap(cursor, id).is_none())
                    && !shard.parents.iter().any(|parent| state.shards.contains_key(parent))
            });
            if done {
                inner.tip.forget(id);
                inner.synced.remove(id);
                inner.admission.forget(id);
                inner.watchers.readers().for_each(|reader| reader.forget(id));
                Self::push(inner, wakers, id, Change::ForgetShard(id.clone()));
            }
            Ok(done)
        })
    }

    /// Notes how long Kinesis keeps a record.
    pub fn set_retention(&self, retention: Duration) -> Result<()> {
        self.change(|inner, _| {
            if inner.head.retention != retention {
                Self::push_urgent(inner, Change::Retention(retention));
            }
            Ok(())
        })
    }

    /// Records a gap, and gives it back with its id. One that names no cursor becomes its shard's
    /// next entry.
    pub fn add_gap(&self, mut gap: Gap) -> Result<Gap> {
        self.change(|inner, wakers| {
            gap.id = inner.head.last_gap + 1;
            if gap.cursor.is_some() {
                gap.index = None;
                Self::push_urgent(inner, Change::Gap(gap.clone().into()));
            } else {
                let index = unended(&mut inner.head, &gap.shard)?.tip.index;
                gap.index = Some(index);
                Self::push(inner, wakers, &gap.shard, Change::Gap(gap.clone().into()));
            }
            Ok(gap)
        })
    }

    /// Lets cursors pass a gap. Says whether there is such a gap.
    pub fn accept_gap(&self, id: u64) -> Result<bool> {
        self.change(|inner, wakers| {
            let Some(gap) = inner.head.gaps.get(&id) else { return Ok(false) };
            inner.watchers.tell(&gap.shard, .., wakers);
            Self::push_urgent(inner, Change::AcceptGap(id));
            Ok(true)
        })
    }

    /// Creates a cursor at the log's oldest records unless it exists, and sets its policy if one
    /// is given.
    pub fn create_cursor(&self, name: &CursorName, when_full: Option<WhenFull>) -> Result<()> {
        self.change(|inner, _| {
            let change = match (inner.head.cursors.get(name), when_full) {
                (Some(cursor), Some(policy)) if cursor.when_full != policy => {
                    Change::Commit(name.clone(), policy, Vec::new())
                }
                (Some(_), _) => return Ok(()),
                (None, _) if inner.head.cursors.len() >= MAX_CURSORS => {
                    return Err(Error::TooManyCursors(name.clone()));
                }
                (None, _) => {
                    let shards = inner.head.shards.iter();
                    let trimmed = shards.filter(|(_, shard)| shard.trimmed.index > 0);
                    let starts = trimmed.map(|(id, it)| (id.clone(), LogPosition::at(&it.trimmed)));
                    Change::Commit(name.clone(), when_full.unwrap_or_default(), starts.collect())
                }
            };
            Self::push_urgent(inner, change);
            Ok(())
        })
    }

    /// Moves a cursor, if it exists. This rides along with a later sync, within the sync interval.
    pub fn commit(&self, name: &CursorName, shard: &ShardId, position: LogPosition) -> Result<()> {
        self.change(|inner, _| {
            Self::note_commit(inner, name, shard, position);
            Ok(())
        })
    }

    /// Moves a cursor in several shards at once, and forgets what it had handled there.
    pub fn place(&self, name: &CursorName, positions: Vec<(ShardId, LogPosition)>) -> Result<()> {
        self.change(|inner, _| {
            for reader in inner.watchers.readers().filter(|it| it.cursor.as_ref() == Some(name)) {
                positions.iter().for_each(|(shard, _)| reader.forget(shard));
            }
            for (shard, position) in positions {
                Self::note_commit(inner, name, &shard, position);
                inner.queue.note_placed(name, &shard);
            }
            Ok(())
        })
    }

    fn note_commit(inner: &mut Inner, name: &CursorName, shard: &ShardId, position: LogPosition) {
        if inner.head.shards.contains_key(shard)
            && let Some(cursor) = inner.head.cursors.get_mut(name)
        {
            cursor.positions.insert(shard.clone(), position.clone());
            inner.queue.note_commit(name, shard, position);
        }
    }

    /// Makes a copy of a cursor under a name that no other has. Says whether it did. Sync the cursor first, so that
    /// its positions cannot be durable before their records.
    pub fn copy_cursor(&self, name: &CursorName, new_name: &CursorName) -> Result<bool> {
        self.change(|inner, _| {
            let cursors = &inner.head.cursors;
            let Some(cursor) = cursors.get(name).filter(|_| !cursors.contains_key(new_name)) else {
                return Ok(false);
            };
            let positions = cursor.positions.clone().into_iter().collect();
            Self::push_urgent(inner, Change::Commit(new_name.clone(), cursor.when_full, positions));
            Ok(true)
        })
    }

    /// Deletes a cursor. Says whether there was one.
    pub fn delete_cursor(&self, name: &CursorName) -> Result<bool> {
        self.change(|inner, _| {
            let exists = inner.head.cursors.contains_key(name);
            if exists {
                inner.queue.drop_commits(name);
                Self::push_urgent(inner, Change::DeleteCursor(name.clone()));
            }
            Ok(exists)
        })
    }

    /// Syncs the records that have gathered without waiting for the timer, to free their permits.
    pub fn hurry(&self) {
        // A log that has stopped has freed them all.
        let _ = self.change(|inner, _| {
            inner.queue.hurry();
            Ok(())
        });
    }

    /// Resolves once all that was accepted before this call is durable, heartbeats aside. While
    /// the log is paused it waits.
    pub fn sync(&self) -> Durable {
        self.flush(Caller::Everything)
    }

    /// Resolves once the changes so far, such as an accepted gap, are durable. It does not wait for
    /// records, which may have no room.
    pub fn sync_state(&self) -> Durable {
        self.flush(Caller::State)
    }

    /// Resolves once the cursor, its commits, and gaps recorded or accepted so far are durable,
    /// without waiting for records that it has not acknowledged. The sync begins at once, unless
    /// others are flushing too: they then share one within the flush interval.
    pub fn sync_cursor(&self, name: &CursorName) -> Durable {
        self.flush(Caller::Cursor(name.clone(), None))
    }

    /// The same, for a cursor whose shards each flush by themselves.
    pub fn sync_checkpoint(&self, name: &CursorName, shard: &ShardId) -> Durable {
        self.flush(Caller::Cursor(name.clone(), Some(shard.clone())))
    }

    fn flush(&self, caller: Caller) -> Durable {
        Durable(self.change(|inner, _| Ok(inner.queue.wait(caller))))
    }

    /// Writes what is queued, syncs, stops the threads and unlocks the directory. This blocks.
    /// Records that have no room are dropped; the next run fetches them again.
    pub fn close(&self) -> Result<()> {
        self.stop(|| Ok(()))
    }

    /// Closes the log and, if it never held a record or a cursor, deletes it. This blocks.
    pub fn discard(&self) -> Result<()> {
        self.stop(|| {
            let unused = self.state(|state| {
                state.cursors.is_empty() && state.shards.values().all(|shard| shard.tip.index == 0)
            });
            if unused { self.shared.dir.erase() } else { Ok(()) }
        })
    }

    fn stop(&self, before_unlock: impl FnOnce() -> Result<()>) -> Result<()> {
        let mut threads = self.threads.lock();
        if !threads.is_empty() {
            self.shared.inner.lock().stopped.get_or_insert(Error::Closed);
            self.shared.wake_writer.notify_one();
            self.shared.catalog.stop();
            self.shared.fs.give_up();
            for thread in threads.drain(..) {
                // Each thread catches its own panic and reports it.
                let _ = thread.join();
            }
            let result = before_unlock();
            self.shared.dir.unlock();
            result?;
        }
        match self.check() {
            Err(Error::Closed) => Ok(()),
            result => result,
        }
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        // The writer has logged any failure.
        let _ = self.close();
    }
}

fn unended<'a>(state: &'a mut State, id: &ShardId) -> Result<&'a mut Shard> {
    match state.shards.get_mut(id) {
        None => Err(Error::UnknownShard(id.clone())),
        Some(shard) if shard.ended => Err(Error::ShardEnded(id.clone())),
        Some(shard) => Ok(shard),
    }
}

/// The promise of a sync, to await or to block on. Dropping it cancels nothing.
#[derive(Debug)]
#[must_use]
pub struct Durable(Result<oneshot::Receiver<Result<()>>>);

impl Durable {
    /// Blocks until the sync is done. This must not be called on an async thread.
    pub fn wait(self) -> Result<()> {
        self.0?.blocking_recv().unwrap_or(Err(Error::Closed))
    }
}

impl Future for Durable {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        let receiver = self.0.as_mut().map_err(|error| error.clone())?;
        Pin::new(receiver).poll(cx).map(|result| result.unwrap_or(Err(Error::Closed)))
    }
}
