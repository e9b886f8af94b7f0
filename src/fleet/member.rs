//! One life of a worker, from joining until it leaves or is evicted.

use std::sync::atomic::AtomicU64;
use std::time::Instant;

use tokio::sync::watch;

use super::rows::WorkerData;

/// One life of a worker, from joining to leaving or eviction.
pub(super) struct Member {
    pub id: String,
    pub counter: AtomicU64,
    /// What the next renewal says. A change that is announced is sent at once.
    pub data: watch::Sender<WorkerData>,
    pub delivers_until: watch::Sender<Instant>,
}
