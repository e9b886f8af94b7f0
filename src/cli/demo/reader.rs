//! One of the demo's cursors: it checks each record's place, and times it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use parking_lot::Mutex;

use super::{KEYS, Outcome};
use crate::Cursor;

/// A record's payload. Record `number` has key `number % KEYS`.
pub(super) struct Sent {
    pub number: u64,
    /// The time since the demo's start.
    pub at: Duration,
}

impl Sent {
    pub fn encode(&self) -> String {
        format!("{} {}", self.number, self.at.as_micros())
    }

    fn decode(data: &[u8]) -> Option<Self> {
        let (number, micros) = str::from_utf8(data).ok()?.split_once(' ')?;
        Some(Self { number: number.parse().ok()?, at: Duration::from_micros(micros.parse().ok()?) })
    }
}

pub(super) struct Reader {
    started: Instant,
    /// Latencies in microseconds: all, and those since the last look.
    latencies: Mutex<[Histogram<u64>; 2]>,
}

impl Reader {
    pub fn new(started: Instant) -> Outcome<Self> {
        let histogram = Histogram::new_with_max(60_000_000, 3)?;
        Ok(Self { started, latencies: Mutex::new([histogram.clone(), histogram]) })
    }

    /// Reads for ever, taking `work` for each record. Fails at a record that is not its key's next.
    pub async fn read(self: Arc<Self>, mut cursor: Cursor, work: Duration) -> Outcome {
        let mut next: Vec<u64> = (0..KEYS).collect();
        while let Some(batch) = cursor.recv().await? {
            let now = self.started.elapsed();
            for record in batch.records() {
                let sent = Sent::decode(record.data()).ok_or("a record's data was changed")?;
                let expected = &mut next[(sent.number % KEYS) as usize];
                if sent.number != *expected {
                    let (name, got) = (cursor.name(), sent.number);
                    return Err(format!("cursor {name} got record {got}, not {expected}").into());
                }
                *expected += KEYS;
                let latency = now.saturating_sub(sent.at).as_micros() as u64;
                self.latencies.lock().iter_mut().for_each(|it| it.saturating_record(latency));
            }
            if !work.is_zero() {
                tokio::time::sleep(work * batch.len() as u32).await;
            }
            batch.ack();
        }
        Ok(())
    }

    pub fn received(&self) -> u64 {
        self.latencies.lock()[0].len()
    }

    /// The median and the 99th percentile.
    pub fn latency(&self) -> (String, String) {
        percentiles(&self.latencies.lock()[0])
    }

    pub fn take_recent_latency(&self) -> (String, String) {
        let recent = &mut self.latencies.lock()[1];
        let percentiles = percentiles(recent);
        recent.reset();
        percentiles
    }
}

fn percentiles(micros: &Histogram<u64>) -> (String, String) {
    let at = |quantile| match micros.is_empty() {
        true => "-".into(),
        false => format!("{:.1} ms", micros.value_at_quantile(quantile) as f64 / 1000.0),
    };
    (at(0.5), at(0.99))
}
