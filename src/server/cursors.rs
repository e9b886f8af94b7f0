//! Listing cursors, and holding, fetching from, pausing, limiting and deleting one.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::IntoResponse;
use axum::{Extension, Json};
use fanlog_storage::CursorName;
use futures_util::FutureExt;

use super::access::Caller;
use super::auth::is_media_type;
use super::batches::ack_time;
use super::in_flight::InFlight;
use super::limits::{DEFAULT_ACK_TIME, DEFAULT_WAIT, MAX_WAIT, MAX_WINDOW, REST, WAITING_FETCHES};
use super::page::{self, Form, Page};
use super::problem::{AckTime, ApiError, JSON, Reply, parse};
use super::session::Session;
use super::window::Window;
use super::wire::{ATTEMPT_HEADER, BATCH_HEADER, Cursors, Fetch, Limit, Nothing, Options};
use super::{lines, packed};
use crate::processor::Cause;
use crate::reader::Phase;
use crate::{Error, ErrorKind};

pub(super) async fn list(
    State(session): State<Arc<Session>>,
    Extension(caller): Extension<Caller>,
) -> Json<Cursors> {
    let mut cursors = session.consumer.full_status().await.cursors;
    cursors.retain(|cursor| caller.may_see(&cursor.name));
    Json(Cursors { cursors })
}

/// What a full log does is stored, and can hold up everyone or lose records, so it is no part of pulling.
fn check_policy(
    session: &Session,
    caller: &Caller,
    name: &CursorName,
    asked: Option<Options>,
) -> Reply<()> {
    let stored = || session.consumer.registry().when_full(name).unwrap_or_default();
    match asked.and_then(|options| options.when_full) {
        Some(asked) if !caller.is_admin() && asked != stored() => {
            Err(caller.refusal("change when_full"))
        }
        _ => Ok(()),
    }
}

pub(super) async fn hold(
    State(session): State<Arc<Session>>,
    Path(name): Path<String>,
    Extension(caller): Extension<Caller>,
    body: Bytes,
) -> Reply<StatusCode> {
    let (name, options) = (name.parse()?, parse(&body)?);
    check_policy(&session, &caller, &name, Some(options))?;
    session.hold(name, options).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Gives a batch, or 204 if none came in time. If the client goes first, this future is dropped,
/// and so is the batch, which then comes again.
pub(super) async fn fetch(
    State(session): State<Arc<Session>>,
    Path(name): Path<String>,
    Extension(caller): Extension<Caller>,
    headers: HeaderMap,
    body: Bytes,
) -> Reply {
    let request: Fetch = parse(&body)?;
    let is_packed = request.packed;
    let form = Form::new(request.base64, request.decode, request.on_exhausted)?.packed(is_packed);
    let (ack_time, most) = (ack_time(request.lease_ms)?, request.max_records.unwrap_or(usize::MAX));
    let wait = request.wait_ms.map_or(DEFAULT_WAIT, Duration::from_millis);
    if wait > MAX_WAIT {
        let longest = MAX_WAIT.as_millis();
        return Err(ApiError::invalid(format_args!("wait_ms must be from 0 to {longest}")));
    }
    let mut window = Duration::from_millis(request.batch_window_ms.unwrap_or(0));
    if window > MAX_WINDOW {
        let longest = MAX_WINDOW.as_secs();
        return Err(ApiError::invalid(format_args!("a batch window is at most {longest} s")));
    }
    if !matches!(session.consumer.registry().phase(), Phase::Running) {
        // No more records can come.
        window = Duration::ZERO;
    }
    if most == 0 {
        return Err(ApiError::invalid("max_records must be at least 1"));
    }

    let name = name.parse()?;
    check_policy(&session, &caller, &name, request.options)?;
    let selection = form.selection(request.filters)?;
    let cursor = session.cursor(name, request.options).await?;
    cursor.select(selection)?;
    let Ok(place) = cursor.waiting.try_acquire() else {
        let message = format_args!("{WAITING_FETCHES} fetches are waiting on this cursor already");
        let busy = ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "busy", message);
        return Ok(([(header::CONNECTION, "close")], busy).into_response());
    };
    let window = Window { time: window, records: most };
    let Ok(batch) = tokio::time::timeout(wait, cursor.take(window)).await else {
        return Ok(StatusCode::NO_CONTENT.into_response());
    };
    drop(place);
    let (mut batch, attempt) = batch?.ok_or_else(|| match session.consumer.registry().phase() {
        Phase::Offline => ApiError::new(StatusCode::GONE, "end_of_log", "the log has no more"),
        _ => ApiError::shutting_down(),
    })?;
    let (id, wants_lines) = (session.holders.new_batch_id(), wants_lines(&headers));
    let (slice, len, batch_id) = (batch.slice.clone(), batch.len(), id.clone());
    let recipe = move || {
        let Page { lines, skipped, failure, extent } =
            form.page(slice.records().take(len).enumerate(), most);
        let (shard, attempt) = (slice.record(0).shard_id(), attempt.number());
        let (kind, body) = if is_packed {
            let body = packed::batch(&batch_id, shard, attempt, &lines, &skipped);
            (HeaderValue::from_static(packed::CONTENT_TYPE), body)
        } else if wants_lines {
            (HeaderValue::from_static(lines::CONTENT_TYPE), page::as_lines(lines, skipped))
        } else {
            (JSON, page::as_json(&batch_id, shard, attempt, &lines, &skipped))
        };
        (body, (kind, failure, extent))
    };
    let is_heavy = form.is_heavy(&batch.slice);
    let (body, (kind, failure, extent)) = session.holders.replies.make(is_heavy, recipe).await?;
    // Records before a failure are sent alone. It is met again once they are acknowledged.
    if let Some(failure) = failure.filter(|_| extent.end == 0) {
        batch.truncate(1);
        cursor.pulled.note_returned(&batch, 0, attempt, Cause::Failed(&failure.as_error()));
        // Its shard sits out for a while, so that the others go on at full speed.
        tokio::spawn(tokio::time::sleep(REST).map(|()| drop(batch)));
        let status = StatusCode::UNPROCESSABLE_ENTITY;
        return Err(ApiError::new(status, "undecodable", failure.as_error()));
    }

    batch.truncate(extent.end);
    batch.charge(if is_heavy { 0 } else { body.len() });
    let out = InFlight::new(cursor, batch.hand_out(), attempt, extent, ack_time);
    session.holders.lend(id.clone(), out)?;
    let about = [(BATCH_HEADER, id), (ATTEMPT_HEADER, attempt.number().to_string())];
    let kind = [(header::CONTENT_TYPE, kind)];
    let len = [(header::CONTENT_LENGTH, body.len())];
    let mut response = (kind, len, about, body.into_body()).into_response();
    response.extensions_mut().insert(AckTime(ack_time.unwrap_or(DEFAULT_ACK_TIME)));
    Ok(response)
}

fn wants_lines(headers: &HeaderMap) -> bool {
    let accept = headers.get(header::ACCEPT).and_then(|value| value.to_str().ok());
    let first = accept.and_then(|accept| accept.split(',').next());
    first.is_some_and(|kind| is_media_type(kind, lines::CONTENT_TYPE))
}

pub(super) async fn flush(
    State(session): State<Arc<Session>>,
    Path(name): Path<String>,
    body: Bytes,
) -> Reply<StatusCode> {
    let Nothing {} = parse(&body)?;
    let closed = || Error::new(ErrorKind::NotFound, format_args!("no client has {name} open"));
    session.holders.find(&name.parse()?).ok_or_else(closed)?.flush().await?;
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn limit(
    State(session): State<Arc<Session>>,
    Path(name): Path<String>,
    body: Bytes,
) -> Reply<StatusCode> {
    let Limit { max_records_per_second } = parse(&body)?;
    session.consumer.limit_cursor(&name, max_records_per_second).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn pause(
    State(session): State<Arc<Session>>,
    Path(name): Path<String>,
    body: Bytes,
) -> Reply<StatusCode> {
    let Nothing {} = parse(&body)?;
    session.consumer.pause_cursor(&name).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn resume(
    State(session): State<Arc<Session>>,
    Path(name): Path<String>,
    body: Bytes,
) -> Reply<StatusCode> {
    let Nothing {} = parse(&body)?;
    session.consumer.resume_cursor(&name).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn delete(
    State(session): State<Arc<Session>>,
    Path(name): Path<String>,
) -> Reply<StatusCode> {
    let name = name.parse()?;
    super::ownership::check_deletion(&session.consumer, &name).await?;
    let _changing = session.holders.close_if_idle(&name).await;
    session.consumer.delete_cursor(name.as_str()).await?;
    Ok(StatusCode::NO_CONTENT)
}
