//! The routes of a batch that is out. Any client that may pull from its cursor may use them.

use std::sync::Arc;

use axum::body::{Body, Bytes, to_bytes};
use axum::extract::{Path, Request, State};
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::{Extension, Json};

use super::caller::Caller;
use super::in_flight::{InFlight, ack_time};
use super::problem::{ApiError, Reply, not_out, parse};
use super::session::Session;
use super::taken::Taken;
use super::wire::{Ack, DeadLetterId, Extend, GiveUp, Nothing, Return};

/// Passes a request to the worker that has its batch. If that is this one, checks the client's right.
pub(super) async fn find(
    State(session): State<Arc<Session>>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
    request: Request,
    route: Next,
) -> Reply {
    let holders = &session.holders;
    if let Some(worker) = holders.worker_of(&id).filter(|_| !caller.is_forwarded) {
        let link = holders.links.to(worker).await?.ok_or_else(|| not_out(&id))?;
        let (head, body) = request.into_parts();
        let body = to_bytes(body, usize::MAX).await.map_err(ApiError::invalid)?;
        return Ok(link.post(head.uri.path(), Some(&caller), body).await?.map(Body::new));
    }
    if !caller.is_admin() {
        caller.check_pull(&holders.cursor_of(&id).ok_or_else(|| not_out(&id))?)?;
    }
    Ok(route.run(request).await)
}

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
    let (letter, keeper) = session.holders.with_batch(&id, |out| {
        let InFlight { batch, cursor, .. } = out;
        let letter =
            cursor.pulled.letter(batch.records(), &number, sub, &error, batch.attempt())?;
        let is_kept_already = match batch {
            Taken::Resent(resent) => resent.give_up(&error),
            Taken::Own(..) => false,
        };
        Ok::<_, crate::Error>((letter, (!is_kept_already).then(|| cursor.clone())))
    })??;
    if let Some(cursor) = keeper {
        cursor.pulled.keep(&letter).await?;
    }
    Ok(Json(DeadLetterId { id: letter.id().into() }))
}
