//! Showing the log's records, without a cursor.

use std::pin::pin;
use std::sync::Arc;

use axum::Extension;
use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use fanlog_storage::{Stream, Timestamp};
use futures_util::FutureExt;
use tokio::time::{Instant, timeout_at};

use super::caller::Caller;
use super::limits::HEARTBEAT;
use super::lines;
use super::outlet::{Gone, Outlet};
use super::page::{self, Form, Page};
use super::problem::{ApiError, Reply, Streaming, parse};
use super::replies::Replies;
use super::session::Session;
use super::wire::{Aside, Read};
use crate::consumer::reads::{Tally, Through};
use crate::position::DISORDER;
use crate::reader::Phase;
use crate::reader::scan::{Range, Scan, Seen};
use crate::record::Slice;
use crate::{Record, Result, text};

const ONLY_ITS_OWN: &str = "this log has only the shards that its worker held, while it held them; \
    a worker that is running shows the whole stream";

/// Streams JSON lines: records, and asides about what cannot be shown.
pub(super) async fn read(
    State(session): State<Arc<Session>>,
    Extension(caller): Extension<Caller>,
    body: Bytes,
) -> Reply {
    let request: Read = parse(&body)?;
    if request.from_sequence_number.is_some() && request.shard_id.is_none() {
        return Err(ApiError::invalid("a sequence number needs its shard"));
    }
    let form = Form::new(request.base64, request.decode, request.on_exhausted)?;
    let (consumer, now) = (&session.consumer, Timestamp::now());
    let refetches = matches!(consumer.registry().phase(), Phase::Running);
    let since = request.since.map(|time| Timestamp::from(time.0));
    // A worker's log has only some of the stream, and the other workers or Kinesis have the rest.
    let has_whole_stream = consumer.registry().log().state(|state| state.has_whole_stream());
    let left_out = match (has_whole_stream, refetches) {
        (true, true) => None,
        (true, false) => before_start(consumer.stream(), since),
        (false, true) => consumer.learn_shards().map(|()| None).await,
        (false, false) => Some(ONLY_ITS_OWN.into()),
    };
    let since = match since {
        // The epoch stands for the oldest record that there is.
        Some(since) if refetches && since < now && since != Timestamp::EPOCH => {
            Some(consumer.registry().reachable(since).await?)
        }
        since => since,
    };
    let until = request
        .until
        .filter(|_| !request.follow)
        .map(|until| now.min(Timestamp::from(until.0) + DISORDER));
    let range = Range {
        refetches,
        until: if has_whole_stream || request.follow { until } else { until.or(Some(now)) },
        shard: request.shard_id.as_deref().map(str::parse).transpose()?,
        from_sequence: request.from_sequence_number.as_deref().map(str::parse).transpose()?,
        since,
        follow: request.follow,
        aggregates: request.aggregates,
        selection: form.selection(request.filters.clone())?.into(),
    };
    let scan = Scan::new(session.consumer.registry().source.clone(), range).await?;
    let left = request.limit.map_or(usize::MAX, |limit| limit.try_into().unwrap_or(usize::MAX));
    let replies = session.holders.replies.clone();
    let tally = consumer.reads().tally(&caller.client, Through::Read);
    let reading = Reading { scan, request: Arc::new(request), form, left, replies, tally };
    let body = Outlet::body(|outlet| reading.send(outlet, left_out));
    let kind = [(header::CONTENT_TYPE, lines::CONTENT_TYPE)];
    Ok((kind, Extension(Streaming), Body::new(body)).into_response())
}

/// What a read from `since` misses while Kinesis is not asked.
fn before_start(stream: &Stream, since: Option<Timestamp>) -> Option<String> {
    let since = since?;
    let start = text::time(stream.start.filter(|&start| since.max(stream.created) < start)?);
    Some(format!(
        "this log starts at {start}; while `fanlog run` runs, earlier records come from Kinesis"
    ))
}

struct Reading {
    scan: Scan,
    request: Arc<Read>,
    form: Form,
    left: usize,
    replies: Replies,
    tally: Arc<Tally>,
}

impl Reading {
    async fn send(mut self, mut outlet: Outlet, notice: Option<String>) -> Result<(), Gone> {
        let mut next = notice.map(Seen::Notice);
        while self.left > 0 {
            let seen = match next.take() {
                Some(seen) => Ok(Some(seen)),
                None => self.next(&mut outlet).await?,
            };
            let aside = match seen {
                Ok(Some(Seen::Records(slice))) => self.send_records(slice, &mut outlet).await?,
                Ok(Some(Seen::Notice(notice))) => Some(Aside::Notice(notice)),
                Ok(Some(Seen::Nothing)) => None,
                Ok(None) => break,
                Err(error) => Some(Aside::Error(error.to_string())),
            };
            if let Some(aside) = aside {
                outlet.turn(|_| false).await.send(line(&aside));
                if matches!(aside, Aside::Error(_)) {
                    break;
                }
            }
            // A scan that shows nothing must not keep the thread to itself.
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }

    /// Sends heartbeats while it waits.
    async fn next(&mut self, outlet: &mut Outlet) -> Result<Result<Option<Seen>>, Gone> {
        // A scan is not cancel-safe, so each wait is for the same future.
        let mut next = pin!(self.scan.next());
        loop {
            let due = outlet.last_turn() + HEARTBEAT;
            if Instant::now() < due
                && let Ok(seen) = timeout_at(due, &mut next).await
            {
                return Ok(seen);
            }
            outlet.turn(|_| false).await.send(line(&Aside::Heartbeat(true)));
        }
    }

    /// Gives the error that ends the read, if there is one.
    async fn send_records(
        &mut self,
        slice: Slice,
        outlet: &mut Outlet,
    ) -> Result<Option<Aside>, Gone> {
        let is_heavy = self.form.is_heavy(&slice);
        let (slice, mut start) = (Arc::new(slice), 0);
        while self.left > 0 {
            let (slice, request, form, left) =
                (slice.clone(), self.request.clone(), self.form, self.left);
            let recipe = move || {
                let records = slice.records().enumerate().skip(start);
                let Page { lines, skipped, failure, extent } =
                    form.page(records.filter(|(_, record)| matches(&request, record)), left);
                (page::as_lines(lines, skipped), (failure, extent))
            };
            let (lines, (failure, extent)) = match self.replies.make(is_heavy, recipe).await {
                Ok(made) => made,
                Err(error) => return Ok(Some(Aside::Error(error.to_string()))),
            };
            self.tally.add(extent.sent, lines.len());
            lines.send(outlet).await?;
            self.left -= extent.sent;
            if failure.is_some() || extent.end <= start {
                return Ok(failure.map(|failure| Aside::Error(failure.as_error())));
            }
            start = extent.end;
        }
        Ok(None)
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
