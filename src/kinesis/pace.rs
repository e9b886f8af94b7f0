//! Keeping all of a shard's pollers within its five calls and 2 MiB a second.
//!
//! Kinesis counts from the moment at which it serves a call. All we know of that moment is that it
//! precedes the answer, so each wait is counted from the answer.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use fanlog_storage::ShardId;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

const CALL_INTERVAL: Duration = Duration::from_millis(200);
const BYTES_PER_SECOND: f64 = (2 << 20) as f64;

/// Lets callers through one at a time, first come first served, with a pause between them.
#[derive(Debug)]
pub(crate) struct Spacing {
    pause: Duration,
    next: tokio::sync::Mutex<Instant>,
}

impl Spacing {
    pub fn new(pause: Duration) -> Self {
        Self { pause, next: Instant::now().into() }
    }

    pub async fn wait(&self) {
        let mut next = self.next.lock().await;
        if *next > Instant::now() {
            sleep_until(*next).await;
        }
        *next = Instant::now() + self.pause;
    }
}

/// Who polls. Every reader depends on ingest, so it waits behind one reader at most.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Priority {
    Ingest,
    Reader,
}

/// Each shard's pace, which ingest and every cursor that refetches share.
#[derive(Debug, Default)]
pub(super) struct Paces(Mutex<HashMap<ShardId, Arc<Pace>>>);

impl Paces {
    pub fn of(&self, shard: &ShardId) -> Arc<Pace> {
        let (mut paces, now) = (self.0.lock(), Instant::now());
        if !paces.contains_key(shard) {
            paces.retain(|_, pace| Arc::strong_count(pace) > 1 || pace.debt.lock().ends() > now);
        }
        paces.entry(shard.clone()).or_insert_with(|| Arc::new(Pace::new(now))).clone()
    }
}

#[derive(Debug)]
pub(super) struct Pace {
    /// Held only to wait, never during a call: a poller that hangs holds up no other.
    line: tokio::sync::Mutex<()>,
    /// Readers join `line` one at a time.
    readers_line: tokio::sync::Mutex<()>,
    /// GetShardIterator has five calls a second of its own.
    pub seeks: Spacing,
    debt: Mutex<Debt>,
}

/// When the calls made so far, and the bytes read so far, are paid for.
#[derive(Debug)]
struct Debt {
    calls: Instant,
    bytes: Instant,
}

impl Debt {
    fn ends(&self) -> Instant {
        self.calls.max(self.bytes)
    }
}

impl Pace {
    fn new(now: Instant) -> Self {
        Self {
            line: Default::default(),
            readers_line: Default::default(),
            seeks: Spacing::new(CALL_INTERVAL),
            debt: Mutex::new(Debt { calls: now, bytes: now }),
        }
    }

    /// Waits, first come first served, until the shard takes a call.
    pub async fn free(&self, priority: Priority) -> impl Send {
        let first_reader = match priority {
            Priority::Reader => Some(self.readers_line.lock().await),
            Priority::Ingest => None,
        };
        let first_in_line = (self.line.lock().await, first_reader);
        loop {
            // An answer that comes meanwhile adds to the debt.
            let ends = self.debt.lock().ends();
            if ends <= Instant::now() {
                return first_in_line;
            }
            sleep_until(ends).await;
        }
    }

    /// Waits until the shard takes a call, and takes that turn.
    pub async fn turn(&self, priority: Priority) {
        let _first_in_line = self.free(priority).await;
        self.count_call(Instant::now());
    }

    /// A call was sent, or answered, at this time.
    pub fn count_call(&self, at: Instant) {
        let mut debt = self.debt.lock();
        debt.calls = debt.calls.max(at + CALL_INTERVAL);
    }

    pub fn count_bytes(&self, bytes: usize, answered: Instant) {
        let mut debt = self.debt.lock();
        let owed = Duration::from_secs_f64(bytes as f64 / BYTES_PER_SECOND);
        debt.bytes = debt.bytes.max(answered) + owed;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_waits_count_from_the_answer_and_replies_add_up() {
        let sent = Instant::now();
        let (pace, answered) = (Pace::new(sent), sent + Duration::from_secs(3));
        pace.count_call(sent);
        pace.count_call(answered);
        assert_eq!(pace.debt.lock().ends(), answered + CALL_INTERVAL);
        pace.count_bytes(2 << 20, answered);
        pace.count_bytes(4 << 20, answered);
        assert_eq!(pace.debt.lock().ends(), answered + Duration::from_secs(3));
    }

    #[tokio::test(start_paused = true)]
    async fn ingest_waits_behind_one_reader_however_many_are_in_line() {
        let (pace, began) = (Pace::new(Instant::now()), Instant::now());
        pace.count_call(began);
        let readers =
            futures_util::future::join_all([Priority::Reader; 10].map(|it| pace.turn(it)));
        let ingest = async {
            pace.turn(Priority::Ingest).await;
            began.elapsed()
        };
        assert_eq!(tokio::join!(biased; readers, ingest).1, 2 * CALL_INTERVAL);
    }

    #[tokio::test]
    async fn a_poller_that_is_already_waiting_pays_for_another_ones_reply() {
        let pace = Pace::new(Instant::now());
        let (first_in_line, answered) = (pace.free(Priority::Reader).await, Instant::now());
        pace.count_call(answered);
        tokio::join!(biased; pace.turn(Priority::Reader), async {
            pace.count_bytes(1 << 20, answered);
            drop(first_in_line);
        });
        assert!(answered.elapsed() >= Duration::from_millis(500));
    }
}
