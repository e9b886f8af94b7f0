//! The gauges that are taken from a status at each scrape. One that is not set again is gone.

use std::time::Duration;

use metrics::gauge;

use super::probes;
use crate::{Consumer, FleetStatus, Status};

fn seconds(ms: Option<u64>) -> Option<f64> {
    ms.map(|ms| Duration::from_millis(ms).as_secs_f64())
}

fn flag(is_so: bool) -> Option<f64> {
    Some(u8::from(is_so).into())
}

/// For a stream whose log is not open.
pub(super) fn set_absent(stream: &str) {
    gauge!("fanlog_ready", "stream" => stream.to_owned()).set(0.0);
}

pub(super) async fn set(consumer: &Consumer, status: &Status) {
    let stream = consumer.name().to_owned();
    let set = |name: &'static str, label: Option<(&'static str, &str)>, value: Option<f64>| {
        let mut labels = vec![("stream", stream.clone())];
        labels.extend(label.map(|(key, value)| (key, value.to_owned())));
        if let Some(value) = value {
            gauge!(name, &labels).set(value);
        }
    };
    set("fanlog_build_info", Some(("version", env!("CARGO_PKG_VERSION"))), Some(1.0));
    set("fanlog_ready", None, flag(probes::readiness(status).is_ok()));
    let tasks = tokio::runtime::Handle::current().metrics().num_alive_tasks();
    set("fanlog_runtime_tasks", None, Some(tasks as f64));
    set("fanlog_ingest_expiry_seconds", None, seconds(status.log.expires_in_ms));
    set("fanlog_log_limit_bytes", None, status.log.max_bytes.map(|limit| limit as f64));
    set("fanlog_log_unsynced_seconds", None, seconds(Some(status.log.unsynced_ms)));
    let gaps = status.gaps.iter().filter(|gap| !gap.accepted);
    set("fanlog_unaccepted_gaps", None, Some(gaps.count() as f64));
    let configuration = status.configuration.as_ref();
    set("fanlog_reload_refused", None, flag(configuration.is_some_and(|it| it.trouble.is_some())));
    status.fleet.iter().for_each(|fleet| set_fleet(&stream, fleet));

    for shard in status.shards.iter().filter(|shard| shard.state.is_due()) {
        let label = Some(("shard", shard.shard_id.as_str()));
        set("fanlog_ingest_lag_seconds", label, seconds(shard.lag_ms));
        set("fanlog_ingest_silence_seconds", label, seconds(shard.silent_ms));
    }
    for client in &status.clients {
        let token = client.token.clone().unwrap_or_default();
        let labels =
            [("stream", stream.clone()), ("client", client.name.clone()), ("token", token)];
        gauge!("fanlog_client_lag_seconds", &labels).set(Duration::from_millis(client.lag_ms));
    }
    let letters = consumer.processors().dead_letters.count().await;
    let letters = letters.inspect_err(|error| tracing::warn!("cannot count dead letters: {error}"));
    for cursor in &status.cursors {
        let label = Some(("cursor", cursor.name.as_str()));
        set("fanlog_cursor_lag_records", label, Some(cursor.lag_records as f64));
        set("fanlog_cursor_lag_seconds", label, seconds(cursor.lag_ms));
        set("fanlog_cursor_missing_records", label, Some(cursor.missing_records as f64));
        set("fanlog_cursor_expiry_seconds", label, seconds(cursor.expires_in_ms));
        set("fanlog_cursor_in_use", label, flag(cursor.in_use));
        set("fanlog_cursor_paused", label, flag(cursor.paused));
        let count = letters.as_ref().ok().map(|counts| counts.get(&cursor.name).copied());
        set("fanlog_cursor_dead_letters", label, count.map(|it| it.unwrap_or(0) as f64));
        if let Some((shard, left)) =
            cursor.at_risk_shard_id.clone().zip(seconds(cursor.expires_in_ms))
        {
            let labels =
                [("stream", stream.clone()), ("cursor", cursor.name.clone()), ("shard", shard)];
            gauge!("fanlog_cursor_at_risk_seconds", &labels).set(left);
        }
    }
}

fn set_fleet(stream: &str, fleet: &FleetStatus) {
    let set = |name: &'static str, cursor: Option<&str>, value: f64| {
        let mut labels = vec![("stream", stream.to_owned()), ("table", fleet.table.clone())];
        labels.extend(cursor.map(|cursor| ("cursor", cursor.to_owned())));
        gauge!(name, &labels).set(value);
    };
    set("fanlog_fleet_lease_held", None, u8::from(fleet.has_lease).into());
    set("fanlog_fleet_held_shards", None, fleet.held_shards() as f64);
    // A worker that is cut off would contradict the others with what it last saw.
    if !fleet.has_lease {
        return;
    }
    set("fanlog_fleet_workers", None, fleet.workers.len() as f64);
    set("fanlog_fleet_unowned_shards", None, fleet.unowned_shards() as f64);
    for cursor in &fleet.cursors {
        let (name, lag) = (Some(cursor.name.as_str()), Duration::from_millis(cursor.lag_ms));
        set("fanlog_fleet_cursor_unserved_shards", name, cursor.unserved_shards as f64);
        set("fanlog_fleet_cursor_lag_seconds", name, lag.as_secs_f64());
    }
}
