//! What `run --metrics-listen` serves: Prometheus metrics, liveness and readiness.
//!
//! 1. Each answer is worked out from a fresh status. Nothing here relies on a task that may be the
//!    one that is stuck.
//! 2. It changes nothing and holds no record, key or error's text, so it takes no token.

mod catalogue;
mod gauges;
mod probes;
mod recorder;

use std::collections::{BTreeMap, HashSet};
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, State};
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
use crate::server::{Listed, Streams};
use crate::{Error, ErrorKind};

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
    /// Unset until the process has its directory.
    streams: OnceLock<Streams>,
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

        let (streams, scraping) = Default::default();
        let watched = Arc::new(Watched { recorder, streams, scraping });
        let router = Router::new()
            .route("/metrics", get(scrape))
            .route("/healthz", get(liveness))
            .route("/readyz", get(readiness))
            .route("/readyz/{stream}", get(readiness_of))
            .fallback((
                StatusCode::NOT_FOUND,
                "there are /metrics, /healthz, /readyz and /readyz/STREAM\n",
            ))
            .with_state(watched.clone());
        Ok(Self { watched, _server: AbortOnDropHandle::new(tokio::spawn(serve(listener, router))) })
    }

    pub fn watch(&self, streams: &Streams) {
        self.watched.streams.get_or_init(|| streams.clone());
    }
}

impl Watched {
    fn list(&self) -> BTreeMap<String, Listed> {
        self.streams.get().map(Streams::list).unwrap_or_default()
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
    let streams = watched.list();
    watched.recorder.sweep_streams(|name| streams.contains_key(name));
    for (name, stream) in &streams {
        let Some(consumer) = &stream.consumer else {
            watched.recorder.sweep(name, |_| true);
            gauges::set_absent(name);
            continue;
        };
        let status = consumer.full_status().await;
        let cursors: HashSet<_> = status.cursors.iter().map(|it| it.name.as_str()).collect();
        watched.recorder.sweep(name, |cursor| cursors.contains(cursor));
        gauges::set(consumer, &status).await;
    }
    let content_type = "text/plain; version=0.0.4; charset=utf-8";
    ([(header::CONTENT_TYPE, content_type)], watched.recorder.render())
}

type Verdict = (StatusCode, String);

/// One of several streams that has failed is started again by the process itself.
async fn liveness(State(watched): State<Arc<Watched>>) -> Verdict {
    judge(watched.list(), StatusCode::OK, |Listed { consumer, .. }| match consumer {
        Some(consumer) if consumer.host().is_shared() => probes::progress(&consumer.status()),
        Some(consumer) => probes::liveness(&consumer.status()),
        None => Ok(()),
    })
}

async fn readiness(State(watched): State<Arc<Watched>>) -> Verdict {
    judge(watched.list(), StatusCode::SERVICE_UNAVAILABLE, is_ready)
}

async fn readiness_of(State(watched): State<Arc<Watched>>, Path(name): Path<String>) -> Verdict {
    let mut streams = watched.list();
    if !streams.is_empty() && !streams.contains_key(&name) {
        return (StatusCode::NOT_FOUND, "there is no such stream\n".into());
    }
    streams.retain(|other, _| *other == name);
    judge(streams, StatusCode::SERVICE_UNAVAILABLE, is_ready)
}

fn is_ready(stream: &Listed) -> Result<(), String> {
    match stream {
        Listed { consumer: Some(consumer), .. } => probes::readiness(&consumer.status()),
        Listed { trouble: Some(_), .. } => Err("it cannot be started".into()),
        _ => Err("starting".into()),
    }
}

/// `starting` is the answer until there is a stream. Each of several that fails gets a line.
fn judge(
    streams: BTreeMap<String, Listed>,
    starting: StatusCode,
    evaluate: impl Fn(&Listed) -> Result<(), String>,
) -> Verdict {
    let line = |(name, stream)| match evaluate(stream).err()? {
        why if streams.len() == 1 => Some(format!("{why}\n")),
        why => Some(format!("{name}: {why}\n")),
    };
    match String::from_iter(streams.iter().filter_map(line)) {
        _ if streams.is_empty() => (starting, "starting\n".into()),
        failures if failures.is_empty() => (StatusCode::OK, "ok\n".into()),
        failures => (StatusCode::SERVICE_UNAVAILABLE, failures),
    }
}
