//! The fleet's part of the status screen.

use std::cmp::Reverse;

use super::layout::{Section, clip_start, is_late, with_control, wrap};
use super::millis;
use crate::cli::output::{Line, Tone, count};
use crate::{FleetCursorStatus, FleetStatus, Status, WorkerStatus};

/// What the workers' table needs beside their names.
const BESIDE_NAME: usize = 44;

/// The row in the summary, and whether it warns.
pub(super) fn summary(status: &Status, fleet: &FleetStatus) -> (String, bool) {
    let table = &fleet.table;
    if status.mode.is_none() {
        return (
            format!(
                "the cursors are in lease table {table}; `fanlog status --lease-table {table}` shows them"
            ),
            true,
        );
    }
    if fleet.workers.is_empty() {
        return (format!("{table}; this worker is joining"), true);
    }
    let [workers, shards, held, unowned] =
        [fleet.workers.len(), fleet.leases.len(), fleet.held_shards(), fleet.unowned_shards()]
            .map(|it| count(it as u64));
    let text = format!("{table}; workers: {workers}; leases: {shards}");
    match (fleet.has_lease, fleet.unowned_shards()) {
        (false, _) => (format!("{text}, as last seen; this worker has no lease"), true),
        (true, 0) if fleet.combined => (text, !fleet.left_out.is_empty()),
        (true, _) if fleet.combined => (format!("{text}, {unowned} with no worker"), true),
        (true, 0) => (format!("{text}, {held} here"), false),
        (true, _) => (format!("{text}, {held} here, {unowned} with no worker"), true),
    }
}

/// The summary of a fleet that is seen from outside.
pub(super) fn overview(stream_arn: &str, fleet: &FleetStatus, width: usize) -> Vec<Line> {
    let [workers, leases, unowned] =
        [fleet.workers.len(), fleet.leases.len(), fleet.unowned_shards()]
            .map(|it| count(it as u64));
    let text = format!("{}; workers: {workers}; leases: {leases}", fleet.table);
    let (text, tone) = match fleet.unowned_shards() {
        0 => (text, Tone::Plain),
        _ => (format!("{text}, {unowned} with no worker"), Tone::Warning),
    };
    let name = stream_arn.rsplit('/').next().unwrap_or_default();
    [wrap("stream  ", name, Tone::Plain, width), wrap("fleet   ", &text, tone, width)].concat()
}

pub(super) fn cursors(fleet: Option<&FleetStatus>, width: usize) -> Section {
    let mut cursors: Vec<_> = fleet.iter().flat_map(|it| &it.cursors).collect();
    cursors.sort_by_key(|it| {
        (it.failing_on.is_empty(), it.unserved_shards == 0, Reverse(it.lag_ms / 10_000))
    });
    let row = |cursor: &FleetCursorStatus| {
        let is_amiss = cursor.paused || cursor.unserved_shards > 0 || is_late(Some(cursor.lag_ms));
        let unserved = count(cursor.unserved_shards as u64);
        let (tone, state) = match cursor.failing_on.is_empty() {
            true => (if is_amiss { Tone::Warning } else { Tone::Plain }, "ok"),
            false => (Tone::Alarm, "failing"),
        };
        (
            tone,
            [
                cursor.name.clone(),
                with_control(state, cursor.paused, cursor.max_records_per_second),
                millis(cursor.lag_ms),
                unserved,
            ],
        )
    };
    let header = ["CURSOR IN THE FLEET", "STATE", "BEHIND", "UNSERVED SHARDS"];
    Section::table("fleet's cursors", header, cursors.into_iter().map(row), width).reserving(2)
}

/// This worker comes first, and then the worst.
pub(super) fn workers(fleet: Option<&FleetStatus>, width: usize) -> Section {
    let (me, cursors) = fleet.map_or((None, 0), |it| (it.worker.as_ref(), it.cursors.len()));
    let mut workers: Vec<_> = fleet.iter().flat_map(|it| &it.workers).collect();
    workers.sort_by_key(|it| {
        (
            Some(&it.name) != me,
            it.problems.is_empty(),
            it.cursors.len(),
            Reverse(it.lag_ms / 10_000),
            !it.leaving,
        )
    });
    let row = |worker: &WorkerStatus| {
        let state = match (worker.leaving, Some(&worker.name) == me) {
            (true, _) => "leaving",
            (false, true) => "this one",
            (false, false) => "-",
        };
        let is_amiss = !worker.problems.is_empty()
            || worker.cursors.len() < cursors
            || is_late(Some(worker.lag_ms));
        let cells = [
            clip_start(&worker.name, width.saturating_sub(BESIDE_NAME)),
            state.into(),
            count(worker.open_shards as u64),
            count(worker.closed_shards as u64),
            format!("{} of {cursors}", worker.cursors.len()),
            millis(worker.lag_ms),
        ];
        (if is_amiss { Tone::Warning } else { Tone::Plain }, cells)
    };
    let header = ["WORKER", "STATE", "OPEN", "CLOSED", "CURSORS", "BEHIND"];
    Section::table("workers", header, workers.into_iter().map(row), width).reserving(3)
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use unicode_width::UnicodeWidthStr;

    use super::super::{Size, details, summary};

    #[test]
    fn two_hundred_workers_and_a_thousand_shards_fit_one_screen_with_the_worst_first() {
        let name = |index: usize| format!("{}-{index:010}", "h".repeat(40));
        let workers = (0..200).map(|index| {
            json!({
                "name": name(index), "open_shards": 5, "closed_shards": 0, "leaving": false,
                "cursors": ["billing"], "lag_ms": if index == 150 { 3_700_000 } else { 0 },
            })
        });
        let leases = (0..1000).map(|index| {
            let worker = (index > 0).then(|| name(index / 5));
            json!({ "shard_id": index.to_string(), "open": true, "worker": worker })
        });
        let cursors = [("audit", 1000), ("billing", 1)];
        let status = json!({
            "stream_arn": "s", "mode": "fan-out", "shards": [], "processors": [], "gaps": [],
            "log": { "records": 0, "appended_records": 0, "bytes": 0, "paused_by": [] },
            "cursors": cursors.map(|(name, _)| json!({
                "name": name, "in_use": true, "lag_records": 0, "missing_records": 0,
                "when_full": "refetch",
            })),
            "fleet": {
                "table": "leases", "worker": name(70), "has_lease": true,
                "workers": Vec::from_iter(workers), "leases": Vec::from_iter(leases),
                "cursors": cursors.map(|(name, unserved)| json!({
                    "name": name, "lag_ms": 0, "unserved_shards": unserved,
                })),
            },
        });
        let status = serde_json::from_value(status).unwrap();
        let mut lines = summary(&status, 80);
        lines.extend(details(&status, Size { width: 80, height: Some(23 - lines.len()) }));
        let lines: Vec<_> = lines.iter().map(|line| line.text()).collect();
        let screen = lines.join("\n");
        assert!(lines.len() <= 23 && lines.iter().all(|line| line.width() <= 80), "{screen}");
        for part in [
            "workers: 200; leases: 1,000, 5 here, 1 with no worker",
            "audit: nothing reads it in 1,000",
            "h-0000000070  this one",
            "h-0000000150  -",
            "workers not shown: 19",
        ] {
            assert!(screen.contains(part), "{part} is not in\n{screen}");
        }
    }
}
