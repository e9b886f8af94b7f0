//! The settings that a simulator runs with, and their defaults.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

/// What the continuation number of an event with records is. Sources disagree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Continuation {
    /// The last record's own number, so resuming `AT` it repeats that record. The default.
    AtLastRecord,
    /// A number between the last record and the next.
    PastLastRecord,
}

/// What happens to a repeated `SubscribeToShard` inside the takeover window. Sources disagree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EarlyRepeat {
    /// The call fails with `ResourceInUseException`. The default.
    Refused,
    /// The call gets HTTP 200, then both streams fail with `ResourceInUseException`.
    FailBoth,
}

/// How a subscription ends when a later call takes over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Takeover {
    /// With an in-stream `ResourceInUseException`. The default.
    Exception,
    /// Cleanly, as if it had expired.
    End,
}

/// What starting at a trimmed sequence number does. Sources disagree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TrimmedStart {
    /// Reading silently starts at the oldest record left. The default.
    TrimHorizon,
    /// The call fails with `InvalidArgumentException`.
    InvalidArgument,
    /// An iterator gives only empty pages, each a whole retention behind. Subscribing fails.
    EmptyPages,
}

/// Each field is documented on the builder method of the same name.
#[derive(Clone, Debug)]
pub(super) struct Options {
    pub address: IpAddr,
    pub port: u16,
    pub tls: bool,
    pub http2: bool,
    pub subscribe_over_http1: bool,
    pub streams_per_connection: u32,
    pub subscription_life: Duration,
    pub heartbeat: Duration,
    pub heartbeat_at_once: bool,
    pub takeover_window: Duration,
    pub subscribe_interval: Option<Duration>,
    pub takeover: Takeover,
    pub early_repeat: EarlyRepeat,
    pub reopen_at_once: bool,
    pub continuation: Continuation,
    pub trimmed_start: TrimmedStart,
    pub end_with_records: bool,
    pub lag_at_end: bool,
    pub event_records: usize,
    pub throttle: bool,
    pub consumer_activation: Duration,
    pub page_size: usize,
    pub token_life: Duration,
    pub stream_age: Duration,
    pub iterator_life: Duration,
    pub polls_per_second: u32,
    pub empty_replies: u32,
    pub sequence_digits: usize,
    pub exponent_timestamps: bool,
    pub max_record_kib: usize,
    pub max_stream_bytes: u64,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            address: Ipv4Addr::LOCALHOST.into(),
            port: 0,
            tls: false,
            http2: true,
            subscribe_over_http1: true,
            streams_per_connection: 5,
            subscription_life: Duration::from_secs(300),
            heartbeat: Duration::from_secs(5),
            heartbeat_at_once: true,
            takeover_window: Duration::from_secs(5),
            subscribe_interval: None,
            takeover: Takeover::Exception,
            early_repeat: EarlyRepeat::Refused,
            reopen_at_once: false,
            continuation: Continuation::AtLastRecord,
            trimmed_start: TrimmedStart::TrimHorizon,
            end_with_records: true,
            lag_at_end: false,
            event_records: 1000,
            throttle: false,
            consumer_activation: Duration::from_millis(100),
            page_size: 1000,
            token_life: Duration::from_secs(300),
            stream_age: Duration::ZERO,
            iterator_life: Duration::from_secs(300),
            polls_per_second: 5,
            empty_replies: 0,
            sequence_digits: 56,
            exponent_timestamps: false,
            max_record_kib: 1024,
            max_stream_bytes: 1 << 30,
        }
    }
}

impl Options {
    /// Returns the first setting that cannot work.
    pub fn check(&self) -> Result<(), String> {
        if !self.address.is_loopback() {
            return Err(format!(
                "the simulator verifies no signatures, so it will not listen on {}; \
                 use a loopback address such as 127.0.0.1",
                self.address
            ));
        }
        let rules = [
            (self.streams_per_connection > 0, "streams per connection must be at least 1"),
            (!self.heartbeat.is_zero(), "the heartbeat interval must be above zero"),
            (!self.subscription_life.is_zero(), "the subscription life must be above zero"),
            (self.event_records > 0, "records per event must be at least 1"),
            (self.page_size > 0, "the page size must be at least 1"),
            (self.max_stream_bytes > 0, "the cap on a stream's bytes must be above zero"),
            ((1..=129).contains(&self.sequence_digits), "sequence numbers have 1 to 129 digits"),
            (
                (1024..=10240).contains(&self.max_record_kib),
                "the largest record must be 1024 to 10240 KiB",
            ),
        ];
        rules.iter().find(|(holds, _)| !holds).map_or(Ok(()), |(_, rule)| Err((*rule).to_owned()))
    }
}

pub(super) const REGION: &str = "us-east-1";

pub(super) const ACCOUNT: &str = "000000000000";
