//! What all cursors of one consumer share, and which of them are open.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};

use fanlog_storage::{CursorName, Log, ShardId, Timestamp};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Core, Gate, Keeper, OwnGaps, SeekTo};
use crate::kinesis::Api;
use crate::memory::Shares;
use crate::position::place::Located;
use crate::{Error, ErrorKind, Result, Trouble};

/// Whether more records can come.
#[derive(Clone, Debug)]
pub(crate) enum Phase {
    Running,
    /// There is no ingest, so cursors stop at the log's end.
    Offline,
    Failed(Error),
    ShutDown,
}

pub(crate) struct Registry {
    pub(super) log: Arc<Log>,
    /// For refetching.
    pub(super) api: Option<Arc<Api>>,
    pub(super) shares: Shares,
    /// These two are there in a fleet.
    pub gate: Option<Gate>,
    pub keeper: OnceLock<Arc<dyn Keeper>>,
    phase: Mutex<Phase>,
    /// A closed cursor stays here for as long as any of its batches is out.
    cores: Mutex<HashMap<CursorName, Weak<Core>>>,
    open: AtomicUsize,
    /// The cursors that have been opened since the start.
    used: Mutex<HashSet<CursorName>>,
    /// Where these cursors start if they are new, whoever opens them first.
    pub starts: Mutex<HashMap<CursorName, SeekTo>>,
    pub(super) batch_settled: Notify,
}

impl Registry {
    pub fn new(log: Arc<Log>, api: Option<Arc<Api>>, shares: Shares) -> Arc<Self> {
        let phase = Mutex::new(if api.is_some() { Phase::Running } else { Phase::Offline });
        let gate = log.state(|state| state.lease_table.is_some()).then(Gate::default);
        let (keeper, cores, open, used, starts, batch_settled) = Default::default();
        Arc::new(Self {
            log,
            api,
            shares,
            gate,
            keeper,
            phase,
            cores,
            open,
            used,
            starts,
            batch_settled,
        })
    }

    /// What keeps the positions, if the log does not. Fails if that is out of reach.
    pub fn keeper(&self) -> Result<Option<Arc<dyn Keeper>>> {
        match (self.keeper.get(), self.log.state(|state| state.lease_table.clone())) {
            (None, Some(table)) => Err(Error::new(
                ErrorKind::Unavailable,
                format_args!(
                    "this directory's cursors are kept in the lease table {table}; start `fanlog \
                     run` to use them"
                ),
            )),
            (keeper, _) => Ok(keeper.cloned()),
        }
    }

    pub fn phase(&self) -> Phase {
        self.phase.lock().clone()
    }

    /// Tells every cursor. A shutdown is final.
    pub fn set_phase(&self, next: Phase) {
        {
            let mut phase = self.phase.lock();
            if !matches!(*phase, Phase::ShutDown) {
                *phase = next;
            }
        }
        self.cores().iter().for_each(|core| core.update(|_| {}));
    }

    pub(super) fn cores(&self) -> Vec<Arc<Core>> {
        self.cores.lock().values().filter_map(Weak::upgrade).collect()
    }

    /// Each open cursor's share of memory.
    pub(super) fn cap(&self) -> usize {
        self.shares.cursors / self.open.load(Relaxed).max(1)
    }

    /// The last time at which the stream was known to place records by key.
    pub(super) fn by_key_until(&self) -> Option<Timestamp> {
        self.api.as_ref()?.by_key_until()
    }

    /// Whether the log has such a cursor.
    pub fn has(&self, name: &CursorName) -> bool {
        self.log.state(|state| state.cursors.contains_key(name))
    }

    #[cfg(feature = "server")]
    pub fn when_full(&self, name: &CursorName) -> Option<crate::WhenFull> {
        self.log.state(|state| Some(state.cursors.get(name)?.when_full))
    }

    pub fn is_held(&self, name: &CursorName) -> bool {
        let core = self.cores.lock().get(name).and_then(Weak::upgrade);
        core.is_some_and(|core| core.engine.lock().is_open())
    }

    pub fn was_used(&self, name: &CursorName) -> bool {
        self.used.lock().contains(name)
    }

    /// The longest-standing failure of the cursor's refetches.
    pub fn trouble(&self, name: &CursorName) -> Option<Trouble> {
        let core = self.cores.lock().get(name).and_then(Weak::upgrade)?;
        core.engine.lock().trouble()
    }

    /// Runs `work` if nobody holds the cursor, and before anybody can. Batches that its last
    /// holder left out can no longer be acknowledged.
    fn while_free<T>(
        &self,
        name: &CursorName,
        work: impl FnOnce(&mut HashMap<CursorName, Weak<Core>>) -> Result<T>,
    ) -> Result<T> {
        let mut cores = self.cores.lock();
        if let Some(core) = cores.get(name).and_then(Weak::upgrade) {
            let mut engine = core.engine.lock();
            if engine.is_open() {
                let remedy = "stop its holder, or use another name";
                let message = format_args!("cursor {name} is in use; {remedy}");
                return Err(Error::new(ErrorKind::InUse, message));
            }
            engine.void();
        }
        cores.retain(|other, core| other != name && core.strong_count() > 0);
        work(&mut cores)
    }

    pub(super) fn hold(
        &self,
        name: &CursorName,
        open: impl FnOnce() -> Result<Core>,
    ) -> Result<Arc<Core>> {
        self.while_free(name, |cores| {
            let core = Arc::new(open()?);
            cores.insert(name.clone(), Arc::downgrade(&core));
            self.open.fetch_add(1, Relaxed);
            self.used.lock().insert(name.clone());
            Ok(core)
        })
    }

    pub(super) fn note_closed(&self) {
        self.open.fetch_sub(1, Relaxed);
    }

    /// Moves a cursor, held or not. What it has out in those shards becomes void.
    pub fn place(&self, name: &CursorName, places: BTreeMap<ShardId, Located>) -> Result<()> {
        // This keeps anybody from opening it meanwhile.
        let cores = self.cores.lock();
        let Some(core) = cores.get(name).and_then(Weak::upgrade) else {
            return OwnGaps { log: &self.log, cursor: name, accepts: false }.place(places);
        };
        let mut result = Ok(());
        core.update(|engine| result = engine.place(places));
        result
    }

    /// Says whether there was such a cursor.
    pub fn delete(&self, name: &CursorName) -> Result<bool> {
        self.while_free(name, |_| {
            self.used.lock().remove(name);
            Ok(self.log.delete_cursor(name)?)
        })
    }

    /// Waits until no cursor has a batch out.
    pub async fn settled(&self) {
        loop {
            let notified = self.batch_settled.notified();
            if !self.cores().iter().any(|core| core.engine.lock().has_batches_out()) {
                return;
            }
            notified.await;
        }
    }
}

impl std::fmt::Debug for Registry {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Registry").field("phase", &self.phase()).finish_non_exhaustive()
    }
}
