//! Which shards to read and from where; hands what Kinesis sends to the log.
//!
//! 1. Each shard has one task, and only that task appends to it.
//! 2. A shard starts once the log has the end of each parent that it knows. In a fleet it starts
//!    when it is assigned, and stops when it no longer is.
//! 3. The place to go on from is always worked out from the log, never remembered beside it.
//! 4. A failure is retried for ever and shown in the shard's state, unless the stream, the given
//!    consumer or the log is gone: that ends ingest with an error.

mod appender;
mod assigning;
mod assignment;
mod discovered;
mod discovery;
mod health;
mod horizon;
pub(crate) mod listing;
mod meters;
mod readers;
mod repeats;
mod run;
mod skip;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use assignment::Assignment;
use discovered::Discovery;
use fanlog_storage::Log;
pub(crate) use health::{Health, Reading};
use meters::Meters;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::budget::Pool;
use crate::kinesis::{Api, ConsumerRef};
use crate::{Mode, Result};

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub mode: Mode,
    pub consumer: ConsumerRef,
    /// The consumer's name is the directory's own, so every new directory pays for another.
    pub makes_up_consumer: bool,
    pub list_shards_every: Duration,
    /// How often a shard is polled at its tip.
    pub poll_interval: Duration,
    /// A new log fails to start if Kinesis cannot be reached. An old one serves its cursors.
    pub is_new: bool,
}

#[derive(Debug)]
pub(crate) struct Ingest {
    log: Arc<Log>,
    pub api: Arc<Api>,
    pub settings: Settings,
    memory: Pool,
    meters: Meters,
    pub health: Health,
    discovery: Discovery,
    assignment: Assignment,
    /// Takes the verdict on the start, once.
    started: Mutex<Option<oneshot::Sender<Result<()>>>>,
    start_failed: AtomicBool,
}

impl Ingest {
    /// The receiver hears whether the start worked, once the first shard has had an answer.
    pub fn new(
        log: Arc<Log>,
        api: Arc<Api>,
        settings: Settings,
        memory: Pool,
    ) -> (Arc<Self>, oneshot::Receiver<Result<()>>) {
        let (started, verdict) = oneshot::channel();
        let ingest = Self {
            meters: Meters::new(log.name()),
            assignment: log.state(Assignment::new),
            memory: memory.freed_by(log.clone()),
            log,
            api,
            settings,
            health: Health::default(),
            discovery: Discovery::default(),
            started: Mutex::new(Some(started)),
            start_failed: AtomicBool::new(false),
        };
        (Arc::new(ingest), verdict)
    }

    /// The consumer that subscriptions are made as, once it is known.
    pub fn consumer_arn(&self) -> Option<Arc<str>> {
        self.discovery.view().consumer_arn.clone()
    }

    /// Gives the verdict on the start, unless there is one. Says whether the start has failed: only
    /// then does a failure end ingest. It is retried once another shard has let the start succeed.
    fn announce(&self, verdict: Result<()>) -> bool {
        let mut started = self.started.lock();
        if let Some(started) = started.take() {
            self.start_failed.store(verdict.is_err(), Relaxed);
            let _ = started.send(verdict);
        }
        self.start_failed.load(Relaxed)
    }

    fn is_starting(&self) -> bool {
        self.started.lock().is_some()
    }
}
