//! The route that gives a client its cursor's next batch, from any worker.

use std::sync::Arc;

use axum::Extension;
use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::IntoResponse;
use tokio::time::{Instant, timeout};

use super::auth::is_media_type;
use super::caller::Caller;
use super::gatherer::{Forwarded, Found};
use super::limits::WAITING_FETCHES;
use super::lines;
use super::open::InUse;
use super::order::Order;
use super::ownership::check_policy;
use super::problem::{ApiError, Reply, parse};
use super::session::Session;
use super::wire::{Fetch, MISSING_HEADER};
use crate::reader::Phase;
use crate::{Error, ErrorKind};

/// Gives a batch, or 204 if none came in time. If the client goes first, this future is dropped,
/// and so is the batch, which then comes again.
pub(super) async fn fetch(
    State(session): State<Arc<Session>>,
    Path(name): Path<String>,
    Extension(caller): Extension<Caller>,
    headers: HeaderMap,
    body: Bytes,
) -> Reply {
    let (request, wants_lines): (Fetch, _) = (parse(&body)?, wants_lines(&headers));
    let (order, options) = (Order::new(&request, wants_lines, &session.consumer)?, request.options);
    let (name, links) = (name.parse()?, &session.holders.links);
    check_policy(&session.consumer, &caller, &name, options)?;
    let cursor = session.cursor(&name, options, order.selection(request)?.into()).await?;
    let Ok(place) = cursor.waiting.try_acquire() else {
        let message = format_args!("{WAITING_FETCHES} fetches are waiting on this cursor already");
        let busy = ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "busy", message);
        return Ok(([(header::CONNECTION, "close")], busy).into_response());
    };
    let forwarded = Forwarded { caller: &caller, body, wants_lines };
    let gatherer = links.are_used().then(|| cursor.gatherer(links, &forwarded));
    let take = || cursor.take(order.window);
    let found = match &gatherer {
        Some(gatherer) => gatherer.next(take, &forwarded, Instant::now() + order.wait).await,
        None => timeout(order.wait, take()).await.map_or(Found::Nothing, Found::Here),
    };
    drop(place);
    cursor.note_own_use();

    let missing = links.missing(Some(&name), |worker| gatherer.as_ref()?.refusal(worker));
    let mut response = match found {
        Found::Here(taken) => {
            let taken = taken?.ok_or_else(|| no_more(&session))?;
            order.fill(&session.holders, InUse::clone(&cursor), taken, &caller).await?
        }
        Found::Elsewhere(response) => (Extension(order.ack_time()), response).into_response(),
        // An empty reply would pass for the end of the backlog.
        Found::Nothing => match missing.as_ref().filter(|it| !it.is_served && links.are_used()) {
            Some(missing) => {
                ApiError::from(Error::new(ErrorKind::Unavailable, &missing.reason)).into_response()
            }
            None => StatusCode::NO_CONTENT.into_response(),
        },
    };
    if let Some(missing) = missing {
        if !missing.is_served {
            links.note_unserved(&name, &missing);
        }
        let reason = HeaderValue::try_from(missing.reason.replace(|it: char| !it.is_ascii(), "?"));
        response.headers_mut().extend(reason.map(|reason| (MISSING_HEADER, reason)));
    }
    Ok(response)
}

fn no_more(session: &Session) -> ApiError {
    match session.consumer.registry().phase() {
        Phase::Offline => ApiError::new(StatusCode::GONE, "end_of_log", "the log has no more"),
        _ => ApiError::shutting_down(),
    }
}

fn wants_lines(headers: &HeaderMap) -> bool {
    let accept = headers.get(header::ACCEPT).and_then(|value| value.to_str().ok());
    let first = accept.and_then(|accept| accept.split(',').next());
    first.is_some_and(|kind| is_media_type(kind, lines::CONTENT_TYPE))
}
