//! `fanlog verify`: checks a stopped directory, and repairs it.

use std::fmt::Write;
use std::time::Duration;

use bytesize::ByteSize;
use fanlog_storage::{Damage, Directory, Options, Report};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;

use super::DataDir;
use super::output::{self, count};
use crate::outcome::Outcome;

#[derive(Debug, clap::Args)]
#[command(after_help = "Exits with 1 if there is damage that has not been repaired.

Examples:
  fanlog verify --data-dir ./orders
  fanlog verify --data-dir ./orders --repair --json")]
pub(super) struct Args {
    #[command(flatten)]
    pub dir: DataDir,
    /// Set damaged bytes aside, keep the rest, and mark what was lost for refetching from Kinesis
    #[arg(long)]
    repair: bool,
    /// Print the report as one JSON object
    #[arg(long)]
    json: bool,
}

pub(super) async fn run(Args { dir, repair, json }: Args) -> Outcome {
    let dir = dir.path()?;
    let style = ProgressStyle::with_template("{wide_bar} {bytes} of {total_bytes}, {eta} left")?;
    let bar = ProgressBar::no_length().with_style(style);
    let report = tokio::task::spawn_blocking(move || {
        let options = Options { lock_wait: Duration::from_secs(1), ..Options::default() };
        let progress = |done, total| {
            bar.set_length(total);
            bar.set_position(done);
        };
        let report = match repair {
            true => Directory::lock(&dir, options).and_then(|it| it.repair(progress)),
            false => Directory::verify_unlocked(&dir, options, progress),
        };
        bar.finish_and_clear();
        report
    });
    let report = report.await??;
    let printed = match json {
        true => output::print_json([to_json(&report, repair)]).await,
        false => output::print(render(&report, repair)?).await,
    };
    // The verdict stands even if nobody reads the report.
    if !repair && !report.damage.is_empty() {
        return Err("the log is damaged; `fanlog verify --repair` keeps all that is sound".into());
    }
    printed
}

fn render(report: &Report, repaired: bool) -> Outcome<String> {
    let (segments, records) = (count(report.segments), count(report.records));
    let mut out =
        format!("Segments: {segments}, {}. Sound records: {records}.\n", ByteSize(report.bytes));
    for Damage { path, offset, what, affected } in &report.damage {
        writeln!(out, "{path:?} is damaged at offset {offset}: {what}")?;
        affected.iter().try_for_each(|affected| writeln!(out, "  affects {affected}"))?;
    }
    report.set_aside.iter().try_for_each(|path| writeln!(out, "Set aside: {path:?}"))?;
    if report.damage.is_empty() {
        out += "No damage.\n";
    } else if repaired {
        out += "Repaired. Start `fanlog run`: cursors fetch what they still need from Kinesis.\n";
    }
    Ok(out)
}

fn to_json(report: &Report, repaired: bool) -> serde_json::Value {
    let damage = report.damage.iter().map(|damage| {
        let affected = damage.affected.iter().map(|affected| {
            json!({
                "shard_id": affected.shard,
                "records": affected.indexes.end.saturating_sub(affected.indexes.start),
                "after_sequence_number": affected.after,
                "before_sequence_number": affected.before,
            })
        });
        json!({
            "path": damage.path.to_string_lossy(),
            "offset": damage.offset,
            "what": damage.what,
            "affected": affected.collect::<Vec<_>>(),
        })
    });
    json!({
        "segments": report.segments,
        "records": report.records,
        "bytes": report.bytes,
        "damage": damage.collect::<Vec<_>>(),
        "repaired": repaired && !report.damage.is_empty(),
        "set_aside": report.set_aside.iter().map(|path| path.to_string_lossy()).collect::<Vec<_>>(),
    })
}
