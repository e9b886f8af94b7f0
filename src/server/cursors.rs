//! Cursors that a connection holds, and the batches that it has out.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use tokio::sync::Mutex;

use super::lines;
use super::problem::{Reply, parse};
use super::wire::{BATCH_HEADER, Fetch, Hold};
use crate::cursor::Phase;
use crate::{Batch, Consumer, Cursor, Error, ErrorKind, Visibility, text};

const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// JSON makes a batch up to six times as long, outside the memory limit.
const BATCH_BYTES: usize = 1 << 20;

/// One connection's state.
#[derive(Debug)]
pub(super) struct Session {
    pub consumer: Consumer,
    held: Mutex<Held>,
}

#[derive(Debug, Default)]
struct Held {
    /// Each batch, and how many of its records were sent.
    batches: HashMap<u64, (Batch, usize)>,
    last_batch: u64,
    cursors: HashMap<String, Cursor>,
}

impl Session {
    pub fn new(consumer: Consumer) -> Self {
        Self { consumer, held: Mutex::default() }
    }
}

impl Held {
    fn cursor(&mut self, name: &str) -> Result<&mut Cursor, Error> {
        self.cursors.get_mut(name).ok_or_else(|| {
            let name = text::printable(name);
            Error::new(ErrorKind::NotFound, format_args!("this connection holds no cursor {name}"))
        })
    }
}

pub(super) async fn hold(
    State(session): State<Arc<Session>>,
    Path(name): Path<String>,
    body: Bytes,
) -> Reply<StatusCode> {
    let Hold { aggregates, on_gap, when_full, unsynced } = parse(&body)?;
    let visibility = if unsynced { Visibility::Received } else { Visibility::Synced };
    let mut builder = session.consumer.cursor(&name).max_batch_bytes(BATCH_BYTES);
    builder = builder.aggregates(aggregates).on_gap(on_gap).visibility(visibility);
    if let Some(when_full) = when_full {
        builder = builder.when_full(when_full);
    }
    let cursor = builder.open().await?;
    session.held.lock().await.cursors.insert(name, cursor);
    Ok(StatusCode::NO_CONTENT)
}

/// Gives a batch as JSON lines, 204 if none came in time, or 410 at the end of an offline log.
pub(super) async fn fetch(
    State(session): State<Arc<Session>>,
    Path(name): Path<String>,
    body: Bytes,
) -> Reply {
    let Fetch { max_records, wait_ms, base64 } = parse(&body)?;
    let wait = wait_ms.map_or(LONGEST_WAIT, Duration::from_millis).min(LONGEST_WAIT);
    let mut held = session.held.lock().await;
    let Ok(batch) = tokio::time::timeout(wait, held.cursor(&name)?.recv()).await else {
        return Ok(StatusCode::NO_CONTENT.into_response());
    };
    let Some(batch) = batch? else {
        return match session.consumer.registry().phase() {
            Phase::Offline => Ok(StatusCode::GONE.into_response()),
            _ => Err(Error::new(ErrorKind::Closed, "fanlog is shutting down").into()),
        };
    };
    let count = batch.len().min(max_records.unwrap_or(usize::MAX));
    let mut body = Vec::new();
    batch.records().take(count).for_each(|record| lines::write(&mut body, &record, base64));
    held.last_batch += 1;
    let id = held.last_batch;
    held.batches.insert(id, (batch, count));
    let kind = [(header::CONTENT_TYPE, lines::CONTENT_TYPE)];
    Ok((kind, [(BATCH_HEADER, id.to_string())], body).into_response())
}

pub(super) async fn ack(
    State(session): State<Arc<Session>>,
    Path(id): Path<u64>,
) -> Reply<StatusCode> {
    let unknown = || Error::new(ErrorKind::NotFound, format_args!("batch {id} is not out"));
    let (batch, count) = session.held.lock().await.batches.remove(&id).ok_or_else(unknown)?;
    batch.ack_first(count);
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn flush(
    State(session): State<Arc<Session>>,
    Path(name): Path<String>,
) -> Reply<StatusCode> {
    let mut held = session.held.lock().await;
    held.cursor(&name)?.flush().await?;
    Ok(StatusCode::NO_CONTENT)
}
