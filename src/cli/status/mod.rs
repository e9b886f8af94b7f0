//! `fanlog status`: lag and health on one screen, which `top` shows too.

mod fleet;
mod layout;
mod problems;
pub(super) mod streams;

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use bytesize::ByteSize;
use layout::{Section, is_late, wrap};
pub(super) use layout::{Size, clip_start, with_control};

use super::flags::{Aws, Flags};
use super::output::{Line, Tone, count};
use super::{Location, output};
use crate::config::Settings;
use crate::outcome::Outcome;
pub(super) use crate::text::millis;
use crate::tools::leases;
use crate::{CursorStatus, ErrorKind, ReplayStatus, ShardState, ShardStatus, Status};

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  fanlog status --data-dir ./orders
  fanlog status --lease-table orders-leases --region us-east-1
  fanlog status --data-dir ./orders --all | less
  fanlog status --data-dir ./orders --json | jq '.cursors[] | {name, lag_ms}'")]
pub(super) struct Args {
    #[command(flatten)]
    location: Location,
    /// Show the fleet from its lease table, which needs no directory and no worker
    #[arg(long, value_name = "TABLE")]
    lease_table: Option<String>,
    /// Show every shard, cursor, worker and problem, however many screens that takes
    #[arg(long)]
    all: bool,
    /// Print everything, as one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten, next_help_heading = "To reach the lease table")]
    aws: Flags<Aws>,
}

pub(super) async fn run(args: Args) -> Outcome {
    let overview = match args.lease_table {
        None => async { args.location.subject()?.look(false).await }.await.map_err(Some),
        Some(_) => Err(None),
    };
    let overview = match overview {
        Ok(overview) => overview,
        Err(error) => {
            let mut given = args.aws.settings.clone();
            given.stream.lease_table =
                args.lease_table
                    .clone()
                    .or(std::env::var("FANLOG_LEASE_TABLE").ok().filter(|it| !it.is_empty()));
            return match (args.location.settings(given).await, error) {
                (settings, None) => of_table(&args, &settings?).await,
                // A fleet's configuration can be used where there is no worker.
                (Ok(settings), Some(error))
                    if settings.stream.lease_table.is_some()
                        && !args.location.is_remote()
                        && (settings.stream.data_dir.is_none()
                            || error.is(ErrorKind::NotFound)) =>
                {
                    of_table(&args, &settings).await
                }
                (_, Some(error)) => Err(error),
            };
        }
    };
    match (overview.only(), args.json) {
        (Some(status), true) => output::print_json([status]).await,
        (None, true) => output::print_json([&overview]).await,
        (Some(status), false) => {
            show(args.all, |width| summary(status, width), |size| details(status, size)).await
        }
        (None, false) => {
            let summary = |width| streams::summary(&overview, width);
            show(args.all, summary, |size| streams::details(&overview, size)).await
        }
    }
}

async fn of_table(args: &Args, settings: &Settings) -> Outcome {
    let (stream_arn, fleet) = leases::survey(settings).await?;
    if args.json {
        return output::print_json([
            serde_json::json!({ "stream_arn": stream_arn, "fleet": fleet }),
        ])
        .await;
    }
    let details = |size: Size| {
        let (problems, fleet) = (problems::section(problems::of_fleet(&fleet), size), Some(&fleet));
        layout::fit(
            [fleet::cursors(fleet, size.width), problems, fleet::workers(fleet, size.width)],
            size,
        )
    };
    show(args.all, |width| fleet::overview(&stream_arn, &fleet, width), details).await
}

async fn show(
    all: bool,
    summary: impl FnOnce(usize) -> Vec<Line>,
    details: impl FnOnce(Size) -> Vec<Line>,
) -> Outcome {
    let terminal = terminal_size::terminal_size_of(std::io::stdout());
    let (width, height) = terminal.map_or((80, 24), |(width, height)| (width.0, height.0));
    let width = usize::from(width).max(40);
    let mut lines = summary(width);
    // The last row is the prompt's.
    let rows = usize::from(height).max(24) - 1;
    let height = (!all).then_some(rows.saturating_sub(lines.len()));
    lines.extend(details(Size { width, height }));
    output::print_lines(&lines).await
}

/// The stream, ingest, the disk and any fleet.
pub(super) fn summary(status: &Status, width: usize) -> Vec<Line> {
    let log = &status.log;
    let mut states = BTreeMap::<_, u64>::new();
    status.shards.iter().for_each(|shard| *states.entry(shard.state).or_default() += 1);
    let states: Vec<_> = states.iter().map(|(state, n)| format!("{} {state}", count(*n))).collect();
    let name = match status.stream_arn.rsplit('/').next().unwrap_or_default() {
        name if ["", name].contains(&status.name.as_str()) => name.into(),
        name => format!("{}, which is {name}", status.name),
    };
    let stream = format!("{name}; shards: {}", states.join(", "));
    let is_amiss = |shard: &ShardStatus| shard.state.is_due() && !shard.delivering;

    let mut ingest = Vec::from_iter(status.mode.is_none().then(|| "not running".to_owned()));
    ingest.extend(log.lag_ms.map(|ms| format!("{} behind Kinesis", millis(ms))));
    ingest.extend(log.expires_in_ms.map(|ms| match ms {
        0 => "records not yet fetched may be expiring now".into(),
        ms => format!("Kinesis keeps the rest for {}", millis(ms)),
    }));
    if ingest.is_empty() {
        ingest.push("no shard to read".into());
    }

    let mut disk = ByteSize(log.bytes).to_string();
    if let Some(limit) = log.max_bytes {
        disk += &format!(" of {}", ByteSize(limit));
    }
    disk += &format!(", {}", output::records(log.records));
    if log.unsynced_records > 0 {
        disk += &format!(" ({} not yet synced)", count(log.unsynced_records));
    }
    if let Some(cursor) = log.paused_by.first().or(log.pinned_by.as_ref()) {
        disk += &format!("; pinned by {cursor}");
    }

    let warns = |warns| if warns { Tone::Warning } else { Tone::Plain };
    let rows = [
        ("stream  ", stream, warns(status.shards.iter().any(is_amiss))),
        ("ingest  ", ingest.join("; "), warns(status.mode.is_none() || is_late(log.lag_ms))),
        ("disk    ", disk, warns(log.paused.is_some())),
    ];
    let fleet = status.fleet.iter().map(|it| fleet::summary(status, it));
    let replays = status.processors.iter().filter_map(|processor| {
        let ReplayStatus { percent, handled_records, .. } = processor.replay.as_ref()?;
        Some((
            "replay  ",
            format!("{}: {percent}%, {}", processor.name, output::records(*handled_records)),
            Tone::Plain,
        ))
    });
    let rows = rows
        .into_iter()
        .chain(fleet.map(|(text, is_so)| ("fleet   ", text, warns(is_so))))
        .chain(replays);
    rows.flat_map(|(label, text, tone)| wrap(label, &text, tone, width)).collect()
}

/// As much of the cursors, problems, processors, workers and shards as fits, the worst of each first.
pub(super) fn details(status: &Status, size: Size) -> Vec<Line> {
    let shards = status.worst_shards_first();
    let problems = problems::section(problems::of_status(status, size), size);
    let (cursors, processors) = (cursors(status, size.width), processors(status, size.width));
    let (fleet, shards) = (status.fleet.as_ref(), self::shards(&shards, size.width));
    let (in_fleet, workers) =
        (fleet::cursors(fleet, size.width), fleet::workers(fleet, size.width));
    layout::fit(
        [
            cursors,
            problems,
            in_fleet,
            processors,
            clients(status, size.width),
            workers,
            tokens(status, size.width),
            shards,
        ],
        size,
    )
}

fn cursors(status: &Status, width: usize) -> Section {
    // What a stopped worker's log remembers of its cursors counts for nothing.
    if status.fleet.is_some() && status.mode.is_none() {
        return Section::new("cursors", None, Vec::new());
    }
    if status.cursors.is_empty() {
        let hint = "No cursor yet; `fanlog consume --cursor NAME` makes one.";
        return Section::new("cursors", None, vec![wrap("", hint, Tone::Plain, width)]);
    }
    let unread =
        if status.fleet.as_ref().is_some_and(|it| !it.combined) { "UNREAD HERE" } else { "UNREAD" };
    let header = ["CURSOR", "STATE", unread, "BEHIND", "EXPIRES IN", "WHEN FULL"];
    let reserved = if status.fleet.is_some() { 2 } else { 4 };
    Section::table("cursors", header, cursor_rows(status).into_iter(), width).reserving(reserved)
}

/// The worst first.
fn cursor_rows(status: &Status) -> Vec<(Tone, [String; 6])> {
    let in_fleet = status.fleet.iter().flat_map(|fleet| &fleet.cursors);
    let fails_elsewhere: HashSet<_> = in_fleet
        .filter(|it| {
            it.failing_on.iter().any(|it| {
                status.fleet.as_ref().is_some_and(|fleet| fleet.worker.as_ref() != Some(it))
            })
        })
        .map(|it| &it.name)
        .collect();
    let is_stuck =
        |cursor: &CursorStatus| status.is_failing(cursor) || fails_elsewhere.contains(&cursor.name);
    let mut cursors: Vec<_> = status.cursors.iter().collect();
    // Cursors that are all but caught up keep their places from one look to the next.
    cursors.sort_by_key(|it| (!is_stuck(it), Reverse(it.lag_ms.unwrap_or(u64::MAX) / 10_000)));
    let row = |cursor: &CursorStatus| {
        let (tone, state) = match (is_stuck(cursor), cursor.in_use) {
            (true, _) => (Tone::Alarm, "failing"),
            (false, in_use) => (
                if cursor.paused || is_late(cursor.lag_ms) { Tone::Warning } else { Tone::Plain },
                if in_use {
                    "in use"
                } else if cursor.unused {
                    "unused"
                } else {
                    "idle"
                },
            ),
        };
        let cells = [
            cursor.name.clone(),
            with_control(state, cursor.paused, cursor.max_records_per_second),
            count(cursor.lag_records),
            cursor.lag_ms.map_or("?".into(), millis),
            cursor.expires_in_ms.map_or("-".into(), millis),
            format!("{:?}", cursor.when_full).to_lowercase(),
        ];
        (tone, cells)
    };
    cursors.into_iter().map(row).collect()
}

fn processors(status: &Status, width: usize) -> Section {
    let mut processors: Vec<_> = status.processors.iter().collect();
    processors.sort_by_key(|it| it.dead_letters + it.skipped_records == 0);
    let rows = processors.into_iter().map(|it| {
        let counts = [it.handled_records, it.failures, it.dead_letters, it.skipped_records];
        let [handled, failures, dead_letters, skipped] = counts.map(count);
        let gave_up = it.dead_letters + it.skipped_records > 0;
        let tone = if gave_up { Tone::Warning } else { Tone::Plain };
        (tone, [it.name.clone(), handled, failures, dead_letters, skipped])
    });
    let header = ["READER", "HANDLED", "FAILURES", "DEAD LETTERS", "SKIPPED"];
    Section::table("processors", header, rows, width)
}

fn clients(status: &Status, width: usize) -> Section {
    let mut clients: Vec<_> = status.clients.iter().collect();
    clients.sort_by_key(|it| Reverse(it.lag_ms / 10_000));
    let rows = clients.into_iter().map(|it| {
        let tone = if is_late(Some(it.lag_ms)) { Tone::Warning } else { Tone::Plain };
        let token = it.token.clone().unwrap_or("-".into());
        (
            tone,
            [it.name.clone(), token, count(it.shards as u64), millis(it.lag_ms), count(it.records)],
        )
    });
    Section::table("clients", ["KINESIS CLIENT", "TOKEN", "SHARDS", "BEHIND", "SENT"], rows, width)
}

/// What each token has been sent through each cursor, or by `read`.
fn tokens(status: &Status, width: usize) -> Section {
    let mut sent = BTreeMap::<_, u64>::new();
    for read in status
        .reads
        .iter()
        .filter(|it| !it.through.starts_with("consumer ") && !it.through.starts_with("poller "))
    {
        if let Some(token) = &read.token {
            *sent.entry((token, &read.through)).or_default() += read.records;
        }
    }
    let rows = sent.into_iter().map(|((token, through), records)| {
        (Tone::Plain, [token.clone(), through.clone(), count(records)])
    });
    Section::table("tokens", ["TOKEN", "THROUGH", "SENT"], rows, width)
}

fn shards(shards: &[&ShardStatus], width: usize) -> Section {
    let rows = shards.iter().map(|shard| {
        let behind = shard.lag_ms.map_or("-".into(), millis);
        let heard = shard.silent_ms.map_or("-".into(), |ms| millis(ms / 1000 * 1000));
        let id = shard.shard_id.clone();
        (tone_of(shard), [id, shard.state.to_string(), behind, heard, count(shard.records)])
    });
    Section::table("shards", ["SHARD", "STATE", "BEHIND", "SILENT", "RECORDS"], rows, width)
}

pub(super) fn tone_of(shard: &ShardStatus) -> Tone {
    match shard.state {
        ShardState::Stalled | ShardState::Retrying => Tone::Alarm,
        ShardState::Ended => Tone::Faint,
        state if state.is_due() && (!shard.delivering || is_late(shard.lag_ms)) => Tone::Warning,
        _ => Tone::Plain,
    }
}
