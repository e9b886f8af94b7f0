//! Where a cursor is to be moved: as it is asked for, and once that is checked.

use std::collections::BTreeMap;
use std::time::SystemTime;

use fanlog_storage::ShardId;

use super::{Position, ShardPosition};

/// Where to move a cursor; see [`Consumer::seek`](crate::Consumer::seek).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SeekTo {
    /// The log's oldest record. In a fleet, the oldest that Kinesis holds from the fleet's start on.
    Oldest,
    /// The oldest record that the log or Kinesis holds. In a fleet it can be from before the fleet's
    /// start.
    TrimHorizon,
    /// The records that arrive from now on.
    Latest,
    /// The records that arrived at this time or later.
    Time(SystemTime),
    /// This record comes next in its shard. The shard's ancestors count as finished and its
    /// descendants start again; other shards stay as they are.
    Record {
        /// The record's shard.
        shard_id: String,
        /// The record's sequence number.
        sequence_number: String,
    },
    /// As [`CursorBuilder::start_after`](crate::CursorBuilder::start_after) takes them.
    Positions(Vec<Position>),
}

/// A target, checked and in Kinesis's terms.
#[derive(Clone, Debug, Default)]
pub(crate) struct Move {
    pub shards: BTreeMap<ShardId, ShardPosition>,
    /// Where it goes in all other shards, if it moves there. The start stands for the oldest record.
    pub others: Option<ShardPosition>,
}
