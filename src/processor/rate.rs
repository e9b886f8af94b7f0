//! The limit on the records a second that one processor gives its handler.

use std::num::NonZeroU32;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

/// Time lost up to this is made good, or the timer's coarseness would lower the rate.
const SLACK: Duration = Duration::from_millis(10);

pub(super) struct Rate {
    /// 0 stands for no limit.
    per_second: AtomicU32,
    /// When the next call may start. Lanes queue for the lock, so each gets its turn, and one that
    /// leaves the queue has cost nothing.
    free: tokio::sync::Mutex<Instant>,
}

impl Rate {
    pub fn new(per_second: Option<u32>) -> Self {
        Self { per_second: per_second.unwrap_or(0).into(), free: Instant::now().into() }
    }

    pub fn set(&self, per_second: Option<NonZeroU32>) {
        self.per_second.store(per_second.map_or(0, NonZeroU32::get), Relaxed);
    }

    fn limit(&self) -> Option<NonZeroU32> {
        NonZeroU32::new(self.per_second.load(Relaxed))
    }

    /// A call has at most a second's worth of records.
    pub fn longest_call(&self) -> usize {
        self.limit().map_or(usize::MAX, |limit| limit.get() as usize)
    }

    /// Waits until a call of `records` may start. Says no if the limit has fallen below that many
    /// meanwhile, so that no call holds up the next for over a second. It is cancel-safe.
    pub async fn admit(&self, records: usize) -> bool {
        if self.limit().is_none() {
            return true;
        }
        let mut free = self.free.lock().await;
        let Some(limit) = self.limit() else { return true };
        if records > limit.get() as usize {
            return false;
        }
        if *free > Instant::now() {
            sleep_until(*free).await;
        }
        let start = Instant::now().checked_sub(SLACK).map_or(*free, |it| it.max(*free));
        *free = start + Duration::from_secs(records as u64) / limit.get();
        true
    }
}
