//! Status, cursors and gaps, of this worker and of all together.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::{Extension, Json};
use futures_util::future::join_all;
use http_body_util::BodyExt;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::caller::Caller;
use super::holders::Holders;
use super::link::Link;
use super::problem::{Reply, parse};
use super::session::Session;
use super::wire::{AcceptGap, Cursors};
use crate::{CursorStatus, Error, ErrorKind, Status, text};

/// A worker whose disk hangs must not hide the others.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Reach {
    fleet: bool,
}

/// The answers of the other workers that give one. A request that is forwarded asks none.
pub(super) async fn ask_others<T: DeserializeOwned>(
    holders: &Holders,
    caller: &Caller,
    path: &str,
) -> Vec<T> {
    let ask = async |link: Link| {
        let response = link.post(path, Some(caller), Bytes::new()).await.ok()?;
        serde_json::from_slice(&response.into_body().collect().await.ok()?.to_bytes()).ok()
    };
    let links = holders.links.open_ones().into_iter().filter(|_| !caller.is_forwarded);
    let answers = join_all(links.map(|link| tokio::time::timeout(PATIENCE, ask(link)))).await;
    answers.into_iter().flatten().flatten().collect()
}

pub(super) async fn status(
    State(session): State<Arc<Session>>,
    Extension(caller): Extension<Caller>,
    Query(reach): Query<Reach>,
) -> Reply<Json<Status>> {
    if !caller.may_see_all() {
        return Err(caller.refusal("see the status"));
    }
    Ok(Json(status_of(&session.holders, &caller, reach).await))
}

pub(super) async fn status_of(holders: &Holders, caller: &Caller, reach: Reach) -> Status {
    let own = holders.consumer.full_status();
    if !reach.fleet {
        return own.await;
    }
    let (own, others) = tokio::join!(own, ask_others(holders, caller, "/status"));
    let why_not =
        |worker: &str| holders.links.why_not(worker).unwrap_or("it has not answered".into());
    own.combine(others, why_not)
}

pub(super) async fn cursors(
    State(session): State<Arc<Session>>,
    Extension(caller): Extension<Caller>,
) -> Json<Cursors> {
    let others = ask_others::<Cursors>(&session.holders, &caller, "/cursors");
    let (Status { mut cursors, .. }, others) = tokio::join!(session.consumer.full_status(), others);
    others.into_iter().for_each(|other| CursorStatus::combine(&mut cursors, other.cursors));
    cursors.retain(|cursor| caller.may_see(&cursor.name));
    Json(Cursors { cursors })
}

pub(super) async fn accept_gap(
    State(session): State<Arc<Session>>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<u64>,
    body: Bytes,
) -> Reply {
    if !caller.is_admin() {
        return Err(caller.refusal("accept a gap"));
    }
    let (AcceptGap { worker }, links) = (parse(&body)?, &session.holders.links);
    let Some(worker) = worker.filter(|it| Some(it.as_str()) != links.me().as_deref()) else {
        session.consumer.accept_gap(id).await?;
        return Ok(StatusCode::NO_CONTENT.into_response());
    };
    let link = if caller.is_forwarded { None } else { links.to(&worker).await? };
    let link = link.ok_or_else(|| {
        let worker = text::printable(&worker);
        Error::new(ErrorKind::NotFound, format_args!("there is no worker {worker}"))
    })?;
    Ok(link.post(&format!("/gaps/{id}/accept"), Some(&caller), body).await?.map(Body::new))
}
