//! Records that cannot be had, as users are told of them.

use std::fmt;
use std::time::SystemTime;

use fanlog_storage::GapReason;
use serde::{Deserialize, Serialize};

use crate::text;
use crate::text::rfc3339;

/// A stretch of a shard whose records, if it had any, will never be delivered.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Gap {
    /// Its number, for [`Consumer::accept_gap`](crate::Consumer::accept_gap).
    pub id: u64,
    /// The shard.
    pub shard_id: String,
    /// The cursor that missed the records, or `None` if they never reached the log.
    pub cursor: Option<String>,
    /// The last record before it.
    pub after_sequence_number: Option<String>,
    /// The arrival time at which it starts.
    #[serde(with = "rfc3339")]
    pub from: SystemTime,
    /// The arrival time at which it ends.
    #[serde(with = "rfc3339")]
    pub to: SystemTime,
    /// Why the records are gone.
    pub reason: GapReason,
    /// Whether cursors may pass it.
    pub accepted: bool,
    /// In a status of a whole fleet, the worker that met it. Each numbers its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub worker: Option<String>,
}

#[doc(hidden)]
impl From<&fanlog_storage::Gap> for Gap {
    fn from(gap: &fanlog_storage::Gap) -> Self {
        Self {
            id: gap.id,
            shard_id: gap.shard.to_string(),
            cursor: gap.cursor.as_ref().map(ToString::to_string),
            after_sequence_number: gap.after.as_ref().map(ToString::to_string),
            from: gap.from.into(),
            to: gap.to.into(),
            reason: gap.reason,
            accepted: gap.accepted,
            worker: None,
        }
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (from, to) = (text::time(self.from), text::time(self.to));
        write!(f, "gap {}: records that reached {} from {from} to {to} ", self.id, self.shard_id)?;
        match (self.reason, &self.cursor) {
            (GapReason::Skipped, Some(cursor)) => write!(f, "were skipped by cursor {cursor}"),
            (_, Some(cursor)) => write!(f, "left Kinesis before cursor {cursor} read them"),
            (_, None) => write!(f, "left Kinesis before they were read"),
        }
    }
}
