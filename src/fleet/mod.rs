//! Leases and checkpoints in DynamoDB, for many machines and for disks that do not last.
//!
//! 1. The table is the truth about positions. A worker that gets a shard puts its cursors where the
//!    table says, whatever its log remembers.
//! 2. A worker holds one lease, for all its shards, by counting up in its row. Another evicts it
//!    only after seeing the same count for the lease's whole length. The holder stops delivering
//!    at four fifths of that, from before it sent its last renewal. No two clocks are compared.
//! 3. An evicted worker's name is never used again, so a shard whose owner has no row is free.
//! 4. Only a shard's owner writes its row, and nobody takes a shard from a live owner. To move, it
//!    is drained, and given up in the same write as its last checkpoints.
//! 5. Each seek has an epoch. A checkpoint from an earlier epoch counts for nothing.
//! 6. A cursor is assigned a shard once the table shows that it has finished the parents.

mod balance;
mod cleanup;
pub(crate) mod client;
mod grants;
mod intervals;
mod joining;
#[cfg(feature = "cli")]
pub(crate) mod kcl;
mod letter_budget;
mod letters;
mod mapping;
mod member;
mod membership;
mod owned;
mod owned_shards;
mod peers;
mod report;
mod rows;
mod rpc;
mod store;
mod table;
mod view;
mod worker;

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use fanlog_storage::{Log, ShardId, Timestamp};
use intervals::Intervals;
pub(crate) use joining::Joining;
use letters::DynamoDeadLetters;
use parking_lot::Mutex;
pub(crate) use table::Table;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use crate::cursor::Registry;
use crate::fleet_map::FleetMap;
use crate::ingest::Ingest;
use crate::{FleetStatus, Trouble};

/// Why the table is out of reach, by what was being done.
#[derive(Debug, Default)]
struct Troubles {
    renewing: Option<Trouble>,
    reading: Option<Trouble>,
    writing: Option<Trouble>,
}

/// Keeps or clears one sort of trouble, and logs it when it is new.
fn note<T>(trouble: &mut Option<Trouble>, result: &crate::Result<T>) {
    match result {
        Ok(_) => *trouble = None,
        Err(error) => {
            if Trouble::note(trouble, error.to_string()) {
                tracing::warn!("{error}; retrying");
            }
        }
    }
}

/// This process's part in a fleet.
pub(crate) struct Fleet {
    table: Arc<Table>,
    intervals: Intervals,
    log: Arc<Log>,
    registry: Arc<Registry>,
    grants: Arc<grants::Grants>,
    ingest: Arc<Ingest>,
    /// How long to wait for what is out before a shard is given up.
    grace: Box<dyn Fn() -> Duration + Send + Sync>,
    /// Says to hand every shard over, and leave.
    stop: CancellationToken,
    /// Asks for a refresh at the table now.
    poke: Notify,
    /// How many refreshes have begun, and the number of the last that has ended.
    refreshes: watch::Sender<(u64, u64)>,
    status: Mutex<FleetStatus>,
    troubles: Mutex<Troubles>,
    /// What the others are to hear of this worker's problems.
    told: Mutex<Option<rows::TroubleData>>,
    pub rpc: rpc::Rpc,
}

impl Fleet {
    fn map(&self) -> &FleetMap {
        &self.registry.source.fleet_map
    }

    /// Ingests these shards, and no others.
    fn ingest_only(&self, shards: BTreeSet<ShardId>) {
        self.map().update(|map| {
            let since = |shard| map.ingested.get(shard).copied().unwrap_or_else(Timestamp::now);
            map.ingested = shards.iter().map(|shard| (shard.clone(), since(shard))).collect();
        });
        self.ingest.assign(shards);
    }
}

impl fmt::Debug for Fleet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Fleet").field(&self.table.name).finish()
    }
}
