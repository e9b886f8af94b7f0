//! What each shard's task is doing, for status to show.
//!
//! A task that hangs reports nothing, so its health is judged by the clock, by whoever looks.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use fanlog_storage::ShardId;
use foldhash::HashMap;
use parking_lot::Mutex;

use crate::kinesis::timing::Timing;
use crate::{ShardState, Trouble};

#[derive(Clone, Debug)]
pub(crate) struct Reading {
    state: ShardState,
    pub trouble: Option<Trouble>,
    /// How far the last page was from the shard's tip.
    pub behind: Option<Duration>,
    /// What has been appended since the task began.
    pub bytes: u64,
    /// When the last page came, or the task began.
    pub heard: Instant,
    /// When the task last had a page, a failure or a reason to wait.
    active: Instant,
}

impl Reading {
    fn new(state: ShardState, now: Instant) -> Self {
        Self { state, trouble: None, behind: None, bytes: 0, heard: now, active: now }
    }

    pub fn state(&self, timing: &Timing, now: Instant) -> ShardState {
        // This is more than the longest backoff, a call, a silence and a listing or a pause on end,
        // so an outage stays a series of failures.
        let patience = timing.takeover_window * 6 + timing.silence_timeout * 6;
        let is_stalled = now.duration_since(self.active) > patience.max(Duration::from_secs(60));
        if is_stalled { ShardState::Stalled } else { self.state }
    }

    /// Whether it is being read, and has been silent for no longer than it takes to notice that.
    pub fn is_delivering(&self, timing: &Timing, now: Instant) -> bool {
        matches!(self.state, ShardState::Subscribed | ShardState::Polling)
            && now.duration_since(self.heard) <= timing.silence_timeout * 2
    }
}

#[derive(Debug)]
pub(crate) struct Health {
    shards: Mutex<HashMap<ShardId, Reading>>,
    stream: Mutex<Option<Trouble>>,
    /// When ingest began, or a task last ended.
    last_turn: Mutex<Instant>,
    /// While the log is paused, every task has a reason to wait.
    is_log_paused: AtomicBool,
}

impl Default for Health {
    fn default() -> Self {
        Self {
            shards: Mutex::default(),
            stream: Mutex::default(),
            last_turn: Mutex::new(Instant::now()),
            is_log_paused: AtomicBool::new(false),
        }
    }
}

impl Health {
    /// The shards that have a task.
    pub fn shards(&self) -> HashMap<ShardId, Reading> {
        if self.is_log_paused.load(Relaxed) {
            self.excuse();
        }
        self.shards.lock().clone()
    }

    /// Trouble that is not one shard's.
    pub fn stream(&self) -> Option<Trouble> {
        self.stream.lock().clone()
    }

    /// What stands for a shard that is due and has no task yet.
    pub fn unstarted(&self) -> Reading {
        Reading {
            heard: *self.last_turn.lock(),
            ..Reading::new(ShardState::Connecting, Instant::now())
        }
    }

    pub(super) fn set(&self, shard: &ShardId, state: ShardState) {
        let (mut shards, now) = (self.shards.lock(), Instant::now());
        let (heard, bytes) =
            shards.get(shard).map_or((now, 0), |reading| (reading.heard, reading.bytes));
        shards.insert(shard.clone(), Reading { heard, bytes, ..Reading::new(state, now) });
    }

    pub(super) fn set_log_paused(&self, is_paused: bool) {
        if self.is_log_paused.swap(is_paused, Relaxed) {
            self.excuse();
        }
    }

    /// Counts every task as having been active until now.
    fn excuse(&self) {
        let now = Instant::now();
        self.shards.lock().values_mut().for_each(|reading| reading.active = now);
    }

    /// Notes a page, and says whether that ends some trouble. A failure to renew lasts until a new
    /// stream's `first` page, however well the old stream delivers.
    pub(super) fn heard(
        &self,
        shard: &ShardId,
        state: ShardState,
        behind: Option<Duration>,
        bytes: usize,
        first: bool,
    ) -> bool {
        self.shards.lock().get_mut(shard).is_some_and(|reading| {
            let now = Instant::now();
            (reading.behind, reading.heard, reading.active) = (behind, now, now);
            reading.bytes += bytes as u64;
            let was_stopped = std::mem::replace(&mut reading.state, state) != state;
            (first || was_stopped) && reading.trouble.take().is_some()
        })
    }

    /// Says whether the reason is new. A shard that is `live` has only failed to renew.
    pub(super) fn fail(&self, shard: &ShardId, reason: String, live: bool) -> bool {
        self.shards.lock().get_mut(shard).is_none_or(|reading| {
            reading.active = Instant::now();
            if !live {
                reading.state = ShardState::Retrying;
            }
            Trouble::note(&mut reading.trouble, reason)
        })
    }

    pub(super) fn remove(&self, shard: &ShardId) {
        self.shards.lock().remove(shard);
        *self.last_turn.lock() = Instant::now();
    }

    /// Says whether the reason is new.
    pub(super) fn fail_stream(&self, reason: String) -> bool {
        Trouble::note(&mut self.stream.lock(), reason)
    }

    pub(super) fn clear_stream(&self) {
        *self.stream.lock() = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_that_reports_nothing_stops_delivering_and_then_stalls_unless_it_fails_or_must_wait() {
        let (health, timing) = (Health::default(), Timing::default());
        let shard: ShardId = "a".parse().unwrap();
        let fall_silent_for = |seconds| {
            let then = Instant::now() - Duration::from_secs(seconds);
            health.shards.lock().insert(shard.clone(), Reading::new(ShardState::Subscribed, then));
        };
        let verdict = || {
            let (reading, now) = (&health.shards()[&shard], Instant::now());
            (reading.state(&timing, now), reading.is_delivering(&timing, now))
        };
        fall_silent_for(31);
        assert_eq!(verdict(), (ShardState::Subscribed, false));
        fall_silent_for(121);
        assert_eq!(verdict(), (ShardState::Stalled, false));
        health.set_log_paused(true);
        assert_eq!(verdict(), (ShardState::Subscribed, false));
        fall_silent_for(121);
        health.set_log_paused(false);
        assert_eq!(verdict(), (ShardState::Subscribed, false));
        fall_silent_for(121);
        health.fail(&shard, "no answer".into(), false);
        assert_eq!(verdict(), (ShardState::Retrying, false));
        health.heard(&shard, ShardState::Subscribed, None, 0, true);
        assert_eq!(verdict(), (ShardState::Subscribed, true));
    }
}
