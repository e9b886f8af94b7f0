//! The handle that ties the log, ingest and cursors together, and owns their tasks.

mod arrivals;
mod builder;
pub(crate) mod clients;
mod cursors;
pub(crate) mod encryption;
mod inner;
#[cfg(feature = "fleet")]
mod leases;
mod placement;
mod processors;
#[cfg_attr(not(feature = "server"), allow(dead_code))]
pub(crate) mod reads;
#[cfg(feature = "server")]
mod reload;
mod report;
mod risks;
#[cfg(feature = "fleet")]
mod sharing;
mod start;

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use builder::{ConsumerBuilder, StartFrom};
use fanlog_storage::{Directory, Log, Options, Stream};
use inner::{Inner, SHUTDOWN_GRACE, ended};
#[cfg(feature = "cli")]
pub(crate) use start::Launch;
use tokio_util::sync::CancellationToken;

use crate::backoff::Backoff;
use crate::budget::MIN_MEMORY;
use crate::cursor::Registry;
use crate::error::blocking;
use crate::host::HostLimits;
use crate::processor::{DeadLetterStore, Processors};
use crate::reader::{Phase, Source};
use crate::{Error, ErrorKind, Host, Result, Status};

/// Reads one Kinesis stream into one directory, and opens cursors on it.
///
/// Clones share the consumer. It runs until [`shutdown`](Self::shutdown), or until the last clone
/// and the last cursor are dropped, which blocks for a moment to sync the log.
///
/// ```
/// # #[cfg(feature = "sim")]
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let kinesis = fanlog::sim::Simulator::builder().start().await?;
/// # kinesis.create_stream("orders", 1)?.put("user-7", "2 apples")?;
/// # let (config, dir) = (kinesis.sdk_config(), tempfile::tempdir()?);
/// use fanlog::Consumer;
///
/// let consumer = Consumer::builder("orders", dir.path()).aws_config(&config).start().await?;
/// let mut billing = consumer.cursor("billing").open().await?;
/// if let Some(batch) = billing.recv().await? {
///     assert_eq!(batch.get(0).map(|record| record.data()), Some(&b"2 apples"[..]));
///     batch.ack();
/// }
/// consumer.shutdown().await?;
/// # Ok(()) }
/// # #[cfg(not(feature = "sim"))] fn main() {}
/// ```
#[derive(Clone, Debug)]
pub struct Consumer(Arc<Owner>);

/// Stops the consumer when it is dropped, though a task may still be looking at it.
#[derive(Debug)]
struct Owner(Arc<Inner>);

impl Consumer {
    /// Opens an existing log without Kinesis or the network. Its cursors stop at the log's end.
    ///
    /// # Errors
    ///
    /// The directory holds no log, is in use, is damaged or is of a newer format.
    pub async fn open_offline(data_dir: impl Into<PathBuf>) -> Result<Self> {
        let open = |path: &Path, options| Directory::lock(path, options)?.open();
        Self::offline(data_dir.into(), open).await
    }

    /// Like [`Self::open_offline`], for looking only. The directory stays free for others.
    pub(crate) async fn inspect(data_dir: &Path) -> Result<Self> {
        Self::offline(data_dir.into(), Log::inspect).await
    }

    async fn offline(
        data_dir: PathBuf,
        open: fn(&Path, Options) -> fanlog_storage::Result<Log>,
    ) -> Result<Self> {
        // The limit that the log was written under is not known here, so none is enforced.
        let options = Options { max_disk: u64::MAX, ..Options::default() };
        let path = data_dir.clone();
        let log = Arc::new(blocking(move || Ok(open(&path, options)?)).await?);
        let host = Host::new(HostLimits { max_memory: Some(MIN_MEMORY), max_disk: None }, 1);
        let registry = Registry::new(Source::new(log.clone(), None, host.budgets()));
        if let Some(table) = log.state(|state| state.lease_table.clone()) {
            let message = format_args!(
                "this directory's cursors are kept in the lease table {table}; start `fanlog run` \
                 to use them"
            );
            registry.set_store(Err(Error::new(ErrorKind::Unavailable, message)));
        } else {
            registry.store_in(&data_dir).await?;
        }
        let dead_letters = DeadLetterStore { data_dir, table: None };
        let processors = Processors::new(registry.clone(), dead_letters);
        Ok(Inner::new(host, registry, processors, None, CancellationToken::new()).into())
    }

    /// The stream's [name](ConsumerBuilder::name).
    pub fn name(&self) -> &str {
        self.0.log.name()
    }

    /// The directory that holds the log.
    pub fn data_dir(&self) -> &Path {
        &self.0.processors.dead_letters.data_dir
    }

    /// Accepts the loss that a [`Gap`](crate::Gap) stands for, so that every cursor may pass it.
    ///
    /// # Errors
    ///
    /// There is no such gap, or the log has failed.
    pub async fn accept_gap(&self, id: u64) -> Result<()> {
        if !self.0.log.accept_gap(id)? {
            let message = format_args!("there is no gap {id}; `fanlog gaps list` shows them");
            return Err(Error::new(ErrorKind::NotFound, message));
        }
        tracing::info!(id, "accepted a gap");
        Ok(self.0.log.sync_state().await?)
    }

    /// The state of the log, the shards and the cursors. This asks nothing of Kinesis or the disk.
    pub fn status(&self) -> Status {
        report::status(&self.0, arrivals::Reach::Memory)
    }

    /// Like [`status`](Self::status), but reads the disk where a cursor's lag in time needs it.
    pub async fn full_status(&self) -> Status {
        let inner = self.0.0.clone();
        let status = blocking(move || Ok(report::status(&inner, arrivals::Reach::Disk))).await;
        status.unwrap_or_else(|_| self.status())
    }

    /// Waits until the consumer is shut down, or ingest has failed for good.
    ///
    /// # Errors
    ///
    /// The stream or the given consumer was deleted, the stream was created again, or the log has
    /// failed. Every other failure is retried, and shows in [`status`](Self::status).
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses nothing.
    pub async fn stopped(&self) -> Result<()> {
        let Some(online) = &self.0.online else {
            self.0.stop.cancelled().await;
            return Ok(());
        };
        ended(online.outcome.clone()).await
    }

    /// Stops ingest, ends every cursor's `recv`, waits up to 5 s for batches that are out and
    /// gives processors their grace, syncs all that was received and acknowledged, and unlocks the
    /// directory. A worker of a fleet hands each shard over with its last checkpoints.
    ///
    /// The consumer stays registered with Kinesis, ready for the next start.
    ///
    /// # Errors
    ///
    /// The log has failed or the lease table is out of reach, so the last acknowledgements may not
    /// be stored.
    pub async fn shutdown(&self) -> Result<()> {
        self.stop_tasks().await;
        let drained = tokio::time::timeout(SHUTDOWN_GRACE, self.0.registry.table.drained());
        let (_, (), left) = tokio::join!(drained, self.0.processors.stopped(), self.left());
        let inner = self.0.0.clone();
        blocking(move || inner.close()).await.and(left)
    }

    /// A worker of a fleet hears of other workers' new shards only at its next listing.
    pub(crate) async fn learn_shards(&self) {
        if let Some(online) = self.0.online.as_ref().filter(|_| self.lease_table().is_some()) {
            online.ingest.rediscover().await;
        }
    }

    async fn left(&self) -> Result<()> {
        match &self.0.online {
            Some(online) => ended(online.left.clone()).await,
            None => Ok(()),
        }
    }

    async fn stop_tasks(&self) {
        self.0.registry.set_phase(Phase::ShutDown);
        self.0.stop.cancel();
        // Why ingest stopped is for `stopped` and the cursors to tell.
        let _ = self.stopped().await;
    }

    /// Waits until Kinesis has the stream that the log holds, asking less and less often.
    pub(crate) async fn until_stream_exists(&self, backoff: Backoff) {
        let Some(api) = &self.0.registry.source.api else { return };
        for attempt in 1.. {
            if api.describe().await.is_ok_and(|stream| stream.check(self.stream()).is_ok()) {
                return;
            }
            tokio::time::sleep(backoff.jittered(attempt)).await;
        }
    }

    /// It names the stream in the log, if the process can have several.
    pub(crate) fn span(&self) -> &tracing::Span {
        self.0.log.span()
    }

    pub(crate) fn host(&self) -> &Host {
        &self.0.host
    }

    pub(crate) fn stream(&self) -> &Stream {
        &self.0.registry.source.stream
    }

    /// The table that the directory is tied to.
    pub(crate) fn lease_table(&self) -> Option<String> {
        self.0.log.state(|state| state.lease_table.clone())
    }

    pub(crate) fn registry(&self) -> &Arc<Registry> {
        &self.0.registry
    }

    pub(crate) fn processors(&self) -> &Processors {
        &self.0.processors
    }

    pub(crate) fn clients(&self) -> &Arc<clients::Clients> {
        &self.0.clients
    }

    pub(crate) fn reads(&self) -> &Arc<reads::Reads> {
        &self.0.reads
    }
}

impl From<Inner> for Consumer {
    fn from(inner: Inner) -> Self {
        Self(Arc::new(Owner(Arc::new(inner))))
    }
}

impl Deref for Owner {
    type Target = Arc<Inner>;

    fn deref(&self) -> &Arc<Inner> {
        &self.0
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.stop.cancel();
        // The writer has logged any failure.
        let _ = self.close();
    }
}
