//! What status shows of a replay.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use fanlog_storage::Timestamp;

use super::state::Throughput;
use crate::ReplayStatus;
use crate::cursor::Progress;

pub(super) struct ReplayProgress {
    pub range: Range<Timestamp>,
    pub progress: Progress,
    pub throughput: Arc<Throughput>,
}

impl ReplayProgress {
    pub fn status(&self) -> ReplayStatus {
        let Range { start, end } = self.range;
        let (times, finished) = self.progress.shards();
        let times = || times.iter().map(|&time| time.clamp(start, end));
        let covered: f64 =
            times().map(|time| time.since(start).div_duration_f64(end.since(start))).sum();
        let shards = times().count() + finished;
        ReplayStatus {
            since: start.into(),
            until: end.into(),
            done_until: times().min().unwrap_or(if shards == 0 { start } else { end }).into(),
            percent: (100.0 * (covered + finished as f64) / shards.max(1) as f64) as u8,
            handled_records: self.throughput.handled.load(Relaxed),
            trouble: self.progress.trouble(),
        }
    }
}
