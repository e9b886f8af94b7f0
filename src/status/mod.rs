//! A look at a consumer: its log, shards, cursors and gaps.

#[cfg(feature = "server")]
mod combined;
mod fleet;
mod gap;
#[cfg(feature = "server")]
pub(crate) mod overview;
#[cfg(any(feature = "fleet", feature = "server"))]
pub(crate) mod problems;
mod processor;
mod read;
mod trouble;
mod warnings;

use std::fmt;
use std::num::NonZeroU32;
use std::time::{Duration, SystemTime};

pub use fleet::{FleetCursorStatus, FleetStatus, LeaseStatus, Problem, WorkerStatus};
pub use gap::Gap;
pub use processor::{ProcessorStatus, ReplayStatus, Stall, StallKind};
pub use read::ReadStatus;
use serde::{Deserialize, Serialize};
pub use trouble::Trouble;
pub(crate) use warnings::Warnings;

use crate::text::rfc3339;
use crate::{Mode, WhenFull};

/// What [`Consumer::status`](crate::Consumer::status) gives. Its serde form is what
/// `fanlog status --json` prints.
///
/// ```
/// # #[cfg(feature = "sim")]
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let kinesis = fanlog::sim::Simulator::builder().start().await?;
/// # kinesis.create_stream("orders", 1)?.put("user-7", "2 apples")?;
/// # let (config, dir) = (kinesis.sdk_config(), tempfile::tempdir()?);
/// # let consumer = fanlog::Consumer::builder("orders", dir.path()).aws_config(&config).start().await?;
/// # let mut billing = consumer.cursor("billing").open().await?;
/// for cursor in consumer.status().cursors {
///     println!("{} is {} records behind", cursor.name, cursor.lag_records);
/// }
/// # Ok(()) }
/// # #[cfg(not(feature = "sim"))] fn main() {}
/// ```
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Status {
    /// The stream's [name](crate::ConsumerBuilder::name).
    #[serde(default)]
    pub name: String,
    /// The stream that the log holds.
    pub stream_arn: String,
    /// The time from which the log was set to read it, or `None` for the trim horizon.
    #[serde(default, with = "crate::text::rfc3339::optional")]
    pub start: Option<SystemTime>,
    /// How it is being read, or `None` if ingest is not running.
    pub mode: Option<Mode>,
    /// The registered consumer in use.
    pub consumer_arn: Option<String>,
    /// Trouble that is not one shard's.
    pub trouble: Option<Trouble>,
    /// Faults that fanlog works around and an operator should mend, such as damage in the log or a
    /// listener that has turned clients away.
    #[serde(default)]
    pub warnings: Vec<Trouble>,
    /// The log.
    pub log: LogStatus,
    /// Each shard that Kinesis or the log still holds.
    pub shards: Vec<ShardStatus>,
    /// Each cursor, open or not.
    pub cursors: Vec<CursorStatus>,
    /// Each processor that is running, and then each cursor that has a pull client or a batch that
    /// keeps coming back.
    pub processors: Vec<ProcessorStatus>,
    /// Each client that has read through the Kinesis endpoint in the last five minutes.
    #[serde(default)]
    pub clients: Vec<ClientStatus>,
    /// What each client has been sent, by any API. One is forgotten an hour or two after its last read.
    #[serde(default)]
    pub reads: Vec<ReadStatus>,
    /// Each gap, accepted or not.
    pub gaps: Vec<Gap>,
    /// The whole fleet, if there is a lease table. All the above is then of this worker's shards.
    pub fleet: Option<FleetStatus>,
    /// Set for `fanlog run`.
    pub configuration: Option<Configuration>,
}

impl Status {
    /// Its trouble, unless that only repeats the fleet's.
    pub(crate) fn own_trouble(&self) -> Option<&Trouble> {
        let of_fleet = self.fleet.as_ref().and_then(|fleet| fleet.trouble.as_ref());
        self.trouble.as_ref().filter(|own| of_fleet.is_none_or(|it| it.reason != own.reason))
    }
}

/// How `fanlog run` stands to its configuration.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Configuration {
    /// When the one in effect was read.
    #[serde(with = "rfc3339")]
    pub loaded: SystemTime,
    /// Why the last reload changed nothing.
    pub trouble: Option<Trouble>,
    /// The settings that were changed, and take effect only at a restart.
    pub needs_restart: Vec<String>,
}

/// A client of the Kinesis endpoint.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ClientStatus {
    /// Its consumer or, if it polls, its application's id or its SDK, and its address.
    pub name: String,
    /// The name of its token, if it has one.
    #[serde(default)]
    pub token: Option<String>,
    /// How many shards it reads.
    pub shards: usize,
    /// How many records it has been sent. An aggregate counts as one.
    pub records: u64,
    /// How far it is behind Kinesis in its worst shard.
    pub lag_ms: u64,
    /// Why it gets no records in one of its shards, if that is so.
    #[serde(default)]
    pub trouble: Option<Trouble>,
}

/// How full the log is.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LogStatus {
    /// How many records it holds, synced or not. An aggregate counts as one.
    pub records: u64,
    /// How many of those are not on disk yet. After a crash they are fetched from Kinesis again.
    #[serde(default)]
    pub unsynced_records: u64,
    /// How long the oldest record or acknowledgement has waited for the disk. A wait for room does
    /// not count.
    #[serde(default)]
    pub unsynced_ms: u64,
    /// How often it has synced new records or acknowledgements since it was opened.
    #[serde(default)]
    pub syncs: u64,
    /// How many records of its shards it has ever had. The change in this is the rate of ingest.
    pub appended_records: u64,
    /// What it takes on disk, with the room reserved for new records.
    pub bytes: u64,
    /// Its limit, if ingest is running.
    pub max_bytes: Option<u64>,
    /// The cursor that is furthest behind, of those that need records in it.
    pub pinned_by: Option<String>,
    /// Why it takes no more records for now.
    pub paused: Option<String>,
    /// The cursors that the pause waits for.
    pub paused_by: Vec<String>,
    /// How far it is behind Kinesis, in the shard that is furthest behind.
    pub lag_ms: Option<u64>,
    /// How long Kinesis will still hold the oldest record that it may lack.
    pub expires_in_ms: Option<u64>,
}

impl LogStatus {
    pub(crate) const MAX_SYNC_WAIT: Duration = Duration::from_secs(30);

    /// Whether something has waited over 30 s for the disk. The probes of `fanlog run` then fail,
    /// and a fleet's worker gives up its shards.
    pub fn is_disk_hung(&self) -> bool {
        Duration::from_millis(self.unsynced_ms) > Self::MAX_SYNC_WAIT
    }
}

/// One shard's way from Kinesis to the log.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ShardStatus {
    /// The shard.
    pub shard_id: String,
    /// The shards that come before it.
    pub parents: Vec<String>,
    /// The lowest of its hash keys, in decimal.
    pub starting_hash_key: String,
    /// The highest.
    pub ending_hash_key: String,
    /// What ingest is doing with it.
    pub state: ShardState,
    /// Whether its events are coming, with records or without, as often as they should.
    pub delivering: bool,
    /// The time since its last event, or since it became due, if its state [is due](ShardState::is_due).
    pub silent_ms: Option<u64>,
    /// Why it is retrying, or failing to renew.
    pub trouble: Option<Trouble>,
    /// How far the log is behind Kinesis. While the shard is not delivering, this grows with the
    /// clock. A shard that is waiting or has ended has none.
    pub lag_ms: Option<u64>,
    /// How many of its records the log holds.
    pub records: u64,
    /// How many it has ever had. The change in this is the shard's rate.
    #[serde(default)]
    pub appended_records: u64,
    /// The bytes of those that have come since this process began to read the shard.
    #[serde(default)]
    pub appended_bytes: u64,
    /// The last one that was appended.
    pub last_sequence_number: Option<String>,
}

/// What ingest is doing with a shard. The states sort with the worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ShardState {
    /// It has neither delivered nor failed for longer than any deadline allows. No fault of
    /// Kinesis's leads here; a restart may help.
    Stalled,
    /// Reading has failed, and will be tried again.
    Retrying,
    /// The log has no room; Kinesis holds the backlog.
    Paused,
    /// The first event has yet to come.
    Connecting,
    /// Kinesis pushes its records.
    Subscribed,
    /// Its records are being polled for.
    Polling,
    /// A parent has not ended yet or, in a fleet, no cursor of this worker's is due in it.
    Waiting,
    /// This worker of a fleet does not hold it.
    Elsewhere,
    /// Ingest is not running.
    Stopped,
    /// The log has had all of it.
    Ended,
}

impl ShardState {
    /// The state of a shard that is delivering.
    pub(crate) fn reading(mode: Mode) -> Self {
        match mode {
            Mode::FanOut => Self::Subscribed,
            Mode::Polling => Self::Polling,
        }
    }

    /// Whether this process should be getting the shard's events. No other shard counts for health.
    pub fn is_due(self) -> bool {
        use ShardState::*;
        matches!(self, Stalled | Retrying | Paused | Connecting | Subscribed | Polling)
    }
}

impl fmt::Display for ShardState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// How far a cursor has come.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CursorStatus {
    /// The cursor.
    pub name: String,
    /// Whether it has a holder.
    pub in_use: bool,
    /// Whether ingest is running, and the cursor has had no holder since that started.
    #[serde(default)]
    pub unused: bool,
    /// Whether an operator has [paused](crate::Consumer::pause_cursor) it.
    #[serde(default)]
    pub paused: bool,
    /// The [limit](crate::Consumer::limit_cursor) that an operator has set.
    pub max_records_per_second: Option<NonZeroU32>,
    /// How many records the log has had that it has not acknowledged. An aggregate counts as one.
    pub lag_records: u64,
    /// How many of those the log no longer holds.
    pub missing_records: u64,
    /// How many records its filters have passed over since it was opened.
    #[serde(default)]
    pub filtered_records: u64,
    /// The age of the oldest record that it has not acknowledged, to about a second, or 0 if there
    /// is none. If the log no longer holds that record, this is the most that its age can be.
    /// `None` means that only the disk can tell; see
    /// [`Consumer::full_status`](crate::Consumer::full_status).
    pub lag_ms: Option<u64>,
    /// How long Kinesis will still hold that record. One that the log holds is safe without it.
    pub expires_in_ms: Option<u64>,
    /// The shard of that record, once it has less than a quarter of Kinesis's retention left. When
    /// it has left Kinesis and a full log moves on, the cursor gets a gap.
    #[serde(default)]
    pub at_risk_shard_id: Option<String>,
    /// What happens when it holds back a full log.
    pub when_full: WhenFull,
    /// Why it cannot refetch its `missing_records` at present. Its holder's `recv` keeps trying.
    pub trouble: Option<Trouble>,
}

impl CursorStatus {
    /// What it stands to lose and when, if it is at risk.
    pub(crate) fn risk(&self) -> Option<String> {
        let shard = self.at_risk_shard_id.as_ref()?;
        let left = Duration::from_secs(self.expires_in_ms? / 60_000 * 60);
        let when = match self.expires_in_ms? {
            0 => "has left Kinesis".into(),
            1..60_000 => "leaves Kinesis within a minute".into(),
            _ => format!("leaves Kinesis in {}", crate::text::duration(left)),
        };
        let log = match self.missing_records {
            0 => "; the log drops it too when it needs the room",
            _ => "",
        };
        Some(format!("its oldest unread record, in {shard}, {when}{log}"))
    }
}
