//! The routes. A test reads their paths from this file, and checks `docs/openapi.yaml` by them.

use std::future::ready;
use std::sync::Arc;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::http::HeaderValue;
use axum::middleware::{from_fn_with_state, map_response};
use axum::response::Response;
use axum::routing::{get, post};

use super::session::Session;
use super::streams::Streams;
use super::wire::FLEET_HEADER;
use super::{
    batches, cursors, dead_letters, fetch, owners, positions, process, records, replay, whole_fleet,
};

/// A request gets here with its client checked and its body read.
pub(super) fn router(session: Arc<Session>) -> Router {
    let fleet = session.consumer.lease_table().and_then(|table| HeaderValue::try_from(table).ok());
    let fleet = fleet.map(|table| [(FLEET_HEADER, table)]);
    Router::new()
        .route("/v1/status", get(whole_fleet::status))
        .route("/v1/read", post(records::read))
        .route("/v1/dead-letters", get(dead_letters::cursors))
        .route("/v1/cursors", get(whole_fleet::cursors))
        .route("/v1/cursors/{name}", post(positions::create).delete(cursors::delete))
        .route("/v1/cursors/{name}/seek", post(positions::seek))
        .route("/v1/cursors/{name}/positions", get(positions::export).post(positions::import))
        .route("/v1/cursors/{name}/rename", post(owners::rename))
        .route("/v1/cursors/{name}/disown", post(owners::disown))
        .route("/v1/cursors/{name}/kcl", post(owners::mark_kcl))
        .route("/v1/cursors/{name}/hold", post(cursors::hold))
        .route("/v1/cursors/{name}/fetch", post(fetch::fetch))
        .route("/v1/cursors/{name}/flush", post(cursors::flush))
        .route("/v1/cursors/{name}/dead-letters", get(dead_letters::list))
        .route("/v1/cursors/{name}/isolate", post(dead_letters::isolate))
        .route("/v1/cursors/{name}/set-aside", post(dead_letters::set_aside))
        .route("/v1/cursors/{name}/limit", post(cursors::limit))
        .route("/v1/cursors/{name}/pause", post(cursors::pause))
        .route("/v1/cursors/{name}/resume", post(cursors::resume))
        .route("/v1/cursors/{name}/replay", post(replay::replay))
        .route("/v1/cursors/{name}/redrive", post(dead_letters::redrive_all))
        .route(
            "/v1/cursors/{name}/dead-letters/{id}",
            get(dead_letters::get).delete(dead_letters::purge),
        )
        .route("/v1/cursors/{name}/dead-letters/{id}/redrive", post(dead_letters::redrive))
        .route("/v1/gaps/{id}/accept", post(whole_fleet::accept_gap))
        .merge(of_batches(&session))
        .layer(map_response(move |response: Response| ready((fleet.clone(), response))))
        // Each body has been held to its route's own limit.
        .layer(DefaultBodyLimit::disable())
        .with_state(session)
}

/// A link has these too.
pub(super) fn of_batches(session: &Arc<Session>) -> Router<Arc<Session>> {
    Router::new()
        .route("/v1/batches/{id}/ack", post(batches::ack))
        .route("/v1/batches/{id}/return", post(batches::give_back))
        .route("/v1/batches/{id}/release", post(batches::release))
        .route("/v1/batches/{id}/extend", post(batches::extend))
        .route("/v1/batches/{id}/dead-letter", post(batches::dead_letter))
        .route_layer(from_fn_with_state(session.clone(), batches::find))
}

pub(super) fn is_of_process(path: &str) -> bool {
    matches!(path.strip_prefix("/v1/"), Some("streams" | "reload"))
}

pub(super) fn of_process(streams: Streams) -> Router {
    Router::new()
        .route("/v1/streams", get(process::overview))
        .route("/v1/reload", post(process::reload))
        .with_state(streams)
}
