//! Lambda's Runtime API, as one child sees it.

use std::net::SocketAddr;
use std::sync::Arc;

use aws_smithy_runtime_api::box_error::BoxError;
use aws_smithy_types::body::SdkBody;
use http::{HeaderMap, Method, Request, Response, StatusCode, header};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Mutex, mpsc, oneshot};
use tracing::Instrument;

use super::peer;
use crate::handler::reply::{self, MAX_RETURNED};
use crate::net::serve::{AcceptLoop, Overflow};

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

/// Tells a child's connections from anyone else's.
struct PeerCheck {
    reaper: u32,
    /// The process that had the last connection, which is looked at first.
    last_peer: Option<u32>,
    has_warned: bool,
}

impl PeerCheck {
    async fn is_child(&mut self, socket: &TcpStream, client: SocketAddr) -> bool {
        let Self { reaper, last_peer, .. } = *self;
        let server = socket.local_addr().ok();
        let asking =
            tokio::task::spawn_blocking(move || peer::find(client, server?, reaper, last_peer));
        let found = asking.await.ok().flatten();
        if found.is_none() && !std::mem::replace(&mut self.has_warned, true) {
            tracing::warn!("refused a connection to the Runtime API: it is not the child's");
        }
        self.last_peer = found.or(last_peer);
        found.is_some()
    }
}

/// Serves the processes below `reaper`, and closes anyone else's connection unread.
pub(super) async fn serve(listener: TcpListener, reaper: u32, messages: mpsc::Sender<Message>) {
    // One check runs at a time, since each takes a thread.
    let check = Arc::new(Mutex::new(PeerCheck { reaper, last_peer: None, has_warned: false }));
    let serve = |(socket, client), _| {
        let (check, messages) = (check.clone(), messages.clone());
        let serving = async move {
            let is_child = check.lock().await.is_child(&socket, client).await;
            if is_child {
                let service = service_fn(move |request| respond(request, messages.clone()));
                // A client may look for a header by Lambda's exact spelling.
                let mut http = http1::Builder::new();
                let _ = http
                    .title_case_headers(true)
                    .serve_connection(TokioIo::new(socket), service)
                    .await;
            }
        };
        serving.in_current_span()
    };
    // Only the child keeps connections, and Lambda lets it keep any number.
    AcceptLoop::new(usize::MAX, Overflow::Wait).run(&listener, serve).await;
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
