//! The gauges that are taken from a status at each scrape. One that is not set again is gone.

use std::time::Duration;

use metrics::gauge;

use super::probes;
use crate::{Consumer, Status};

fn seconds(ms: Option<u64>) -> Option<f64> {
    ms.map(|ms| Duration::from_millis(ms).as_secs_f64())
}

fn flag(is_so: bool) -> Option<f64> {
    Some(u8::from(is_so).into())
}

pub(super) async fn set(consumer: &Consumer, status: &Status) {
    let stream = consumer.stream().name().to_owned();
    let set = |name: &'static str, label: Option<(&'static str, &str)>, value: Option<f64>| {
        let mut labels = vec![("stream", stream.clone())];
        labels.extend(label.map(|(key, value)| (key, value.to_owned())));
        if let Some(value) = value {
            gauge!(name, &labels).set(value);
        }
    };
    set("fanlog_build_info", Some(("version", env!("CARGO_PKG_VERSION"))), Some(1.0));
    set("fanlog_ready", None, flag(probes::readiness(status).is_ok()));
    set("fanlog_ingest_expiry_seconds", None, seconds(status.log.expires_in_ms));
    set("fanlog_log_limit_bytes", None, status.log.max_bytes.map(|limit| limit as f64));
    let gaps = status.gaps.iter().filter(|gap| !gap.accepted);
    set("fanlog_unaccepted_gaps", None, Some(gaps.count() as f64));

    for shard in status.shards.iter().filter(|shard| shard.state.is_due()) {
        let label = Some(("shard", shard.shard_id.as_str()));
        set("fanlog_ingest_lag_seconds", label, seconds(shard.behind_ms));
        set("fanlog_ingest_silence_seconds", label, seconds(shard.silent_ms));
    }
    for cursor in &status.cursors {
        let label = Some(("cursor", cursor.name.as_str()));
        set("fanlog_cursor_lag_records", label, Some(cursor.lag_records as f64));
        set("fanlog_cursor_lag_seconds", label, seconds(cursor.lag_ms));
        set("fanlog_cursor_missing_records", label, Some(cursor.missing_records as f64));
        set("fanlog_cursor_expiry_seconds", label, seconds(cursor.expires_in_ms));
        set("fanlog_cursor_in_use", label, flag(cursor.in_use));
        let letters = async { consumer.dead_letters(&cursor.name)?.ids().await };
        match letters.await {
            Ok(ids) => set("fanlog_cursor_dead_letters", label, Some(ids.len() as f64)),
            Err(error) => {
                tracing::warn!(cursor = cursor.name, "cannot count dead letters: {error}")
            }
        }
    }
}
