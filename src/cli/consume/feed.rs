//! Fetching a held cursor's batches, handing them over, and acknowledging them when that is safe.

use std::pin::pin;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::{Shared, join};
use futures_util::{FutureExt, TryStreamExt};
use http::{Method, StatusCode};
use http_body_util::BodyExt;
use serde::Serialize;

use super::args::Args;
use super::sink::Sink;
use crate::cli::lines::sift;
use crate::cli::output;
use crate::outcome::CommandError::{Lost, NotInFlight};
use crate::outcome::Outcome;
use crate::server::wire::{ATTEMPT_HEADER, Ack, BATCH_HEADER, Fetch, Nothing, Return};
use crate::tools::client::Client;

/// After a signal, how long a batch may still take to be written, and a command to end.
const WRITE_GRACE: Duration = Duration::from_secs(3);
const COMMAND_GRACE: Duration = Duration::from_secs(10);
/// A page that does not fit a pipe's buffer.
const LONG_PAGE: usize = 64 << 10;
/// A reader that takes longer over a page gains nothing from having the next fetched meanwhile.
const QUICK_WRITE: Duration = Duration::from_millis(100);

/// A batch as lines, in the pieces in which they came.
struct Page {
    batch: String,
    attempt: String,
    lines: Vec<Bytes>,
}

enum Fetched {
    Page(Page),
    Nothing,
    EndOfLog,
}

/// The connection that holds the cursor.
struct Source<'a> {
    client: &'a mut Client,
    /// The cursor's path in the API.
    cursor: &'a str,
    args: &'a Args,
}

struct Feed<'a, Stop: Future> {
    source: Source<'a>,
    sink: &'a Sink,
    stop: Shared<Stop>,
}

/// Goes on until the limit, the log's end, an error or `stop`.
pub(super) async fn run(
    client: &mut Client,
    cursor: &str,
    args: &Args,
    sink: &Sink,
    stop: impl Future<Output = ()>,
) -> Outcome {
    Feed { source: Source { client, cursor, args }, sink, stop: stop.shared() }.copy().await
}

impl<Stop: Future<Output = ()>> Feed<'_, Stop> {
    fn is_stopped(&self) -> bool {
        self.stop.clone().now_or_never().is_some()
    }

    async fn copy(&mut self) -> Outcome {
        let (mut left, mut prefetched, mut is_quick) = (self.source.args.limit, None, false);
        while left != Some(0) && !self.is_stopped() {
            let fetched = match prefetched.take() {
                Some(fetched) => fetched,
                None => tokio::select! {
                    () = self.stop.clone() => return Ok(()),
                    fetched = self.source.fetch(left, None) => fetched,
                },
            };
            let Page { batch, attempt, lines } = match fetched? {
                Fetched::Page(page) => page,
                Fetched::Nothing => continue,
                Fetched::EndOfLog => break,
            };
            let records = lines.iter().map(|it| memchr::memchr_iter(b'\n', it).count()).sum();
            let bytes: usize = lines.iter().map(Bytes::len).sum();
            left = left.map(|left| left.saturating_sub(records));

            // Another shard's batch is fetched while a long one is written. That fetch does not
            // wait, because this shard's next batch comes only once this one is settled.
            let prefetch = async {
                if is_quick && bytes >= LONG_PAGE && left != Some(0) {
                    prefetched = Some(self.source.fetch(left, Some(0)).await);
                }
            };
            let (began, handing) = (
                Instant::now(),
                join(self.sink.take(lines, &attempt), prefetch).map(|(taken, ())| taken),
            );
            let is_command = matches!(self.sink, Sink::Command(_));
            let grace = if is_command { COMMAND_GRACE } else { WRITE_GRACE };
            let is_done = match within(self.stop.clone(), grace, handing).await {
                Err(error) if is_command => {
                    // The command's failure is the one to tell.
                    let _ = self
                        .source
                        .settle(&batch, "return", &Return { error: Some(error.to_string()) })
                        .await;
                    return Err(format!("{error}; its batch will come again").into());
                }
                is_done => is_done?,
            };
            // A command often gets the same signal, and can then exit with 0 in mid-batch.
            if !is_done || (is_command && self.is_stopped()) {
                break;
            }
            self.source.settle(&batch, "ack", &Ack::default()).await?;
            // While a page waits for a slow reader, a seek can make it void or a shutdown come.
            is_quick = began.elapsed() < QUICK_WRITE;
            if !is_quick && let Some(Ok(Fetched::Page(Page { batch, .. }))) = prefetched.take() {
                self.source.settle(&batch, "return", &Nothing {}).await?;
            }
        }
        self.source.flush().await
    }
}

/// Says whether `work` got done. After `stop` it has only `grace`, and may fail for that reason.
async fn within<T>(
    stop: impl Future<Output = ()>,
    grace: Duration,
    work: impl Future<Output = Outcome<T>>,
) -> Outcome<bool> {
    let mut work = pin!(work);
    tokio::select! {
        biased;
        () = stop => Ok(matches!(tokio::time::timeout(grace, work).await, Ok(Ok(_)))),
        done = &mut work => done.map(|_| true),
    }
}

impl Source<'_> {
    async fn fetch(
        &mut self,
        max_records: Option<usize>,
        wait_ms: Option<u64>,
    ) -> Outcome<Fetched> {
        let Args { base64, batch_window, decoding, .. } = self.args;
        let request = Fetch {
            max_records,
            wait_ms,
            batch_window_ms: batch_window
                .map(|span| span.0.as_millis().try_into().unwrap_or(u64::MAX)),
            base64: *base64,
            decode: decoding.decode.map(|choice| choice.0),
            on_exhausted: decoding.on_exhausted.map(|choice| choice.0),
            filters: decoding.filters.clone(),
            ..Fetch::default()
        };
        let path = format!("{}/fetch", self.cursor);
        let response = self.client.send(Method::POST, &path, Some(&request)).await?;
        match response.status() {
            StatusCode::NO_CONTENT => return Ok(Fetched::Nothing),
            StatusCode::GONE => return Ok(Fetched::EndOfLog),
            _ => {}
        }
        let header =
            |name| Outcome::Ok(response.headers().get(name).ok_or(Lost)?.to_str()?.to_owned());
        let (batch, attempt) = (header(BATCH_HEADER)?, header(ATTEMPT_HEADER)?);
        let pieces = response.into_body().into_data_stream().try_collect();
        let mut lines: Vec<Bytes> = pieces.await.or(Err(Lost))?;
        // Only records that are skipped put other lines among them.
        if request.on_exhausted.is_some() {
            let mut records = Vec::new();
            sift(&lines.concat(), &mut records)?;
            lines = vec![records.into()];
        }
        Ok(Fetched::Page(Page { batch, attempt, lines }))
    }

    /// A batch that has become void only gets a warning.
    async fn settle(&mut self, batch: &str, how: &str, body: &impl Serialize) -> Outcome {
        match self.client.send(Method::POST, &format!("batches/{batch}/{how}"), Some(body)).await {
            Err(NotInFlight(void)) => output::warn(void),
            settled => drop(settled?),
        }
        Ok(())
    }

    async fn flush(&mut self) -> Outcome {
        self.client.call(Method::POST, &format!("{}/flush", self.cursor)).await
    }
}
