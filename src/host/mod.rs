//! What the consumers of one process share.
//!
//! 1. Every consumer is on a host. One that is given none makes its own.
//! 2. Processors of one name on a host's streams are one processor, with one limit on its rate.

mod limits;
mod places;
pub(crate) mod reload;

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Weak};

use fanlog_storage::{CursorName, Directory, Options};
pub(crate) use limits::HostLimits;
use parking_lot::Mutex;
pub(crate) use places::{Expected, HostedStream, Membership};
use places::{Places, SHARE_EVERY};
use reload::Reloads;

use crate::budget::{Budgets, MIN_DISK};
use crate::processor::SharedPace;
use crate::{Configuration, Result, Status, Trouble};

/// A log needs room for the segment that it writes, a spare, and old ones to delete.
const MIN_SEGMENTS: u64 = 4;
/// A host that is made to be shared has segments that suit this many streams.
const USUAL_STREAMS: usize = 32;

/// One limit on memory and one on disk, for the [consumers](crate::Consumer) of several streams.
///
/// Each stream has a floor under its part of the memory and of the disk, and borrows what the others
/// are not using. So a stream that is stuck starves no other. The logs sync more rarely the more
/// there are, down to every 2 s, so that together they cost the disk about what one does.
///
/// [Processors](crate::Consumer::processor) of one name share their
/// [`max_records_per_second`](crate::processor::ProcessorBuilder::max_records_per_second).
///
/// ```
/// # #[cfg(feature = "sim")]
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let kinesis = fanlog::sim::Simulator::builder().start().await?;
/// # kinesis.create_stream("orders", 1)?;
/// # kinesis.create_stream("clicks", 1)?;
/// # let (config, dir) = (kinesis.sdk_config(), tempfile::tempdir()?);
/// use fanlog::{Consumer, Host};
///
/// let host = Host::builder().max_memory(512 << 20).max_disk(1 << 30).build()?;
/// let mut consumers = Vec::new();
/// for stream in ["orders", "clicks"] {
///     let consumer = Consumer::builder(stream, dir.path().join(stream)).aws_config(&config);
///     consumers.push(consumer.host(&host).start().await?);
/// }
/// assert_eq!(host.status().len(), 2);
/// # Ok(()) }
/// # #[cfg(not(feature = "sim"))] fn main() {}
/// ```
#[derive(Clone, Debug)]
pub struct Host(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    places: Arc<Places>,
    is_shared: bool,
    /// It is fixed for a log's life, so it must suit the least that a log's limit may become.
    segment_size: u64,
    paces: Mutex<HashMap<CursorName, Weak<SharedPace>>>,
    /// Only `fanlog run` sets these two.
    configuration: Mutex<Option<Configuration>>,
    reloads: Reloads,
}

impl Host {
    /// Sets a host up.
    pub fn builder() -> HostBuilder {
        HostBuilder::default()
    }

    /// Segments are sized for so many `streams`, and four times as many can join.
    pub(crate) fn new(limits: HostLimits, streams: usize) -> Self {
        let budgets = limits.budgets();
        let options = Options { max_disk: budgets.max_disk / streams as u64, ..Options::default() };
        let segment_size = options.segment_size();
        Self(Arc::new(Shared {
            places: Places::new(budgets, MIN_DISK.max(MIN_SEGMENTS * segment_size)),
            is_shared: streams > 1,
            segment_size,
            paces: Mutex::default(),
            configuration: Mutex::default(),
            reloads: Reloads::default(),
        }))
    }

    /// Whether it was made for several streams.
    pub(crate) fn is_shared(&self) -> bool {
        self.0.is_shared
    }

    /// Each running stream's [status](crate::Consumer::status), in the order of their names.
    pub fn status(&self) -> Vec<Status> {
        self.0.places.running().iter().map(|stream| stream.status()).collect()
    }

    /// How many shards of all its streams have not ended.
    pub(crate) fn unended_shards(&self) -> usize {
        let count =
            |state: &fanlog_storage::State| state.shards.values().filter(|it| !it.ended).count();
        self.0.places.running().iter().map(|stream| stream.log().state(count)).sum()
    }

    pub(crate) fn budgets(&self) -> &Budgets {
        &self.0.places.budgets
    }

    pub(crate) fn reloads(&self) -> &Reloads {
        &self.0.reloads
    }

    pub(crate) fn configuration(&self) -> Option<Configuration> {
        self.0.configuration.lock().clone()
    }

    pub(crate) fn set_configuration(&self, configuration: Configuration) {
        *self.0.configuration.lock() = Some(configuration);
    }

    /// What the processors of this name keep to their limit with.
    pub(crate) fn pace_of(&self, processor: &CursorName) -> Arc<SharedPace> {
        let mut paces = self.0.paces.lock();
        paces.retain(|_, pace| pace.strong_count() > 0);
        let pace = paces.get(processor).and_then(Weak::upgrade).unwrap_or_default();
        paces.insert(processor.clone(), Arc::downgrade(&pace));
        pace
    }

    /// The limits and the size of segments that the log in `dir` is to be opened with. It keeps the
    /// room that it had borrowed, unless the others need that. This blocks.
    pub(crate) fn log_options(&self, name: Option<&str>, dir: &Path) -> Result<Options> {
        let limits = self.0.places.limits_for(name, Directory::size_of(dir, Options::default()))?;
        let options = Options { segment_size: Some(self.0.segment_size), ..Options::default() };
        Ok(options.with_limits(limits))
    }

    /// Fails unless the disk has room for so many streams.
    pub(crate) fn check_room(&self, streams: usize) -> Result<()> {
        self.0.places.check_room(streams)
    }

    /// Takes a stream's name, until the result is dropped.
    pub(crate) fn admit(&self, name: &str) -> Result<Membership> {
        self.0.places.admit(name)
    }

    /// Keeps a part of the limits for the stream in `dir`, whether or not it is running.
    pub(crate) fn expect(&self, name: &str, dir: Option<&Path>) -> Expected {
        self.0.places.expect(name, dir.map_or(0, |it| Directory::size_of(it, Options::default())))
    }

    /// Each stream that is expected, with why it is not running if it has failed.
    pub(crate) fn expected(&self) -> Vec<(String, Option<Trouble>)> {
        self.0.places.expected()
    }

    /// Has the logs' limits follow their sizes. Each consumer runs this.
    pub(crate) async fn keep_sharing_disk(self) {
        loop {
            tokio::time::sleep(SHARE_EVERY).await;
            self.0.places.share_if_due();
        }
    }
}

/// Makes a [`Host`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct HostBuilder(HostLimits);

impl HostBuilder {
    /// As a consumer's [`max_memory`](crate::ConsumerBuilder::max_memory), for all streams together.
    pub fn max_memory(mut self, bytes: u64) -> Self {
        self.0.max_memory = Some(bytes);
        self
    }

    /// As a consumer's [`max_disk`](crate::ConsumerBuilder::max_disk), for all streams together.
    /// Each stream needs 32 MiB of it.
    pub fn max_disk(mut self, bytes: u64) -> Self {
        self.0.max_disk = Some(bytes);
        self
    }

    /// Makes the host.
    ///
    /// # Errors
    ///
    /// A limit is too small.
    pub fn build(self) -> Result<Host> {
        self.0.check()?;
        Ok(Host::new(self.0, USUAL_STREAMS))
    }
}
