//! How a host's limits on memory, disk and descriptors are shared out.
//!
//! 1. Each budget is made once, and lent to the host's streams and readers.
//! 2. Each of those has a floor, which no other can take. So one that is stuck starves no other.
//! 3. The memory has four parts, and none can take from another. So no reader ever stalls ingest.

#[cfg(feature = "cli")]
pub(crate) mod descriptors;
mod disk;
mod pool;
mod readers;

use std::sync::Arc;

pub(crate) use disk::DiskUse;
use fanlog_storage::{Limits, Options};
pub(crate) use pool::{Lender, Pool, Reservation};
pub(crate) use readers::{MemoryBudget, MemoryGuard, ReaderMemory, Use};

pub(crate) const DEFAULT_MEMORY: u64 = 256 << 20;
/// The least that fits one 10 MiB record in each part.
pub(crate) const MIN_MEMORY: u64 = 64 << 20;
/// The most that is used. A pool counts its reservations in 32 bits.
pub(crate) const MAX_MEMORY: u64 = 2 << 30;
pub(crate) const DEFAULT_DISK: u64 = 10 << 30;
/// The least for each stream.
pub(crate) const MIN_DISK: u64 = 32 << 20;
/// Each of so many logs syncs that many times more rarely, so that together they cost the disk what
/// one does. Beyond this, a crash would repeat too much.
const MOST_SHARING_SYNCS: usize = 20;

#[derive(Debug)]
pub(crate) struct Budgets {
    /// Frames that are being received, and records that are not synced yet.
    pub ingest: Arc<Lender>,
    /// Replies that are being received for readers that refetch.
    pub refetch: Arc<Lender>,
    /// Batches and replies in flight, and what is read ahead of them.
    pub readers: Arc<ReaderMemory>,
    pub max_disk: u64,
    /// The synced records that stay in memory.
    tips: usize,
}

impl Budgets {
    pub fn new(max_memory: u64, max_disk: u64) -> Self {
        let eighth = (max_memory.min(MAX_MEMORY) / 8) as usize;
        Self {
            ingest: Lender::new(3 * eighth),
            refetch: Lender::new(eighth),
            readers: ReaderMemory::new(3 * eighth),
            max_disk,
            tips: eighth,
        }
    }

    /// Each log's limits. None gets less of the disk than `least`.
    pub fn for_logs(&self, logs: &[DiskUse], least: u64) -> Vec<Limits> {
        let (alone, sharing) = (Options::default(), logs.len().min(MOST_SHARING_SYNCS) as u32);
        let limits = |max_disk| Limits {
            max_disk,
            tip_size: self.tips / logs.len(),
            sync_interval: alone.sync_interval * sharing,
            flush_interval: alone.flush_interval * sharing,
        };
        disk::share(self.max_disk, least, logs).into_iter().map(limits).collect()
    }
}
