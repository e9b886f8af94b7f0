//! Connections, with HTTP/1.1 and HTTP/2 on one port, and what each request goes through.

use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use aws_smithy_types::body::SdkBody;
use http::Response;
use http::request::Parts;
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use parking_lot::Mutex;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::call::{Answer, Call, Form, respond};
use super::cork::Cork;
use super::fault::Fault;
use super::{dispatch, reply};
use crate::net::serve::{AcceptLoop, Overflow};
use crate::server::Listen;
use crate::server::body::{self, Unread};
use crate::server::caller::Scope;
use crate::server::limits::{BODY_BYTES, HEAD_BYTES, READ_TIME, note_refusal};
use crate::server::link::{self, Sorted};
use crate::server::listen::{Io, Peer, secure};
use crate::server::outlet::PIECE;
use crate::server::streams::{Served, Streams};
use crate::wakeups::{gathering, seldom};

const MAX_CONNECTIONS: usize = 1024;
/// On one HTTP/2 connection.
const MAX_REQUESTS: u32 = 100;
/// Longer than clients keep a connection that they do not use.
const IDLE_TIME: Duration = Duration::from_secs(120);

/// Serves until `closing`. A connection from another worker goes to `serve_link`.
pub(in crate::server) async fn serve<Linked: Future<Output = ()> + Send + 'static>(
    streams: Streams,
    listen: Listen,
    serve_link: impl Fn(Box<dyn Io>, Peer) -> Linked + Clone + Send + Sync + 'static,
    closing: CancellationToken,
) {
    let listen = Arc::new(listen);
    let serve = |(socket, peer): (_, std::net::SocketAddr), _| {
        let (streams, listen, serve_link) = (streams.clone(), listen.clone(), serve_link.clone());
        async move {
            let Some(socket) = secure(listen.tls.as_ref(), socket).await else { return };
            match link::sort(socket).await {
                Some(Sorted::Client(client)) => {
                    let (admitted, read) = Default::default();
                    converse(
                        Arc::new(Client { streams, listen, peer: peer.into(), admitted, read }),
                        client,
                    )
                    .await
                }
                Some(Sorted::Link(link)) => serve_link(Box::new(link), peer.into()).await,
                None => {}
            }
        }
    };
    // Every SDK tries again after a connection is closed.
    let warned = streams.clone();
    let warn = move || {
        for stream in warned.all() {
            let warnings = &stream.holders.consumer.registry().source.warnings;
            note_refusal(warnings, "the Kinesis endpoint", MAX_CONNECTIONS);
        }
    };
    let accepting = AcceptLoop::new(MAX_CONNECTIONS, Overflow::Close)
        .on_refusal(warn)
        .run(&listen.listener, serve);
    closing.run_until_cancelled(accepting).await;
}

/// One connection.
struct Client {
    streams: Streams,
    listen: Arc<Listen>,
    peer: Peer,
    /// It has shown a token.
    admitted: CancellationToken,
    /// The streams that it has read, any of which it may still be subscribed to.
    read: Mutex<Vec<Scope>>,
}

async fn converse(client: Arc<Client>, socket: impl Io) {
    let closed = CancellationToken::new();
    // HTTP/2's requests are tasks of their own, which must not outlive the connection.
    let _closing = closed.clone().drop_guard();
    let last = Mutex::new(None);
    let service = hyper::service::service_fn(|request: http::Request<Incoming>| {
        let (head, body) = request.into_parts();
        *last.lock() = Some(head.clone());
        let (client, closed) = (client.clone(), closed.clone());
        async move {
            let response = closed.run_until_cancelled(client.respond(head, body)).await;
            Ok::<_, Infallible>(response.unwrap_or_else(|| Response::new(SdkBody::empty())))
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
        let (cork, socket) = Cork::new(socket);
        let mut serving = pin!(http.serve_connection(TokioIo::new(socket), service));
        if let Err(error) = poll_fn(|cx| cork.around(cx, serving.as_mut())).await {
            tracing::debug!(%error, "a Kinesis client's connection broke");
        }
    };
    let may_go_on = || last.lock().as_ref().is_none_or(|head| client.may_go_on(head));
    let ending = async {
        tokio::select! {
            () = client.listen.authenticator.revoked(may_go_on) => {}
            // Whoever has no token cannot keep a connection.
            Err(_) = timeout(READ_TIME, client.admitted.cancelled()) => {}
        }
    };
    tokio::select! {
        () = gathering(serving) => {}
        () = seldom(ending) => {}
    }
}

fn header<'a>(head: &'a Parts, name: &str) -> &'a str {
    head.headers.get(name).and_then(|it| it.to_str().ok()).unwrap_or_default()
}

impl Client {
    fn may_go_on(&self, last: &Parts) -> bool {
        let Ok(caller) = self.listen.authenticator.check_path(last) else { return false };
        self.read.lock().iter().all(|it| caller.clone().within(Some(it.clone())).may_read_stream())
    }

    async fn respond(&self, head: Parts, body: Incoming) -> Response<SdkBody> {
        let form = Form::new(header(&head, "content-type"), header(&head, "user-agent"));
        let encoding = form.encoding();
        let answering = async { self.answer(self.receive(&head, form, body).await?).await };
        respond(answering.await, encoding)
    }

    fn refuse(&self, why: String) -> Fault {
        let what = "a call to the Kinesis endpoint";
        self.listen.authenticator.note_refusal(&self.peer.address, what, &why);
        Fault::denied(why)
    }

    async fn receive<'a>(
        &self,
        head: &'a Parts,
        form: Form,
        body: Incoming,
    ) -> Result<Call<'a>, Fault> {
        let caller = self.listen.authenticator.check_path(head).map_err(|why| self.refuse(why))?;
        self.admitted.cancel();
        let operation = header(head, "x-amz-target").strip_prefix("Kinesis_20131202.");
        let operation = operation
            .ok_or_else(|| Fault::denied("this is fanlog, and that is no call of Kinesis's"))?;
        let body = body::read(body, BODY_BYTES).await;
        // A put can be far longer than any call that is served.
        if operation.starts_with("Put") {
            return Err(Fault::not_served(operation));
        }
        let body = body.map_err(|why| match why {
            Unread::TooLarge(_) => Fault::invalid(why),
            Unread::Late | Unread::Broken(_) => Fault::unavailable(why),
        })?;
        let caller = caller.from(self.peer.address.clone());
        Ok(Call { operation, form, body, caller })
    }

    async fn answer(&self, mut call: Call<'_>) -> Result<Answer, Fault> {
        let request = call.request()?;
        if call.operation == "ListStreams" {
            let listed = dispatch::list_streams(&self.streams, &call.caller);
            return Ok(Answer::Whole(reply::encode(&listed, call.form.encoding()).into()));
        }
        let Served { holders, scope } = dispatch::find(&self.streams, &request)?;
        call.caller = call.caller.within(Some(scope.clone()));
        if !call.caller.may_read_stream() {
            return Err(self.refuse(format!("{} is not for stream {}", call.caller, scope.stream)));
        }
        self.note_read(scope);
        holders.endpoint()?.answer(&call, request).await
    }

    fn note_read(&self, scope: Scope) {
        let mut read = self.read.lock();
        if read.iter().all(|it| it.stream != scope.stream) {
            read.push(scope);
        }
    }
}
