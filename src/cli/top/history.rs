//! Rates and lags over time, worked out from one status after another.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use crate::Status;

/// More than a chart on any terminal shows.
const KEPT: usize = 300;

/// The newest sample comes first.
#[derive(Debug, Default)]
pub(super) struct Trend {
    /// Records a second.
    pub rate: VecDeque<u64>,
    /// Milliseconds for ingest, and records for a cursor.
    pub lag: VecDeque<u64>,
}

impl Trend {
    fn add(&mut self, records: u64, elapsed: Duration, lag: u64) {
        let rate = (records as f64 / elapsed.as_secs_f64().max(0.001)).ceil() as u64;
        for (samples, sample) in [(&mut self.rate, rate), (&mut self.lag, lag)] {
            samples.push_front(sample);
            samples.truncate(KEPT);
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct History {
    pub ingest: Trend,
    pub cursors: HashMap<String, Trend>,
}

impl History {
    pub fn add(&mut self, before: &Status, after: &Status, elapsed: Duration) {
        let appended = after.log.appended_records.saturating_sub(before.log.appended_records);
        self.ingest.add(appended, elapsed, after.log.lag_ms.unwrap_or(0));

        let lags: HashMap<_, _> =
            before.cursors.iter().map(|it| (&it.name, it.lag_records)).collect();
        let mut trends = std::mem::take(&mut self.cursors);
        for cursor in &after.cursors {
            let owed = lags.get(&cursor.name).map_or(0, |lag| lag.saturating_add(appended));
            let mut trend = trends.remove(&cursor.name).unwrap_or_default();
            trend.add(owed.saturating_sub(cursor.lag_records), elapsed, cursor.lag_records);
            self.cursors.insert(cursor.name.clone(), trend);
        }
    }
}
