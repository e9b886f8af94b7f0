//! Connections: how many there may be, how long they may take, and what each request goes through.

use std::convert::Infallible;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::http::request::Parts;
use axum::http::{HeaderValue, Request, StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures_util::FutureExt;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::watch;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;
use tower_service::Service;
use tracing::Instrument;

use super::auth::Authenticator;
use super::body::{self, Unread};
use super::caller::{Caller, Scope};
use super::forwarded::LinkListener;
use super::limits::{BODY_BYTES, CLOSE_TIME, HEAD_BYTES, IDLE_TIME, READ_TIME};
use super::link::{self, Sorted};
use super::listen::{Io, Peer, secure};
use super::problem::{self, AckTime, ApiError, Refused, Reply, Streaming};
use super::routing::{OwnStream, Routes};
use super::session::Origin;
use super::streams::Streams;
use super::wire::MAX_POSITIONS;
use crate::net::serve::{Accept, AcceptLoop, Overflow};
use crate::text;

/// When the next request's headers are due; `None` while a request is being served.
type Due = watch::Sender<Option<Instant>>;

/// The head of a TCP connection's last request, and its stream.
type LastRequest = Mutex<Option<(Parts, Option<Scope>)>>;

/// One way in to the API.
#[derive(Clone, Debug)]
pub(super) struct Listener {
    pub streams: Streams,
    pub own_stream: OwnStream,
    pub authenticator: Authenticator,
    pub tls: Option<Arc<rustls::ServerConfig>>,
    pub closing: CancellationToken,
}

impl Listener {
    /// Serves up to `most` connections at a time, until the server closes and they have ended.
    pub async fn admit<T: Io>(&self, listener: impl Accept<Client = (T, Peer)>, most: usize) {
        let tls = self.tls.clone();
        let tell_why = move |(client, _peer)| {
            let tls = tls.clone();
            let refusing =
                async move { refuse(secure(tls.as_ref(), client).await?, most).await.ok() };
            timeout(CLOSE_TIME, refusing).map(drop).boxed()
        };
        let streams = self.streams.clone();
        let warn = move || {
            for stream in streams.all() {
                let warnings = &stream.holders.consumer.registry().source.warnings;
                super::limits::note_refusal(warnings, "the HTTP API", most);
            }
        };
        let accepting = AcceptLoop::new(most, Overflow::Refuse(Box::new(tell_why)))
            .on_refusal(warn)
            .until(self.closing.clone());
        accepting.run(listener, |(client, peer), _| self.clone().serve(client, peer)).await;
    }

    /// Serves one connection until it closes.
    pub async fn serve(self, client: impl Io, peer: Peer) {
        let Some(client) = secure(self.tls.as_ref(), client).await else { return };
        let mut client = match self.closing.run_until_cancelled(link::sort(client)).await.flatten()
        {
            Some(Sorted::Client(client)) => client,
            Some(Sorted::Link(link)) => {
                let Self { streams, authenticator, .. } = self;
                return LinkListener { streams, authenticator }.serve(link, peer).await;
            }
            None => return,
        };
        if self.converse(&mut client, &peer).await.is_some() {
            self.closing.run_until_cancelled(timeout(CLOSE_TIME, hang_up(client))).await;
        }
    }

    /// Gives `None` if the connection broke or timed out. What it held is free on return.
    async fn converse(&self, client: &mut impl Io, peer: &Peer) -> Option<()> {
        let origin = if peer.is_local { Origin::Local } else { Origin::Remote };
        let routes = Routes::new(self.streams.clone(), self.own_stream.clone(), origin);
        let due = Due::new(Some(Instant::now() + READ_TIME));
        let last = LastRequest::default();
        let service =
            hyper::service::service_fn(|request| self.answer(&routes, &due, &last, peer, request));
        // A read can go on for ever, and a connection can hold a cursor.
        let may_go_on = || {
            let Some((head, scope)) = last.lock().clone() else { return true };
            let Ok(caller) = self.authenticator.identify(&head) else { return false };
            let may_hold = |(scope, cursor)| caller.clone().within(Some(scope)).may_pull(&cursor);
            routes.held_cursors().into_iter().all(may_hold)
                && caller.within(scope).check(&head.method, head.uri.path()).is_ok()
        };
        let mut builder = hyper::server::conn::http1::Builder::new();
        // Hyper's own refusal has no body, so it is only the backstop for ours.
        builder.max_header_size(4 * HEAD_BYTES);
        let mut served = pin!(builder.serve_connection(TokioIo::new(client), service));
        let result = tokio::select! {
            biased;
            result = &mut served => result,
            () = self.authenticator.revoked(may_go_on) => return None,
            () = overdue(&due, &routes) => return None,
            () = self.closing.cancelled() => {
                served.as_mut().graceful_shutdown();
                served.await
            }
        };
        result.inspect_err(|error| tracing::debug!(%error, "a client's connection broke")).ok()
    }

    async fn answer(
        &self,
        routes: &Routes,
        due: &Due,
        last: &LastRequest,
        peer: &Peer,
        request: Request<Incoming>,
    ) -> Result<Response, Infallible> {
        due.send_replace(None);
        let (method, uri) = (request.method().clone(), request.uri().clone());
        // A client of Kinesis's that has the wrong port has its token in the path.
        let what = || match uri.path().starts_with("/v1/") {
            true => text::printable(&format!("{method:.10} {:.200}", uri.path())),
            false => "a request".into(),
        };
        let (mut response, is_refused) = match self.receive(request, routes, last).await {
            Ok((mut request, caller, mut router)) => {
                // Whatever the request changes is logged in this span, which says by whom.
                let stream = caller.stream().filter(|_| self.streams.host.is_shared());
                let span =
                    tracing::info_span!("request", stream, by = %caller, from = %peer.address);
                request.extensions_mut().insert(caller.from(peer.address.clone()));
                (problem::in_json(router.call(request).instrument(span).await?), false)
            }
            Err(refusal) => (refusal.into_response(), true),
        };
        if let Some(Refused(why)) = response.extensions().get() {
            self.authenticator.note_refusal(&peer.address, &what(), why);
        }
        let is_streaming = response.extensions().get::<Streaming>().is_some();
        if is_streaming || is_refused {
            response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        let ack_time = response.extensions().get::<AckTime>().map_or(Duration::ZERO, |it| it.0);
        due.send_replace((!is_streaming).then(|| Instant::now() + ack_time + IDLE_TIME));
        Ok(response)
    }

    /// Checks a request, and only then reads its body. `last` gets the head of one from TCP.
    async fn receive(
        &self,
        request: Request<Incoming>,
        routes: &Routes,
        last: &LastRequest,
    ) -> Reply<(Request<Body>, Caller, Router)> {
        let (mut head, body) = request.into_parts();
        let headers = head.headers.iter().map(|(name, value)| name.as_str().len() + value.len());
        if headers.sum::<usize>() + head.uri.path().len() > HEAD_BYTES {
            let status = StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE;
            let message = format_args!("the path and headers are over {HEAD_BYTES} bytes");
            return Err(ApiError::new(status, "too_large", message));
        }
        let caller = self.authenticator.identify(&head)?;
        let (router, scope) = routes.find(&mut head.uri)?;
        *last.lock() = matches!(self.authenticator, Authenticator::Tcp(..))
            .then(|| (head.clone(), scope.clone()));
        let caller = caller.within(scope);
        caller.check(&head.method, head.uri.path())?;

        let is_import = head.uri.path().ends_with("/positions");
        let most = if is_import { MAX_POSITIONS } else { BODY_BYTES };
        if http_body::Body::size_hint(&body).lower() > most as u64 {
            return Err(Unread::TooLarge(most).into());
        }
        Ok((Request::from_parts(head, body::read(body, most).await?.into()), caller, router))
    }
}

/// Resolves once a request is late on a connection that holds no cursor.
async fn overdue(due: &Due, routes: &Routes) {
    let mut changes = due.subscribe();
    loop {
        let deadline = *changes.borrow_and_update();
        match deadline.filter(|_| routes.held_cursors().is_empty()) {
            Some(deadline) if timeout_at(deadline, changes.changed()).await.is_err() => return,
            Some(_) => {}
            None => drop(changes.changed().await),
        }
    }
}

/// Turns away a connection that is past the limit.
async fn refuse(mut client: impl Io, most: usize) -> io::Result<()> {
    let message = format!("the server has {most} connections, its limit; close some");
    let body = ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "busy", message).to_json();
    let reply = format!(
        "HTTP/1.1 503 Service Unavailable\r\ncontent-type: application/json\r\n\
         content-length: {}\r\nconnection: close\r\n\r\n{body}",
        body.len()
    );
    // Clients take a reply that precedes their request for a broken connection.
    client.read_u8().await?;
    client.write_all(reply.as_bytes()).await?;
    hang_up(client).await
}

/// Closing with input unread resets the connection, which can destroy the reply on its way.
async fn hang_up(mut client: impl Io) -> io::Result<()> {
    // Hyper may have done this already.
    let _ = client.shutdown().await;
    tokio::io::copy(&mut client, &mut tokio::io::sink()).await.map(drop)
}
