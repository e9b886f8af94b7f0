//! The cursors that are open, and what others do to them meanwhile.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use fanlog_storage::{CursorName, Log, ShardId};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::task::TaskTracker;

use super::control::{Control, InForce};
use super::own_gaps::OwnGaps;
use super::scheduler::Scheduler;
use crate::memory::Use;
use crate::position::Located;
use crate::{Error, ErrorKind, Result, Trouble};

type Schedulers = HashMap<CursorName, Weak<Scheduler>>;

#[derive(Debug)]
pub(crate) struct OpenCursors {
    log: Arc<Log>,
    /// Each cursor that has been opened since the start. A closed one's scheduler lives for as long
    /// as any of its batches.
    schedulers: Mutex<Schedulers>,
    /// Those of closed cursors too.
    controls: Mutex<HashMap<CursorName, watch::Sender<InForce>>>,
    pub(super) count: TaskTracker,
}

impl OpenCursors {
    pub(super) fn new(log: Arc<Log>) -> Self {
        Self {
            log,
            schedulers: Mutex::default(),
            controls: Mutex::default(),
            count: TaskTracker::new(),
        }
    }

    fn get(&self, name: &CursorName) -> Option<Arc<Scheduler>> {
        self.schedulers.lock().get(name)?.upgrade()
    }

    fn all(&self) -> Vec<Arc<Scheduler>> {
        self.schedulers.lock().values().filter_map(Weak::upgrade).collect()
    }

    pub(super) fn wake_all(&self) {
        self.all().iter().for_each(|it| it.wake());
    }

    pub fn is_held(&self, name: &CursorName) -> bool {
        self.get(name).is_some_and(|it| it.is_open())
    }

    pub fn was_used(&self, name: &CursorName) -> bool {
        self.schedulers.lock().contains_key(name)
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
        self.controls.lock().entry(name.clone()).or_default().subscribe()
    }

    pub fn control(&self, name: &CursorName) -> Control {
        self.controls.lock().get(name).map(|it| it.borrow().control).unwrap_or_default()
    }

    /// Puts these controls in force, and lifts all others.
    pub fn enforce(&self, mut controls: BTreeMap<CursorName, InForce>) {
        let mut changed = Vec::new();
        {
            let mut current = self.controls.lock();
            controls.keys().for_each(|name| _ = current.entry(name.clone()).or_default());
            current.retain(|name, sender| {
                let new = controls.remove(name).unwrap_or_default();
                if sender.send_if_modified(|old| std::mem::replace(old, new) != new) {
                    changed.push(name.clone());
                }
                !new.control.is_unset() || !sender.is_closed()
            });
        }
        changed.iter().filter_map(|name| self.get(name)).for_each(|it| it.wake());
    }

    /// Runs `work` if nobody holds the cursor, and before anybody can. Batches that its last
    /// holder left in flight can no longer be acknowledged.
    fn while_free<T>(
        &self,
        name: &CursorName,
        work: impl FnOnce(&mut Schedulers) -> Result<T>,
    ) -> Result<T> {
        let mut schedulers = self.schedulers.lock();
        if schedulers.get(name).and_then(Weak::upgrade).is_some_and(|it| !it.retire()) {
            let remedy = "stop its holder, or use another name";
            let message = format_args!("cursor {name} is in use; {remedy}");
            return Err(Error::new(ErrorKind::InUse, message));
        }
        schedulers.get_mut(name).into_iter().for_each(|retired| *retired = Weak::new());
        work(&mut schedulers)
    }

    pub(super) fn hold(
        &self,
        name: &CursorName,
        open: impl FnOnce() -> Result<Arc<Scheduler>>,
    ) -> Result<Arc<Scheduler>> {
        self.while_free(name, |schedulers| {
            open().inspect(|it| _ = schedulers.insert(name.clone(), Arc::downgrade(it)))
        })
    }

    /// Moves a cursor, held or not. What it has in flight in those shards becomes void.
    pub fn place(&self, name: &CursorName, places: BTreeMap<ShardId, Located>) -> Result<()> {
        // This keeps anybody from opening it meanwhile.
        let schedulers = self.schedulers.lock();
        match schedulers.get(name).and_then(Weak::upgrade) {
            Some(scheduler) => scheduler.place(places),
            None => OwnGaps { log: &self.log, cursor: name, accepts: false }.place(places),
        }
    }

    /// Deletes it from the log. Says whether there was such a cursor.
    pub fn delete(&self, name: &CursorName) -> Result<bool> {
        self.while_free(name, |schedulers| {
            schedulers.remove(name);
            Ok(self.log.delete_cursor(name)?)
        })
    }

    /// Gives it another name in the log. A crash leaves the old one, the new one, or both alike.
    pub fn rename(&self, name: &CursorName, new_name: &CursorName) -> Result<bool> {
        self.while_free(name, |schedulers| {
            let is_copied = self.log.copy_cursor(name, new_name)?;
            if is_copied {
                schedulers.remove(name);
                self.log.delete_cursor(name)?;
            }
            Ok(is_copied)
        })
    }

    /// Fails if it has a holder.
    pub fn check_free(&self, name: &CursorName) -> Result<()> {
        self.while_free(name, |_| Ok(()))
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
#[cfg(feature = "fleet")]
impl OpenCursors {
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
