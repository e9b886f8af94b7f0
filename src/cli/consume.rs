//! `fanlog consume`: prints a cursor's records, and acknowledges each batch once it is written.

use std::pin::pin;
use std::time::{Duration, Instant};

use bytes::Bytes;
use fanlog_storage::CursorName;
use futures_util::TryStreamExt;
use futures_util::future::try_join;
use http::{Method, StatusCode};
use http_body_util::BodyExt;
use serde::Serialize;

use super::client::{Access, Client, Lost, NotOut, note_fleet, sift};
use super::output::{self, Stdout};
use super::read::Decoding;
use super::values::Choice;
use super::{DataDir, Outcome};
use crate::server::wire::{Ack, BATCH_HEADER, Fetch, Nothing, Options};
use crate::{Aggregates, OnGap, Status, WhenFull, text};

/// How long a batch may still take to be written after a signal.
const STOP_GRACE: Duration = Duration::from_secs(2);
/// `run` can hear that a holder has left after its successor has started.
const HANDOVER: Duration = Duration::from_secs(1);
/// A page that does not fit a pipe's buffer.
const LONG_PAGE: usize = 64 << 10;
/// A reader that takes longer over a page gains nothing from having the next fetched meanwhile.
const QUICK_WRITE: Duration = Duration::from_millis(100);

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
    /// Print records as soon as they are received; with false, only once they are synced
    #[arg(long, value_name = "BOOL", default_value_t = true, action = clap::ArgAction::Set)]
    #[arg(num_args = 0..=1, default_missing_value = "true")]
    unsynced: bool,
    #[command(flatten)]
    decoding: Decoding,
}

pub(super) async fn run(args: Args, stop: impl Future<Output = ()>) -> Outcome {
    Client::with(&args.dir.data_dir, Access::Change, async |client| {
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

/// A batch as lines, in the pieces in which they came.
struct Page {
    batch: String,
    lines: Vec<Bytes>,
}

enum Fetched {
    Page(Page),
    Nothing,
    EndOfLog,
}

/// What was acknowledged before a signal or an error becomes durable without our waiting for it.
async fn copy(
    client: &mut Client,
    cursor: &str,
    args: &Args,
    stop: impl Future<Output = ()>,
) -> Outcome {
    let (stdout, mut stop) = (Stdout::new()?, pin!(stop));
    let request = |max_records, wait_ms| Fetch {
        max_records,
        wait_ms,
        base64: args.base64,
        decode: args.decoding.decode.map(|choice| choice.0),
        on_exhausted: args.decoding.on_exhausted.map(|choice| choice.0),
        ..Fetch::default()
    };
    let (mut left, mut prefetched, mut is_quick) = (args.limit, None, false);
    while left != Some(0) {
        let next = async {
            match prefetched.take() {
                Some(fetched) => fetched,
                None => fetch(client, cursor, request(left, None)).await,
            }
        };
        let fetched = tokio::select! {
            biased;
            () = &mut stop => return Ok(()),
            fetched = next => fetched?,
        };
        let Page { batch, lines } = match fetched {
            Fetched::Page(page) => page,
            Fetched::Nothing => continue,
            Fetched::EndOfLog => {
                return client.call(Method::POST, &format!("{cursor}/flush")).await;
            }
        };
        let count = |lines: &Bytes| memchr::memchr_iter(b'\n', lines).count();
        left = left.map(|left| left.saturating_sub(lines.iter().map(count).sum()));

        // Another shard's batch is fetched while a long one is written. That fetch does not wait,
        // because this shard's next batch comes only after the acknowledgement.
        let is_long = lines.iter().map(Bytes::len).sum::<usize>() >= LONG_PAGE;
        let prefetch = async {
            if is_quick && is_long && left != Some(0) {
                prefetched = Some(fetch(client, cursor, request(left, Some(0))).await);
            }
            Ok(())
        };
        // A batch that is only partly written is not acknowledged at all: its reader has gone,
        // and has probably not seen that part.
        let began = Instant::now();
        let stopped = {
            let mut write = pin!(try_join(stdout.write_durably(lines), prefetch));
            tokio::select! {
                biased;
                () = &mut stop => match tokio::time::timeout(STOP_GRACE, write).await {
                    Ok(written) => written.map(|_| true)?,
                    Err(_) => return Ok(()),
                },
                written = &mut write => written.map(|_| false)?,
            }
        };
        let ack = Ack { count: None, durable: stopped || left == Some(0) };
        settle(client, &batch, "ack", &ack).await?;
        if stopped {
            break;
        }
        // While a page waits for a slow reader, a seek can make it void or a shutdown come.
        is_quick = began.elapsed() < QUICK_WRITE;
        if !is_quick && let Some(Ok(Fetched::Page(Page { batch, .. }))) = prefetched.take() {
            settle(client, &batch, "return", &Nothing {}).await?;
        }
    }
    Ok(())
}

/// A batch that has become void gets a warning, and its records come again.
async fn settle(client: &mut Client, batch: &str, how: &str, body: &impl Serialize) -> Outcome {
    match client.send(Method::POST, &format!("batches/{batch}/{how}"), Some(body)).await {
        Err(void) if void.is::<NotOut>() => output::warn(void),
        settled => drop(settled?),
    }
    Ok(())
}

async fn fetch(client: &mut Client, cursor: &str, request: Fetch) -> Outcome<Fetched> {
    let response = client.send(Method::POST, &format!("{cursor}/fetch"), Some(&request)).await?;
    match response.status() {
        StatusCode::NO_CONTENT => return Ok(Fetched::Nothing),
        StatusCode::GONE => return Ok(Fetched::EndOfLog),
        _ => {}
    }
    let batch = response.headers().get(BATCH_HEADER).ok_or(Lost)?.to_str()?.to_owned();
    let pieces = response.into_body().into_data_stream().try_collect();
    let mut lines: Vec<Bytes> = pieces.await.or(Err(Lost))?;
    // Only records that are skipped put other lines among them.
    if request.on_exhausted.is_some() {
        let mut records = Vec::new();
        sift(&lines.concat(), &mut records)?;
        lines = vec![records.into()];
    }
    Ok(Fetched::Page(Page { batch, lines }))
}
