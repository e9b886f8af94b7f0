//! How the one memory limit is shared out.

mod budget;

use std::pin::pin;
use std::sync::Arc;

pub(crate) use budget::{MemoryBudget, MemoryGuard, Use};
use fanlog_storage::Log;
use futures_util::FutureExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::coop::unconstrained;

/// The least that fits one 10 MiB record in each share.
pub(crate) const MIN_MEMORY: u64 = 64 << 20;

/// The most that is used. A pool counts its reservations in 32 bits.
pub(crate) const MAX_MEMORY: u64 = 2 << 30;

/// The shares of the limit. None can take from another, so a stuck cursor never stalls ingest.
#[derive(Clone, Debug)]
pub(crate) struct Shares {
    /// Frames that are being received, and records that are not synced yet.
    pub ingest: Pool,
    /// Replies that are being received for cursors that refetch.
    pub refetch: Pool,
    /// Synced records that stay in memory.
    pub tip: usize,
    /// Batches in flight, and what is read ahead of them; split evenly among open cursors.
    pub cursors: usize,
}

impl Shares {
    pub fn new(limit: u64) -> Self {
        let eighth = (limit.min(MAX_MEMORY) / 8) as usize;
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
    /// The log that keeps reservations until it has synced their records.
    log: Option<Arc<Log>>,
}

impl Pool {
    pub fn new(size: usize) -> Self {
        Self { free: Arc::new(Semaphore::new(size)), size, log: None }
    }

    /// A reservation that has to wait then has `log` sync at once, and not when its timer says.
    pub fn freed_by(self, log: Arc<Log>) -> Self {
        Self { log: Some(log), ..self }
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
        let log = self.log.clone();
        async move {
            let mut permit = pin!(permit);
            // The log is told only once this is in the queue, so that it sees the shortage itself
            // when later records come.
            let permit = match unconstrained(&mut permit).now_or_never() {
                Some(permit) => permit,
                None => {
                    log.inspect(|log| log.hurry());
                    permit.await
                }
            };
            // The semaphore is never closed.
            Reservation(permit.ok())
        }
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

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use fanlog_storage::{Directory, HashRange, Options, RecordsBuilder, Shard, Stream, Timestamp};

    use super::*;

    #[tokio::test]
    async fn a_reservation_does_not_wait_for_the_logs_timer() {
        let (dir, day) = (tempfile::tempdir().unwrap(), Duration::from_secs(86_400));
        let options = Options { sync_interval: day, ..Options::default() };
        let (arn, consumer_name, created) = Default::default();
        let directory = Directory::lock_or_create(dir.path(), options).unwrap();
        let log = directory.create(Stream { arn, created, consumer_name, start: None }, day);
        let (log, shard) = (Arc::new(log.unwrap()), "shard".parse().unwrap());
        log.add_shard(&shard, Shard::new(Vec::new(), HashRange::ALL, created)).unwrap();
        log.sync().await.unwrap();
        let append = |number, reservation: Reservation| {
            let mut records = RecordsBuilder::default();
            records.push(number, None, Timestamp::now(), b"data").unwrap();
            log.append(&shard, records.finish(), reservation.into_permit()).unwrap();
        };

        // One record is gathering when the wait begins, and one comes during it.
        let pool = Pool::new(100).freed_by(log.clone());
        let [before, during] = [(); 2].map(|()| pool.try_reserve(10).unwrap());
        append("1", before);
        let mut all = pin!(pool.reserve(100));
        assert!((&mut all).now_or_never().is_none());
        let synced = async {
            while log.usage().unsynced_records > 0 {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
            append("2", during);
            all.await
        };
        tokio::time::timeout(Duration::from_secs(60), synced).await.unwrap();
    }
}
