//! The connections to one origin, and who sits on which.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use aws_smithy_runtime_api::box_error::BoxError;
use aws_smithy_runtime_api::client::http::HttpConnectorSettings;
use aws_smithy_types::body::SdkBody;
use http::{Request, Response, Uri};
use hyper::body::Incoming;
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::time::timeout;

use super::Dialer;
use super::connection::{Connection, Unsent, Window};
use super::dial::Dialed;
use crate::backoff::Backoff;

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a server on `http://` has to answer HTTP/2's preface.
const PROBE_TIMEOUT: Duration = Duration::from_secs(1);
/// A server that seemed to refuse HTTP/2 may only have been down or slow. It is asked again after
/// two seconds, then at intervals that double up to this.
const PROBE_AGAIN: Duration = Duration::from_secs(60);
const IDLE_TIMEOUT: Duration = Duration::from_secs(90);
/// Looking through all connections for those to close is too slow to do for each request.
const PRUNE_EVERY: Duration = Duration::from_secs(1);

pub(super) struct Origin {
    uri: Uri,
    dialer: Arc<Dialer>,
    protocols: Protocols,
    state: Mutex<State>,
}

struct State {
    pool: Vec<Arc<Pooled>>,
    pruned: Instant,
    /// What a connection that is still opening is expected to carry.
    expected_streams: usize,
    spoke_http2: bool,
    refusals: u32,
    /// Until when HTTP/1.1 is used without asking.
    probe_at: Option<Instant>,
    /// How many answers there have been, and the quickest of them.
    answers: u32,
    quickest: Duration,
    /// The address from which the last connection was made.
    local_ip: Option<IpAddr>,
}

impl State {
    fn window(&self) -> Window {
        // One slow answer says more of the server than of the distance.
        Window::for_round_trip(if self.answers > 1 { self.quickest } else { Duration::ZERO })
    }

    /// Gives the window that a connection should have.
    fn note_answer(&mut self, took: Duration) -> Window {
        (self.answers, self.quickest) = (self.answers.saturating_add(1), self.quickest.min(took));
        self.window()
    }

    fn note_refusal(&mut self) {
        if self.probe_at.is_none() {
            self.refusals = self.refusals.saturating_add(1);
            let delay = Backoff { first: Duration::from_secs(2), longest: PROBE_AGAIN }
                .after(self.refusals);
            self.probe_at = Some(Instant::now() + delay);
        }
    }
}

/// A connection that is open or being opened.
struct Pooled {
    connection: OnceCell<Result<Connection, CannotConnect>>,
    permits: AtomicUsize,
    retired: AtomicBool,
    last_used: Mutex<Instant>,
}

/// One request's claim on a connection.
pub(super) struct Permit {
    pooled: Arc<Pooled>,
    /// Whether the connection takes no new requests once this is dropped. A server can answer
    /// PINGs and nothing else, and a retry must not go back to it.
    pub is_suspect: bool,
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.pooled.retired.fetch_or(self.is_suspect, Relaxed);
        *self.pooled.last_used.lock() = Instant::now();
        self.pooled.permits.fetch_sub(1, Relaxed);
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum RequestError {
    #[error(transparent)]
    CannotConnect(#[from] CannotConnect),
    #[error(transparent)]
    Other(#[from] BoxError),
}

/// A failure to connect, which every request that waited for that connection gets. None of them
/// has left.
#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot connect to {0}")]
pub(crate) struct CannotConnect(Uri, #[source] Arc<Cause>);

#[derive(Debug, thiserror::Error)]
#[error("")]
struct Cause(#[source] BoxError);

impl Pooled {
    fn is_usable(&self, now: Instant) -> bool {
        let idle = self.permits.load(Relaxed) == 0 && now - *self.last_used.lock() > IDLE_TIMEOUT;
        let open = match self.connection.get() {
            Some(connection) => connection.as_ref().is_ok_and(|it| !it.is_closed()),
            None => true,
        };
        open && !idle && !self.retired.load(Relaxed)
    }

    fn is_http1(&self) -> bool {
        matches!(self.connection.get(), Some(Ok(Connection::Http1(..))))
    }

    fn streams(&self) -> Option<usize> {
        Some(self.connection.get()?.as_ref().ok()?.streams())
    }
}

impl Origin {
    pub fn new(uri: Uri, dialer: Arc<Dialer>, protocols: Protocols) -> Self {
        let state = State {
            pool: Vec::new(),
            pruned: Instant::now(),
            expected_streams: 5,
            spoke_http2: false,
            refusals: 0,
            probe_at: None,
            answers: 0,
            quickest: Duration::MAX,
            local_ip: None,
        };
        Self { uri, dialer, protocols, state: Mutex::new(state) }
    }

    #[cfg(feature = "fleet")]
    pub fn local_ip(&self) -> Option<IpAddr> {
        self.state.lock().local_ip
    }

    pub async fn send(
        &self,
        mut request: Request<SdkBody>,
        settings: &HttpConnectorSettings,
    ) -> Result<(Response<Incoming>, Permit), RequestError> {
        let connect_timeout = settings.connect_timeout().unwrap_or(CONNECT_TIMEOUT);
        loop {
            let (mut permit, rank) = self.take_permit(Instant::now());
            let opened = &permit.pooled.connection;
            let reused = opened.initialized();
            let connection = opened.get_or_init(|| Box::pin(self.connect(connect_timeout))).await;
            let connection = connection.as_ref().map_err(Clone::clone)?;
            if rank >= connection.streams() {
                // It carries fewer streams than was expected while it opened.
                continue;
            }
            // This stays set if the request fails, or its caller gives up on it.
            permit.is_suspect = true;
            let began = Instant::now();
            let sent = match settings.read_timeout() {
                Some(limit) => {
                    timeout(limit, connection.send(request)).await.map_err(BoxError::from)?
                }
                None => connection.send(request).await,
            };
            match sent {
                Ok(response) => {
                    permit.is_suspect = response.status().is_server_error();
                    if !permit.pooled.is_http1()
                        && connection
                            .is_narrower_than(self.state.lock().note_answer(began.elapsed()))
                    {
                        permit.pooled.retired.store(true, Relaxed);
                    }
                    return Ok((response, permit));
                }
                // A connection that the server closed while it was idle is no failure.
                Err(Unsent(_, Some(unsent))) if reused => request = *unsent,
                Err(Unsent(error, Some(_))) => return Err(self.cannot_connect(error).into()),
                Err(Unsent(error, None)) => return Err(error.into()),
            }
        }
    }

    /// Gives a permit, and how many were taken on its connection before it.
    fn take_permit(&self, now: Instant) -> (Permit, usize) {
        let state = &mut *self.state.lock();
        state.probe_at.take_if(|at| *at <= now);
        // A connection that stays in use would otherwise keep us on HTTP/1.1 for good.
        let wants_http2 = state.refusals > 0 && state.probe_at.is_none();
        let is_usable = |it: &Pooled| it.is_usable(now) && !(wants_http2 && it.is_http1());
        let has_room = |it: &&Arc<Pooled>| {
            it.permits.load(Relaxed) < it.streams().unwrap_or(state.expected_streams)
                && is_usable(it)
        };
        let free = state.pool.iter().find(has_room).cloned();
        if free.is_none() || now - state.pruned > PRUNE_EVERY {
            state.pool.retain(|pooled| is_usable(pooled));
            state.pruned = now;
        }
        let pooled = free.unwrap_or_else(|| {
            let pooled = Arc::new(Pooled {
                connection: OnceCell::new(),
                permits: AtomicUsize::new(0),
                retired: AtomicBool::new(false),
                last_used: Mutex::new(now),
            });
            state.pool.push(pooled.clone());
            pooled
        });
        let rank = pooled.permits.fetch_add(1, Relaxed);
        (Permit { pooled, is_suspect: false }, rank)
    }

    fn cannot_connect(&self, cause: BoxError) -> CannotConnect {
        CannotConnect(self.uri.clone(), Arc::new(Cause(cause)))
    }

    async fn connect(&self, limit: Duration) -> Result<Connection, CannotConnect> {
        let connection = timeout(limit, self.negotiate(limit))
            .await
            .unwrap_or_else(|_| Err(format!("no answer within {limit:?}").into()))
            .map_err(|error| self.cannot_connect(error))?;
        let mut state = self.state.lock();
        state.expected_streams = connection.streams().max(1);
        state.spoke_http2 |= matches!(connection, Connection::Http2(..));
        Ok(connection)
    }

    async fn negotiate(&self, limit: Duration) -> Result<Connection, BoxError> {
        let (offer_http2, window) = (self.protocols == Protocols::Any, self.state.lock().window());
        let Dialed { socket, is_http2, local_ip } =
            self.dialer.dial(&self.uri, offer_http2, limit).await?;
        self.state.lock().local_ip = Some(local_ip);
        if self.uri.scheme_str() == Some("https") {
            return match is_http2 {
                true => Connection::http2(socket, window).await,
                false => Connection::http1(socket, None).await,
            };
        }
        let proxy = self.dialer.proxy_for(&self.uri);
        let (spoke, refused) = {
            let state = self.state.lock();
            (state.spoke_http2, state.probe_at.is_some())
        };
        if spoke {
            return Connection::http2(socket, window).await;
        }
        if !offer_http2 || refused || proxy.is_some() {
            return Connection::http1(socket, proxy).await;
        }
        if let Ok(Ok(connection)) = timeout(PROBE_TIMEOUT, Connection::http2(socket, window)).await
        {
            return Ok(connection);
        }
        self.state.lock().note_refusal();
        Connection::http1(self.dialer.dial(&self.uri, false, limit).await?.socket, None).await
    }
}

impl fmt::Debug for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Origin({})", self.uri)
    }
}

/// Which protocols to offer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Protocols {
    /// HTTP/2 where the server takes it, else HTTP/1.1.
    Any,
    /// For credential endpoints, which need no probing.
    Http1,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_window_follows_the_quickest_of_several_answers() {
        let uri = Uri::from_static("http://localhost");
        let origin = Origin::new(uri, Dialer::for_others(None).into(), Protocols::Any);
        let after = |millis| origin.state.lock().note_answer(Duration::from_millis(millis)).0 >> 10;
        assert_eq!([900, 800, 150, 400, 20].map(after), [384, 1536, 1152, 1152, 384]);
    }
}
