//! Fetching a cursor's batches, handing them over, and acknowledging them when that is safe.

use std::pin::pin;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{Shared, join};

use super::sink::Sink;
use super::source::{Fetched, Page, Source};
use crate::outcome::Outcome;
use crate::server::wire::{Nothing, Return};

/// After a signal, how long a batch may still take to be written, and a command to end.
const WRITE_GRACE: Duration = Duration::from_secs(3);
const COMMAND_GRACE: Duration = Duration::from_secs(10);
/// A page that does not fit a pipe's buffer.
const LONG_PAGE: usize = 64 << 10;
/// A reader that takes longer over a page gains nothing from having the next fetched meanwhile.
const QUICK_WRITE: Duration = Duration::from_millis(100);

struct Feed<'a, Stop: Future> {
    source: Source<'a>,
    sink: &'a Sink,
    stop: Shared<Stop>,
}

/// Goes on until the limit, the log's end, an error or `stop`.
pub(super) async fn run(
    source: Source<'_>,
    sink: &Sink,
    stop: impl Future<Output = ()>,
) -> Outcome {
    Feed { source, sink, stop: stop.shared() }.copy().await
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
            let prefetches =
                is_quick && bytes >= LONG_PAGE && left != Some(0) && !self.source.has_leases();
            let (began, taking) = (Instant::now(), self.sink.take(lines, &attempt));
            let handing = async {
                if prefetches {
                    let (taken, fetched) = join(taking, self.source.fetch(left, Some(0))).await;
                    prefetched = Some(fetched);
                    return taken;
                }
                tokio::select! {
                    taken = taking => taken,
                    never = self.source.keep(&batch) => match never {},
                }
            };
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
                if self.source.has_leases() {
                    self.source.settle(&batch, "return", &Nothing {}).await?;
                }
                break;
            }
            self.source.ack(&batch, left == Some(0) || self.is_stopped()).await?;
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
