//! Where all of a consumer's readers get their records.

use std::sync::{Arc, Weak};
use std::time::Duration;

use fanlog_storage::{Log, ShardId, Stream, Timestamp};

use super::fleet_logs::FleetLogs;
use crate::Error;
use crate::budget::{Budgets, Pool, ReaderMemory};
use crate::fleet_map::FleetMap;
use crate::kinesis::{Api, Poller};
use crate::status::Warnings;

/// How far our clock may be from Kinesis's.
const CLOCK_SKEW: Duration = Duration::from_secs(300);

/// Whether more records can come.
#[derive(Clone, Debug)]
pub(crate) enum Phase {
    Running,
    /// There is no ingest, so readers stop at the log's end.
    Offline,
    Failed(Error),
    ShutDown,
}

#[derive(Debug)]
pub(crate) struct Source {
    pub log: Arc<Log>,
    pub stream: Arc<Stream>,
    /// `None` offline.
    pub api: Option<Arc<Api>>,
    /// The memory for Kinesis's replies while they are being received.
    replies: Pool,
    pub memory: Arc<ReaderMemory>,
    pub warnings: Arc<Warnings>,
    pub fleet_map: FleetMap,
    /// Set while a fleet's worker has a server.
    pub fleet_logs: parking_lot::Mutex<Option<Weak<dyn FleetLogs>>>,
    pub phase: parking_lot::Mutex<Phase>,
}

impl Source {
    pub fn new(log: Arc<Log>, api: Option<Arc<Api>>, budgets: &Budgets) -> Arc<Self> {
        let phase = if api.is_some() { Phase::Running } else { Phase::Offline };
        Arc::new(Self {
            stream: log.state(|state| Arc::new(state.stream.clone())),
            log,
            api,
            replies: budgets.refetch.pool(),
            memory: budgets.readers.clone(),
            warnings: Arc::default(),
            fleet_map: FleetMap::default(),
            fleet_logs: None.into(),
            phase: phase.into(),
        })
    }

    pub fn phase(&self) -> Phase {
        self.phase.lock().clone()
    }

    pub fn poller(&self, api: &Arc<Api>, shard: &ShardId) -> Poller {
        Poller::new(api.clone(), shard.clone(), self.replies.clone()).for_a_reader()
    }

    /// Whether Kinesis may have dropped a record that arrived then, allowing for the two clocks.
    pub fn may_have_expired(&self, arrival: Timestamp) -> bool {
        arrival + self.log.state(|state| state.retention) < Timestamp::now() + CLOCK_SKEW
    }
}
