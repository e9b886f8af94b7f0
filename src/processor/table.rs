//! Finding the processor or the pull clients that a cursor's name stands for, for status, commands
//! and shutdown. Who holds a cursor is kept in its entry.

use std::fmt;
use std::num::NonZeroU32;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use fanlog_storage::{CursorName, SequenceNumber, ShardId};
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::call::Failure;
use super::dead_letters::{DeadLetter, DeadLetterStore};
use super::peers::{Command, CursorAnswer, CursorRequest, Peers};
use super::pulled::Pulled;
use super::resending::Resending;
use super::running::RunningProcessor;
use crate::cursor::{Cursor, Holder, HolderState, Registry};
use crate::{Error, ErrorKind, ProcessorStatus, Result, Stall, Trouble};

/// An answer to another worker has to fit a row, which every worker reads.
const MAX_STALLS: usize = 50;

pub(crate) struct Processors {
    pub(super) registry: Arc<Registry>,
    pub dead_letters: DeadLetterStore,
    /// Counts the processors that are listed.
    listed: TaskTracker,
    /// Tells of each processor as it is listed.
    newly_listed: watch::Sender<()>,
    /// Set in a fleet, which owns the processors.
    pub peers: OnceLock<Weak<dyn Peers>>,
}

/// What a cursor's entry leads to while a processor has its name.
pub(super) enum Listing {
    Running(Arc<RunningProcessor>),
    /// It has failed, and is waiting to be started again.
    Down(Box<ProcessorStatus>),
}

/// A processor is listed for as long as this lives.
pub(crate) struct Listed {
    _listing: Arc<Listing>,
    _counted: TaskTrackerToken,
}

impl Processors {
    pub fn new(registry: Arc<Registry>, dead_letters: DeadLetterStore) -> Arc<Self> {
        Arc::new(Self {
            registry,
            dead_letters,
            listed: TaskTracker::new(),
            newly_listed: watch::Sender::new(()),
            peers: OnceLock::new(),
        })
    }

    /// This takes the place of anything that is listed under that name.
    pub(super) fn list(&self, name: &CursorName, listing: Listing) -> Listed {
        let listing = Arc::new(listing);
        self.registry.table.set_processor(name, HolderState::of(&listing));
        self.newly_listed.send_replace(());
        Listed { _listing: listing, _counted: self.listed.token() }
    }

    pub fn list_down(&self, name: &CursorName, status: ProcessorStatus) -> Listed {
        self.list(name, Listing::Down(status.into()))
    }

    fn listing(&self, name: &CursorName) -> Option<Arc<Listing>> {
        self.registry.table.processor(name).get()
    }

    fn listings(&self) -> impl Iterator<Item = Arc<Listing>> {
        self.registry.table.processors().into_iter().filter_map(|state| state.get())
    }

    pub(super) fn running(&self, name: &CursorName) -> Result<Arc<RunningProcessor>> {
        match self.listing(name).as_deref() {
            Some(Listing::Running(running)) => Ok(running.clone()),
            _ if !self.registry.has(name) => Err(self.registry.no_such_cursor(name)),
            _ => Err(self.not_running(name)),
        }
    }

    /// What takes the cursor's replays and redrives: its processor, or its pull clients.
    pub(super) fn recipient(&self, name: &CursorName) -> Result<Arc<RunningProcessor>> {
        if self.if_pulled(name).is_none() {
            return self.running(name);
        }
        self.resending(name).and_then(|resending| resending.processor()).ok_or_else(|| {
            let message = format_args!("no client is reading {name}; start one, then try again");
            Error::new(ErrorKind::Unavailable, message)
        })
    }

    /// The cursor's pull clients can be sent replays and redrives for as long as the result lives.
    #[cfg_attr(not(feature = "server"), expect(dead_code))]
    pub fn resend_to(&self, name: &CursorName, cursor: &Cursor) -> Arc<Resending> {
        let resending = Arc::new(Resending::new(cursor, self.dead_letters.store(name.clone())));
        self.registry.table.set_resending(name, HolderState::of(&resending));
        resending
    }

    fn resending(&self, name: &CursorName) -> Option<Arc<Resending>> {
        self.registry.table.resending(name).get()
    }

    /// Pull clients that are stuck in a replay are dealt with as a processor is.
    fn stuck_replay(&self, name: &CursorName) -> Option<Arc<RunningProcessor>> {
        self.resending(name)?.used().filter(|replaying| !replaying.state.stalls.all().is_empty())
    }

    pub(super) fn not_running(&self, name: &CursorName) -> Error {
        let message = format_args!("processor {name} is not running; start it, then try again");
        Error::new(ErrorKind::Unavailable, message)
    }

    pub fn pulled(&self, name: &CursorName) -> Pulled {
        Pulled::new(self.registry.clone(), self.dead_letters.store(name.clone()))
    }

    /// `None` unless the cursor's last holders were clients of the HTTP API.
    fn if_pulled(&self, name: &CursorName) -> Option<Pulled> {
        matches!(self.registry.table.holder(name), Holder::Http(_)).then(|| self.pulled(name))
    }

    /// Does here what a worker of the fleet asks for, which may be this one.
    pub async fn answer(
        &self,
        CursorRequest(name, command): CursorRequest,
    ) -> Result<CursorAnswer> {
        Ok(match command {
            Command::Isolate => {
                let mut stalls = self.isolate(&name).await?;
                stalls.truncate(MAX_STALLS);
                CursorAnswer::Isolated(stalls)
            }
            Command::SetAside(shard, number, sub) => CursorAnswer::SetAside(
                self.set_aside(&name, &shard, &number, sub).await?.id().into(),
            ),
            Command::Redrive(ids) => {
                let results = self.redrive(&name, &ids).await?.into_iter();
                let shorten = |failure: Failure| format!("{:.300}", failure.to_string());
                CursorAnswer::Redriven(results.map(|result| result.err().map(shorten)).collect())
            }
        })
    }

    pub(super) async fn isolate(&self, name: &CursorName) -> Result<Vec<Stall>> {
        let Some(pulled) = self.if_pulled(name) else {
            return self.running(name)?.state.stalls.isolate().await;
        };
        let Some(replaying) = self.stuck_replay(name) else { return pulled.isolate().await };
        match tokio::join!(pulled.isolate(), replaying.state.stalls.isolate()) {
            (Ok(live), Ok(replayed)) => Ok([live, replayed].concat()),
            (live, replayed) => live.or(replayed),
        }
    }

    pub(super) async fn set_aside(
        &self,
        name: &CursorName,
        shard: &ShardId,
        number: &SequenceNumber,
        sub: Option<u32>,
    ) -> Result<DeadLetter> {
        let Some(pulled) = self.if_pulled(name) else {
            return self.running(name)?.state.stalls.set_aside(shard, number, sub).await;
        };
        let live = pulled.set_aside(shard, number, sub).await;
        match self.stuck_replay(name) {
            Some(replaying) => live.or(replaying.state.stalls.set_aside(shard, number, sub).await),
            None => live,
        }
    }

    pub(super) async fn redrive(
        &self,
        name: &CursorName,
        ids: &[String],
    ) -> Result<Vec<Result<(), Failure>>> {
        let (running, mut results) = (self.recipient(name)?, Vec::new());
        for id in ids {
            results.push(running.redrive(id, &self.registry.source.stream).await?);
        }
        Ok(results)
    }

    pub fn limit(&self, name: &CursorName, per_second: Option<NonZeroU32>) -> Result<()> {
        self.running(name)?.state.live.rate.set(per_second);
        match per_second {
            Some(per_second) => tracing::info!(processor = %name, per_second, "limited the rate"),
            None => tracing::info!(processor = %name, "lifted the limit on the rate"),
        }
        Ok(())
    }

    /// Processors first, and then pulled cursors.
    pub fn statuses(&self) -> Vec<ProcessorStatus> {
        let processors = self.listings().map(|listing| match &*listing {
            Listing::Running(running) => running.status(),
            Listing::Down(status) => (**status).clone(),
        });
        let holders = self.registry.table.holders().into_iter();
        let pulled = holders.filter(|(_, holder)| matches!(holder, Holder::Http(_)));
        processors.chain(pulled.filter_map(|(name, _)| self.pulled_status(&name))).collect()
    }

    fn pulled_status(&self, name: &CursorName) -> Option<ProcessorStatus> {
        let mut status = self.pulled(name).status()?;
        if let Some(replaying) = self.resending(name).and_then(|resending| resending.used()) {
            let ProcessorStatus { stalls, replay, .. } = replaying.status();
            status.stalls.extend(stalls);
            status.replay = replay;
            replaying.state.meters.stalled.set(status.stalls.len() as f64);
        }
        Some(status)
    }

    /// Waits until the processor runs. At `deadline`, it gives the reason why it does not, if any.
    pub async fn until_running(&self, name: &CursorName, deadline: Instant) -> Option<Trouble> {
        let mut newly_listed = self.newly_listed.subscribe();
        while self.running(name).is_err()
            && let Ok(Ok(())) = timeout_at(deadline, newly_listed.changed()).await
        {}
        match &*self.listing(name)? {
            Listing::Running(_) => None,
            Listing::Down(status) => status.trouble.clone(),
        }
    }

    /// The longest that any may take to stop.
    pub fn grace(&self) -> Duration {
        let grace = |listing: Arc<Listing>| match &*listing {
            Listing::Running(running) => Some(running.state.options.shutdown_grace),
            Listing::Down(_) => None,
        };
        self.listings().filter_map(grace).max().unwrap_or_default()
    }

    /// Waits until all have stopped, or have had their time.
    pub async fn stopped(&self) {
        let limit = self.grace().saturating_add(Duration::from_secs(1));
        self.listed.close();
        let _ = tokio::time::timeout(limit, self.listed.wait()).await;
    }
}

impl fmt::Debug for Processors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Processors").field("listed", &self.listed.len()).finish_non_exhaustive()
    }
}
