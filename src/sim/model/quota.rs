//! The rates at which a shard may be read.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// How long `bytes` take at 2 MiB/s.
pub(in crate::sim) fn transfer_time(bytes: usize) -> Duration {
    Duration::from_secs_f64(bytes as f64 / f64::from(2 << 20))
}

/// What everyone who polls a shard shares.
#[derive(Default)]
pub(in crate::sim) struct PollQuota {
    pub iterators: Window,
    pub reads: Window,
    /// When the last reply will have been paid for.
    pub busy_until: Option<Instant>,
}

/// The calls admitted in the last second.
#[derive(Default)]
pub(in crate::sim) struct Window(VecDeque<Instant>);

impl Window {
    /// A limit of 0 admits everything.
    pub fn admit(&mut self, now: Instant, per_second: u32) -> bool {
        if per_second == 0 {
            return true;
        }
        while self.0.front().is_some_and(|&at| now - at >= Duration::from_secs(1)) {
            self.0.pop_front();
        }
        let admitted = self.0.len() < per_second as usize;
        if admitted {
            self.0.push_back(now);
        }
        admitted
    }
}
