//! Lambda's Runtime API, as one child sees it.

use std::io;
use std::net::SocketAddr;

use aws_smithy_runtime_api::box_error::BoxError;
use aws_smithy_types::body::SdkBody;
use futures_util::FutureExt;
use http::{HeaderMap, Method, Request, Response, StatusCode, header};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Mutex, mpsc, oneshot};

use crate::handler::reply::{self, MAX_RETURNED};
use crate::net::serve::{Accept, AcceptLoop, Overflow};
use crate::sys::sockets;

const ERROR_TYPE: &str = "lambda-runtime-function-error-type";

/// What the handler returned, or its error's type and message.
pub(super) type Answer = Result<Vec<u8>, String>;

pub(super) enum Message {
    /// It asks for an event, and waits without limit.
    Next(oneshot::Sender<Response<SdkBody>>),
    /// With the id of the request that it answers.
    Answer(String, Answer),
    InitError(String),
}

/// Gives only the connections of the processes below `reaper`, and closes anyone else's unread. It
/// checks one at a time, so the others wait in the system's queue and take no descriptor.
///
/// Runtime clients take only a host and a port, so they can carry no secret.
struct ChildListener {
    listener: TcpListener,
    reaper: u32,
    check: Mutex<PeerCheck>,
}

#[derive(Default)]
struct PeerCheck {
    /// The connection that is being checked, which must outlive an `accept` that is cancelled.
    unchecked: Option<(TcpStream, SocketAddr)>,
    /// The process that had the last connection, which is looked at first.
    last_peer: Option<u32>,
    has_warned: bool,
}

impl Accept for ChildListener {
    type Client = TcpStream;

    async fn accept(&self) -> io::Result<TcpStream> {
        let check = &mut *self.check.lock().await;
        loop {
            let Some((socket, client)) = &check.unchecked else {
                check.unchecked = Some(Accept::accept(&&self.listener).await?);
                continue;
            };
            let (client, server) = (*client, socket.local_addr().ok());
            let (reaper, last_peer) = (self.reaper, check.last_peer);
            let asking = move || sockets::client_below(client, server?, reaper, last_peer);
            let found = tokio::task::spawn_blocking(asking).await.ok().flatten();
            if let Some(((socket, _), peer)) = check.unchecked.take().zip(found) {
                check.last_peer = Some(peer);
                return Ok(socket);
            }
            if !std::mem::replace(&mut check.has_warned, true) {
                tracing::warn!("refused a connection to the Runtime API: it is not the child's");
            }
        }
    }
}

/// Serves the processes below `reaper`.
pub(super) async fn serve(listener: TcpListener, reaper: u32, messages: mpsc::Sender<Message>) {
    // A client may look for a header by Lambda's exact spelling.
    let mut http = http1::Builder::new();
    http.title_case_headers(true);
    let serve = |socket, _| {
        let messages = messages.clone();
        let service = service_fn(move |request| respond(request, messages.clone()));
        http.serve_connection(TokioIo::new(socket), service).map(drop)
    };
    let listener = ChildListener { listener, reaper, check: Mutex::default() };
    // The child may keep any number of connections.
    AcceptLoop::new(usize::MAX, Overflow::Wait).run(listener, serve).await;
}

async fn respond(
    request: Request<Incoming>,
    messages: mpsc::Sender<Message>,
) -> Result<Response<SdkBody>, BoxError> {
    let (head, body) = request.into_parts();
    let (body, read) = reply::read(body, MAX_RETURNED + 1).await;
    let trailers = read?;
    let error = || reply::describe_error(head.headers.get(ERROR_TYPE), &body);
    let route = head.uri.path().strip_prefix("/2018-06-01/runtime/").unwrap_or_default();
    let message = match (&head.method, &route.split('/').collect::<Vec<_>>()[..]) {
        (&Method::GET, ["invocation", "next"]) => {
            let (reply, event) = oneshot::channel();
            messages.send(Message::Next(reply)).await.or(Err("the child is gone"))?;
            return Ok(event.await?);
        }
        (&Method::POST, &["invocation", id, "response"]) if body.len() > MAX_RETURNED => {
            let why = "Function.ResponseSizeTooLarge: the handler returned more than 6 MiB";
            Message::Answer(id.into(), Err(why.into()))
        }
        (&Method::POST, &["invocation", id, "response"]) if trailers.contains_key(ERROR_TYPE) => {
            Message::Answer(id.into(), Err(streamed_error(&trailers)))
        }
        (&Method::POST, &["invocation", id, "response"]) => Message::Answer(id.into(), Ok(body)),
        (&Method::POST, &["invocation", id, "error"]) => Message::Answer(id.into(), Err(error())),
        (&Method::POST, ["init", "error"]) => Message::InitError(error()),
        _ => return Ok(Response::builder().status(StatusCode::NOT_FOUND).body(SdkBody::empty())?),
    };
    messages.send(message).await.or(Err("the child is gone"))?;
    // Go's client takes no other status.
    let response = Response::builder().status(StatusCode::ACCEPTED);
    Ok(response
        .header(header::CONTENT_TYPE, "application/json")
        .body(r#"{"status":"OK"}"#.into())?)
}

/// A handler that streams has begun its response when it throws, so its error comes in trailers.
fn streamed_error(trailers: &HeaderMap) -> String {
    let body = trailers.get("lambda-runtime-function-error-body");
    let body = body.and_then(|body| base64_simd::STANDARD.decode_to_vec(body).ok());
    reply::describe_error(trailers.get(ERROR_TYPE), &body.unwrap_or_default())
}
