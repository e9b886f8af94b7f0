//! When a flush gets its sync.
//!
//! A cloud disk allows a few thousand operations a second, and 100 shards that each checkpoint
//! after every call would take them all. So flushes that have company share one sync in each
//! interval. One caller that flushes again and again has nobody to share with, and never waits.

use std::time::{Duration, Instant};

use crate::{CursorName, ShardId};

/// Who flushes, and so what they wait for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Caller {
    /// The log's owner, for all that is queued.
    Everything,
    /// The log's owner, for changes of its state and not for records.
    State,
    /// A cursor, or one shard of it, for its commits.
    Cursor(CursorName, Option<ShardId>),
}

#[derive(Debug, Default, PartialEq, Eq)]
enum Callers {
    #[default]
    None,
    One(Caller),
    Many,
}

#[derive(Debug)]
pub(crate) struct FlushTimer {
    pub interval: Duration,
    /// When those that wait are to be served.
    due: Option<Instant>,
    waiting: Callers,
    /// When the last sync that served any began, and whom it served.
    last: Option<(Instant, Callers)>,
    is_syncing: bool,
}

impl FlushTimer {
    pub fn new(interval: Duration) -> Self {
        Self { interval, due: None, waiting: Callers::None, last: None, is_syncing: false }
    }

    pub fn due(&self) -> Option<Instant> {
        self.due
    }

    pub fn request(&mut self, caller: Caller, now: Instant) {
        self.waiting = match self.waiting {
            Callers::None if !self.is_syncing => Callers::One(caller),
            _ => Callers::Many,
        };
        self.due.get_or_insert(match &self.last {
            Some((_, served @ Callers::One(_))) if *served == self.waiting => now,
            Some((began, _)) => now.max(*began + self.interval),
            None => now,
        });
    }

    /// The writer has taken all that the waiting callers need, or all of it that has room.
    pub fn serve(&mut self, needs_sync: bool, now: Instant) {
        let served = std::mem::take(&mut self.waiting);
        if self.due.take().is_some() && needs_sync {
            (self.last, self.is_syncing) = (Some((now, served)), true);
        }
    }

    /// This comes before the callers hear of it, so a request that finds a sync under way is
    /// another caller's.
    pub fn note_synced(&mut self) {
        self.is_syncing = false;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const INTERVAL: Duration = Duration::from_millis(10);
    const STEP: Duration = Duration::from_micros(50);

    fn shard(number: u32) -> Caller {
        Caller::Cursor("c".parse().unwrap(), number.to_string().parse().ok())
    }

    /// Plays a second in steps of 50 µs, on a disk whose sync takes four. Gives the number of syncs,
    /// and the longest that a flush waited for its sync to begin.
    fn play(mut flushes: impl FnMut(u32) -> Option<Caller>) -> (u32, Duration) {
        let (mut timer, start) = (FlushTimer::new(INTERVAL), Instant::now());
        let (mut syncs, mut longest, mut oldest, mut sync_ends) = (0, Duration::ZERO, None, None);
        for step in 0..20_000 {
            let now = start + STEP * step;
            if sync_ends.take_if(|end| *end == step).is_some() {
                timer.note_synced();
            }
            if let Some(caller) = flushes(step) {
                timer.request(caller, now);
                oldest.get_or_insert(now);
            }
            if sync_ends.is_none() && timer.due().is_some_and(|due| due <= now) {
                timer.serve(true, now);
                (syncs, sync_ends) = (syncs + 1, Some(step + 4));
                longest = longest.max(now - oldest.take().unwrap());
            }
        }
        (syncs, longest)
    }

    #[test]
    fn one_caller_never_waits_however_often_it_flushes() {
        assert_eq!(play(|step| (step % 5 == 0).then(|| shard(0))), (4000, Duration::ZERO));
    }

    #[test]
    fn callers_that_come_far_apart_never_wait() {
        assert_eq!(play(|step| (step % 400 == 0).then(|| shard(step))), (50, Duration::ZERO));
    }

    #[test]
    fn many_shards_share_a_sync_in_each_interval_though_the_disk_could_keep_up() {
        let (syncs, longest) = play(|step| (step % 5 == 0).then(|| shard(step / 5 % 100)));
        assert!(syncs == 100 && longest <= INTERVAL, "{syncs} syncs, a wait of {longest:?}");
    }

    #[test]
    fn flushes_of_one_cursor_that_overlap_share_too() {
        assert_eq!(play(|step| (step % 3 == 0).then(|| shard(0))).0, 100);
    }
}
