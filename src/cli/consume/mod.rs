//! `fanlog consume`: gives a cursor's records to a command or to stdout, and acknowledges them.

mod exec;
mod feed;
mod sink;

use std::time::{Duration, Instant};

use fanlog_storage::CursorName;
use http::Method;
use sink::Sink;

use super::lines::note_fleet;
use super::read::Decoding;
use super::{DataDir, output};
use crate::outcome::Outcome;
use crate::server::wire::Options;
use crate::settings::values::{Choice, TimeSpan};
use crate::tools::client::{Client, Purpose};
use crate::{Aggregates, OnGap, Status, WhenFull, text};

/// `run` can hear that a holder has left after its successor has started.
const HANDOVER: Duration = Duration::from_secs(1);

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Follows a running `fanlog run`; with none running, stops at the log's end. \
To look at a few records and make no cursor, use `fanlog read --limit`.

Examples:
  fanlog consume --data-dir ./orders --cursor billing --exec ./bill --batch-window 5s
  fanlog consume --data-dir ./orders --cursor archive >> orders.jsonl"
)]
pub(super) struct Args {
    #[command(flatten)]
    dir: DataDir,
    /// The cursor; a new one starts at the log's oldest record
    #[arg(long, value_name = "NAME")]
    cursor: CursorName,
    /// Run this shell command for each batch, with the records on its stdin, and acknowledge them
    /// when it has read them all and exits with 0. FANLOG_ATTEMPT says which try it is
    #[arg(long, value_name = "COMMAND", value_parser = command)]
    exec: Option<String>,
    /// Write to a pipe or a socket, and acknowledge each batch once it is written, whatever its
    /// reader does with it
    #[arg(long, conflicts_with = "exec")]
    ack_on_write: bool,
    /// Let a batch that is not full wait for more records until its first is this old, up to 5m
    #[arg(long, value_name = "DURATION")]
    batch_window: Option<TimeSpan>,
    /// Stop after exactly this many records
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// Print all data as base64, not only what is not UTF-8
    #[arg(long)]
    base64: bool,
    /// Print JSON lines, as is done anyway
    #[arg(long)]
    json: bool,
    /// What to do with KPL aggregates: expand, expand-in-range or raw
    #[arg(long, value_name = "HOW", default_value = "expand")]
    aggregates: Choice<Aggregates>,
    /// What to do at records that are gone: stop or continue
    #[arg(long, value_name = "HOW", default_value = "stop")]
    on_gap: Choice<OnGap>,
    /// What happens when this cursor holds back a full log: refetch, block or skip; it is stored
    #[arg(long, value_name = "HOW")]
    when_full: Option<Choice<WhenFull>>,
    /// Print records as soon as they are received; with false, only once they are synced
    #[arg(long, value_name = "BOOL", default_value_t = true, action = clap::ArgAction::Set)]
    #[arg(num_args = 0..=1, default_missing_value = "true")]
    unsynced: bool,
    #[command(flatten)]
    decoding: Decoding,
}

/// An empty one, as from a variable that is not set, would acknowledge everything.
fn command(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() { Err("expected a command") } else { Ok(text.into()) }
}

pub(super) async fn run(args: Args, stop: impl Future<Output = ()>) -> Outcome {
    let (dir, sink) = (args.dir.path()?, Sink::new(&args).await?);
    Client::with(&dir, Purpose::Change, async |client| {
        look_first(client, args.cursor.as_str()).await?;
        let options = Options {
            aggregates: args.aggregates.0,
            on_gap: args.on_gap.0,
            when_full: args.when_full.map(|choice| choice.0),
            unsynced: args.unsynced,
        };
        let cursor = format!("cursors/{}", args.cursor);
        note_fleet(&client.send(Method::POST, &format!("{cursor}/hold"), Some(&options)).await?);
        feed::run(client, &cursor, &args, &sink, stop).await
    })
    .await
}

/// Warns of a name that looks mistyped, and gives a holder that is leaving the time to.
async fn look_first(client: &mut Client, name: &str) -> Outcome {
    let started = Instant::now();
    loop {
        let known = client.get::<Status>("status").await?.cursors;
        match known.iter().find(|cursor| cursor.name == name) {
            Some(cursor) if cursor.in_use && started.elapsed() < HANDOVER => {
                tokio::time::sleep(HANDOVER / 20).await;
            }
            Some(cursor) => {
                if cursor.paused {
                    output::warn(format_args!(
                        "cursor {name} is paused, until `fanlog cursor resume {name}`"
                    ));
                }
                return Ok(());
            }
            None => {
                if let Some(meant) = text::nearest(name, known.iter().map(|it| &it.name)) {
                    output::warn(format_args!("cursor {name} is new; did you mean {meant}?"));
                }
                return Ok(());
            }
        }
    }
}
