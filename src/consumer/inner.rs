//! What a consumer's handles and tasks share.

use std::sync::Arc;
use std::time::Duration;

use fanlog_storage::Log;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::arrivals::Arrivals;
use super::clients::Clients;
use super::reads::Reads;
use crate::cursor::Registry;
use crate::host::Membership;
use crate::ingest::Ingest;
use crate::processor::Processors;
use crate::{Host, Result};

/// How long a shutdown waits for batches that are out.
pub(super) const SHUTDOWN_GRACE: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub(super) struct Inner {
    pub host: Host,
    /// It is given up when the log is closed, so that the stream can be started again.
    pub membership: Mutex<Option<Membership>>,
    pub log: Arc<Log>,
    pub registry: Arc<Registry>,
    pub online: Option<Online>,
    pub processors: Arc<Processors>,
    pub arrivals: Arrivals,
    pub clients: Arc<Clients>,
    pub reads: Arc<Reads>,
    pub stop: CancellationToken,
}

#[derive(Debug)]
pub(super) struct Online {
    pub ingest: Arc<Ingest>,
    /// How ingest ended, once it has.
    pub outcome: Outcome,
    /// How its part in a fleet ended.
    pub left: Outcome,
    #[cfg(feature = "fleet")]
    pub fleet: std::sync::Weak<crate::fleet::Fleet>,
}

pub(super) type Outcome = watch::Receiver<Option<Result<()>>>;

/// Returns `Ok` if the task was never spawned, as for a consumer that is in no fleet.
pub(super) async fn ended(mut outcome: Outcome) -> Result<()> {
    let outcome = outcome.wait_for(Option::is_some).await.map(|outcome| outcome.clone());
    outcome.ok().flatten().unwrap_or(Ok(()))
}

impl Inner {
    pub fn new(
        host: Host,
        registry: Arc<Registry>,
        processors: Arc<Processors>,
        online: Option<Online>,
        stop: CancellationToken,
    ) -> Self {
        Self {
            host,
            membership: Mutex::default(),
            log: registry.log().clone(),
            reads: Reads::new(registry.log().name()).into(),
            registry,
            online,
            processors,
            arrivals: Arrivals::default(),
            clients: Arc::default(),
            stop,
        }
    }

    /// Runs `work` until it ends or the consumer stops.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        let work = self.stop.clone().run_until_cancelled_owned(work);
        tokio::spawn(work.instrument(self.log.span().clone()));
    }

    /// Syncs and closes the log, and leaves the host. This blocks.
    pub fn close(&self) -> Result<()> {
        let closed = self.log.close();
        let membership = self.membership.lock().take();
        drop(membership);
        Ok(closed?)
    }
}
