//! Each metric's help. A test holds a real scrape against this and `docs/metrics.md`.

use metrics::{describe_counter, describe_gauge, describe_histogram};

pub(crate) const DROPPED_LINES: &str = "fanlog_stderr_dropped_lines_total";

const COUNTERS: &[(&str, &str)] = &[
    ("fanlog_ingest_records_total", "Records appended to the log; an aggregate is one."),
    ("fanlog_ingest_bytes_total", "Bytes of records appended to the log."),
    ("fanlog_ingest_subscriptions_total", "Subscriptions accepted, renewals included."),
    ("fanlog_ingest_failures_total", "Failures of reading that were retried."),
    ("fanlog_ingest_repeats_total", "Records dropped because the log had them."),
    ("fanlog_ingest_out_of_order_total", "Records numbered below an earlier one."),
    ("fanlog_ingest_false_aggregates_total", "Records that only look like aggregates."),
    ("fanlog_ingest_unknown_events_total", "Events of a type that fanlog does not know."),
    ("fanlog_ingest_gaps_total", "Gaps found between Kinesis and the log."),
    ("fanlog_log_written_bytes_total", "Bytes written to the log's segments."),
    ("fanlog_cursor_delivered_records_total", "Records handed out."),
    ("fanlog_cursor_returned_records_total", "Records given back unacknowledged."),
    ("fanlog_cursor_refetched_records_total", "Records read again from Kinesis."),
    ("fanlog_cursor_out_of_range_records_total", "Inner records that expand-in-range left out."),
    ("fanlog_cursor_filtered_records_total", "Records that no filter admitted."),
    ("fanlog_client_gaps_total", "Gaps that clients of the Kinesis endpoint have passed."),
    ("fanlog_client_refetched_records_total", "Records read from Kinesis for those clients."),
    (
        "fanlog_client_sent_records_total",
        "Records sent to the clients that have a token, by any API.",
    ),
    ("fanlog_client_sent_bytes_total", "About how many bytes those were."),
    ("fanlog_processor_handled_records_total", "Records that the handler succeeded on."),
    ("fanlog_processor_failures_total", "Calls of the handler that failed."),
    ("fanlog_processor_dead_letters_total", "Records given up and kept as dead letters."),
    ("fanlog_processor_skipped_records_total", "Records given up and skipped."),
    ("fanlog_processor_restarts_total", "Errors after which the processor was started again."),
    (DROPPED_LINES, "Log lines dropped because stderr was not read fast enough."),
];

const GAUGES: &[(&str, &str)] = &[
    ("fanlog_build_info", "Always 1, labelled with the release."),
    ("fanlog_ready", "1 while /readyz succeeds for the stream."),
    ("fanlog_reload_refused", "1 while the last reload was refused."),
    ("fanlog_runtime_tasks", "Async tasks that are alive in the process."),
    ("fanlog_unaccepted_gaps", "Gaps that nobody has accepted."),
    ("fanlog_ingest_lag_seconds", "How far the log is behind Kinesis in a shard."),
    ("fanlog_ingest_silence_seconds", "Time since a shard's last event, empty ones included."),
    ("fanlog_ingest_expiry_seconds", "Time until a record that the log may lack leaves Kinesis."),
    ("fanlog_log_size_bytes", "What the log's segments take on disk."),
    ("fanlog_log_limit_bytes", "The limit on the log's size."),
    ("fanlog_log_paused", "1 while the log has no room."),
    ("fanlog_log_unsynced_seconds", "Time that the oldest record has waited for the disk."),
    ("fanlog_cursor_lag_records", "Records that the cursor has not acknowledged."),
    ("fanlog_cursor_lag_seconds", "Age of the cursor's oldest unacknowledged record, or 0."),
    ("fanlog_cursor_missing_records", "Unacknowledged records that the log no longer holds."),
    ("fanlog_cursor_expiry_seconds", "Time until the oldest unacknowledged record leaves Kinesis."),
    ("fanlog_cursor_at_risk_seconds", "The same, with the shard, in retention's last quarter."),
    ("fanlog_cursor_in_use", "1 while the cursor has a holder."),
    ("fanlog_cursor_paused", "1 while an operator has paused the cursor."),
    ("fanlog_cursor_dead_letters", "Dead letters that wait to be redriven or purged."),
    ("fanlog_client_lag_seconds", "How far a client of the Kinesis endpoint is behind."),
    ("fanlog_processor_stalled_lanes", "Lanes that are retrying, stopped or waiting."),
    ("fanlog_fleet_lease_held", "1 while this worker has its lease."),
    ("fanlog_fleet_held_shards", "Shards that this worker holds."),
    ("fanlog_fleet_workers", "Workers in the lease table."),
    ("fanlog_fleet_unowned_shards", "Shards that need a worker and have none."),
    (
        "fanlog_fleet_cursor_unserved_shards",
        "Shards of the fleet in which nothing reads the cursor.",
    ),
    ("fanlog_fleet_cursor_lag_seconds", "The cursor's worst lag in the whole fleet."),
];

const HISTOGRAMS: &[(&str, &str)] = &[
    ("fanlog_log_sync_duration_seconds", "Time that each sync of the log took."),
    ("fanlog_processor_call_duration_seconds", "Time that each call of the handler took."),
];

pub(super) fn describe() {
    metrics::counter!(DROPPED_LINES).increment(0);
    COUNTERS.iter().for_each(|&(name, help)| describe_counter!(name, help));
    GAUGES.iter().for_each(|&(name, help)| describe_gauge!(name, help));
    HISTOGRAMS.iter().for_each(|&(name, help)| describe_histogram!(name, help));
}
