//! Showing the log's records, without a cursor.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use fanlog_storage::Timestamp;
use futures_util::FutureExt;
use futures_util::stream::{StreamExt, unfold};

use super::limits::HEARTBEAT;
use super::lines;
use super::page::{self, Form, Page};
use super::problem::{ApiError, Reply, Streaming, parse};
use super::session::Session;
use super::wire::{Aside, Read};
use crate::reader::Phase;
use crate::reader::scan::{Range, Scan, Seen};
use crate::{Record, Result, Status, text};

/// How far back arrival times are taken to go within a shard, where reading on would cost calls.
const DISORDER: Duration = Duration::from_secs(10);

/// Streams JSON lines: records, and asides about what cannot be shown.
pub(super) async fn read(State(session): State<Arc<Session>>, body: Bytes) -> Reply {
    let request: Read = parse(&body)?;
    if request.from_sequence_number.is_some() && request.shard_id.is_none() {
        return Err(ApiError::invalid("a sequence number needs its shard"));
    }
    let form = Form::new(request.base64, request.decode, request.on_exhausted)?;
    let (consumer, now) = (&session.consumer, Timestamp::now());
    let is_running = matches!(consumer.registry().phase(), Phase::Running);
    // A worker's log has only some of the stream, and Kinesis has the rest.
    let has_whole_stream = consumer.registry().log().state(|state| state.has_whole_stream());
    let refetches = !has_whole_stream && is_running && !request.follow;
    let until = request.until.map_or(now, |until| now.min(Timestamp::from(until.0) + DISORDER));
    let left_out = match refetches {
        true => consumer.learn_shards().map(|()| None).await,
        false => consumer
            .lease_table()
            .and_then(|_| left_out(&consumer.status(), request.shard_id.as_deref())),
    };
    let range = Range {
        refetch_until: refetches.then_some(until),
        shard: request.shard_id.as_deref().map(str::parse).transpose()?,
        from_sequence: request.from_sequence_number.as_deref().map(str::parse).transpose()?,
        since: request.since.map(|time| time.0.into()),
        follow: request.follow,
        aggregates: request.aggregates,
        selection: form.selection(request.filters.clone())?.into(),
    };
    let scan = Scan::new(session.consumer.registry().source.clone(), range).await?;
    let left = request.limit.map_or(usize::MAX, |limit| limit.try_into().unwrap_or(usize::MAX));
    let unfinished = left_out.map(|notice| (Seen::Notice(notice), 0));
    let reading = Reading { scan, request: Arc::new(request), form, left, unfinished };
    let pages = unfold(reading, async |mut reading| Some((reading.next().await?, reading)));
    // A scan is not cancel-safe, but a wait for the stream that owns it is.
    let chunks = unfold(Box::pin(pages), async |mut pages| {
        let page = tokio::time::timeout(HEARTBEAT, pages.next()).await;
        let chunk = page.unwrap_or_else(|_| Some(line(&Aside::Heartbeat(true))))?;
        Some((Ok::<_, Infallible>(chunk), pages))
    });
    let kind = [(header::CONTENT_TYPE, lines::CONTENT_TYPE)];
    Ok((kind, Extension(Streaming), Body::from_stream(chunks)).into_response())
}

/// What a worker's log lacks of one shard or of all, and who has that.
fn left_out(status: &Status, only: Option<&str>) -> Option<String> {
    let fleet = status.fleet.as_ref()?;
    if !fleet.has_lease {
        let remedy = "a worker that is running shows the whole stream";
        return Some(format!(
            "this log has only the shards that its worker held, while it held them; {remedy}"
        ));
    }
    let mut workers = BTreeMap::<_, Vec<_>>::new();
    for lease in fleet
        .leases
        .iter()
        .filter(|it| it.worker != fleet.worker && only.is_none_or(|only| only == it.shard_id))
    {
        workers.entry(lease.worker.as_deref()).or_default().push(lease.shard_id.as_str());
    }
    let describe = |(worker, shards): (Option<&str>, Vec<&str>)| {
        let worker =
            worker.map_or("no worker".into(), |it| format!("worker {}", text::printable(it)));
        format!("{worker} has {}", shards.join(", "))
    };
    let workers: Vec<_> = workers.into_iter().map(describe).collect();
    (!workers.is_empty())
        .then(|| format!("other workers' shards are not followed: {}", workers.join("; ")))
}

struct Reading {
    scan: Scan,
    request: Arc<Read>,
    form: Form,
    left: usize,
    /// Records that may not all have fitted the last page, and the index to go on from.
    unfinished: Option<(Seen, usize)>,
}

impl Reading {
    async fn next(&mut self) -> Option<Vec<u8>> {
        while self.left > 0 {
            match self.step().await.transpose()? {
                Ok(lines) if lines.is_empty() => {}
                Ok(lines) => return Some(lines),
                Err(error) => {
                    self.left = 0;
                    return Some(line(&Aside::Error(error.to_string())));
                }
            }
        }
        None
    }

    /// The next lines, which may be none, or `None` at the end.
    async fn step(&mut self) -> Result<Option<Vec<u8>>> {
        let next = match self.unfinished.take() {
            None => self.scan.next().await?.map(|seen| (seen, 0)),
            unfinished => unfinished,
        };
        let (slice, start) = match next {
            Some((Seen::Records(slice), start)) => (slice, start),
            Some((Seen::Notice(notice), _)) => return Ok(Some(line(&Aside::Notice(notice)))),
            Some((Seen::Nothing, _)) => return Ok(Some(Vec::new())),
            None => return Ok(None),
        };
        let (request, form, left) = (self.request.clone(), self.form, self.left);
        let work = move || {
            let records = slice.records().enumerate().skip(start);
            (form.page(records.filter(|(_, record)| matches(&request, record)), left), slice)
        };
        let (Page { lines, skipped, failure, extent }, slice) = form.run(work).await?;
        let mut lines = page::as_lines(lines, skipped);
        self.left -= extent.sent;
        if let Some(failure) = failure {
            lines.extend(line(&Aside::Error(failure.as_error())));
            self.left = 0;
        } else if extent.end > start {
            self.unfinished = Some((Seen::Records(slice), extent.end));
        }
        Ok(Some(lines))
    }
}

fn line(aside: &Aside) -> Vec<u8> {
    let mut line = Vec::new();
    lines::write_json(&mut line, aside);
    line
}

/// Arrival times can go backwards, so each record is judged by its own.
fn matches(request: &Read, record: &Record<'_>) -> bool {
    let arrival = record.arrival_time();
    // A scan that follows starts at the tip when the number is above it.
    let number = |text: &str| text.parse::<fanlog_storage::SequenceNumber>().ok();
    let from = request.from_sequence_number.as_deref().filter(|_| request.follow);
    from.is_none_or(|from| number(record.sequence_number()) >= number(from))
        && request.since.is_none_or(|since| arrival >= since.0)
        && request.until.is_none_or(|until| arrival < until.0)
        && request.partition_key.as_deref().is_none_or(|key| record.partition_key() == Some(key))
}
