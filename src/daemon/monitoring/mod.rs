//! What `run --metrics-listen` serves: Prometheus metrics, liveness and readiness.
//!
//! 1. Each answer is worked out from a fresh status. Nothing here relies on a task that may be the
//!    one that is stuck.
//! 2. It changes nothing and holds no record, key or error's text, so it takes no token.

mod catalogue;
mod gauges;
mod probes;
mod recorder;

use std::collections::HashSet;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
pub(crate) use catalogue::DROPPED_LINES;
use futures_util::FutureExt;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use recorder::Recorder;
use tokio::net::TcpListener;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use crate::net::serve::{AcceptLoop, Activity, Overflow};
use crate::outcome::Outcome;
use crate::{Consumer, Error, ErrorKind, Status};

const MAX_CONNECTIONS: usize = 128;
/// How long a client has to send its request, and how long the whole exchange may take.
const READ_TIME: Duration = Duration::from_secs(5);
const EXCHANGE_TIME: Duration = Duration::from_secs(60);

/// Serves until it is dropped.
#[derive(Debug)]
pub(super) struct Monitor {
    watched: Arc<Watched>,
    _server: AbortOnDropHandle<()>,
}

#[derive(Debug)]
struct Watched {
    recorder: Arc<Recorder>,
    /// Unset while the log is being opened.
    consumer: OnceLock<Consumer>,
    /// One scrape's sweep must not take the gauges that another has just set.
    scraping: tokio::sync::Mutex<()>,
}

impl Monitor {
    /// Installs the process's recorder, so it comes before anything that counts.
    pub fn start(address: SocketAddr) -> Outcome<Self> {
        let listener = bind(address)?;
        let recorder = Arc::new(Recorder::default());
        metrics::set_global_recorder(recorder.clone()).map_err(|error| error.to_string())?;
        catalogue::describe();
        let url = format!("http://{}/metrics", listener.local_addr()?);
        tracing::info!(%url, "serving metrics");

        let (consumer, scraping) = Default::default();
        let watched = Arc::new(Watched { recorder, consumer, scraping });
        let router = Router::new()
            .route("/metrics", get(scrape))
            .route("/healthz", get(async |State(it)| probe(it, probes::liveness, StatusCode::OK)))
            .route(
                "/readyz",
                get(async |State(it)| {
                    probe(it, probes::readiness, StatusCode::SERVICE_UNAVAILABLE)
                }),
            )
            .fallback((StatusCode::NOT_FOUND, "there are /metrics, /healthz and /readyz\n"))
            .with_state(watched.clone());
        Ok(Self { watched, _server: AbortOnDropHandle::new(tokio::spawn(serve(listener, router))) })
    }

    pub fn watch(&self, consumer: &Consumer) {
        self.watched.consumer.get_or_init(|| consumer.clone());
    }
}

pub(crate) fn bind(address: SocketAddr) -> Outcome<TcpListener> {
    let listener = std::net::TcpListener::bind(address).and_then(|listener| {
        listener.set_nonblocking(true)?;
        TcpListener::from_std(listener)
    });
    listener.map_err(|error| {
        let is_taken = error.kind() == std::io::ErrorKind::AddrInUse;
        let kind = if is_taken { ErrorKind::InUse } else { ErrorKind::InvalidInput };
        let remedy = "use another --metrics-listen";
        Error::new(kind, format_args!("cannot serve metrics on {address}: {error}; {remedy}"))
            .into()
    })
}

/// Idle connections are evicted, so that they cannot delay a probe.
async fn serve(listener: TcpListener, router: Router) {
    let mut builder = hyper::server::conn::http1::Builder::new();
    builder.keep_alive(false).timer(TokioTimer::new()).header_read_timeout(READ_TIME);
    builder.max_buf_size(16 << 10);
    let exchange = |(client, _peer), activity: Activity| {
        let service = TowerToHyperService::new(router.clone());
        let service = service_fn(move |request| {
            activity.note();
            service.call(request)
        });
        timeout(EXCHANGE_TIME, builder.serve_connection(TokioIo::new(client), service)).map(drop)
    };
    AcceptLoop::new(MAX_CONNECTIONS, Overflow::Evict).run(&listener, exchange).await;
}

async fn scrape(State(watched): State<Arc<Watched>>) -> impl IntoResponse {
    let _alone = watched.scraping.lock().await;
    if let Some(consumer) = watched.consumer.get() {
        let status = consumer.full_status().await;
        let names: HashSet<_> = status.cursors.iter().map(|cursor| cursor.name.as_str()).collect();
        watched.recorder.sweep(consumer.stream().name(), |name| names.contains(name));
        gauges::set(consumer, &status).await;
    }
    let content_type = "text/plain; version=0.0.4; charset=utf-8";
    ([(header::CONTENT_TYPE, content_type)], watched.recorder.render())
}

/// `starting` is the answer until there is a consumer.
fn probe(
    watched: Arc<Watched>,
    evaluate: fn(&Status) -> Result<(), String>,
    starting: StatusCode,
) -> (StatusCode, String) {
    match watched.consumer.get().map(|consumer| evaluate(&consumer.status())) {
        None => (starting, "starting\n".into()),
        Some(Ok(())) => (StatusCode::OK, "ok\n".into()),
        Some(Err(why)) => (StatusCode::SERVICE_UNAVAILABLE, format!("{why}\n")),
    }
}
