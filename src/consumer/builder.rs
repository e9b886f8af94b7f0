//! A consumer's settings.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use aws_config::SdkConfig;
use fanlog_storage::fs::{Disk, FileSystem};

use super::Consumer;
use crate::aws::AwsSettings;
use crate::host::HostLimits;
use crate::kinesis::ConsumerRef;
use crate::kinesis::timing::Timing;
use crate::{Error, Host, Mode, Result};

const SUBSCRIPTION_LIFE: Duration = Duration::from_secs(300);

/// Where a new log starts in the stream. An existing log goes on from where it stopped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum StartFrom {
    /// The oldest record that Kinesis holds.
    #[default]
    TrimHorizon,
    /// The moment of the first start, which is stored before anything is read. What is put after
    /// it is read, however long the process is down.
    Latest,
    /// The records that arrived at this time or later.
    Time(SystemTime),
}

/// A consumer's settings for a fleet.
#[derive(Clone, Debug)]
pub(crate) struct Leases {
    pub table: Option<String>,
    /// These stand in for Kinesis's, except that the given configuration and certificates hold.
    pub aws: AwsSettings,
    pub time: Duration,
    pub kms_key: Option<String>,
}

impl Default for Leases {
    fn default() -> Self {
        Self {
            table: None,
            aws: AwsSettings::default(),
            time: Duration::from_secs(10),
            kms_key: None,
        }
    }
}

/// Starts a [`Consumer`]; see [`Consumer::builder`].
///
/// ```
/// # #[cfg(feature = "sim")]
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let kinesis = fanlog::sim::Simulator::builder().start().await?;
/// # kinesis.create_stream("orders", 1)?.put("user-7", "2 apples")?;
/// # let (config, dir) = (kinesis.sdk_config(), tempfile::tempdir()?);
/// use fanlog::{Consumer, StartFrom};
///
/// let consumer = Consumer::builder("orders", dir.path())
///     .aws_config(&config)
///     .start_from(StartFrom::Latest)
///     .max_disk(1 << 30)
///     .start()
///     .await?;
/// # Ok(()) }
/// # #[cfg(not(feature = "sim"))] fn main() {}
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct ConsumerBuilder {
    /// `None` takes the stream of the log that is there.
    pub(super) stream: Option<String>,
    pub(super) name: Option<String>,
    pub(super) data_dir: PathBuf,
    pub(crate) aws: AwsSettings,
    pub(crate) start_from: StartFrom,
    pub(crate) mode: Mode,
    pub(super) consumer: Option<ConsumerRef>,
    pub(crate) timing: Timing,
    pub(super) list_shards_every: Duration,
    pub(super) poll_interval: Option<Duration>,
    /// `None` has it make a host of its own, with `limits`.
    pub(super) host: Option<Host>,
    pub(crate) limits: HostLimits,
    pub(super) max_age: Option<Duration>,
    pub(super) lock_wait: Duration,
    pub(super) is_volume_encrypted: bool,
    pub(crate) leases: Leases,
    pub(super) file_system: Arc<dyn FileSystem>,
    allows_small_limits: bool,
}

impl Consumer {
    /// Sets up a consumer of `stream`, a name or an ARN, that keeps its log in `data_dir`.
    pub fn builder(stream: impl Into<String>, data_dir: impl Into<PathBuf>) -> ConsumerBuilder {
        ConsumerBuilder::new(Some(stream.into()), data_dir.into())
    }
}

impl ConsumerBuilder {
    pub(crate) fn new(stream: Option<String>, data_dir: PathBuf) -> Self {
        Self {
            stream,
            name: None,
            data_dir,
            aws: AwsSettings::default(),
            start_from: StartFrom::default(),
            mode: Mode::default(),
            consumer: None,
            timing: Timing::default(),
            list_shards_every: Duration::from_secs(60),
            poll_interval: None,
            host: None,
            limits: HostLimits::default(),
            max_age: None,
            lock_wait: Duration::from_secs(5),
            is_volume_encrypted: false,
            leases: Leases::default(),
            file_system: Arc::new(Disk),
            allows_small_limits: false,
        }
    }

    /// The credentials, region and endpoint, in place of those from the standard chain. Calls to
    /// Kinesis use fanlog's own HTTP client, retries and deadlines, whatever is set here.
    pub fn aws_config(mut self, config: &SdkConfig) -> Self {
        self.aws.config = Some(config.clone());
        self
    }

    /// The region, in place of the configured one. A stream's ARN wins over both.
    pub fn region(mut self, region: impl Into<String>) -> Self {
        self.aws.region = Some(region.into());
        self
    }

    /// Kinesis's URL, in place of the configured or the region's one.
    pub fn endpoint_url(mut self, url: impl Into<String>) -> Self {
        self.aws.endpoint_url = Some(url.into().into());
        self
    }

    /// The certificates to trust, in PEM form. The default is `AWS_CA_BUNDLE`, then
    /// `SSL_CERT_FILE`, then the system's.
    pub fn ca_bundle(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.aws.ca_pem = Some(pem.into());
        self
    }

    /// Where a new log starts. The default is the trim horizon.
    pub fn start_from(mut self, start_from: StartFrom) -> Self {
        self.start_from = start_from;
        self
    }

    /// How to read. The default is enhanced fan-out.
    pub fn mode(mut self, mode: Mode) -> Self {
        self.mode = mode;
        self
    }

    /// In polling mode, how often a shard is read at its tip; once a second by default. A shard that
    /// is behind is read up to five times a second, which is all that its pollers have together.
    pub fn poll_interval(mut self, interval: Duration) -> Self {
        self.poll_interval = Some(interval);
        self
    }

    /// The name of the Kinesis consumer, which is registered whenever it is missing. The default
    /// comes from the lease table's name, or else is made once and kept in the directory, so that
    /// two deployments never share one.
    pub fn consumer_name(mut self, name: impl Into<String>) -> Self {
        self.consumer = Some(ConsumerRef::Name(name.into()));
        self
    }

    /// A consumer that someone else has registered, in place of a name.
    pub fn consumer_arn(mut self, arn: impl Into<String>) -> Self {
        self.consumer = Some(ConsumerRef::Arn(arn.into()));
        self
    }

    /// The age at which a subscription is replaced, less up to a tenth for jitter. The default is
    /// 4 min 30 s; Kinesis ends one at 5 min.
    pub fn renew_after(mut self, age: Duration) -> Self {
        self.timing.renew_after = age;
        self
    }

    /// How long a subscription may be silent before it is replaced; 15 s by default. A call gets
    /// two thirds of this, and a subscription that has been paused for twice this is dropped.
    pub fn silence_timeout(mut self, timeout: Duration) -> Self {
        self.timing.silence_timeout = timeout;
        self
    }

    /// How long the service refuses to replace a subscription. Kinesis's is 5 s, the default, so
    /// this is for tests against a simulator. The delays between retries scale with it.
    pub fn takeover_window(mut self, window: Duration) -> Self {
        self.timing.takeover_window = window;
        self
    }

    /// How often shards are listed, in case a shard's end did not announce its children; 60 s by
    /// default.
    pub fn list_shards_every(mut self, interval: Duration) -> Self {
        self.list_shards_every = interval;
        self
    }

    /// Shares the host's limits on memory and disk with its other consumers, in place of
    /// [`max_memory`](Self::max_memory) and [`max_disk`](Self::max_disk).
    pub fn host(mut self, host: &Host) -> Self {
        self.host = Some(host.clone());
        self
    }

    /// What its host, its status, its metrics and its server's paths call the stream. The default is
    /// its name in Kinesis, which two streams of different regions or accounts can both have.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// The limit on records in memory, in bytes: those being received, queued for the disk, kept
    /// at the tip, and out in batches. The default is 256 MiB, and the least 64 MiB. No more than
    /// 2 GiB is used.
    ///
    /// glibc's allocator can keep much more resident than is in use. The `fanlog` binary uses
    /// jemalloc, and so should a program that has little memory to spare.
    pub fn max_memory(mut self, bytes: u64) -> Self {
        self.limits.max_memory = Some(bytes);
        self
    }

    /// The limit on the log's size, in bytes. The default is 10 GiB, and the least 32 MiB. The
    /// oldest records make way; unread ones only if a reader is waiting for more.
    pub fn max_disk(mut self, bytes: u64) -> Self {
        self.limits.max_disk = Some(bytes);
        self
    }

    /// Deletes records that have been in the log this long, once every cursor has read them. By
    /// default only [`max_disk`](Self::max_disk) deletes any.
    pub fn max_age(mut self, age: Duration) -> Self {
        self.max_age = Some(age);
        self
    }

    /// Says that the directory is on an encrypted volume. fanlog does not encrypt its log, so without
    /// this it makes no new one for a stream that KMS encrypts, and warns on one that exists.
    pub fn encrypted_volume(mut self, is_encrypted: bool) -> Self {
        self.is_volume_encrypted = is_encrypted;
        self
    }

    /// How long to wait for another process to release the directory; 5 s by default.
    pub fn lock_wait(mut self, wait: Duration) -> Self {
        self.lock_wait = wait;
        self
    }

    /// What the log is written through, for tests and benchmarks that slow the disk or stop it.
    #[doc(hidden)]
    pub fn file_system(mut self, file_system: Arc<dyn FileSystem>) -> Self {
        self.file_system = file_system;
        self
    }

    /// Lifts the floors under `max_memory` and `max_disk`, for tests that fill them many times.
    #[doc(hidden)]
    pub fn allow_small_limits(mut self) -> Self {
        self.allows_small_limits = true;
        self
    }

    /// The table to use, given the one that the directory is tied to.
    pub(super) fn table_for(&self, tied: Option<String>) -> Result<Option<String>> {
        let why = match (&self.leases.table, &tied) {
            (Some(given), Some(tied)) if given != tied => "name that table, or use a new directory",
            (None, Some(_)) if !cfg!(feature = "fleet") => "build with the feature `fleet`",
            (given, _) => return Ok(given.clone().or(tied)),
        };
        let (dir, tied) = (&self.data_dir, tied.unwrap_or_default());
        Err(Error::invalid(format_args!("{dir:?} belongs to lease table {tied}; {why}")))
    }

    pub(crate) fn poll_interval_in_effect(&self) -> Duration {
        self.poll_interval.unwrap_or(self.timing.takeover_window / 5)
    }

    pub(crate) fn check(&self) -> Result<()> {
        let Timing { renew_after, silence_timeout, takeover_window } = self.timing;
        let (tick, day) = (Duration::from_millis(10), Duration::from_secs(86_400));
        let ranges = [
            ("the takeover window", takeover_window, tick, Duration::from_secs(60)),
            (
                "renew-after",
                renew_after,
                takeover_window,
                SUBSCRIPTION_LIFE - Duration::from_secs(5),
            ),
            ("silence-timeout", silence_timeout, tick, SUBSCRIPTION_LIFE),
            ("list-shards-every", self.list_shards_every, tick, day),
            ("poll-interval", self.poll_interval.unwrap_or(tick), tick, silence_timeout),
            ("lease-time", self.leases.time, Duration::from_secs(1), Duration::from_secs(600)),
            ("max-age", self.max_age.unwrap_or(day), tick, day * 36_525),
        ];
        for (name, value, least, most) in ranges {
            if !(least..=most).contains(&value) {
                let [value, least, most] = [value, least, most].map(crate::text::duration);
                let message = format_args!("{name} is {value}; it must be from {least} to {most}");
                return Err(Error::invalid(message));
            }
        }
        self.name.as_deref().map(crate::kinesis::check_own_name).transpose()?;
        if self.host.is_some() && self.limits != HostLimits::default() {
            return Err(Error::invalid(
                "a consumer on a host has no limits of its own; set max_memory and max_disk on the host",
            ));
        }
        if !self.allows_small_limits {
            self.limits.check()?;
        }
        if self.data_dir.as_os_str().is_empty() {
            return Err(Error::invalid("the data directory's path is empty"));
        }
        self.consumer.as_ref().map_or(Ok(()), ConsumerRef::check)
    }
}
