//! A cursor's state in one shard.

use std::collections::VecDeque;
use std::sync::Arc;

use fanlog_storage::{HashRange, LogPosition, Records, Shard, ShardId, Stored, Timestamp};

use super::Tenure;
use super::refetch::Refetch;
use crate::Trouble;

#[derive(Debug)]
pub(super) enum Stage {
    /// These parents may not be finished yet.
    Waiting(Vec<ShardId>),
    Reading,
    Finished,
}

/// A batch that is out.
#[derive(Debug)]
pub(super) struct Out {
    /// The delivered position before it.
    pub from: LogPosition,
    pub records: usize,
}

#[derive(Debug)]
pub(super) struct Lane {
    pub stage: Stage,
    pub tenure: Arc<Tenure>,
    pub hash_range: HashRange,
    pub delivered: LogPosition,
    pub out: Option<Out>,
    /// Batches are numbered from 1. These are the last one delivered and not given back, and the
    /// last one acknowledged.
    pub last_serial: u64,
    pub acked_serial: u64,
    /// Whether its last batch was passed on, which finishes it as an acknowledgement would.
    pub is_passed_on: bool,
    /// Whether it has given a lease, and its last was not the empty one that ends the shard.
    pub owes_end: bool,
    /// The records from `delivered` on that have been read already.
    pub ahead: VecDeque<Records>,
    /// Set while what is ahead, or is being loaded, comes from Kinesis.
    pub refetch: Option<Refetch>,
    /// Why the last step of a refetch failed.
    pub trouble: Option<Trouble>,
    /// A gap to pass before anything more is delivered.
    pub gap: Option<u64>,
    /// The latest arrival for which the stream's placement has been asked for.
    pub asked_until: Option<Timestamp>,
    /// A lease has gone out, and the next has not been asked for.
    pub is_held: bool,
    pub is_loading: bool,
    /// The lane was rewound under the load that is running.
    pub load_is_stale: bool,
    pub is_queued: bool,
}

impl Lane {
    pub fn new(shard: &Shard, position: LogPosition, gap: Option<u64>) -> Self {
        Self {
            stage: Stage::Waiting(shard.parents.clone()),
            tenure: Arc::default(),
            hash_range: shard.hash_range,
            delivered: position,
            out: None,
            last_serial: 0,
            acked_serial: 0,
            is_passed_on: false,
            owes_end: false,
            ahead: VecDeque::new(),
            refetch: None,
            trouble: None,
            gap,
            asked_until: None,
            is_held: false,
            is_loading: false,
            load_is_stale: false,
            is_queued: false,
        }
    }

    /// Whether all that was delivered is acknowledged.
    pub fn is_settled(&self) -> bool {
        self.acked_serial == self.last_serial
    }

    /// Whether it may look for its next batch.
    pub fn is_free(&self) -> bool {
        matches!(self.stage, Stage::Reading)
            && self.out.is_none()
            && !self.is_held
            && !self.is_loading
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.stage, Stage::Finished)
    }

    pub fn waits_for(&self, parent: &ShardId) -> bool {
        matches!(&self.stage, Stage::Waiting(parents) if parents.contains(parent))
    }

    /// Takes batches from the log, the first of which holds the delivered position.
    pub fn fill(&mut self, batches: Vec<Stored>) {
        let index = self.delivered.index;
        self.refetch = None;
        self.ahead = (batches.into_iter())
            .map(|batch| match index.checked_sub(batch.index) {
                Some(behind @ 1..) => batch.records.skip(behind as usize),
                _ => batch.records,
            })
            .collect();
    }

    /// The memory that the records ahead keep alive.
    pub fn ahead_size(&self) -> usize {
        self.ahead.iter().map(Records::footprint).sum()
    }

    /// They can always be read again from the delivered position.
    pub fn forget_ahead(&mut self) {
        (self.ahead, self.refetch) = (VecDeque::new(), None);
    }
}
