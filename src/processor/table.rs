//! The processors that run on one consumer, for status, commands and shutdown.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroU32;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use fanlog_storage::{CursorName, SequenceNumber, ShardId};
use tokio::sync::watch;

use super::Pulled;
use super::dead_letters::{DeadLetter, DeadLetterStore};
use super::state::ProcessorState;
use super::{Failure, Peers};
use crate::cursor::Registry;
use crate::{Error, ErrorKind, ProcessorStatus, Result, Stall};

pub(crate) struct Processors {
    pub(super) registry: Arc<Registry>,
    pub dead_letters: DeadLetterStore,
    entries: watch::Sender<BTreeMap<String, Arc<Entry>>>,
    /// The cursors whose last holders were clients of the HTTP API. This outlives those.
    pulled: parking_lot::Mutex<BTreeMap<CursorName, Arc<Pulled>>>,
    /// Set in a fleet, which owns the processors.
    pub peers: OnceLock<Weak<dyn Peers>>,
}

pub(super) enum Entry {
    Running(Arc<ProcessorState>),
    /// It has failed, and is waiting to be started again.
    Down(Box<ProcessorStatus>),
}

impl Entry {
    fn is_running(&self) -> bool {
        matches!(self, Self::Running(_))
    }
}

/// Takes a processor off the list when it is dropped.
pub(crate) struct Listed<'a>(&'a Processors, Arc<Entry>);

impl Drop for Listed<'_> {
    fn drop(&mut self) {
        self.0.entries.send_modify(|all| all.retain(|_, it| !Arc::ptr_eq(it, &self.1)));
    }
}

impl Processors {
    pub fn new(registry: Arc<Registry>, dead_letters: DeadLetterStore) -> Arc<Self> {
        Arc::new(Self {
            registry,
            dead_letters,
            entries: Default::default(),
            pulled: Default::default(),
            peers: OnceLock::new(),
        })
    }

    /// This takes the place of anything that is listed under that name.
    pub(super) fn list(&self, name: &str, entry: Entry) -> Listed<'_> {
        self.pulled.lock().retain(|pulled, _| pulled.as_str() != name || !entry.is_running());
        let entry = Arc::new(entry);
        self.entries.send_modify(|all| drop(all.insert(name.into(), entry.clone())));
        Listed(self, entry)
    }

    pub fn list_down(&self, status: ProcessorStatus) -> Listed<'_> {
        self.list(&status.name.clone(), Entry::Down(status.into()))
    }

    pub(super) fn running(&self, name: &CursorName) -> Result<Arc<ProcessorState>> {
        match self.entries.borrow().get(name.as_str()).map(|it| &**it) {
            Some(Entry::Running(running)) => Ok(running.clone()),
            _ if !self.registry.has(name) => Err(self.registry.no_such_cursor(name)),
            _ => Err(self.not_running(name)),
        }
    }

    pub(super) fn not_running(&self, name: &CursorName) -> Error {
        let message = format_args!("processor {name} is not running; start it, then try again");
        Error::new(ErrorKind::Unavailable, message)
    }

    /// What is known of a cursor's pull clients, from now on if it is new.
    pub fn pulled(&self, name: &CursorName) -> Arc<Pulled> {
        let new =
            || Pulled::new(self.registry.clone(), self.dead_letters.store(name.clone())).into();
        self.pulled.lock().entry(name.clone()).or_insert_with(new).clone()
    }

    fn if_pulled(&self, name: &CursorName) -> Option<Arc<Pulled>> {
        self.pulled.lock().get(name).cloned()
    }

    pub(super) async fn isolate(&self, name: &CursorName) -> Result<Vec<Stall>> {
        if let Some(pulled) = self.if_pulled(name) {
            return pulled.isolate().await;
        }
        self.running(name)?.stalls.isolate().await
    }

    pub(super) async fn set_aside(
        &self,
        name: &CursorName,
        shard: &ShardId,
        number: &SequenceNumber,
        sub: Option<u32>,
    ) -> Result<DeadLetter> {
        if let Some(pulled) = self.if_pulled(name) {
            return pulled.set_aside(shard, number, sub).await;
        }
        self.running(name)?.stalls.set_aside(shard, number, sub).await
    }

    pub(super) async fn redrive(
        &self,
        name: &CursorName,
        ids: &[String],
    ) -> Result<Vec<Result<(), Failure>>> {
        if self.if_pulled(name).is_some() {
            let remedy = "feed it what `fanlog dead-letters list --json` prints, and purge those";
            return Err(Error::invalid(format_args!(
                "{name} pulls its records, so none can be sent to it; {remedy}"
            )));
        }
        let (running, mut results) = (self.running(name)?, Vec::new());
        for id in ids {
            results.push(running.redrive(id, &self.registry.source.stream).await?);
        }
        Ok(results)
    }

    pub fn limit(&self, name: &CursorName, per_second: Option<NonZeroU32>) -> Result<()> {
        self.running(name)?.live.rate.set(per_second);
        match per_second {
            Some(per_second) => tracing::info!(processor = %name, per_second, "limited the rate"),
            None => tracing::info!(processor = %name, "lifted the limit on the rate"),
        }
        Ok(())
    }

    pub fn statuses(&self) -> Vec<ProcessorStatus> {
        let status = |entry: &Arc<Entry>| match &**entry {
            Entry::Running(running) => running.status(),
            Entry::Down(status) => (**status).clone(),
        };
        let mut statuses = Vec::from_iter(self.entries.borrow().values().map(status));
        let mut pulled = self.pulled.lock();
        pulled.retain(|name, _| self.registry.has(name));
        statuses.extend(pulled.values().filter_map(|clients| clients.status()));
        statuses
    }

    /// Waits until it runs, or has failed to.
    pub async fn until_listed(&self, name: &CursorName) {
        let _ = self.entries.subscribe().wait_for(|all| all.contains_key(name.as_str())).await;
    }

    /// The longest that any may take to stop.
    pub fn grace(&self) -> Duration {
        let grace = |entry: &Arc<Entry>| match &**entry {
            Entry::Running(running) => running.options.shutdown_grace,
            Entry::Down(_) => Duration::ZERO,
        };
        self.entries.borrow().values().map(grace).max().unwrap_or_default()
    }

    /// Waits until all have stopped, or have had their time.
    pub async fn stopped(&self) {
        let limit = self.grace().saturating_add(Duration::from_secs(1));
        let mut all = self.entries.subscribe();
        let _ = tokio::time::timeout(limit, all.wait_for(BTreeMap::is_empty)).await;
    }
}

impl fmt::Debug for Processors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.entries.borrow().keys()).finish()
    }
}
