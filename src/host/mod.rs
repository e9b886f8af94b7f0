//! What the consumers of one process share.
//!
//! 1. Every consumer is on a host. One that is given none makes its own.
//! 2. A host has one stream of each name.
//! 3. Whenever a stream comes or goes, every log gets its new part of the limits.

mod limits;
pub(crate) mod reload;

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::{Arc, Weak};

use fanlog_storage::{Log, Options};
pub(crate) use limits::HostLimits;
use parking_lot::Mutex;
use reload::Reloads;

use crate::budget::{Budgets, MIN_DISK};
use crate::{Configuration, Error, ErrorKind, Result, Status};

/// A log needs room for the segment that it writes, a spare, and old ones to delete.
const MIN_SEGMENTS: u64 = 4;
/// A host that is made to be shared has segments that suit this many streams.
const USUAL_STREAMS: usize = 32;

/// One limit on memory and one on disk, for the [consumers](crate::Consumer) of several streams.
///
/// Each stream has a floor under its part of the memory, and borrows what the others are not using.
/// So a stream that is stuck starves no other. The disk is split evenly.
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
    budgets: Budgets,
    /// It is fixed for a log's life, so it must suit the least that a log's limit may become.
    segment_size: u64,
    streams: Mutex<BTreeMap<String, Slot>>,
    /// Only `fanlog run` sets these two.
    configuration: Mutex<Option<Configuration>>,
    reloads: Reloads,
}

/// It is empty while the stream's consumer is starting.
type Slot = Option<Weak<dyn HostedStream>>;

/// A consumer, as its host sees it.
pub(crate) trait HostedStream: Debug + Send + Sync {
    fn log(&self) -> &Log;

    fn status(&self) -> Status;
}

impl Host {
    /// Sets a host up.
    pub fn builder() -> HostBuilder {
        HostBuilder::default()
    }

    /// Segments are sized for so many `streams`, and four times as
    /// many can join.
    pub(crate) fn new(limits: HostLimits, streams: usize) -> Self {
        let budgets = limits.budgets();
        let options =
            Options { max_disk: budgets.for_each_log(streams).max_disk, ..Options::default() };
        Self(Arc::new(Shared {
            budgets,
            segment_size: options.segment_size(),
            streams: Mutex::default(),
            configuration: Mutex::default(),
            reloads: Reloads::default(),
        }))
    }

    /// Each stream's [status](crate::Consumer::status), in the order of their names.
    pub fn status(&self) -> Vec<Status> {
        let streams = Vec::from_iter(self.0.streams.lock().values().flatten().cloned());
        streams.iter().filter_map(Weak::upgrade).map(|stream| stream.status()).collect()
    }

    pub(crate) fn budgets(&self) -> &Budgets {
        &self.0.budgets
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

    /// The limits and the size of segments that one more log is to be opened with.
    pub(crate) fn log_options(&self) -> Result<Options> {
        let streams = self.0.streams.lock().len() + 1;
        let limits = self.0.budgets.for_each_log(streams);
        let least = MIN_DISK.max(MIN_SEGMENTS * self.0.segment_size);
        if streams > 1 && limits.max_disk < least {
            return Err(Error::invalid(format_args!(
                "the host's max_disk is too small for {streams} streams, which need {} MiB each",
                least >> 20
            )));
        }
        Ok(Options {
            max_disk: limits.max_disk,
            tip_size: limits.tip_size,
            segment_size: Some(self.0.segment_size),
            ..Options::default()
        })
    }

    /// Takes a stream's name, until the result is dropped.
    pub(crate) fn admit(&self, name: &str) -> Result<Membership> {
        let mut streams = self.0.streams.lock();
        if streams.contains_key(name) {
            let message =
                format_args!("the host has a stream called {name} already; use another host");
            return Err(Error::new(ErrorKind::InUse, message));
        }
        streams.insert(name.into(), None);
        Ok(Membership { host: self.clone(), name: name.into() })
    }

    /// Makes a change to the streams, and gives each log its part.
    fn change_streams(&self, change: impl FnOnce(&mut BTreeMap<String, Slot>)) {
        // If this has the last handle on a stream, dropping it comes back here, so it outlives the lock.
        let hosted;
        let mut streams = self.0.streams.lock();
        change(&mut streams);
        hosted = Vec::from_iter(streams.values().flatten().filter_map(Weak::upgrade));
        let limits = self.0.budgets.for_each_log(hosted.len());
        hosted.iter().for_each(|stream| stream.log().set_limits(limits));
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

/// A stream's place on its host.
#[derive(Debug)]
pub(crate) struct Membership {
    host: Host,
    name: String,
}

impl Membership {
    /// The stream has started.
    pub fn attach(&self, stream: Weak<dyn HostedStream>) {
        self.host.change_streams(|streams| drop(streams.insert(self.name.clone(), Some(stream))));
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.host.change_streams(|streams| drop(streams.remove(&self.name)));
    }
}
