//! The routes of a batch that is out. Any client that may pull from its cursor may use them.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::StatusCode;

use super::holders::Session;
use super::limits::MAX_ACK_TIME;
use super::problem::{Refusal, Reply, parse};
use super::wire::{Ack, Extend, Nothing};

pub(super) async fn ack(
    State(session): State<Arc<Session>>,
    Path(id): Path<String>,
    body: Bytes,
) -> Reply<StatusCode> {
    let Ack { count, durable } = parse(&body)?;
    let cursor = session.holders.ack(&id, count)?;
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
    let Nothing {} = parse(&body)?;
    session.holders.give_back(&id)?;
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

pub(super) fn ack_time(lease_ms: Option<u64>) -> Reply<Option<Duration>> {
    let ack_time = lease_ms.map(Duration::from_millis);
    if ack_time.is_some_and(|ack_time| ack_time.is_zero() || ack_time > MAX_ACK_TIME) {
        let longest = MAX_ACK_TIME.as_millis();
        return Err(Refusal::invalid(format_args!("lease_ms must be from 1 to {longest}")));
    }
    Ok(ack_time)
}
