//! What is counted of a processor's calls or of pull clients' batches, as metrics and for status.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use fanlog_storage::CursorName;

use crate::ProcessorStatus;

/// A metric that status can read too.
#[derive(Debug)]
pub(crate) struct Count(AtomicU64, metrics::Counter);

impl Count {
    pub fn add(&self, count: usize) {
        self.0.fetch_add(count as u64, Relaxed);
        self.1.increment(count as u64);
    }
}

#[derive(Debug)]
pub(crate) struct Meters {
    name: CursorName,
    pub handled: Count,
    pub failures: Count,
    pub dead_lettered: Count,
    pub skipped: Count,
    pub stalled: metrics::Gauge,
    calls: AtomicU64,
    call_micros: AtomicU64,
    call_time: metrics::Histogram,
}

impl Meters {
    pub fn new(stream: &str, name: CursorName) -> Self {
        let labels = [("stream", stream.to_owned()), ("cursor", name.to_string())];
        let count = |name: &'static str| Count(AtomicU64::new(0), metrics::counter!(name, &labels));
        Self {
            name,
            handled: count("fanlog_processor_handled_records_total"),
            failures: count("fanlog_processor_failures_total"),
            dead_lettered: count("fanlog_processor_dead_letters_total"),
            skipped: count("fanlog_processor_skipped_records_total"),
            stalled: metrics::gauge!("fanlog_processor_stalled_lanes", &labels),
            calls: AtomicU64::new(0),
            call_micros: AtomicU64::new(0),
            call_time: metrics::histogram!("fanlog_processor_call_duration_seconds", &labels),
        }
    }

    pub fn note_call(&self, took: Duration) {
        self.calls.fetch_add(1, Relaxed);
        self.call_micros.fetch_add(took.as_micros() as u64, Relaxed);
        self.call_time.record(took);
    }

    pub fn status(&self) -> ProcessorStatus {
        ProcessorStatus {
            handled_records: self.handled.0.load(Relaxed),
            failures: self.failures.0.load(Relaxed),
            dead_letters: self.dead_lettered.0.load(Relaxed),
            skipped_records: self.skipped.0.load(Relaxed),
            calls: self.calls.load(Relaxed),
            call_time_us: self.call_micros.load(Relaxed),
            ..ProcessorStatus::new(self.name.as_str())
        }
    }
}
