//! How the one memory limit is shared out.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// The least that fits one 10 MiB record in each share.
pub(crate) const LEAST_MEMORY: u64 = 64 << 20;

/// The shares of the limit. None can take from another, so a stuck cursor never stalls ingest.
#[derive(Clone, Debug)]
pub(crate) struct Shares {
    /// Frames that are being received, and records that are not synced yet.
    pub ingest: Pool,
    /// Replies that are being received for cursors that refetch.
    pub refetch: Pool,
    /// Synced records that stay in memory.
    pub tip: usize,
    /// Batches that are out, and what is read ahead of them; split evenly among open cursors.
    pub cursors: usize,
}

impl Shares {
    pub fn new(limit: u64) -> Self {
        let eighth = usize::try_from(limit / 8).unwrap_or(usize::MAX).min(1 << 28);
        Self {
            ingest: Pool::new(3 * eighth),
            refetch: Pool::new(eighth),
            tip: eighth,
            cursors: 3 * eighth,
        }
    }
}

/// Bytes that are reserved first come, first served. Nothing may wait for a reservation while it
/// holds another.
#[derive(Clone, Debug)]
pub(crate) struct Pool {
    free: Arc<Semaphore>,
    size: usize,
}

impl Pool {
    pub fn new(size: usize) -> Self {
        Self { free: Arc::new(Semaphore::new(size)), size }
    }

    /// One reservation is never more than the pool, so that each is granted in the end.
    fn permits(&self, bytes: usize) -> u32 {
        bytes.min(self.size).try_into().unwrap_or(u32::MAX)
    }

    pub fn try_reserve(&self, bytes: usize) -> Option<Reservation> {
        let permit = self.free.clone().try_acquire_many_owned(self.permits(bytes));
        permit.ok().map(|permit| Reservation(Some(permit)))
    }

    pub fn reserve(&self, bytes: usize) -> impl Future<Output = Reservation> + use<> {
        let permit = self.free.clone().acquire_many_owned(self.permits(bytes));
        // The semaphore is never closed.
        async { Reservation(permit.await.ok()) }
    }
}

/// Gives its bytes back when dropped.
#[derive(Debug, Default)]
pub(crate) struct Reservation(Option<OwnedSemaphorePermit>);

impl Reservation {
    /// Gives back all but `bytes`.
    pub fn shrink(&mut self, bytes: usize) {
        if let Some(permit) = &mut self.0 {
            permit.split(permit.num_permits().saturating_sub(bytes));
        }
    }

    pub fn into_permit(self) -> Option<OwnedSemaphorePermit> {
        self.0
    }
}
