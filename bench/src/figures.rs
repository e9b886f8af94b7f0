//! What one turn measures. A figure's name carries its unit.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::clock::Usage;
use crate::load::Load;

pub const CPU: &str = "CPU s/GB";
pub const BOTH_CPU: &str = "Both workers, CPU s/GB";
pub const RECORD_CPU: &str = "CPU µs/record";
pub const BUSY: &str = "CPU, % of a core";
pub const RATE: &str = "MB/s";
pub const RECORD_RATE: &str = "Records/s";
pub const SYNC_RATE: &str = "Syncs/s";
/// All that the disk's device completed, with the file system's own.
pub const DEVICE_WRITES: &str = "Device writes/s";
pub const RSS: &str = "Peak RSS, MiB";
pub const P50: &str = "p50, ms";
pub const P99: &str = "p99, ms";
pub const P999: &str = "p99.9, ms";
pub const LONGEST: &str = "Longest, ms";
pub const SAMPLES: &str = "Samples";
pub const TIME: &str = "Time, ms";
pub const FIRST: &str = "First record, ms";
pub const REPLAYED: &str = "Replay, MB/s";
pub const FROM_DISK: &str = "From disk, MB/s";
pub const SUBSCRIPTIONS: &str = "Subscriptions";
/// As a share of one core, because it serves on one thread.
pub const SERVER_BUSY: &str = "Simulator busy, %";
/// How long after their intended times records were put.
pub const SERVER_LATE: &str = "Sender's p99 delay, ms";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Figures(BTreeMap<String, f64>);

impl Figures {
    pub fn get(&self, name: &str) -> Option<f64> {
        self.0.get(name).copied()
    }

    /// Leaves out what could not be measured.
    pub fn with(mut self, name: &str, value: impl Into<Option<f64>>) -> Self {
        self.0.extend(value.into().filter(|it| it.is_finite()).map(|it| (name.into(), it)));
        self
    }

    /// What the load's measured records cost.
    pub fn of_cost(load: Load, used: Usage) -> Self {
        let records = load.measured() as f64;
        let (bytes, cpu) = (records * load.size as f64, used.cpu.as_secs_f64());
        let syncs = (used.syncs > 0).then_some(used.syncs as f64);
        Self::default()
            .with(SYNC_RATE, syncs.map(|syncs| syncs / used.wall.as_secs_f64()))
            .with(CPU, cpu / (bytes / 1e9))
            .with(RECORD_CPU, cpu * 1e6 / records)
            .with(BUSY, used.busy())
            .with(RATE, bytes / 1e6 / used.wall.as_secs_f64())
            .with(RECORD_RATE, records / used.wall.as_secs_f64())
    }

    pub fn with_latencies(self, mut latencies: Vec<Duration>) -> Self {
        let samples = (!latencies.is_empty()).then_some(latencies.len() as f64);
        self.with(P50, percentile(&mut latencies, 500))
            .with(P99, percentile(&mut latencies, 990))
            .with(P999, percentile(&mut latencies, 999))
            .with(LONGEST, percentile(&mut latencies, 1000))
            .with(SAMPLES, samples)
    }
}

/// The least time, in ms, that `thousandths` of the samples do not exceed.
pub fn percentile(samples: &mut [Duration], thousandths: usize) -> Option<f64> {
    let rank = (samples.len() * thousandths).div_ceil(1000).checked_sub(1)?;
    Some(millis(*samples.select_nth_unstable(rank).1))
}

pub fn millis(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e3
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_ranks_among_the_samples() {
        let latencies = (1..=2000).rev().map(Duration::from_secs).collect();
        let figures = Figures::default().with_latencies(latencies);
        assert_eq!([P50, P99, P999].map(|it| figures.get(it)), [1e6, 1.98e6, 1.998e6].map(Some));
        assert_eq!(Figures::default().with_latencies(Vec::new()).get(P50), None);
    }
}
