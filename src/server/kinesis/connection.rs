//! Connections, with HTTP/1.1 and HTTP/2 on one port, and what each request goes through.

use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use aws_smithy_types::body::SdkBody;
use bytes::Bytes;
use http::Response;
use http::request::Parts;
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use parking_lot::Mutex;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::call::{Call, Form, respond};
use super::cork::Cork;
use super::endpoint::Endpoint;
use super::fault::Fault;
use crate::net::serve::{AcceptLoop, Overflow};
use crate::server::Listen;
use crate::server::limits::{BODY_BYTES, HEAD_BYTES, READ_TIME, note_refusal};
use crate::server::link::{self, Sorted};
use crate::server::listen::{Io, Peer, secure};
use crate::server::outlet::PIECE;
use crate::wakeups::{gathering, seldom};

const MAX_CONNECTIONS: usize = 1024;
/// On one HTTP/2 connection.
const MAX_REQUESTS: u32 = 100;
/// Longer than clients keep a connection that they do not use.
const IDLE_TIME: Duration = Duration::from_secs(120);

/// Serves until `closing`. A connection from another worker goes to `serve_link`.
pub(in crate::server) async fn serve<Served: Future<Output = ()> + Send + 'static>(
    endpoint: Arc<Endpoint>,
    listen: Listen,
    serve_link: impl Fn(Box<dyn Io>, Peer) -> Served + Clone + Send + Sync + 'static,
    closing: CancellationToken,
) {
    let listen = Arc::new(listen);
    let serve = |(socket, peer): (_, std::net::SocketAddr), _| {
        let (endpoint, listen, serve_link) = (endpoint.clone(), listen.clone(), serve_link.clone());
        async move {
            let Some(socket) = secure(listen.tls.as_ref(), socket).await else { return };
            match link::sort(socket).await {
                Some(Sorted::Client(client)) => {
                    converse(endpoint, listen, client, peer.into()).await
                }
                Some(Sorted::Link(link)) => serve_link(Box::new(link), peer.into()).await,
                None => {}
            }
        }
    };
    // Every SDK tries again after a connection is closed.
    let warnings = endpoint.warnings();
    let accepting = AcceptLoop::new(MAX_CONNECTIONS, Overflow::Close)
        .on_refusal(move || note_refusal(&warnings, "the Kinesis endpoint", MAX_CONNECTIONS))
        .run(&listen.listener, serve);
    closing.run_until_cancelled(accepting).await;
}

async fn converse(endpoint: Arc<Endpoint>, listen: Arc<Listen>, client: impl Io, peer: Peer) {
    let (admitted, closed) = (CancellationToken::new(), CancellationToken::new());
    // HTTP/2's requests are tasks of their own, which must not outlive the connection.
    let _closing = closed.clone().drop_guard();
    let last = Mutex::new(None);
    let service = hyper::service::service_fn(|request: http::Request<Incoming>| {
        let (head, body) = request.into_parts();
        *last.lock() = Some(head.clone());
        let (endpoint, listen, admitted, closed, peer) =
            (endpoint.clone(), listen.clone(), admitted.clone(), closed.clone(), peer.clone());
        async move {
            let answering = answer(&endpoint, &listen, &admitted, &peer, head, body);
            Ok::<_, Infallible>(
                closed
                    .run_until_cancelled(answering)
                    .await
                    .unwrap_or_else(|| Response::new(SdkBody::empty())),
            )
        }
    });
    let serving = async {
        let mut http = auto::Builder::new(TokioExecutor::new());
        http.http1()
            .timer(TokioTimer::new())
            .header_read_timeout(IDLE_TIME)
            .max_buf_size(4 * HEAD_BYTES);
        http.http2()
            .timer(TokioTimer::new())
            .keep_alive_interval(IDLE_TIME / 2)
            .max_concurrent_streams(MAX_REQUESTS)
            .max_send_buf_size(PIECE)
            .max_header_list_size(HEAD_BYTES as u32);
        let (cork, client) = Cork::new(client);
        let mut serving = pin!(http.serve_connection(TokioIo::new(client), service));
        if let Err(error) = poll_fn(|cx| cork.around(cx, serving.as_mut())).await {
            tracing::debug!(%error, "a Kinesis client's connection broke");
        }
    };
    let ending = async {
        tokio::select! {
            () = listen.authenticator.revoked(|| last.lock().as_ref().is_none_or(|head| listen.authenticator.check_path(head).is_ok())) => {}
            // Whoever has no token cannot keep a connection.
            Err(_) = timeout(READ_TIME, admitted.cancelled()) => {}
        }
    };
    tokio::select! {
        () = gathering(serving) => {}
        () = seldom(ending) => {}
    }
}

async fn answer(
    endpoint: &Arc<Endpoint>,
    listen: &Listen,
    admitted: &CancellationToken,
    peer: &Peer,
    head: Parts,
    body: Incoming,
) -> Response<SdkBody> {
    let text =
        |name: &str| head.headers.get(name).and_then(|it| it.to_str().ok()).unwrap_or_default();
    let form = Form::new(text("content-type"), text("user-agent"));
    let encoding = form.encoding();
    let receiving = async {
        let caller = listen.authenticator.check_path(&head).map_err(|why| {
            listen.authenticator.note_refusal(
                &peer.address,
                "a call to the Kinesis endpoint",
                &why,
            );
            Fault::denied(why)
        })?;
        admitted.cancel();
        let operation = text("x-amz-target").strip_prefix("Kinesis_20131202.");
        let operation = operation
            .ok_or_else(|| Fault::denied("this is fanlog, and that is no call of Kinesis's"))?;
        let body = timeout(READ_TIME, Limited::new(body, BODY_BYTES).collect()).await;
        let body = match body.ok().and_then(Result::ok) {
            // A put can be far longer, and has a refusal of its own.
            _ if operation.starts_with("Put") => Bytes::new(),
            Some(body) => body.to_bytes(),
            None => {
                return Err(Fault::invalid(format_args!(
                    "the body is over {BODY_BYTES} bytes, or did not come"
                )));
            }
        };
        Ok(Call { operation, form, body, caller: caller.from(peer.address.clone()) })
    };
    match receiving.await {
        Ok(call) => endpoint.answer(call).await,
        Err(fault) => respond(Err(fault), encoding),
    }
}
