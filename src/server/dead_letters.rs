//! Listing, reading, purging and redriving dead letters.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;

use super::holders::Session;
use super::problem::Reply;
use super::wire::{DeadLetterIds, Redriven};
use crate::processor::DeadLetter;

type Named = Path<(String, String)>;

pub(super) async fn list(
    State(session): State<Arc<Session>>,
    Path(name): Path<String>,
) -> Reply<Json<DeadLetterIds>> {
    Ok(Json(DeadLetterIds { ids: session.consumer.dead_letters(&name)?.ids().await? }))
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

pub(super) async fn redrive(
    State(session): State<Arc<Session>>,
    Path((name, id)): Named,
) -> Reply<Json<Redriven>> {
    let result = session.consumer.dead_letters(&name)?.redrive(&id).await?;
    Ok(Json(Redriven { error: result.err().map(|failure| failure.to_string()) }))
}
