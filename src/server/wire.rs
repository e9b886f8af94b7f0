//! The bodies of requests and replies, which the server and the commands share.

use serde::{Deserialize, Serialize};

use crate::{Aggregates, OnGap, WhenFull};

/// The header that gives a fetched batch's id.
pub(crate) const BATCH_HEADER: &str = "fanlog-batch";

/// Opens a cursor for one connection.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Hold {
    pub aggregates: Aggregates,
    pub on_gap: OnGap,
    pub when_full: Option<WhenFull>,
    /// Whether to see records as soon as they are received.
    pub unsynced: bool,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Fetch {
    pub max_records: Option<usize>,
    pub wait_ms: Option<u64>,
    pub base64: bool,
}

/// What to show of the log.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Read {
    pub shard: Option<String>,
    pub key: Option<String>,
    pub from_sequence: Option<String>,
    pub since_ms: Option<u64>,
    pub until_ms: Option<u64>,
    pub limit: Option<u64>,
    pub follow: bool,
    pub base64: bool,
    pub aggregates: Aggregates,
}

/// A line among the records of a read that is not a record.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Aside {
    Notice(String),
    Error(String),
}

/// The body of a refusal.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Problem {
    pub kind: String,
    pub message: String,
}
