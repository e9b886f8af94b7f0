//! `fanlog replay`: gives a range of records to a reader again.

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use fanlog_storage::{CursorName, Timestamp};
use http::Method;
use indicatif::{ProgressBar, ProgressStyle};

use super::cursor::Rate;
use super::output;
use super::{Location, lines};
use crate::config::values::Time;
use crate::outcome::CommandError::Lost;
use crate::outcome::Outcome;
use crate::server::wire::{self, Replay, Replayed};
use crate::tools::client::{Client, Purpose};
use crate::{ReplayStatus, text};

/// How often progress is told where there is no terminal for a bar.
const TELL_EVERY: Duration = Duration::from_secs(10);

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Each key stays in order, and the replay runs beside the live records, or while those \
are paused. It lasts as long as this command, which says how to go on if it is cut short.

Examples:
  fanlog replay billing --since 2026-03-01T02:05:00Z --until 2026-03-01T02:45:00Z --data-dir ./orders
  fanlog replay billing --since '1h ago' --until now --rate 500 --data-dir ./orders"
)]
pub(super) struct Args {
    #[command(flatten)]
    pub location: Location,
    /// The cursor, whose processor or client must be running
    name: CursorName,
    /// Records that arrived at this time or later
    #[arg(long, value_name = "TIME")]
    since: Time,
    /// Records that arrived before this time
    #[arg(long, value_name = "TIME")]
    until: Time,
    /// Records a second, or off [default: the processor's limit]
    #[arg(long, value_name = "N")]
    rate: Option<Rate>,
    /// Print progress as a JSON object a line
    #[arg(long)]
    json: bool,
}

pub(super) async fn run(args: Args, stop: impl Future<Output = ()>) -> Outcome {
    let sent = |time: Time| wire::Time(Timestamp::from(time.0).into());
    let max_records_per_second = args.rate.map(|rate| rate.0.unwrap_or(std::num::NonZeroU32::MAX));
    let request =
        Replay { since: sent(args.since), until: sent(args.until), max_records_per_second };
    let style = ProgressStyle::with_template("{wide_bar} {msg}")?;
    let mut watcher = Watcher {
        bar: ProgressBar::new(100).with_style(style),
        json: args.json,
        told: Instant::now(),
        stalls: HashSet::new(),
        trouble: None,
        last: None,
    };
    let replay = Client::with(&args.location.instance()?, Purpose::Look, async |client| {
        let response = client
            .send(Method::POST, &format!("cursors/{}/replay", args.name), Some(&request))
            .await?;
        tokio::select! {
            result = lines::each_run(response, async |lines| watcher.take(lines).await) => result,
            () = stop => Err("the replay was stopped".into()),
        }
    })
    .await;
    watcher.bar.finish_and_clear();
    match (replay, watcher.last) {
        (Ok(()), Some(Replayed { finished: true, .. })) if args.json => Ok(()),
        (Ok(()), Some(Replayed { finished: true, progress, .. })) => {
            output::print(format!(
                "Replayed to {}: {}.\n",
                args.name,
                output::records(progress.handled_records)
            ))
            .await
        }
        (result, None) => result.and(Err(Lost)),
        (result, Some(Replayed { progress, .. })) => {
            let (why, since, until) = (
                result.err().unwrap_or(Lost),
                text::time(progress.done_until),
                text::time(progress.until),
            );
            Err(format!("{why}; to go on, use --since {since} --until {until}").into())
        }
    }
}

struct Watcher {
    bar: ProgressBar,
    json: bool,
    told: Instant,
    /// The records whose failures have been told.
    stalls: HashSet<(String, Option<String>)>,
    /// Why it last could not get its records.
    trouble: Option<String>,
    last: Option<Replayed>,
}

impl Watcher {
    async fn take(&mut self, lines: &[u8]) -> Outcome<ControlFlow<()>> {
        for line in serde_json::Deserializer::from_slice(lines).into_iter::<Replayed>() {
            let replayed = line?;
            match self.json {
                true => output::print_json([&replayed]).await?,
                false => self.show(&replayed),
            }
            if let Some(error) = &self.last.insert(replayed).error {
                return Err(error.as_str().into());
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    fn show(&mut self, Replayed { progress, stalls, .. }: &Replayed) {
        let ReplayStatus { percent, handled_records, done_until, .. } = *progress;
        let words = format!(
            "{percent}%, {}, done until {}",
            output::records(handled_records),
            text::time(done_until)
        );
        if self.bar.is_hidden() && self.told.elapsed() >= TELL_EVERY {
            self.told = Instant::now();
            output::warn(&words);
        }
        self.bar.set_position(percent.into());
        self.bar.set_message(words);
        let trouble = progress.trouble.as_ref().map(|trouble| trouble.reason.clone());
        if let Some(reason) = trouble.as_ref().filter(|_| trouble != self.trouble) {
            self.bar.suspend(|| output::warn(format_args!("{reason}; retrying")));
        }
        self.trouble = trouble;
        let told = std::mem::take(&mut self.stalls);
        for stall in stalls {
            let record = (stall.shard_id.clone(), stall.sequence_number.clone());
            if !told.contains(&record) {
                self.bar.suspend(|| {
                    output::warn(format_args!(
                        "{stall}; `fanlog dead-letters isolate` works on a replay too"
                    ))
                });
            }
            self.stalls.insert(record);
        }
    }
}
