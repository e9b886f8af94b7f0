//! `fanlog consume`: prints a cursor's records, and acknowledges each batch once it is written.

use std::pin::pin;
use std::time::{Duration, Instant};

use fanlog_storage::CursorName;
use http::{Method, StatusCode};

use super::client::{Client, Lost, NotOut, body_of, note_fleet, sift};
use super::output::{self, Stdout};
use super::read::Decoding;
use super::values::Choice;
use super::{DataDir, Outcome};
use crate::server::wire::{Ack, BATCH_HEADER, Fetch, Options};
use crate::{Aggregates, OnGap, Status, WhenFull, text};

/// How long a batch may still take to be written after a signal.
const STOP_GRACE: Duration = Duration::from_secs(2);
/// `run` can hear that a holder has left after its successor has started.
const HANDOVER: Duration = Duration::from_secs(1);

#[derive(Debug, clap::Args)]
#[command(after_help = "Follows a running `fanlog run`; with none running, stops at the log's end.

Examples:
  fanlog consume --data-dir ./orders --cursor billing | ./bill
  fanlog consume --data-dir ./orders --cursor sample --limit 10")]
pub(super) struct Args {
    #[command(flatten)]
    dir: DataDir,
    /// The cursor; a new one starts at the log's oldest record
    #[arg(long, value_name = "NAME")]
    cursor: CursorName,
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
    /// Print records as soon as they are received, before they are synced
    #[arg(long)]
    unsynced: bool,
    #[command(flatten)]
    decoding: Decoding,
}

pub(super) async fn run(args: Args, stop: impl Future<Output = ()>) -> Outcome {
    Client::with(&args.dir.data_dir, async |client| {
        look_first(client, args.cursor.as_str()).await?;
        let options = Options {
            aggregates: args.aggregates.0,
            on_gap: args.on_gap.0,
            when_full: args.when_full.map(|choice| choice.0),
            unsynced: args.unsynced,
        };
        let cursor = format!("cursors/{}", args.cursor);
        note_fleet(&client.send(Method::POST, &format!("{cursor}/hold"), Some(&options)).await?);
        copy(client, &cursor, &args, stop).await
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
            Some(_) => return Ok(()),
            None => {
                if let Some(meant) = text::nearest(name, known.iter().map(|it| &it.name)) {
                    output::warn(format_args!("cursor {name} is new; did you mean {meant}?"));
                }
                return Ok(());
            }
        }
    }
}

/// What was acknowledged before a signal or an error becomes durable without our waiting for it.
async fn copy(
    client: &mut Client,
    cursor: &str,
    args: &Args,
    stop: impl Future<Output = ()>,
) -> Outcome {
    let (stdout, path, mut stop) = (Stdout::new()?, format!("{cursor}/fetch"), pin!(stop));
    let mut left = args.limit;
    while left != Some(0) {
        let fetch = Fetch {
            max_records: left,
            base64: args.base64,
            decode: args.decoding.decode.map(|choice| choice.0),
            on_exhausted: args.decoding.on_exhausted.map(|choice| choice.0),
            ..Fetch::default()
        };
        let response = tokio::select! {
            biased;
            () = &mut stop => return Ok(()),
            response = client.send(Method::POST, &path, Some(&fetch)) => response?,
        };
        match response.status() {
            StatusCode::NO_CONTENT => continue,
            StatusCode::GONE => return client.call(Method::POST, &format!("{cursor}/flush")).await,
            _ => {}
        }
        let batch = response.headers().get(BATCH_HEADER).ok_or(Lost)?.to_str()?.to_owned();
        let mut lines = Vec::new();
        sift(&body_of(response).await?, &mut lines)?;
        left = left.map(|left| left.saturating_sub(memchr::memchr_iter(b'\n', &lines).count()));

        // A batch that is only partly written is not acknowledged at all: its reader has gone,
        // and has probably not seen that part.
        let mut write = pin!(stdout.write_durably(lines.into()));
        let stopped = tokio::select! {
            written = &mut write => written.map(|()| false)?,
            () = &mut stop => match tokio::time::timeout(STOP_GRACE, write).await {
                Ok(written) => written.map(|()| true)?,
                Err(_) => return Ok(()),
            },
        };
        let ack = Ack { count: None, durable: stopped || left == Some(0) };
        match client.send(Method::POST, &format!("batches/{batch}/ack"), Some(&ack)).await {
            Err(void) if void.is::<NotOut>() => output::warn(void),
            acknowledged => drop(acknowledged?),
        }
        if stopped {
            break;
        }
    }
    Ok(())
}
