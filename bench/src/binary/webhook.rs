//! A webhook on a thread of the suite's own, which checks every record that it is given.

use std::sync::Arc;
use std::time::Duration;

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::net::{TcpListener, TcpSocket};
use tokio::runtime::Runtime;

use crate::load::Load;
use crate::outcome::Outcome;
use crate::tally::Tally;

/// The tally, or the first thing that was wrong.
type Shared = Arc<Mutex<Result<Tally, String>>>;

#[derive(Debug)]
pub struct Webhook {
    pub url: String,
    tally: Shared,
    _runtime: Runtime,
}

#[derive(Deserialize)]
pub(super) struct Event<'a> {
    #[serde(rename = "Records", borrow)]
    records: Vec<Record<'a>>,
}

impl<'a> Event<'a> {
    /// Each record's, as base64.
    pub fn data(&self) -> impl Iterator<Item = &'a str> {
        self.records.iter().map(|record| record.kinesis.data)
    }
}

#[derive(Deserialize)]
struct Record<'a> {
    #[serde(borrow)]
    kinesis: Kinesis<'a>,
}

#[derive(Deserialize)]
struct Kinesis<'a> {
    data: &'a str,
}

impl Webhook {
    pub fn start(load: Load) -> Outcome<Self> {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_io().build()?;
        let listener = runtime.block_on(async {
            let socket = TcpSocket::new_v4()?;
            socket.bind(([127, 0, 0, 1], 0).into())?;
            socket.listen(4096)
        })?;
        let url = format!("http://{}/", listener.local_addr()?);
        let tally = Arc::new(Mutex::new(Ok(Tally::new(load))));
        runtime.spawn(serve(listener, tally.clone()));
        Ok(Self { url, tally, _runtime: runtime })
    }

    pub fn latencies(&self) -> Vec<Duration> {
        self.tally.lock().as_ref().map(|tally| tally.latencies.clone()).unwrap_or_default()
    }

    /// How many records it has had. Fails if any was out of turn.
    pub fn received(&self) -> Outcome<u64> {
        let tally = self.tally.lock();
        let tally = tally.as_ref().map_err(|why| format!("at the webhook, {why}"))?;
        Ok(tally.load.total() - tally.left)
    }
}

async fn serve(listener: TcpListener, tally: Shared) {
    while let Ok((socket, _)) = listener.accept().await {
        let tally = tally.clone();
        let service = service_fn(move |request| answer(request, tally.clone()));
        let http = hyper::server::conn::http1::Builder::new();
        tokio::spawn(http.serve_connection(TokioIo::new(socket), service));
    }
}

async fn answer(request: Request<Incoming>, shared: Shared) -> Outcome<Response<String>> {
    let body = request.into_body().collect().await?.to_bytes();
    let mut outcome = shared.lock();
    if let Ok(tally) = &mut *outcome
        && let Err(error) = note(tally, &body)
    {
        *outcome = Err(error.to_string());
    }
    Ok(Response::default())
}

fn note(tally: &mut Tally, body: &[u8]) -> Outcome {
    let event: Event<'_> = serde_json::from_slice(body)?;
    tally.note_base64(event.data())
}
