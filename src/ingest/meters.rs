//! Ingest's metrics. `docs/metrics.md` says what each one counts.

use metrics::{Counter, Gauge, counter, gauge};

use crate::aws::Cause;

#[derive(Debug)]
pub(super) struct Meters {
    stream: String,
    pub records: Counter,
    pub bytes: Counter,
    pub repeats: Counter,
    pub out_of_order: Counter,
    pub lookalikes: Counter,
    pub unknown_events: Counter,
    pub subscriptions: Counter,
    pub gaps: Counter,
}

impl Meters {
    pub fn new(stream: &str) -> Self {
        let labels = [("stream", stream.to_owned())];
        Self {
            stream: stream.into(),
            records: counter!("fanlog_ingest_records_total", &labels),
            bytes: counter!("fanlog_ingest_bytes_total", &labels),
            repeats: counter!("fanlog_ingest_repeats_total", &labels),
            out_of_order: counter!("fanlog_ingest_out_of_order_total", &labels),
            lookalikes: counter!("fanlog_ingest_false_aggregates_total", &labels),
            unknown_events: counter!("fanlog_ingest_unknown_events_total", &labels),
            subscriptions: counter!("fanlog_ingest_subscriptions_total", &labels),
            gaps: counter!("fanlog_ingest_gaps_total", &labels),
        }
    }

    pub fn failures(&self, cause: Cause) -> Counter {
        let labels = [("stream", self.stream.clone()), ("cause", cause.label().into())];
        counter!("fanlog_ingest_failures_total", &labels)
    }

    pub fn lag(&self, shard: &str) -> Gauge {
        let labels = [("stream", self.stream.clone()), ("shard", shard.into())];
        gauge!("fanlog_ingest_lag_seconds", &labels)
    }
}
