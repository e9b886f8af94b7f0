//! How much of the table's capacity dead letters may take.
//!
//! A partition of DynamoDB's takes 1,000 write units a second, and throttles all its keys beyond
//! that. The letters can share theirs with the leases, so all workers together stay well below it.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until};

use crate::aws::retry;
use crate::backoff::Backoff;
use crate::{ErrorKind, Result};

const UNITS_PER_SECOND: f64 = 400.0;
const UNIT_BYTES: usize = 1024;
const BACKOFF: Backoff = Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(4) };
const TRIES: u32 = 4;

#[derive(Debug)]
pub(super) struct LetterBudget {
    workers: AtomicUsize,
    /// When the writes so far are paid for. It is held during a write, so that a throttled one
    /// holds back all lanes.
    paid_at: Mutex<Instant>,
}

impl LetterBudget {
    pub fn new() -> Self {
        Self { workers: 1.into(), paid_at: Instant::now().into() }
    }

    pub fn share_among(&self, workers: usize) {
        self.workers.store(workers.max(1), Relaxed);
    }

    /// Writes or deletes an item of about `bytes`, when its turn has come. A write that the table
    /// does not take is made again, since the letter's earlier items would otherwise be too.
    pub async fn spend<F>(&self, bytes: usize, write: impl Fn() -> F) -> Result<()>
    where
        F: Future<Output = Result<()>>,
    {
        let units = bytes / UNIT_BYTES + 1;
        let cost = (units * self.workers.load(Relaxed)) as f64 / UNITS_PER_SECOND;
        let cost = Duration::from_secs_f64(cost);
        let mut paid_at = self.paid_at.lock().await;
        // A handler tends to fail on all workers at once, and they must not all write at once.
        let start = match Instant::now() {
            now if now > *paid_at + cost => now + cost.mul_f64(fastrand::f64()),
            now => now.max(*paid_at),
        };
        sleep_until(start).await;
        *paid_at = start + cost;
        let mut failures = 0;
        retry(write, |error| {
            failures += 1;
            let may_pass = error.kind() == ErrorKind::Unavailable && failures < TRIES;
            may_pass.then(|| BACKOFF.jittered(failures))
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn four_workers_each_write_a_hundred_units_a_second() {
        let (budget, began) = (LetterBudget::new(), Instant::now());
        budget.share_among(4);
        for _ in 0..101 {
            budget.spend(9 * UNIT_BYTES + 500, || async { Ok(()) }).await.unwrap();
        }
        assert_eq!(began.elapsed().as_secs(), 10);
    }
}
