//! The bodies of requests and replies, which the server and the commands share.

use std::collections::BTreeSet;
use std::fmt;
use std::num::NonZeroU32;
use std::time::SystemTime;

use http::HeaderName;
use serde::{Deserialize, Serialize};

use crate::processor::OnExhausted;
use crate::text::rfc3339;
use crate::{
    Aggregates, CursorStatus, Decode, Filter, OnGap, Position, Record, ReplayStatus, Stall,
    WhenFull,
};

/// The header that gives a fetched batch's id.
pub(crate) const BATCH_HEADER: &str = "fanlog-batch";
/// The header that says which try a fetched batch is, from 1.
pub(crate) const ATTEMPT_HEADER: &str = "fanlog-attempt";
/// The header by which a worker of a fleet names its lease table.
pub(crate) const FLEET_HEADER: &str = "fanlog-lease-table";
/// The header that says why a fetch cannot get all of the stream's shards.
pub(crate) const MISSING_HEADER: HeaderName = HeaderName::from_static("fanlog-missing");
/// The kind of refusal for a batch that can no longer be acknowledged.
pub(crate) const NOT_OUT: &str = "not_out";

/// The most bytes of [`Positions`], which for 10,000 shards take about half of this.
pub(crate) const MAX_POSITIONS: usize = 8 << 20;

/// The most dead letters in one request to redrive.
pub(crate) const MAX_REDRIVES: usize = 100;

/// What a cursor is opened with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Options {
    pub aggregates: Aggregates,
    pub on_gap: OnGap,
    pub when_full: Option<WhenFull>,
    /// Whether to see records before they are synced.
    pub unsynced: bool,
}

impl Default for Options {
    fn default() -> Self {
        let (aggregates, on_gap) = Default::default();
        Self { aggregates, on_gap, when_full: None, unsynced: true }
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Fetch {
    pub max_records: Option<usize>,
    pub wait_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch_window_ms: Option<u64>,
    pub lease_ms: Option<u64>,
    pub base64: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub packed: bool,
    pub decode: Option<Decode>,
    pub on_exhausted: Option<OnExhausted>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub filters: Vec<Filter>,
    pub options: Option<Options>,
}

/// All that a fetch gives but the records.
#[derive(Debug, Serialize)]
pub(super) struct BatchFields<'a> {
    pub batch_id: &'a str,
    pub shard_id: &'a str,
    pub attempt: u32,
    /// Whether it is of a replay or a redrive, and so has no position.
    pub resent: bool,
    /// Just after the last record that was sent or skipped.
    pub position: Option<Position>,
    pub skipped: &'a [Undecodable],
}

/// Keeps a cursor open for another worker's clients. Workers of other releases read its JSON.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Attach {
    pub options: Options,
    /// Whether it is for one connection alone.
    pub held: bool,
    /// The body of their first fetch.
    pub fetch: String,
}

/// An attachment's reply has this byte when a fetch would get something.
pub(super) const READY: u8 = b'R';
/// It has this byte every few seconds while the cursor is in use.
pub(super) const BUSY: u8 = b'B';

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct AcceptGap {
    /// The worker that has the gap, if that may be another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worker: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Ack {
    /// How many of the records that were sent.
    pub count: Option<usize>,
    /// Whether the client keeps the rest. If not, they come again.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub keep: bool,
    pub durable: bool,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Return {
    /// Why the client failed, if it did.
    pub error: Option<String>,
}

/// The record of its batch that a client gives up on, and why.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct GiveUp {
    pub sequence_number: String,
    pub sub_sequence_number: Option<u32>,
    pub error: String,
}

#[derive(Debug, Serialize)]
pub(crate) struct DeadLetterId {
    pub id: String,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Extend {
    pub lease_ms: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Nothing {}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Cursors {
    pub cursors: Vec<CursorStatus>,
}

/// Where to put a cursor.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(crate) enum Target {
    #[default]
    #[serde(alias = "OLDEST")]
    Oldest,
    #[serde(alias = "TRIM_HORIZON", alias = "trim-horizon")]
    TrimHorizon,
    #[serde(alias = "LATEST")]
    Latest,
    Time(#[serde(with = "rfc3339")] SystemTime),
    Record {
        shard_id: String,
        sequence_number: String,
    },
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Create {
    pub at: Target,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Seek {
    pub to: Target,
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Rename {
    pub to: fanlog_storage::CursorName,
}

/// An export, which is also the body of an import.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Positions {
    /// Whose they were. An import ignores it.
    pub cursor: Option<String>,
    pub positions: Vec<Position>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub dry_run: bool,
    /// The client relies on getting no batch from before this import, which a fleet cannot promise.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub start_after: bool,
}

/// A record that did not decode.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Undecodable {
    shard_id: String,
    sequence_number: String,
    sub_sequence_number: u32,
    reason: String,
}

impl Undecodable {
    pub fn new(record: &Record<'_>, reason: String) -> Self {
        Self {
            shard_id: record.shard_id().into(),
            sequence_number: record.sequence_number().into(),
            sub_sequence_number: record.sub_sequence_number(),
            reason,
        }
    }

    pub fn as_error(&self) -> String {
        format!("cannot decode {self}; to pass it, set on-exhausted to skip")
    }
}

impl fmt::Display for Undecodable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { shard_id, sequence_number, sub_sequence_number: sub, reason } = self;
        write!(f, "record {sequence_number} (sub-sequence {sub}) of {shard_id}: {reason}")
    }
}

/// What to show of the log.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Read {
    pub shard_id: Option<String>,
    pub partition_key: Option<String>,
    pub from_sequence_number: Option<String>,
    pub since: Option<Time>,
    pub until: Option<Time>,
    pub limit: Option<u64>,
    pub follow: bool,
    pub base64: bool,
    pub aggregates: Aggregates,
    pub decode: Option<Decode>,
    pub on_exhausted: Option<OnExhausted>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub filters: Vec<Filter>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Time(#[serde(with = "rfc3339")] pub SystemTime);

/// A line among the records that is not a record.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Aside {
    Notice(String),
    Skipped(Undecodable),
    /// Says only that a read is still going.
    Heartbeat(bool),
    /// The last line of a read that failed.
    Error(String),
}

/// The body of a refusal.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Problem {
    pub kind: String,
    pub message: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct DeadLetterCursors {
    pub cursors: BTreeSet<String>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct DeadLetterIds {
    pub ids: Vec<String>,
}

/// The record to make a dead letter of.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct SetAside {
    pub shard_id: String,
    pub sequence_number: String,
    pub sub_sequence_number: Option<u32>,
}

/// The records that fail alone.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Isolated {
    pub stalls: Vec<Stall>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Limit {
    /// Null lifts the limit, which leaving it out must not do.
    #[serde(deserialize_with = "Option::deserialize")]
    pub max_records_per_second: Option<NonZeroU32>,
}

/// How a redrive went.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Redriven {
    /// `None` if the handler succeeded.
    pub error: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Redrives {
    /// For each letter, `None` if the handler succeeded.
    pub errors: Vec<Option<String>>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Replay {
    pub since: Time,
    pub until: Time,
    pub max_records_per_second: Option<NonZeroU32>,
}

/// A line of a replay's progress.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Replayed {
    #[serde(flatten)]
    pub progress: ReplayStatus,
    pub stalls: Vec<Stall>,
    pub finished: bool,
    pub error: Option<String>,
}
