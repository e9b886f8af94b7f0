//! Choosing how a simulator behaves.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use super::clock::bounded;
use super::options::Options;
use super::{Continuation, EarlyRepeat, Simulator, Takeover, TrimmedStart};

/// Settings for a [`Simulator`], from [`Simulator::builder`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct SimulatorBuilder {
    options: Options,
}

impl SimulatorBuilder {
    /// The address to listen on; 127.0.0.1 by default. Anything but loopback is refused.
    pub fn address(mut self, address: IpAddr) -> Self {
        self.options.address = address;
        self
    }

    /// The port to listen on. The default, 0, picks a free one.
    pub fn port(mut self, port: u16) -> Self {
        self.options.port = port;
        self
    }

    /// Serves TLS under a new authority, which [`Simulator::ca_pem`] returns. Off by default.
    pub fn tls(mut self, on: bool) -> Self {
        self.options.tls = on;
        self
    }

    /// Whether HTTP/2 is spoken beside HTTP/1.1. On by default.
    pub fn http2(mut self, on: bool) -> Self {
        self.options.http2 = on;
        self
    }

    /// Whether `SubscribeToShard` works over HTTP/1.1. On by default.
    pub fn subscribe_over_http1(mut self, on: bool) -> Self {
        self.options.subscribe_over_http1 = on;
        self
    }

    /// The `MAX_CONCURRENT_STREAMS` that HTTP/2 connections advertise; 5 by default.
    pub fn streams_per_connection(mut self, count: u32) -> Self {
        self.options.streams_per_connection = count;
        self
    }

    /// How long a subscription lasts; 5 minutes by default.
    pub fn subscription_life(mut self, duration: Duration) -> Self {
        self.options.subscription_life = bounded(duration);
        self
    }

    /// The time between empty events on an idle subscription; 5 s by default.
    pub fn heartbeat(mut self, duration: Duration) -> Self {
        self.options.heartbeat = bounded(duration);
        self
    }

    /// Whether a new subscription with nothing to read gets its first empty event at once, not
    /// after one interval. On by default.
    pub fn heartbeat_at_once(mut self, on: bool) -> Self {
        self.options.heartbeat_at_once = on;
        self
    }

    /// How long after a successful `SubscribeToShard` the same consumer can subscribe to that shard
    /// again; 5 s by default.
    pub fn takeover_window(mut self, duration: Duration) -> Self {
        self.options.takeover_window = bounded(duration);
        self
    }

    /// The least time between `SubscribeToShard` calls for one consumer and shard, below which they
    /// get `LimitExceededException`. A fifth of the takeover window by default, so 1 s.
    pub fn subscribe_interval(mut self, duration: Duration) -> Self {
        self.options.subscribe_interval = Some(bounded(duration));
        self
    }

    /// How a subscription ends when a later call takes over.
    pub fn takeover(mut self, reading: Takeover) -> Self {
        self.options.takeover = reading;
        self
    }

    /// What happens to a repeated call inside the takeover window.
    pub fn early_repeat(mut self, reading: EarlyRepeat) -> Self {
        self.options.early_repeat = reading;
        self
    }

    /// Whether the takeover window is waived once the earlier subscription has closed. Sources
    /// disagree; off by default.
    pub fn reopen_at_once(mut self, on: bool) -> Self {
        self.options.reopen_at_once = on;
        self
    }

    /// What the continuation number of an event with records is.
    pub fn continuation(mut self, reading: Continuation) -> Self {
        self.options.continuation = reading;
        self
    }

    /// What starting at a trimmed sequence number does.
    pub fn trimmed_start(mut self, reading: TrimmedStart) -> Self {
        self.options.trimmed_start = reading;
        self
    }

    /// Whether the event or reply that ends a shard may also hold its last records. On by default.
    pub fn end_with_records(mut self, on: bool) -> Self {
        self.options.end_with_records = on;
        self
    }

    /// Whether the GetRecords reply that ends a shard gives a lag above 0. Off by default.
    pub fn lag_at_end(mut self, on: bool) -> Self {
        self.options.lag_at_end = on;
        self
    }

    /// The most records in one event; 1,000 by default. An event also stops at 1 MiB of data,
    /// unless its only record is larger.
    pub fn event_records(mut self, count: usize) -> Self {
        self.options.event_records = count;
        self
    }

    /// Limits each subscription, and all polling of a shard together, to 2 MiB/s. Off by default.
    pub fn throttle(mut self, on: bool) -> Self {
        self.options.throttle = on;
        self
    }

    /// How long a new consumer stays `CREATING`; 100 ms by default.
    pub fn consumer_activation(mut self, duration: Duration) -> Self {
        self.options.consumer_activation = bounded(duration);
        self
    }

    /// The most shards, streams or consumers in one page of a listing; 1,000 by default.
    pub fn page_size(mut self, count: usize) -> Self {
        self.options.page_size = count;
        self
    }

    /// How long a listing's `NextToken` lasts; 5 minutes by default.
    pub fn token_life(mut self, duration: Duration) -> Self {
        self.options.token_life = bounded(duration);
        self
    }

    /// How long ago a new stream says that it was created; not at all by default.
    pub fn stream_age(mut self, age: Duration) -> Self {
        self.options.stream_age = age;
        self
    }

    /// How long a shard iterator lasts; 5 minutes by default.
    pub fn iterator_life(mut self, duration: Duration) -> Self {
        self.options.iterator_life = bounded(duration);
        self
    }

    /// How many `GetRecords` calls a shard takes in a second, and as many `GetShardIterator` calls;
    /// 5 by default. 0 lifts the limit.
    pub fn polls_per_second(mut self, count: u32) -> Self {
        self.options.polls_per_second = count;
        self
    }

    /// How many empty `GetRecords` replies precede each one with records; none by default.
    pub fn empty_replies(mut self, count: u32) -> Self {
        self.options.empty_replies = count;
        self
    }

    /// The length of sequence numbers, from 1 to 129; 56 by default.
    ///
    /// Below 26 digits a number has no room to name its shard and stream, so one from elsewhere may
    /// be accepted, and numbers grow longer when they run out.
    pub fn sequence_digits(mut self, count: usize) -> Self {
        self.options.sequence_digits = count;
        self
    }

    /// Writes arrival times as `1.700000000123E9`, not `1700000000.123`. Off by default.
    pub fn exponent_timestamps(mut self, on: bool) -> Self {
        self.options.exponent_timestamps = on;
        self
    }

    /// The largest record that `PutRecord` and `PutRecords` accept, unless the stream sets its own
    /// limit: from 1,024 KiB, the default, to 10,240.
    pub fn max_record_kib(mut self, kib: usize) -> Self {
        self.options.max_record_kib = kib;
        self
    }

    /// The memory that one stream's records may take before the oldest are trimmed; 1 GiB by
    /// default. A record takes four thirds of its size, plus about 200 bytes.
    pub fn max_stream_bytes(mut self, bytes: u64) -> Self {
        self.options.max_stream_bytes = bytes;
        self
    }

    /// Listens, and serves on the current tokio runtime.
    ///
    /// # Errors
    ///
    /// A setting is out of range, the address is not loopback, or the port cannot be bound.
    pub async fn start(self) -> io::Result<Simulator> {
        self.options.check().map_err(|rule| io::Error::new(io::ErrorKind::InvalidInput, rule))?;
        Simulator::start(self.options).await
    }
}

impl Simulator {
    /// Starts from the default settings.
    pub fn builder() -> SimulatorBuilder {
        SimulatorBuilder::default()
    }
}
