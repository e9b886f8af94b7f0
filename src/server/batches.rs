//! The routes of a batch that is out. Any client that may pull from its cursor may use them.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::StatusCode;

use super::limits::MAX_ACK_TIME;
use super::problem::{ApiError, Reply, parse};
use super::session::Session;
use super::wire::{Ack, DeadLetterId, Extend, GiveUp, Nothing, Return};

pub(super) async fn ack(
    State(session): State<Arc<Session>>,
    Path(id): Path<String>,
    body: Bytes,
) -> Reply<StatusCode> {
    let Ack { count, keep, durable } = parse(&body)?;
    let cursor = session.holders.ack(&id, count, keep)?;
    if durable {
        cursor.flush().await?;
    }
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn give_back(
    State(session): State<Arc<Session>>,
    Path(id): Path<String>,
    body: Bytes,
) -> Reply<StatusCode> {
    let Return { error } = parse(&body)?;
    session.holders.give_back(&id, error.as_deref())?;
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn release(
    State(session): State<Arc<Session>>,
    Path(id): Path<String>,
    body: Bytes,
) -> Reply<StatusCode> {
    let Nothing {} = parse(&body)?;
    session.holders.release(&id)?;
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn extend(
    State(session): State<Arc<Session>>,
    Path(id): Path<String>,
    body: Bytes,
) -> Reply<StatusCode> {
    let Extend { lease_ms } = parse(&body)?;
    session.holders.extend(&id, ack_time(lease_ms)?)?;
    Ok(StatusCode::NO_CONTENT)
}

/// The batch stays out, so the record is passed only when that is acknowledged.
pub(super) async fn dead_letter(
    State(session): State<Arc<Session>>,
    Path(id): Path<String>,
    body: Bytes,
) -> Reply<Json<DeadLetterId>> {
    let GiveUp { sequence_number, sub_sequence_number: sub, error } = parse(&body)?;
    let number = sequence_number.parse()?;
    let (letter, cursor) = session.holders.with_batch(&id, |out| {
        let letter = out.cursor.pulled.letter(&out.batch, &number, sub, &error, out.attempt);
        (letter, out.cursor.clone())
    })?;
    let letter = letter?;
    cursor.pulled.keep(&letter).await?;
    Ok(Json(DeadLetterId { id: letter.id().into() }))
}

pub(super) fn ack_time(lease_ms: Option<u64>) -> Reply<Option<Duration>> {
    let ack_time = lease_ms.map(Duration::from_millis);
    if ack_time.is_some_and(|ack_time| ack_time.is_zero() || ack_time > MAX_ACK_TIME) {
        let longest = MAX_ACK_TIME.as_millis();
        return Err(ApiError::invalid(format_args!("lease_ms must be from 1 to {longest}")));
    }
    Ok(ack_time)
}
