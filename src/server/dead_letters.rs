//! Making, listing, reading, purging and redriving dead letters.

use std::sync::Arc;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::StatusCode;

use super::problem::{ApiError, Reply, parse};
use super::session::Session;
use super::wire::{
    DeadLetterCursors, DeadLetterIds, Isolated, MAX_REDRIVES, Nothing, Redriven, Redrives, SetAside,
};
use crate::processor::DeadLetter;

type Named = Path<(String, String)>;

pub(super) async fn list(
    State(session): State<Arc<Session>>,
    Path(name): Path<String>,
) -> Reply<Json<DeadLetterIds>> {
    Ok(Json(DeadLetterIds { ids: session.consumer.dead_letters(&name)?.ids().await? }))
}

pub(super) async fn cursors(State(session): State<Arc<Session>>) -> Reply<Json<DeadLetterCursors>> {
    // A stopped worker cannot see those in the lease table.
    session.consumer.registry().store()?;
    Ok(Json(DeadLetterCursors {
        cursors: session.consumer.processors().dead_letters.cursors().await?,
    }))
}

pub(super) async fn get(
    State(session): State<Arc<Session>>,
    Path((name, id)): Named,
) -> Reply<Json<DeadLetter>> {
    Ok(Json(session.consumer.dead_letters(&name)?.get(&id).await?))
}

pub(super) async fn purge(
    State(session): State<Arc<Session>>,
    Path((name, id)): Named,
) -> Reply<StatusCode> {
    session.consumer.dead_letters(&name)?.purge(&id).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn isolate(
    State(session): State<Arc<Session>>,
    Path(name): Path<String>,
    body: Bytes,
) -> Reply<Json<Isolated>> {
    let Nothing {} = parse(&body)?;
    Ok(Json(Isolated { stalls: session.consumer.dead_letters(&name)?.isolate().await? }))
}

pub(super) async fn set_aside(
    State(session): State<Arc<Session>>,
    Path(name): Path<String>,
    body: Bytes,
) -> Reply<Json<DeadLetter>> {
    let SetAside { shard_id, sequence_number, sub_sequence_number } = parse(&body)?;
    let letters = session.consumer.dead_letters(&name)?;
    Ok(Json(letters.set_aside(&shard_id, &sequence_number, sub_sequence_number).await?))
}

pub(super) async fn redrive(
    State(session): State<Arc<Session>>,
    Path((name, id)): Named,
) -> Reply<Json<Redriven>> {
    let result = session.consumer.dead_letters(&name)?.redrive(&id).await?;
    Ok(Json(Redriven { error: result.err().map(|failure| failure.to_string()) }))
}

pub(super) async fn redrive_all(
    State(session): State<Arc<Session>>,
    Path(name): Path<String>,
    body: Bytes,
) -> Reply<Json<Redrives>> {
    let DeadLetterIds { ids } = parse(&body)?;
    if ids.len() > MAX_REDRIVES {
        return Err(ApiError::invalid(format_args!("give at most {MAX_REDRIVES} ids at a time")));
    }
    let results = session.consumer.dead_letters(&name)?.redrive_all(&ids).await?.into_iter();
    Ok(Json(Redrives {
        errors: results.map(|it| it.err().map(|failure| failure.to_string())).collect(),
    }))
}
