//! Showing the log's records, without a cursor.

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use fanlog_storage::Timestamp;

use super::cursors::Session;
use super::lines;
use super::problem::{Reply, parse};
use super::wire::{Aside, Read};
use crate::cursor::scan::{Range, Scan, Seen};
use crate::{Error, Record};

/// Streams JSON lines: records, and asides about what cannot be shown.
pub(super) async fn read(State(session): State<Arc<Session>>, body: Bytes) -> Reply {
    let request: Read = parse(&body)?;
    if request.from_sequence.is_some() && request.shard.is_none() {
        return Err(Error::invalid("a sequence number needs its shard").into());
    }
    let range = Range {
        shard: request.shard.as_deref().map(str::parse).transpose()?,
        from_sequence: request.from_sequence.as_deref().map(str::parse).transpose()?,
        since: request.since_ms.map(Timestamp::from),
        follow: request.follow,
        aggregates: request.aggregates,
    };
    let scan = Scan::new(session.consumer.registry().clone(), range).await?;
    let reading = Reading { scan, left: request.limit.unwrap_or(u64::MAX), request };
    let chunks = futures_util::stream::unfold(reading, async |mut reading| {
        Some((Ok::<_, Infallible>(reading.next().await?), reading))
    });
    Ok(([(header::CONTENT_TYPE, lines::CONTENT_TYPE)], Body::from_stream(chunks)).into_response())
}

struct Reading {
    scan: Scan,
    request: Read,
    left: u64,
}

impl Reading {
    async fn next(&mut self) -> Option<Vec<u8>> {
        let mut out = Vec::new();
        while out.is_empty() && self.left > 0 {
            match self.scan.next().await.transpose()? {
                Ok(Seen::Records(chunk)) => {
                    let wanted = chunk.records().filter(|record| matches(&self.request, record));
                    for record in wanted.take(self.left.try_into().unwrap_or(usize::MAX)) {
                        lines::write(&mut out, &record, self.request.base64);
                        self.left -= 1;
                    }
                }
                Ok(Seen::Notice(notice)) => lines::write_json(&mut out, &Aside::Notice(notice)),
                Err(error) => {
                    lines::write_json(&mut out, &Aside::Error(error.to_string()));
                    self.left = 0;
                }
            }
        }
        (!out.is_empty()).then_some(out)
    }
}

/// Arrival times can go backwards, so each record is judged by its own.
fn matches(request: &Read, record: &Record<'_>) -> bool {
    let arrival = Timestamp::from(record.arrival_time()).as_millis();
    request.since_ms.is_none_or(|since| arrival >= since)
        && request.until_ms.is_none_or(|until| arrival < until)
        && request.key.as_deref().is_none_or(|key| record.partition_key() == Some(key))
}
