//! What this process knows of each cursor, beside what the log stores.
//!
//! 1. All of it is in the cursor's one entry, so a seek or a deletion has one place to update.
//! 2. The table is locked before a scheduler is, and never across an `await`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use fanlog_storage::{CursorName, Log, ShardId};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::control::{Control, Controls, InForce};
use super::holder::{Holder, HolderState};
use super::meters::Meters;
use super::own_gaps::OwnGaps;
use super::scheduler::Scheduler;
use super::shard_failures::FailuresByShard;
use crate::budget::Use;
use crate::position::{Located, SeekTo};
use crate::{Error, ErrorKind, Result, Trouble};

#[derive(Debug)]
pub(crate) struct CursorTable {
    log: Arc<Log>,
    entries: Mutex<BTreeMap<CursorName, CursorEntry>>,
}

/// A name can have an entry before its cursor exists.
#[derive(Debug, Default)]
struct CursorEntry {
    /// Where the configuration has the cursor start if it is new, whoever opens it first.
    start: Option<SeekTo>,
    /// A configured processor has this name, so no client gets the cursor, even while that is down.
    is_reserved: bool,
    control: watch::Sender<InForce>,
    /// `None` until the cursor is first opened. A closed cursor's scheduler lives for as long as any
    /// of its batches.
    scheduler: Option<Weak<Scheduler>>,
    /// Earlier schedulers whose processors have made way, and are still finishing calls.
    finishing: Vec<Weak<Scheduler>>,
    holder: Holder,
    /// The processor of this name, while it runs or waits to be started again. One that waits does
    /// not hold the cursor.
    processor: HolderState,
    /// What sends replays and redrives to its pull clients, while those have it open.
    resending: HolderState,
    /// `None` until a processor or a client first opens the cursor.
    failures: Option<Arc<FailuresByShard>>,
    /// What is counted of its pull clients. A processor counts for itself, from each start.
    client_meters: Option<Arc<Meters>>,
}

fn in_use(name: &CursorName) -> Error {
    let remedy = "stop its holder, or use another name";
    Error::new(ErrorKind::InUse, format_args!("cursor {name} is in use; {remedy}"))
}

impl CursorEntry {
    fn scheduler(&self) -> Option<Arc<Scheduler>> {
        self.scheduler.as_ref()?.upgrade()
    }

    fn finishing(&self) -> impl Iterator<Item = Arc<Scheduler>> {
        self.finishing.iter().filter_map(Weak::upgrade)
    }

    /// Fails if the cursor has a holder. Otherwise, batches that its last holder left in flight can
    /// no longer be acknowledged, unless that holder is finishing them.
    fn make_way(&mut self, name: &CursorName) -> Result<()> {
        if self.scheduler().is_some_and(|scheduler| !scheduler.retire()) {
            return Err(in_use(name));
        }
        self.finishing.extend(self.scheduler.as_mut().map(std::mem::take));
        self.finishing
            .retain(|it| it.upgrade().is_some_and(|it| !it.unfinished_calls().is_empty()));
        Ok(())
    }

    /// As [`Self::make_way`], and it fails while any call is being finished.
    fn retire(&mut self, name: &CursorName) -> Result<()> {
        self.make_way(name)?;
        if self.finishing.is_empty() { Ok(()) } else { Err(in_use(name)) }
    }

    /// The cursor has left the log. What the configuration says of its name stays.
    fn forget_cursor(&mut self) {
        self.scheduler = None;
        self.failures = None;
        self.client_meters = None;
        self.holder = Holder::None;
    }

    /// Says whether that is a change.
    fn enforce(&self, new: InForce) -> bool {
        self.control.send_if_modified(|old| std::mem::replace(old, new) != new)
    }

    fn is_blank(&self) -> bool {
        self.start.is_none()
            && !self.is_reserved
            && self.control.borrow().control.is_unset()
            && self.control.is_closed()
            && self.scheduler.is_none()
            && !self.processor.is_alive()
    }
}

impl CursorTable {
    pub(super) fn new(log: Arc<Log>) -> Self {
        Self { log, entries: Mutex::default() }
    }

    fn read<T>(&self, name: &CursorName, read: impl FnOnce(&CursorEntry) -> T) -> Option<T> {
        self.entries.lock().get(name).map(read)
    }

    /// Nobody can open the cursor while `change` runs.
    fn change<T>(&self, name: &CursorName, change: impl FnOnce(&mut CursorEntry) -> T) -> T {
        let mut entries = self.entries.lock();
        let entry = entries.entry(name.clone()).or_default();
        let result = change(entry);
        if entry.is_blank() {
            entries.remove(name);
        }
        result
    }

    /// Runs `change` on every entry, after making one for each of `names`.
    fn change_all<'a>(
        &self,
        names: impl IntoIterator<Item = &'a CursorName>,
        mut change: impl FnMut(&CursorName, &mut CursorEntry),
    ) {
        let mut entries = self.entries.lock();
        for name in names {
            entries.entry(name.clone()).or_default();
        }
        entries.retain(|name, entry| {
            change(name, entry);
            !entry.is_blank()
        });
    }

    fn get(&self, name: &CursorName) -> Option<Arc<Scheduler>> {
        self.read(name, CursorEntry::scheduler)?
    }

    fn all(&self) -> Vec<Arc<Scheduler>> {
        let entries = self.entries.lock();
        entries.values().flat_map(|entry| entry.finishing().chain(entry.scheduler())).collect()
    }

    /// Takes where new cursors start and which names are processors', in place of the last such.
    pub fn configure(
        &self,
        starts: &BTreeMap<CursorName, SeekTo>,
        reserved: &BTreeSet<CursorName>,
    ) {
        self.change_all(starts.keys().chain(reserved), |name, entry| {
            entry.start = starts.get(name).cloned();
            entry.is_reserved = reserved.contains(name);
        });
    }

    pub(super) fn start(&self, name: &CursorName) -> Option<SeekTo> {
        self.read(name, |entry| entry.start.clone())?
    }

    pub fn is_reserved(&self, name: &CursorName) -> bool {
        self.read(name, |entry| entry.is_reserved) == Some(true)
    }

    pub fn unreserve(&self, name: &CursorName) {
        self.change(name, |entry| entry.is_reserved = false);
    }

    pub(super) fn wake_all(&self) {
        self.all().iter().for_each(|it| it.wake());
    }

    pub fn is_held(&self, name: &CursorName) -> bool {
        self.get(name).is_some_and(|it| it.is_open())
    }

    pub fn was_used(&self, name: &CursorName) -> bool {
        self.read(name, |entry| entry.scheduler.is_some()) == Some(true)
    }

    /// The longest-standing failure of the cursor's refetches.
    pub fn trouble(&self, name: &CursorName) -> Option<Trouble> {
        self.get(name)?.trouble()
    }

    /// How many records its filters have passed over since it was opened.
    pub fn filtered(&self, name: &CursorName) -> u64 {
        self.get(name).map_or(0, |it| it.context.readers.filtered.0.load(Relaxed))
    }

    pub(super) fn watch_control(&self, name: &CursorName) -> watch::Receiver<InForce> {
        self.change(name, |entry| entry.control.subscribe())
    }

    pub fn control(&self, name: &CursorName) -> Control {
        self.read(name, |entry| entry.control.borrow().control).unwrap_or_default()
    }

    /// Those of the cursors that have any.
    pub(super) fn controls(&self) -> Controls {
        let entries = self.entries.lock();
        let controls =
            entries.iter().map(|(name, entry)| (name.clone(), entry.control.borrow().control));
        controls.filter(|(_, control)| !control.is_unset()).collect()
    }

    /// Puts these controls in force, and lifts all others.
    pub fn enforce(&self, controls: &BTreeMap<CursorName, InForce>) {
        let mut changed = Vec::new();
        self.change_all(controls.keys(), |name, entry| {
            if entry.enforce(controls.get(name).copied().unwrap_or_default()) {
                changed.extend(entry.scheduler());
            }
        });
        changed.iter().for_each(|scheduler| scheduler.wake());
    }

    pub fn failures(&self, name: &CursorName) -> Arc<FailuresByShard> {
        self.change(name, |entry| entry.failures.get_or_insert_default().clone())
    }

    pub fn client_meters(&self, name: &CursorName, stream: &str) -> Arc<Meters> {
        let new = || Meters::new(stream, name.clone()).into();
        self.change(name, |entry| entry.client_meters.get_or_insert_with(new).clone())
    }

    /// A user has moved the cursor, so its holder gets every record from there, with fresh attempts.
    pub(super) fn note_moved(&self, name: &CursorName) {
        if let Some(failures) = self.read(name, |entry| entry.failures.clone()).flatten() {
            failures.retain(|_, _| false);
        }
    }

    pub fn holder(&self, name: &CursorName) -> Holder {
        self.read(name, |entry| entry.holder.clone()).unwrap_or_default()
    }

    /// In the order of their names.
    pub fn holders(&self) -> Vec<(CursorName, Holder)> {
        let entries = self.entries.lock();
        entries.iter().map(|(name, entry)| (name.clone(), entry.holder.clone())).collect()
    }

    /// For the cursor's holder, once it has its state.
    pub fn set_holder(&self, name: &CursorName, holder: Holder) {
        self.change(name, |entry| entry.holder = holder);
    }

    pub fn set_processor(&self, name: &CursorName, state: HolderState) {
        self.change(name, |entry| entry.processor = state);
    }

    pub fn set_resending(&self, name: &CursorName, state: HolderState) {
        self.change(name, |entry| entry.resending = state);
    }

    pub fn resending(&self, name: &CursorName) -> HolderState {
        self.read(name, |entry| entry.resending.clone()).unwrap_or_default()
    }

    pub fn processor(&self, name: &CursorName) -> HolderState {
        self.read(name, |entry| entry.processor.clone()).unwrap_or_default()
    }

    /// In the order of their names.
    pub fn processors(&self) -> Vec<HolderState> {
        self.entries.lock().values().map(|entry| entry.processor.clone()).collect()
    }

    /// Makes the scheduler that `open` gives the cursor's, unless the cursor is open already.
    pub(super) fn hold(
        &self,
        name: &CursorName,
        holder: Holder,
        open: impl FnOnce() -> Result<Arc<Scheduler>>,
    ) -> Result<Arc<Scheduler>> {
        self.change(name, |entry| {
            entry.make_way(name)?;
            let scheduler = open()?;
            for (shard, generation) in entry.finishing().flat_map(|it| it.unfinished_calls()) {
                scheduler.wait_for(shard, generation);
            }
            entry.scheduler = Some(Arc::downgrade(&scheduler));
            entry.client_meters.take_if(|_| !matches!(holder, Holder::Http(_)));
            entry.holder = holder;
            Ok(scheduler)
        })
    }

    /// Moves a cursor, held or not. What it has in flight in those shards becomes void.
    pub fn place(&self, name: &CursorName, places: BTreeMap<ShardId, Located>) -> Result<()> {
        self.change(name, |entry| {
            for earlier in entry.finishing() {
                places.keys().for_each(|shard| earlier.revoked(shard));
            }
            match entry.scheduler() {
                Some(scheduler) => scheduler.place(places),
                None => OwnGaps { log: &self.log, cursor: name, accepts: false }.place(places),
            }
        })
    }

    /// Deletes it from the log. Says whether there was such a cursor.
    pub fn delete(&self, name: &CursorName) -> Result<bool> {
        self.change(name, |entry| {
            entry.retire(name)?;
            entry.forget_cursor();
            Ok(self.log.delete_cursor(name)?)
        })
    }

    /// Gives it another name in the log. A crash leaves the old one, the new one, or both alike.
    pub fn rename(&self, name: &CursorName, new_name: &CursorName) -> Result<bool> {
        self.change(name, |entry| {
            entry.retire(name)?;
            let is_copied = self.log.copy_cursor(name, new_name)?;
            if is_copied {
                entry.forget_cursor();
                self.log.delete_cursor(name)?;
            }
            Ok(is_copied)
        })
    }

    /// Fails if it has a holder.
    pub fn check_free(&self, name: &CursorName) -> Result<()> {
        self.change(name, |entry| entry.retire(name))
    }

    /// Waits until no cursor has a batch in flight.
    pub async fn drained(&self) {
        for scheduler in self.all() {
            let memory = &scheduler.context.readers.memory;
            memory.until(|| memory.used(Use::InFlight) == 0).await;
        }
    }
}

/// For whoever changes the assignment.
impl CursorTable {
    pub fn assigned(&self, name: &CursorName, shard: &ShardId) {
        self.get(name).inspect(|it| it.assigned(shard));
    }

    /// Asks for all that is in flight in a shard, and says whether nothing is.
    pub fn drain(&self, shard: &ShardId) -> bool {
        self.all().iter().filter(|it| !it.drain(shard)).count() == 0
    }

    /// Makes void all that is in flight in a shard.
    pub fn revoked(&self, shard: &ShardId) {
        self.all().iter().for_each(|it| it.revoked(shard));
    }
}
