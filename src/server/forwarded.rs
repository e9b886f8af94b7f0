//! Serving a [link](super::link): all that one worker can ask of another.
//!
//! None of these routes moves, pauses or deletes a cursor, or reloads anything, whatever client the
//! request claims to be for.

use std::pin::pin;
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::{Path, Query, State};
use axum::http::Request;
use axum::response::IntoResponse;
use axum::routing::post;
use axum::{Extension, Router};
use hyper::body::Incoming;
use hyper::server::conn::http2::Builder;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::time::timeout;
use tower_service::Service;

use super::attachment::{self, Attachments};
use super::auth::Authenticator;
use super::caller::Caller;
use super::holders::Holders;
use super::kinesis::{self, Cork};
use super::limits::{CLOSE_TIME, READ_TIME};
use super::link::{self, CLIENT_HEADER, MAX_REQUESTS, PING_AFTER, PING_TIMEOUT};
use super::listen::{Io, Peer};
use super::outlet::PIECE;
use super::problem::Reply;
use super::session::{Origin, Session};
use super::streams::{Served, Streams};
use super::{cursors, log_pages, routes, whole_fleet};
use crate::wakeups::gathering;

/// A client's rights can name many cursors.
const HEAD_BYTES: u32 = 1 << 20;

/// Takes the links that come in on one listener.
#[derive(Clone, Debug)]
pub(super) struct LinkListener {
    pub streams: Streams,
    pub authenticator: Authenticator,
}

impl LinkListener {
    /// Serves one link until it closes.
    pub async fn serve(self, mut socket: impl Io, peer: Peer) {
        let find = |name: &[u8]| {
            self.streams.all().into_iter().find_map(|Served { holders, .. }| {
                let map = holders.links.map().current.borrow().clone();
                map.me.filter(|me| me.as_bytes() == name)?;
                Some((map.secret?, holders))
            })
        };
        match timeout(READ_TIME, link::admit(&mut socket, find)).await {
            Ok(Ok(Some(holders))) => gathering(self.converse(socket, holders)).await,
            Ok(Err(error)) if error.kind() == std::io::ErrorKind::PermissionDenied => {
                self.authenticator.note_refusal(&peer.address, "a worker's link", error);
            }
            _ => {}
        }
    }

    async fn converse(&self, socket: impl Io, holders: Arc<Holders>) {
        let closed = holders.closed.clone();
        let router = router(Arc::new(Session::new(holders, Origin::Link)));
        let attachments = Attachments::default();
        let service = hyper::service::service_fn(|mut request: Request<Incoming>| {
            let caller = request.headers().get(CLIENT_HEADER);
            let caller = caller.and_then(|json| Caller::from_json(json.as_bytes()));
            // A route that needs a client fails without one.
            caller.map(|caller| request.extensions_mut().insert(caller));
            request.extensions_mut().insert(attachments.clone());
            router.clone().call(request)
        });
        let mut http = Builder::new(TokioExecutor::new());
        http.timer(TokioTimer::new())
            .keep_alive_interval(PING_AFTER)
            .keep_alive_timeout(PING_TIMEOUT)
            .max_concurrent_streams(MAX_REQUESTS)
            // Clients come and go in thousands, and the other end is trusted.
            .max_pending_accept_reset_streams(MAX_REQUESTS as usize)
            .max_send_buf_size(PIECE)
            .max_header_list_size(HEAD_BYTES)
            .auto_date_header(false);
        let (cork, socket) = Cork::new(socket);
        let mut serving = pin!(http.serve_connection(TokioIo::new(socket), service));
        let served = std::future::poll_fn(|cx| cork.around(cx, serving.as_mut()));
        if closed.run_until_cancelled(served).await.is_none() {
            serving.as_mut().graceful_shutdown();
            let last_replies = std::future::poll_fn(|cx| cork.around(cx, serving.as_mut()));
            let _ = timeout(CLOSE_TIME / 10, last_replies).await;
        }
    }
}

fn router(session: Arc<Session>) -> Router {
    Router::new()
        .route("/cursors/{name}/attachments/{id}", post(attachment::attach))
        .route("/cursors/{name}/flush", post(cursors::flush))
        .route("/attachments/{id}/fetch", post(attachment::fetch))
        .route("/shards/{id}/page", post(log_pages::page))
        .route("/kinesis/{operation}", post(call_kinesis))
        .route("/status", post(whole_fleet::status))
        .route("/cursors", post(whole_fleet::cursors))
        .route("/gaps/{id}/accept", post(whole_fleet::accept_gap))
        .merge(routes::of_batches(&session))
        .with_state(session)
}

async fn call_kinesis(
    State(session): State<Arc<Session>>,
    Extension(caller): Extension<Caller>,
    Path(operation): Path<String>,
    Query(form): Query<kinesis::Form>,
    body: Bytes,
) -> Reply {
    if !caller.may_read_stream() {
        return Err(caller.refusal("read the stream"));
    }
    let call = kinesis::Call { operation: &operation, form, body, caller };
    Ok(session.holders.endpoint()?.answer_forwarded(call).await.map(Body::new).into_response())
}
