//! The bound on a processor's connections or children, which each take file descriptors.

use std::sync::Arc;
use std::time::Duration;

use fanlog_storage::CursorName;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep_until};

use crate::Trouble;

/// What takes a permit, and how many there are.
#[derive(Clone, Copy, Debug)]
pub(crate) enum FdLimit {
    Calls(usize),
    /// A handler's state has its permit from its start, and is stopped when another shard wants one.
    States(usize),
}

/// Lanes get permits in the order in which they ask.
#[derive(Debug)]
pub(super) struct FdPermits {
    processor: CursorName,
    count: usize,
    pub are_kept: bool,
    free: Arc<Semaphore>,
    /// A permit for each lane that has had to wait, which one child takes and then gives its permit up.
    wanted: Semaphore,
    shortage: Mutex<Shortage>,
}

#[derive(Debug, Default)]
struct Shortage {
    waiting: usize,
    trouble: Option<Trouble>,
    logged: Option<Instant>,
}

#[derive(Debug)]
pub(super) struct FdPermit {
    _permit: OwnedSemaphorePermit,
    turn_ends: Instant,
}

impl FdPermits {
    pub fn new(processor: CursorName, fd_limit: FdLimit) -> Self {
        let (FdLimit::Calls(count) | FdLimit::States(count)) = fd_limit;
        let are_kept = matches!(fd_limit, FdLimit::States(_));
        let (free, wanted) = (Arc::new(Semaphore::new(count)), Semaphore::new(0));
        Self { processor, count, are_kept, free, wanted, shortage: Mutex::default() }
    }

    /// If permits are kept between calls, this one is not asked for until `turn` has passed.
    pub async fn take(&self, turn: Duration) -> Option<FdPermit> {
        let permit = match self.free.clone().try_acquire_owned() {
            Ok(permit) => permit,
            Err(_) => {
                let _waiting = Waiting::new(self);
                self.wanted.add_permits(self.are_kept.into());
                self.free.clone().acquire_owned().await.ok()?
            }
        };
        Some(FdPermit { _permit: permit, turn_ends: Instant::now() + turn })
    }

    /// Resolves once `fd_permit` has had its turn, and another lane wants one. It is cancel-safe.
    pub async fn wanted_back(&self, fd_permit: &FdPermit) {
        if Instant::now() < fd_permit.turn_ends {
            sleep_until(fd_permit.turn_ends).await;
        }
        // A lane that asked may have got another permit since.
        while let Ok(wish) = self.wanted.acquire().await {
            wish.forget();
            if self.shortage.lock().waiting > 0 {
                return;
            }
        }
    }

    /// Set while any lane waits.
    pub fn trouble(&self) -> Option<Trouble> {
        self.shortage.lock().trouble.clone()
    }
}

/// Counts among the lanes that wait while it lives.
struct Waiting<'a>(&'a FdPermits);

impl<'a> Waiting<'a> {
    fn new(fd_permits: &'a FdPermits) -> Self {
        let Shortage { waiting, trouble, logged } = &mut *fd_permits.shortage.lock();
        *waiting += 1;
        let trouble = trouble.get_or_insert_with(|| {
            Trouble::new(format!(
                "shards take turns, because there are file descriptors for only {} connections or \
                 children; raise the hard limit on open files",
                fd_permits.count
            ))
        });
        if logged.is_none_or(|at| at.elapsed() > Duration::from_secs(600)) {
            *logged = Some(Instant::now());
            tracing::warn!(processor = %fd_permits.processor, "{}", trouble.reason);
        }
        Self(fd_permits)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        let Shortage { waiting, trouble, .. } = &mut *self.0.shortage.lock();
        *waiting -= 1;
        trouble.take_if(|_| *waiting == 0);
    }
}
