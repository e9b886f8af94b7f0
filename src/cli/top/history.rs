//! Rates and lags over time, worked out from one status after another.

use std::cmp::Reverse;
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
    /// Bytes a second for ingest, and a call's mean microseconds for a cursor.
    pub cost: VecDeque<u64>,
    /// Milliseconds for ingest, and records for a cursor.
    pub lag: VecDeque<u64>,
}

impl Trend {
    fn add(&mut self, rate: u64, cost: u64, lag: u64) {
        for (samples, sample) in
            [(&mut self.rate, rate), (&mut self.cost, cost), (&mut self.lag, lag)]
        {
            samples.push_front(sample);
            samples.truncate(KEPT);
        }
    }
}

/// A shard's bytes and records a second.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Heat {
    pub shard: String,
    pub bytes: u64,
    pub records: u64,
}

#[derive(Debug, Default)]
pub(super) struct History {
    pub ingest: Trend,
    pub cursors: HashMap<String, Trend>,
    /// The shards that have just had records, those with the most bytes first.
    pub hottest: Vec<Heat>,
}

impl History {
    pub fn add(&mut self, before: &Status, after: &Status, elapsed: Duration) {
        let per_second =
            |count: u64| (count as f64 / elapsed.as_secs_f64().max(0.001)).ceil() as u64;
        let shards: HashMap<_, _> = before
            .shards
            .iter()
            .map(|it| (&it.shard_id, (it.appended_bytes, it.appended_records)))
            .collect();
        let heats = after.shards.iter().map(|it| {
            let (bytes, records) = shards.get(&it.shard_id).copied().unwrap_or_default();
            let (bytes, records) = (
                it.appended_bytes.saturating_sub(bytes),
                it.appended_records.saturating_sub(records),
            );
            Heat {
                shard: it.shard_id.clone(),
                bytes: per_second(bytes),
                records: per_second(records),
            }
        });
        self.hottest = heats.filter(|it| it.records > 0).collect();
        self.hottest.sort_by_key(|it| Reverse(it.bytes));
        let appended = after.log.appended_records.saturating_sub(before.log.appended_records);
        self.ingest.add(
            per_second(appended),
            self.hottest.iter().map(|it| it.bytes).sum(),
            after.log.lag_ms.unwrap_or(0),
        );

        let lags: HashMap<_, _> =
            before.cursors.iter().map(|it| (&it.name, it.lag_records)).collect();
        let calls = |status: &Status, name: &str| {
            status
                .processors
                .iter()
                .find(|it| it.name == name)
                .map_or((0, 0), |it| (it.call_time_us, it.calls))
        };
        let mut trends = std::mem::take(&mut self.cursors);
        for cursor in &after.cursors {
            let owed = lags.get(&cursor.name).map_or(0, |lag| lag.saturating_add(appended));
            let (then, now) = (calls(before, &cursor.name), calls(after, &cursor.name));
            let latency = now.0.saturating_sub(then.0).checked_div(now.1.saturating_sub(then.1));
            let mut trend = trends.remove(&cursor.name).unwrap_or_default();
            trend.add(
                per_second(owed.saturating_sub(cursor.lag_records)),
                latency.unwrap_or(0),
                cursor.lag_records,
            );
            self.cursors.insert(cursor.name.clone(), trend);
        }
    }
}
