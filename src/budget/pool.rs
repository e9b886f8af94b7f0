//! Memory for what is being received from Kinesis, which is reserved before it is read.
//!
//! Each stream reserves from a pool of its own. A pool that runs short borrows what the others are
//! not using, down to their floors.

use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};

use fanlog_storage::Log;
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::coop::unconstrained;

/// Shares so many bytes out among pools. Half of them make up the pools' floors.
#[derive(Debug)]
pub(crate) struct Lender {
    size: usize,
    /// A pool's size changes only under this lock.
    pools: Mutex<Vec<Weak<Share>>>,
}

#[derive(Debug)]
struct Share {
    lender: Arc<Lender>,
    free: Arc<Semaphore>,
    size: AtomicUsize,
    /// The log that keeps reservations until it has synced their records.
    log: OnceLock<Arc<Log>>,
}

impl Lender {
    pub fn new(size: usize) -> Arc<Self> {
        Arc::new(Self { size, pools: Mutex::default() })
    }

    pub fn pool(self: &Arc<Self>) -> Pool {
        let share = Arc::new(Share {
            lender: self.clone(),
            free: Arc::new(Semaphore::new(0)),
            size: AtomicUsize::new(0),
            log: OnceLock::new(),
        });
        let mut pools = self.pools.lock();
        pools.retain(|pool| pool.strong_count() > 0);
        pools.push(Arc::downgrade(&share));
        self.lend(&pools, &share, 0);
        Pool(share)
    }

    /// Gives `borrower` all that is not lent out, and takes back from the others as much as that
    /// lacks of `wanted`. The borrower gets its floor even if the others cannot give it up yet. The
    /// total is then over the size, until a later loan takes that back.
    fn lend(&self, pools: &[Weak<Share>], borrower: &Share, wanted: usize) {
        let pools = Vec::from_iter(pools.iter().filter_map(Weak::upgrade));
        let floor = (self.size / 2 / pools.len()).max(1);
        let below_floor = floor.saturating_sub(borrower.size.load(Relaxed));
        let wanted = wanted.max(below_floor);
        let mut lent: usize = pools.iter().map(|pool| pool.size.load(Relaxed)).sum();
        for other in pools.iter().filter(|pool| !std::ptr::eq(&***pool, borrower)) {
            let lacking = (lent + wanted).saturating_sub(self.size);
            let due = lacking.min(other.size.load(Relaxed).saturating_sub(floor));
            let taken = other.free.forget_permits(due);
            other.size.fetch_sub(taken, Relaxed);
            lent -= taken;
            if taken < due {
                other.hurry();
            }
        }
        let loan = self.size.saturating_sub(lent).max(below_floor);
        borrower.size.fetch_add(loan, Relaxed);
        borrower.free.add_permits(loan);
    }
}

impl Share {
    /// Has the log free its reservations now, and not when its timer says.
    fn hurry(&self) {
        self.log.get().inspect(|log| log.hurry());
    }

    /// A log that is full frees nothing, so it would only keep what it borrowed.
    fn may_borrow(&self) -> bool {
        self.log.get().is_none_or(|log| log.usage().paused.is_none())
    }
}

/// Bytes that are reserved first come, first served. Nothing may wait for a reservation while it
/// holds another.
#[derive(Clone, Debug)]
pub(crate) struct Pool(Arc<Share>);

impl Pool {
    /// One that shares its bytes with no other.
    pub fn new(size: usize) -> Self {
        Lender::new(size).pool()
    }

    /// A reservation that has to wait then has `log` sync at once.
    pub fn freed_by(self, log: Arc<Log>) -> Self {
        self.0.log.get_or_init(|| log);
        self
    }

    pub fn try_reserve(&self, bytes: usize) -> Option<Reservation> {
        let permit = self.0.free.clone().try_acquire_many_owned(bytes.try_into().ok()?);
        permit.ok().map(|permit| Reservation(Some(permit)))
    }

    pub fn reserve(&self, bytes: usize) -> impl Future<Output = Reservation> + use<> {
        let share = self.0.clone();
        async move {
            let wanted = if share.may_borrow() { bytes } else { 0 };
            let mut waiting = pin!(None);
            // A pool has nothing to take back while anyone waits on it. So the wait begins under the
            // lock, while the pool is known to be large enough to grant it in the end.
            let granted = {
                let pools = share.lender.pools.lock();
                let lacking = wanted.saturating_sub(share.free.available_permits());
                share.lender.lend(&pools, &share, lacking);
                let permits = bytes.min(share.size.load(Relaxed)).try_into().unwrap_or(u32::MAX);
                waiting.set(Some(share.free.clone().acquire_many_owned(permits)));
                waiting.as_mut().as_pin_mut().and_then(|it| unconstrained(it).now_or_never())
            };
            let permit = match (granted, waiting.as_pin_mut()) {
                (None, Some(waiting)) => {
                    // The log is told only now that this is in the queue, so that it sees the
                    // shortage itself when later records come.
                    share.hurry();
                    Some(waiting.await)
                }
                (granted, _) => granted,
            };
            // The semaphore is never closed.
            Reservation(permit.and_then(Result::ok))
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

    fn take(pool: &Pool, bytes: usize) -> Option<Reservation> {
        pool.reserve(bytes).now_or_never()
    }

    /// Reserves ten bytes at a time, for as long as there is no wait.
    fn take_all(pool: &Pool) -> Vec<Reservation> {
        std::iter::from_fn(|| take(pool, 10)).collect()
    }

    #[test]
    fn a_pool_borrows_all_but_the_floor_of_another_and_gives_it_back_once_it_is_free() {
        let lender = Lender::new(400);
        let (stuck, other) = (lender.pool(), lender.pool());
        let held = take_all(&stuck);
        assert_eq!([held.len(), take_all(&other).len()], [30, 10]);
        drop(held);
        assert_eq!(take_all(&other).len(), 30);
        drop(stuck);
        assert_eq!(take_all(&other).len(), 40);
    }

    #[test]
    fn a_newcomer_gets_its_floor_at_once_and_the_excess_is_taken_back_later() {
        let lender = Lender::new(400);
        let first = lender.pool();
        let held = take_all(&first);
        let newcomer = lender.pool();
        let its_floor = take_all(&newcomer);
        assert_eq!([held.len(), its_floor.len()], [40, 10]);
        drop(held);
        let more = take(&newcomer, 10).unwrap();
        assert_eq!(take_all(&first).len(), 29);
        drop(more);
    }

    #[test]
    fn a_reservation_that_is_larger_than_the_pool_can_get_is_granted() {
        let lender = Lender::new(400);
        let (stuck, other) = (lender.pool(), lender.pool());
        let _held = take_all(&stuck);
        assert!(take(&other, 1000).is_some());
    }
}
