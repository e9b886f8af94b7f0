//! Showing the log's records, without a cursor.

use std::convert::Infallible;
use std::sync::Arc;

use axum::Extension;
use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use futures_util::stream::{StreamExt, unfold};

use super::connection::Streaming;
use super::holders::Session;
use super::limits::HEARTBEAT;
use super::lines;
use super::page::{self, Form, Page};
use super::problem::{Refusal, Reply, parse};
use super::wire::{Aside, Read};
use crate::reader::scan::{Range, Scan, Seen};
use crate::{Record, Result};

/// Streams JSON lines: records, and asides about what cannot be shown.
pub(super) async fn read(State(session): State<Arc<Session>>, body: Bytes) -> Reply {
    let request: Read = parse(&body)?;
    if request.from_sequence_number.is_some() && request.shard_id.is_none() {
        return Err(Refusal::invalid("a sequence number needs its shard"));
    }
    let form = Form::new(request.base64, request.decode, request.on_exhausted)?;
    let range = Range {
        shard: request.shard_id.as_deref().map(str::parse).transpose()?,
        from_sequence: request.from_sequence_number.as_deref().map(str::parse).transpose()?,
        since: request.since.map(|time| time.0.into()),
        follow: request.follow,
        aggregates: request.aggregates,
        selection: form.selection(request.filters.clone())?.into(),
    };
    let scan = Scan::new(session.consumer.registry().source.clone(), range).await?;
    let left = request.limit.map_or(usize::MAX, |limit| limit.try_into().unwrap_or(usize::MAX));
    let reading = Reading { scan, request: Arc::new(request), form, left, unfinished: None };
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
