//! One open connection, of either protocol.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use aws_smithy_runtime_api::box_error::BoxError;
use aws_smithy_types::body::SdkBody;
use http::header::Entry;
use http::{HeaderValue, Request, Response, header};
use hyper::body::Incoming;
use hyper::client::conn::{TrySendError, http1, http2};
use hyper_util::client::proxy::matcher::Intercept;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use parking_lot::Mutex;

use super::dial::Socket;

/// A stream's window, which is what a shard that is not being read can leave in our memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Window(pub u32);

impl Window {
    /// It lets a shard catch up at about 3 MiB/s, over a round trip of up to 280 ms.
    pub fn for_round_trip(round_trip: Duration) -> Self {
        let steps = round_trip.as_millis().div_ceil(70).clamp(1, 4) as u32;
        Self(steps * (384 << 10))
    }
}

/// The most streams put on one connection, whatever the server allows. The connection's window
/// holds all their windows, so that a paused shard starves no neighbour.
const MAX_STREAMS: usize = 16;
const FRAME_SIZE: u32 = 64 << 10;
const PING_AFTER: Duration = Duration::from_secs(7);
const PING_TIMEOUT: Duration = Duration::from_secs(5);

type Driver = http2::Connection<TokioIo<Box<dyn Socket>>, SdkBody, TokioExecutor>;
pub(super) type Sent = Result<Response<Incoming>, Unsent>;

/// Why a request failed, and the request itself if none of it went out.
pub(super) struct Unsent(pub BoxError, pub Option<Box<Request<SdkBody>>>);

impl From<TrySendError<Request<SdkBody>>> for Unsent {
    fn from(mut error: TrySendError<Request<SdkBody>>) -> Self {
        let request = error.take_message().map(Box::new);
        Self(error.into_error().into(), request)
    }
}

/// The tasks that drive a connection end by themselves once it and its responses are dropped.
pub(super) enum Connection {
    Http1(tokio::sync::Mutex<http1::SendRequest<SdkBody>>, Option<Box<Intercept>>),
    /// The driver is shared with its task, because only it knows the server's stream limit.
    Http2(http2::SendRequest<SdkBody>, Arc<Mutex<Driver>>, Window),
}

impl Connection {
    /// `proxy` is given when the socket leads to a proxy and not through it.
    pub async fn http1(
        socket: Box<dyn Socket>,
        proxy: Option<Intercept>,
    ) -> Result<Self, BoxError> {
        let (sender, driver) = http1::handshake(TokioIo::new(socket)).await?;
        tokio::spawn(driver);
        Ok(Self::Http1(sender.into(), proxy.map(Box::new)))
    }

    /// Returns once the server has said how many streams it allows.
    pub async fn http2(socket: Box<dyn Socket>, Window(window): Window) -> Result<Self, BoxError> {
        let (sender, driver) = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .initial_max_send_streams(0)
            .initial_stream_window_size(window)
            .initial_connection_window_size(window * (MAX_STREAMS as u32 + 1))
            .max_frame_size(FRAME_SIZE)
            .keep_alive_interval(PING_AFTER)
            .keep_alive_timeout(PING_TIMEOUT)
            .keep_alive_while_idle(true)
            .handshake(TokioIo::new(socket))
            .await?;
        let driver = Arc::new(Mutex::new(driver));
        let shared = driver.clone();
        let task =
            tokio::spawn(std::future::poll_fn(move |cx| Pin::new(&mut *shared.lock()).poll(cx)));
        let connection = Self::Http2(sender, driver, Window(window));
        // hyper has no signal for the server's first SETTINGS, which is one round trip away.
        while connection.streams() == 0 {
            if task.is_finished() {
                return Err("the server closed the connection without speaking HTTP/2".into());
            }
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        Ok(connection)
    }

    /// How many requests it can carry at once.
    pub fn streams(&self) -> usize {
        match self {
            Self::Http1(..) => 1,
            Self::Http2(_, driver, _) => driver.lock().current_max_send_streams().min(MAX_STREAMS),
        }
    }

    /// Whether it was opened with a smaller window than this.
    pub fn is_narrower_than(&self, wanted: Window) -> bool {
        matches!(self, Self::Http2(.., window) if window.0 < wanted.0)
    }

    pub fn is_closed(&self) -> bool {
        match self {
            Self::Http1(sender, _) => sender.try_lock().is_ok_and(|sender| sender.is_closed()),
            Self::Http2(sender, ..) => sender.is_closed(),
        }
    }

    pub async fn send(&self, request: Request<SdkBody>) -> Sent {
        match self {
            Self::Http2(sender, ..) => Ok(sender.clone().try_send_request(request).await?),
            Self::Http1(sender, proxy) => {
                let mut sender = sender.lock().await;
                if let Err(error) = sender.ready().await {
                    return Err(Unsent(error.into(), Some(request.into())));
                }
                let uri = request.uri().clone();
                let request = for_http1(request, proxy.as_deref());
                let request = request.map_err(|error| Unsent(error, None))?;
                sender.try_send_request(request).await.map_err(|error| {
                    // Its URL has lost the host, which another connection needs.
                    let mut unsent = Unsent::from(error);
                    unsent.1.iter_mut().for_each(|request| *request.uri_mut() = uri.clone());
                    unsent
                })
            }
        }
    }
}

fn for_http1(
    mut request: Request<SdkBody>,
    proxy: Option<&Intercept>,
) -> Result<Request<SdkBody>, BoxError> {
    let uri = request.uri().clone();
    if let Some(authority) = uri.authority()
        && let Entry::Vacant(host) = request.headers_mut().entry(header::HOST)
    {
        host.insert(HeaderValue::from_str(authority.as_str())?);
    }
    match proxy {
        None => {
            *request.uri_mut() = uri
                .path_and_query()
                .filter(|it| *it != "/")
                .cloned()
                .map(Into::into)
                .unwrap_or_default()
        }
        Some(proxy) => {
            let auth = proxy.basic_auth().map(|auth| (header::PROXY_AUTHORIZATION, auth.clone()));
            request.headers_mut().extend(auth);
        }
    }
    Ok(request)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_requests_target_is_never_empty() {
        let target = |url| {
            let request = Request::post(url).body(SdkBody::empty()).unwrap();
            for_http1(request, None).unwrap().uri().to_string()
        };
        let urls = ["http://host", "http://host#x", "http://host?q", "http://host/a?b"];
        assert_eq!(urls.map(target), ["/", "/", "/?q", "/a?b"]);
    }
}
