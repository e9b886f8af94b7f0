//! Commands from one worker to another, through the table: workers have no other way to each other.
//!
//! A request's row goes from asked to taken to answered, and whoever asked deletes it. One that is
//! not taken is withdrawn by a conditional delete, so it is then certain that nothing was done.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::client::with_retry;
use super::intervals::Intervals;
use super::rows::{FLEET, Key, RequestData, Row};
use super::table::{Table, When};
use crate::{Error, ErrorKind, Result, text};

const ASKED: u64 = 1;
const TAKEN: u64 = 2;
const ANSWERED: u64 = 3;
/// A row takes 400 KB.
const MAX_ANSWER: usize = 300_000;

type Requests = BTreeMap<String, Row<RequestData>>;
/// An answer as it is stored.
type Answer<T = Value> = Result<T, (ErrorKind, String)>;

#[derive(Debug)]
pub(crate) struct Rpc {
    table: Arc<Table>,
    intervals: Intervals,
    /// Those for this worker that it has yet to take.
    inbox: watch::Sender<Requests>,
    /// Each request that nobody is working on, and since when.
    idle: Mutex<HashMap<String, Instant>>,
}

impl Rpc {
    pub(super) fn new(table: Arc<Table>, intervals: Intervals) -> Self {
        Self { table, intervals, inbox: Default::default(), idle: Mutex::default() }
    }

    /// Gives `None` if the worker has not taken the request, and never will.
    pub async fn ask<T: DeserializeOwned>(
        &self,
        worker: &str,
        request: &impl Serialize,
    ) -> Result<Option<T>> {
        let id = format!("{:016x}", fastrand::u64(..));
        let key = Key::Request(id.clone());
        let row = Row::new(ASKED, RequestData { worker: worker.into(), body: json!(request) });
        self.table.put(&key, &row, When::Absent).await?;
        let (look, began) = (self.intervals.refresh_every(), Instant::now());
        let (prefix, worker) = (format!("request/{id}"), text::printable(worker));
        loop {
            tokio::time::sleep((began.elapsed() / 4).clamp(look / 10, look)).await;
            let items = with_retry(|| self.table.query(FLEET, &prefix)).await?;
            let row =
                items.first().map(|item| self.table.read::<RequestData>(&key, item)).transpose()?;
            let Row { counter, data, .. } = row.ok_or_else(|| {
                let message =
                    format_args!("worker {worker} has left without an answer; see `fanlog status`");
                Error::new(ErrorKind::Unavailable, message)
            })?;
            let is_late = began.elapsed() > (look * 5).max(Duration::from_secs(3));
            if counter == ASKED && is_late && self.table.delete(&key, ASKED).await? {
                return Ok(None);
            }
            if counter == ANSWERED {
                // If this fails, the row is tidied away.
                let _ = self.table.delete(&key, ANSWERED).await;
                let unknown = |_| {
                    Err((
                        ErrorKind::Unavailable,
                        "its answer cannot be read; upgrade all workers".into(),
                    ))
                };
                return match serde_json::from_value::<Answer<T>>(data.body).unwrap_or_else(unknown)
                {
                    Ok(answer) => Ok(Some(answer)),
                    Err((kind, why)) => Err(Error::new(kind, text::printable(&why))
                        .context(format_args!("on worker {worker}"))),
                };
            }
        }
    }

    /// Notes the requests that a refresh has found. Gives those that were left behind long ago, by a
    /// command that was stopped or a worker that died.
    pub(super) fn notice(
        &self,
        requests: &Requests,
        me: &str,
        is_worker: impl Fn(&str) -> bool,
    ) -> Vec<Key> {
        let ours = requests.iter().filter(|(_, row)| row.counter == ASKED && row.data.worker == me);
        let ours: Requests = ours.map(|(id, row)| (id.clone(), row.clone())).collect();
        if !ours.is_empty() {
            self.inbox.send_replace(ours);
        }
        let mut idle = self.idle.lock();
        let before = std::mem::take(&mut *idle);
        let unattended =
            requests.iter().filter(|(_, row)| row.counter != TAKEN || !is_worker(&row.data.worker));
        idle.extend(
            unattended
                .map(|(id, _)| (id.clone(), before.get(id).copied().unwrap_or_else(Instant::now))),
        );
        let old = idle.iter().filter(|(_, since)| {
            since.elapsed() > self.intervals.refresh_every() * 30 + Duration::from_secs(5)
        });
        old.map(|(id, _)| Key::Request(id.clone())).collect()
    }

    /// Answers this worker's requests, several at a time. It never returns.
    pub async fn serve<F: Future<Output = Result<Value>>>(&self, answer: impl Fn(Value) -> F) {
        let (mut inbox, mut working) = (self.inbox.subscribe(), FuturesUnordered::new());
        loop {
            tokio::select! {
                _ = inbox.changed() => {
                    let requests = inbox.borrow_and_update().clone();
                    working.extend(requests.into_iter().map(|(id, row)| self.carry_out(Key::Request(id), row.data, &answer)));
                }
                Some(()) = working.next() => {}
            }
        }
    }

    async fn carry_out<F: Future<Output = Result<Value>>>(
        &self,
        key: Key,
        request: RequestData,
        answer: &impl Fn(Value) -> F,
    ) {
        let row =
            |counter, body| Row::new(counter, RequestData { worker: request.worker.clone(), body });
        let result =
            match self.table.put(&key, &row(TAKEN, Value::Null), When::Unchanged(ASKED)).await {
                Ok(false) => return,
                Ok(true) => answer(request.body.clone()).await,
                // It may have been taken all the same.
                Err(error) => Err(error),
            };
        let result: Answer = result.map_err(|error| (error.kind(), error.to_string()));
        let too_long = || {
            json!(Answer::<Value>::Err((
                ErrorKind::Unavailable,
                "it is done, but its answer is too long".into()
            )))
        };
        let body = Some(json!(result)).filter(|it| it.to_string().len() < MAX_ANSWER);
        let answered = row(ANSWERED, body.unwrap_or_else(too_long));
        // Whoever asked waits for as long as this worker is in the fleet.
        while let Err(error) = self.table.put(&key, &answered, When::Ours(None)).await {
            tracing::warn!("cannot answer another worker yet: {error}");
            tokio::time::sleep(self.intervals.refresh_every()).await;
        }
    }
}
