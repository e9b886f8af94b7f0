//! The routes.

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, Path, State};
use axum::http::StatusCode;
use axum::routing::{delete, get, post};
use axum::{Json, Router};

use super::cursors::{self, Session};
use super::problem::Reply;
use super::records;
use crate::Status;

const LONGEST_BODY: usize = 64 << 10;

pub(super) fn router(session: Arc<Session>) -> Router {
    Router::new()
        .route("/v1/status", get(status))
        .route("/v1/read", post(records::read))
        .route("/v1/cursors/{name}", delete(delete_cursor))
        .route("/v1/cursors/{name}/hold", post(cursors::hold))
        .route("/v1/cursors/{name}/fetch", post(cursors::fetch))
        .route("/v1/cursors/{name}/flush", post(cursors::flush))
        .route("/v1/batches/{id}/ack", post(cursors::ack))
        .route("/v1/gaps/{id}/accept", post(accept_gap))
        .layer(DefaultBodyLimit::max(LONGEST_BODY))
        .with_state(session)
}

async fn status(State(session): State<Arc<Session>>) -> Json<Status> {
    Json(session.consumer.status())
}

async fn delete_cursor(
    State(session): State<Arc<Session>>,
    Path(name): Path<String>,
) -> Reply<StatusCode> {
    session.consumer.delete_cursor(&name).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn accept_gap(State(session): State<Arc<Session>>, Path(id): Path<u64>) -> Reply<StatusCode> {
    session.consumer.accept_gap(id).await?;
    Ok(StatusCode::NO_CONTENT)
}
