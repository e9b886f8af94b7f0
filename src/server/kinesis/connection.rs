//! Connections, with HTTP/1.1 and HTTP/2 on one port, and what each request goes through.

use std::convert::Infallible;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use aws_smithy_types::body::SdkBody;
use http::{HeaderValue, Response, header};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::cork::Cork;
use super::endpoint::{Answer, Endpoint};
use super::fault::Fault;
use super::reply;
use super::request::{Encoding, Request};
use crate::net::serve::{AcceptLoop, Overflow};
use crate::server::Listen;
use crate::server::limits::{BODY_BYTES, HEAD_BYTES, READ_TIME, note_refusal};
use crate::server::outlet::PIECE;
use crate::wakeups::{gathering, seldom};

const MAX_CONNECTIONS: usize = 1024;
/// On one HTTP/2 connection.
const MAX_REQUESTS: u32 = 100;
/// Longer than clients keep a connection that they do not use.
const IDLE_TIME: Duration = Duration::from_secs(120);

/// Serves until `closing`.
pub(in crate::server) async fn serve(
    endpoint: Arc<Endpoint>,
    listen: Listen,
    closing: CancellationToken,
) {
    let listen = Arc::new(listen);
    let converse = |(socket, peer), _| converse(endpoint.clone(), listen.clone(), socket, peer);
    // Every SDK tries again after a connection is closed.
    let warnings = endpoint.warnings();
    let accepting = AcceptLoop::new(MAX_CONNECTIONS, Overflow::Close)
        .on_refusal(move || note_refusal(&warnings, "the Kinesis endpoint", MAX_CONNECTIONS))
        .run(&listen.listener, converse);
    tokio::select! {
        () = closing.cancelled() => {}
        () = accepting => {}
        () = endpoint.keep_up() => {}
    }
}

async fn converse(
    endpoint: Arc<Endpoint>,
    listen: Arc<Listen>,
    socket: TcpStream,
    peer: SocketAddr,
) {
    let (admitted, closed) = (CancellationToken::new(), CancellationToken::new());
    // HTTP/2's requests are tasks of their own, which must not outlive the connection.
    let _closing = closed.clone().drop_guard();
    let last = Mutex::new(None);
    let service = hyper::service::service_fn(|request: http::Request<Incoming>| {
        let (head, body) = request.into_parts();
        *last.lock() = Some(head.clone());
        let request = http::Request::from_parts(head, body);
        let (endpoint, listen, admitted, closed) =
            (endpoint.clone(), listen.clone(), admitted.clone(), closed.clone());
        async move {
            let answering = answer(&endpoint, &listen, &admitted, peer, request);
            Ok::<_, Infallible>(
                closed
                    .run_until_cancelled(answering)
                    .await
                    .unwrap_or_else(|| Response::new(SdkBody::empty())),
            )
        }
    });
    let serving = async {
        let Some(client) = crate::server::listen::secure(listen.tls.as_ref(), socket).await else {
            return;
        };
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
    peer: SocketAddr,
    request: http::Request<Incoming>,
) -> Response<SdkBody> {
    let (head, body) = request.into_parts();
    let text =
        |name: &str| head.headers.get(name).and_then(|it| it.to_str().ok()).unwrap_or_default();
    let encoding = Encoding::of(text("content-type"));
    let answering = async {
        listen.authenticator.check_path(&head).map_err(Fault::denied)?;
        admitted.cancel();
        let operation = text("x-amz-target").strip_prefix("Kinesis_20131202.");
        let operation = operation
            .ok_or_else(|| Fault::denied("this is fanlog, and that is no call of Kinesis's"))?;
        let body = timeout(READ_TIME, Limited::new(body, BODY_BYTES).collect()).await;
        let request = match body.ok().and_then(Result::ok) {
            // A put can be far longer, and has a refusal of its own.
            _ if operation.starts_with("Put") => Request::default(),
            Some(body) => Request::parse(&body.to_bytes(), encoding)
                .map_err(|why| Fault::new("SerializationException", why))?,
            None => {
                return Err(Fault::invalid(format_args!(
                    "the body is over {BODY_BYTES} bytes, or did not come"
                )));
            }
        };
        endpoint.answer(operation, request, encoding, poller_name(peer, text("user-agent"))).await
    };
    let (mut response, kind) = match answering.await {
        Ok(Answer::Whole(body)) => (Response::new(body.into()), encoding.content_type()),
        Ok(Answer::InPieces(body, len)) => {
            let mut response = Response::new(body);
            response.headers_mut().insert(header::CONTENT_LENGTH, len.into());
            (response, encoding.content_type())
        }
        Ok(Answer::Events(body)) => (Response::new(body), "application/vnd.amazon.eventstream"),
        Err(fault) => {
            let mut response = Response::new(reply::encode(&fault.to_value(), encoding).into());
            *response.status_mut() = fault.status;
            response.headers_mut().insert("x-amzn-errortype", HeaderValue::from_static(fault.kind));
            (response, encoding.content_type())
        }
    };
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(kind));
    response.headers_mut().insert("x-amzn-requestid", fastrand::u64(..).into());
    response
}

/// A poller has no consumer, so it goes by its address and its application's id or its SDK.
fn poller_name(peer: SocketAddr, agent: &str) -> String {
    let app = agent.split(' ').find_map(|word| word.strip_prefix("app/"));
    let is_plain = |it: &char| it.is_ascii_alphanumeric() || "-_.".contains(*it);
    let name: String = app.unwrap_or(agent).chars().take_while(is_plain).take(50).collect();
    format!("{name}@{}", peer.ip().to_canonical())
}
