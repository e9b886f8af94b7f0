//! A processor's rules.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::{DeadLetter, Failure, Processor, Running};
use crate::decode::MAX_DECODED;
use crate::{Consumer, CursorBuilder, Decode, Error, Result};

/// A shard that is stuck keeps one lease beyond its share of memory, so leases are small.
const LEASE_BYTES: usize = 256 << 10;
const LEASE_RECORDS: usize = 2000;

/// What happens to records that have had their last attempt, or that do not decode.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum OnExhausted {
    /// Their shard waits, and status says so, until one is
    /// [set aside](super::DeadLetters::set_aside) or the processor is started again.
    #[default]
    Stop,
    /// They are kept as [dead letters](super::DeadLetters), and the shard goes on.
    DeadLetter,
    /// They are logged and counted, and the shard goes on.
    Skip,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Rules {
    pub max_batch_records: usize,
    pub max_batch_bytes: usize,
    pub batch_window: Duration,
    pub timeout: Duration,
    pub first_backoff: Duration,
    pub max_backoff: Duration,
    pub max_attempts: Option<u32>,
    pub max_record_age: Option<Duration>,
    pub bisect: bool,
    pub on_exhausted: OnExhausted,
    pub parallelism: usize,
    pub max_records_per_second: Option<u32>,
    pub decode: Option<Decode>,
    pub max_decoded_bytes: usize,
    pub max_dead_letter_bytes: u64,
    pub shutdown_grace: Duration,
    /// How many calls, or handlers that checkpoint, there may be at once.
    pub max_slots: Option<usize>,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            max_batch_records: 100,
            max_batch_bytes: 4 << 20,
            batch_window: Duration::ZERO,
            timeout: Duration::from_secs(60),
            first_backoff: Duration::from_millis(100),
            max_backoff: Duration::from_secs(30),
            max_attempts: None,
            max_record_age: None,
            bisect: false,
            on_exhausted: OnExhausted::default(),
            parallelism: 1,
            max_records_per_second: None,
            decode: None,
            max_decoded_bytes: MAX_DECODED,
            max_dead_letter_bytes: 1 << 30,
            shutdown_grace: Duration::from_secs(10),
            max_slots: None,
        }
    }
}

impl Rules {
    /// Gives the setting that is wrong, and why. `forwards` says that dead letters are forwarded.
    pub fn check(&self, forwards: bool) -> Result<(), (&'static str, &'static str)> {
        let is_sane = |span: Duration| !span.is_zero() && span <= Duration::from_secs(86_400);
        let sane = "must be over 0 and at most 1 day";
        let can_exhaust =
            self.max_attempts.is_some() || self.max_record_age.is_some() || self.decode.is_some();
        let checks = [
            (
                "max_batch_records",
                (1..=10_000).contains(&self.max_batch_records),
                "must be from 1 to 10000",
            ),
            ("max_batch_bytes", self.max_batch_bytes > 0, "must be over 0"),
            ("batch_window", self.batch_window <= Duration::from_secs(300), "must be at most 5m"),
            ("timeout", is_sane(self.timeout), sane),
            ("first_backoff", is_sane(self.first_backoff), sane),
            ("max_backoff", is_sane(self.max_backoff), sane),
            (
                "max_backoff",
                self.max_backoff >= self.first_backoff,
                "must be at least first_backoff",
            ),
            ("shutdown_grace", is_sane(self.shutdown_grace), sane),
            (
                "max_attempts",
                self.max_attempts != Some(0),
                "must be at least 1; leave it out for no limit",
            ),
            ("parallelism", (1..=256).contains(&self.parallelism), "must be from 1 to 256"),
            (
                "max_records_per_second",
                self.max_records_per_second != Some(0),
                "must be at least 1; leave it out for no limit",
            ),
            (
                "max_decoded_bytes",
                (1..=1 << 30).contains(&self.max_decoded_bytes),
                "must be from 1 byte to 1 GiB",
            ),
            (
                "on_exhausted",
                can_exhaust || self.on_exhausted == OnExhausted::Stop,
                "would never apply, because retries have no end; set max_attempts or max_record_age",
            ),
            (
                "on_exhausted",
                !forwards || self.on_exhausted == OnExhausted::DeadLetter,
                "must be dead-letter for dead letters to be forwarded",
            ),
        ];
        checks
            .into_iter()
            .try_for_each(|(name, holds, why)| if holds { Ok(()) } else { Err((name, why)) })
    }

    /// The delay after the `failures`th failure in a row, with jitter.
    pub(super) fn backoff(&self, failures: u32) -> Duration {
        let delay = self.first_backoff.saturating_mul(1 << failures.saturating_sub(1).min(30));
        delay.min(self.max_backoff).mul_f64(0.5 + fastrand::f64() / 2.0)
    }
}

pub(super) type Forward =
    Arc<dyn Fn(DeadLetter) -> BoxFuture<'static, Result<(), Failure>> + Send + Sync>;

/// Opens a [`Processor`]; see [`Consumer::processor`].
#[must_use]
pub struct ProcessorBuilder {
    consumer: Consumer,
    cursor: CursorBuilder,
    pub(crate) rules: Rules,
    forward: Option<Forward>,
}

impl Consumer {
    /// Sets up a [processor](crate::processor) on the cursor called `name`.
    pub fn processor(&self, name: impl Into<String>) -> ProcessorBuilder {
        ProcessorBuilder {
            consumer: self.clone(),
            cursor: self.cursor(name),
            rules: Rules::default(),
            forward: None,
        }
    }
}

impl ProcessorBuilder {
    /// Sets the cursor's own options. Its batch sizes have no effect here.
    pub fn cursor(mut self, configure: impl FnOnce(CursorBuilder) -> CursorBuilder) -> Self {
        self.cursor = configure(self.cursor);
        self
    }

    /// The most records in a call; 100 by default, and at most 10,000.
    pub fn max_batch_records(mut self, records: usize) -> Self {
        self.rules.max_batch_records = records;
        self
    }

    /// The most bytes of data in a call, unless it is one record; 4 MiB by default.
    pub fn max_batch_bytes(mut self, bytes: usize) -> Self {
        self.rules.max_batch_bytes = bytes;
        self
    }

    /// How long a record may wait for a call to fill; by default not at all, and at most 5 min.
    pub fn batch_window(mut self, window: Duration) -> Self {
        self.rules.batch_window = window;
        self
    }

    /// How long a call may take; 60 s by default.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.rules.timeout = timeout;
        self
    }

    /// The delay before the first retry; 100 ms by default. It then doubles each time, and is less
    /// up to half for jitter.
    pub fn first_backoff(mut self, delay: Duration) -> Self {
        self.rules.first_backoff = delay;
        self
    }

    /// The longest delay before a retry; 30 s by default.
    pub fn max_backoff(mut self, delay: Duration) -> Self {
        self.rules.max_backoff = delay;
        self
    }

    /// How often the same records are tried, the first time included. By default there is no end.
    pub fn max_attempts(mut self, attempts: u32) -> Self {
        self.rules.max_attempts = Some(attempts);
        self
    }

    /// Records that fail are not tried again once they are this old, counted from their arrival in
    /// Kinesis. However old it is, every record is tried once.
    pub fn max_record_age(mut self, age: Duration) -> Self {
        self.rules.max_record_age = Some(age);
        self
    }

    /// Splits a call that fails in two, again and again, until the bad record is alone. The splits
    /// cost no attempts.
    pub fn bisect(mut self, bisect: bool) -> Self {
        self.rules.bisect = bisect;
        self
    }

    /// What happens after the last attempt. The default is to stop that shard.
    pub fn on_exhausted(mut self, on_exhausted: OnExhausted) -> Self {
        self.rules.on_exhausted = on_exhausted;
        self
    }

    /// How many calls a shard makes at once; 1 by default, and at most 256. Each partition key
    /// stays in order.
    pub fn parallelism(mut self, lanes: usize) -> Self {
        self.rules.parallelism = lanes;
        self
    }

    /// The most records that the handler gets a second, over all shards and with retries and
    /// redrives counted. A call then has at most that many. By default there is no limit;
    /// [`Consumer::limit_processor`] changes it while the processor runs.
    pub fn max_records_per_second(mut self, records: u32) -> Self {
        self.rules.max_records_per_second = Some(records);
        self
    }

    /// Decodes each record's data. One that does not decode is exhausted at once, and alone.
    pub fn decode(mut self, decode: Decode) -> Self {
        self.rules.decode = Some(decode);
        self
    }

    /// The most that one record may decode to; 16 MiB by default.
    pub fn max_decoded_bytes(mut self, bytes: usize) -> Self {
        self.rules.max_decoded_bytes = bytes;
        self
    }

    /// The disk that dead letters may take; 1 GiB by default. At this limit the shard waits.
    pub fn max_dead_letter_bytes(mut self, bytes: u64) -> Self {
        self.rules.max_dead_letter_bytes = bytes;
        self
    }

    /// Also hands each dead letter to `forward`, again and again until that succeeds, before the
    /// cursor passes it. This is for machines whose disk is temporary.
    pub fn forward_dead_letters<Done>(
        mut self,
        forward: impl Fn(DeadLetter) -> Done + Send + Sync + 'static,
    ) -> Self
    where
        Done: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        self.forward = Some(Arc::new(move |letter| forward(letter).boxed()));
        self
    }

    /// How long calls in progress may go on after a shutdown begins; 10 s by default.
    pub fn shutdown_grace(mut self, grace: Duration) -> Self {
        self.rules.shutdown_grace = grace;
        self
    }

    /// Opens the cursor.
    ///
    /// # Errors
    ///
    /// A setting is out of range or can have no effect, or the cursor cannot be
    /// [opened](CursorBuilder::open).
    pub async fn open(self) -> Result<Processor> {
        let Self { consumer, cursor, rules, forward } = self;
        rules
            .check(forward.is_some())
            .map_err(|(name, why)| Error::invalid(format_args!("{name} {why}")))?;
        let cursor = cursor.max_batch_records(LEASE_RECORDS).max_batch_bytes(LEASE_BYTES);
        let cursor = cursor.leasing().open().await?;
        let letters = consumer.dead_letters(cursor.name())?;
        let running = Arc::new(Running::new(letters, rules, forward));
        Ok(Processor { consumer, cursor, running })
    }
}

impl fmt::Debug for ProcessorBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ProcessorBuilder").field("rules", &self.rules).finish_non_exhaustive()
    }
}
