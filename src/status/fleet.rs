//! A look at a fleet, as one worker last saw it in the lease table.

use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};

use crate::Trouble;

/// The workers that share a lease table.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FleetStatus {
    /// The lease table.
    pub table: String,
    /// This worker's name, while it is one.
    pub worker: Option<String>,
    /// Whether this worker has a lease. Without one it delivers nothing, and the rest is out of date.
    pub has_lease: bool,
    /// Why this worker cannot use the table for now.
    pub trouble: Option<Trouble>,
    /// Each worker, with those that are dead and not yet evicted.
    pub workers: Vec<WorkerStatus>,
    /// Each shard that is open, or that a cursor has not finished.
    pub leases: Vec<LeaseStatus>,
    /// Each cursor in the table.
    pub cursors: Vec<FleetCursorStatus>,
    /// Whether the rest of the status is that of all workers together.
    #[serde(default)]
    pub combined: bool,
    /// The workers that a combined status lacks, since they could not be asked.
    #[serde(default)]
    pub left_out: Vec<String>,
}

impl FleetStatus {
    pub(crate) fn new(table: String) -> Self {
        let (worker, trouble, workers, leases, cursors, left_out) = Default::default();
        Self {
            table,
            worker,
            has_lease: false,
            trouble,
            workers,
            leases,
            cursors,
            combined: false,
            left_out,
        }
    }

    /// How many shards this worker holds.
    pub fn held_shards(&self) -> usize {
        self.leases.iter().filter(|it| self.has_lease && it.worker == self.worker).count()
    }

    /// How many shards need a worker and have none.
    pub fn unowned_shards(&self) -> usize {
        self.leases.iter().filter(|it| it.worker.is_none()).count()
    }
}

/// One worker of a fleet.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct WorkerStatus {
    /// Its host's name, and a suffix that is new each time that it joins.
    pub name: String,
    /// Where the other workers reach it, unless it has no listener.
    #[serde(default)]
    pub address: Option<String>,
    /// How many open shards it holds.
    pub open_shards: usize,
    /// How many closed shards it holds, which a cursor has not finished.
    pub closed_shards: usize,
    /// Whether it is handing its shards over to stop.
    pub leaving: bool,
    /// The cursors that are in use there.
    pub cursors: Vec<String>,
    /// The worst lag of any cursor in its shards.
    pub lag_ms: u64,
    /// What needs attention there, as it last said. Each kind of problem comes before a second of any.
    #[serde(default)]
    pub problems: Vec<Problem>,
    /// How many more it has, which only its own status shows.
    #[serde(default)]
    pub more_problems: usize,
}

/// Something that needs an operator's attention, in words.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Problem {
    /// What is wrong, and where.
    pub summary: String,
    /// More about it, such as a handler's error.
    pub detail: Option<String>,
}

/// Who reads a shard.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LeaseStatus {
    /// The shard.
    pub shard_id: String,
    /// Whether it still takes records.
    pub open: bool,
    /// The worker that holds it, unless it is between two.
    pub worker: Option<String>,
}

/// How far a cursor has come in the whole fleet.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FleetCursorStatus {
    /// The cursor.
    pub name: String,
    /// The most that its next record can have waited, in the shard that is furthest behind.
    pub lag_ms: u64,
    /// In how many shards nothing reads it: they have no worker, or it is not in use there. Its
    /// checkpoints are kept.
    pub unserved_shards: usize,
    /// The workers on which it is failing.
    #[serde(default)]
    pub failing_on: Vec<String>,
    /// Whether an operator has paused it.
    #[serde(default)]
    pub paused: bool,
    /// The limit that an operator has set, which the workers share.
    pub max_records_per_second: Option<NonZeroU32>,
}
