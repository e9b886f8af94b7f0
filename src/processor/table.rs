//! The processors that run on one consumer, for status, commands and shutdown.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use fanlog_storage::CursorName;
use tokio::sync::watch;

use super::dead_letters::Shelf;
use super::running::Running;
use crate::cursor::Registry;
use crate::{Error, ErrorKind, ProcessorStatus, Result};

pub(crate) struct Processors {
    pub(super) registry: Arc<Registry>,
    pub shelf: Shelf,
    entries: watch::Sender<BTreeMap<String, Arc<Entry>>>,
}

pub(super) enum Entry {
    Running(Arc<Running>),
    /// It has failed, and is waiting to be started again.
    #[cfg(feature = "cli")]
    Down(ProcessorStatus),
}

/// Takes a processor off the list when it is dropped.
pub(crate) struct Listed<'a>(&'a Processors, Arc<Entry>);

impl Drop for Listed<'_> {
    fn drop(&mut self) {
        self.0.entries.send_modify(|all| all.retain(|_, it| !Arc::ptr_eq(it, &self.1)));
    }
}

impl Processors {
    pub fn new(registry: Arc<Registry>, shelf: Shelf) -> Arc<Self> {
        Arc::new(Self { registry, shelf, entries: Default::default() })
    }

    /// This takes the place of anything that is listed under that name.
    pub(super) fn list(&self, name: &str, entry: Entry) -> Listed<'_> {
        let entry = Arc::new(entry);
        self.entries.send_modify(|all| drop(all.insert(name.into(), entry.clone())));
        Listed(self, entry)
    }

    #[cfg(feature = "cli")]
    pub fn list_down(&self, status: ProcessorStatus) -> Listed<'_> {
        self.list(&status.name.clone(), Entry::Down(status))
    }

    /// The processor called `name`, which someone needs in order to do `deed`.
    pub(super) fn running(&self, name: &CursorName, deed: &str) -> Result<Arc<Running>> {
        if let Some(Entry::Running(running)) =
            self.entries.borrow().get(name.as_str()).map(|it| &**it)
        {
            return Ok(running.clone());
        }
        if !self.registry.has(name) {
            return Err(self.registry.no_such_cursor(name));
        }
        let message = format_args!("processor {name} is not running; start it, then {deed}");
        Err(Error::new(ErrorKind::Unavailable, message))
    }

    pub fn limit(&self, name: &CursorName, per_second: Option<NonZeroU32>) -> Result<()> {
        self.running(name, "limit it")?.rate.set(per_second);
        match per_second {
            Some(per_second) => tracing::info!(processor = %name, per_second, "limited the rate"),
            None => tracing::info!(processor = %name, "lifted the limit on the rate"),
        }
        Ok(())
    }

    pub fn statuses(&self) -> Vec<ProcessorStatus> {
        let status = |entry: &Arc<Entry>| match &**entry {
            Entry::Running(running) => running.status(),
            #[cfg(feature = "cli")]
            Entry::Down(status) => status.clone(),
        };
        self.entries.borrow().values().map(status).collect()
    }

    /// The longest that any may take to stop.
    pub fn grace(&self) -> Duration {
        let grace = |entry: &Arc<Entry>| match &**entry {
            Entry::Running(running) => running.rules.shutdown_grace,
            #[cfg(feature = "cli")]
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
