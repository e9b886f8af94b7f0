//! `fanlog status`: lag and health on one screen.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::Duration;

use bytesize::ByteSize;

use super::output::{self, count, span, table};
use super::{DataDir, Outcome, client, cursor};
use crate::{ShardState, ShardStatus, Status, Trouble};

/// The screen shows the shards that are worst off, and no more than this of any list.
const SHOWN: usize = 12;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    dir: DataDir,
    /// Print everything, as one JSON object
    #[arg(long)]
    json: bool,
}

pub(super) async fn run(args: Args) -> Outcome {
    let status = client::status(&args.dir.data_dir).await?;
    if args.json {
        output::print_json([status]).await
    } else {
        output::print(render(&status)?).await
    }
}

fn render(status: &Status) -> Outcome<String> {
    let (mut out, log) = (String::new(), &status.log);
    writeln!(out, "stream  {}", status.stream_arn)?;
    let mut states = BTreeMap::<_, u64>::new();
    status.shards.iter().for_each(|shard| *states.entry(shard.state).or_default() += 1);
    let states: Vec<_> = states.iter().map(|(state, n)| format!("{} {state}", count(*n))).collect();
    let running = if status.mode.is_some() { "running" } else { "not running" };
    writeln!(out, "ingest  {running}; shards: {}", states.join(", "))?;
    let limit = log.max_bytes.map(|limit| format!(" of {}", ByteSize(limit))).unwrap_or_default();
    writeln!(out, "log     {} records, {}{limit}", count(log.records), ByteSize(log.bytes))?;

    let mut shards: Vec<_> = status.shards.iter().collect();
    shards.sort_by_key(|it| (it.trouble.is_none(), it.state, std::cmp::Reverse(it.behind_ms)));
    let rows = shards.iter().take(SHOWN).map(|shard| row(shard));
    write!(out, "\n{}", table(["SHARD", "STATE", "BEHIND", "RECORDS"], rows))?;
    write_more(&mut out, shards.len())?;

    match status.cursors.is_empty() {
        true => writeln!(out, "\nNo cursor yet; `fanlog consume --cursor NAME` makes one.")?,
        false => write!(out, "\n{}", cursor::render(&status.cursors))?,
    }

    if !status.processors.is_empty() {
        let rows = status.processors.iter().map(|it| {
            let counts = [it.handled_records, it.failures, it.dead_letters, it.skipped_records];
            let [handled, failures, dead_letters, skipped] = counts.map(count);
            [it.name.clone(), handled, failures, dead_letters, skipped]
        });
        let header = ["PROCESSOR", "HANDLED", "FAILURES", "DEAD LETTERS", "SKIPPED"];
        write!(out, "\n{}", table(header, rows))?;
    }

    let problems = problems(status, &shards);
    if !problems.is_empty() {
        writeln!(out, "\nNeeds attention:")?;
        problems.iter().take(SHOWN).try_for_each(|problem| writeln!(out, "- {problem}"))?;
        write_more(&mut out, problems.len())?;
    }
    Ok(out)
}

fn write_more(out: &mut String, total: usize) -> std::fmt::Result {
    match total.saturating_sub(SHOWN) {
        0 => Ok(()),
        more => writeln!(out, "and {} more; --json has them all", count(more as u64)),
    }
}

fn row(shard: &ShardStatus) -> [String; 4] {
    let is_read = matches!(shard.state, ShardState::Subscribed | ShardState::Polling);
    let behind = shard.behind_ms.filter(|_| is_read).map(|ms| span(Duration::from_millis(ms)));
    let behind = behind.unwrap_or("-".into());
    [shard.shard_id.clone(), shard.state.to_string(), behind, count(shard.records)]
}

fn problems(status: &Status, shards: &[&ShardStatus]) -> Vec<String> {
    let trouble = |of: &str, trouble: &Trouble| {
        let lasted = span(trouble.since.elapsed().unwrap_or_default());
        format!("{of}, for {lasted}: {}", trouble.reason)
    };
    let paused = status.log.paused.iter().map(|why| {
        let left = span(Duration::from_millis(status.log.expires_in_ms.unwrap_or(0)));
        format!("ingest is paused: {why}; Kinesis holds the backlog for another {left}")
    });
    let gaps = status.gaps.iter().filter(|gap| !gap.accepted);
    let gaps = gaps.map(|gap| format!("{gap}; `fanlog gaps accept {}` lets cursors go on", gap.id));
    let stream = status.trouble.iter().map(|it| trouble("the stream", it));
    let shards = shards.iter().filter_map(|it| Some(trouble(&it.shard_id, it.trouble.as_ref()?)));
    let processors = status.processors.iter().flat_map(|processor| {
        let stalls = processor
            .stalls
            .iter()
            .map(|it| Trouble { since: it.since, ..Trouble::new(it.to_string()) });
        stalls.chain(processor.trouble.clone()).map(|it| trouble(&processor.name, &it))
    });
    let cursors =
        status.cursors.iter().filter_map(|it| Some(trouble(&it.name, it.trouble.as_ref()?)));
    paused.chain(stream).chain(gaps).chain(processors).chain(cursors).chain(shards).collect()
}
