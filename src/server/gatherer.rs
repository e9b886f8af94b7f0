//! Fetching a cursor's batches from all of a fleet's workers.
//!
//! While a cursor has clients here, it is [attached](super::attachment) on each other worker, which
//! says when it has a batch. A fetch then goes to one worker at a time, and only while its client
//! waits. So no batch is ever left lying here, where the client's next fetch might not look.

use std::collections::{HashMap, VecDeque};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::http::StatusCode;
use axum::response::Response;
use fanlog_storage::CursorName;
use futures_util::FutureExt;
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::caller::Caller;
use super::link::{Link, Links, State};
use super::wire::{Attach, BUSY, Problem, READY};
use crate::backoff::Backoff;

const BACKOFF: Backoff =
    Backoff { first: Duration::from_millis(400), longest: Duration::from_secs(2) };

/// A client's fetch, as it is sent on.
pub(super) struct Forwarded<'a> {
    pub caller: &'a Caller,
    pub body: Bytes,
    pub wants_lines: bool,
}

pub(super) enum Found<T> {
    Here(T),
    /// Another worker's reply: a batch, or why one of its shards has stopped.
    Elsewhere(Response),
    Nothing,
}

/// Dropping it detaches the cursor everywhere.
#[derive(Debug)]
pub(super) struct Gatherer {
    shared: Arc<Shared>,
    _attaching: AbortOnDropHandle<()>,
}

#[derive(Debug)]
struct Shared {
    links: Arc<Links>,
    cursor: CursorName,
    caller: Caller,
    request: Attach,
    /// The workers that have a batch, in the order in which they are to be asked. `None` is this
    /// one, which is always among them.
    turns: Mutex<VecDeque<Option<Attached>>>,
    told: Notify,
    /// Why workers do not let the cursor be attached.
    refusals: Mutex<HashMap<Arc<str>, String>>,
    /// When another worker last said that the cursor is in use there.
    busy_at: Mutex<Instant>,
}

#[derive(Clone, Debug)]
struct Attached {
    link: Link,
    id: u64,
}

impl Gatherer {
    pub fn new(links: Arc<Links>, cursor: CursorName, caller: Caller, request: Attach) -> Self {
        let (told, refusals) = Default::default();
        let (turns, busy_at) = (Mutex::new([None].into()), Instant::now().into());
        let shared =
            Arc::new(Shared { links, cursor, caller, request, turns, told, refusals, busy_at });
        Self {
            _attaching: AbortOnDropHandle::new(tokio::spawn(shared.clone().attach_all())),
            shared,
        }
    }

    pub fn refusal(&self, worker: &str) -> Option<String> {
        self.shared.refusals.lock().get(worker).cloned()
    }

    pub fn busy_at(&self) -> Instant {
        *self.shared.busy_at.lock()
    }

    /// Waits until `deadline` for a batch. `take` gets this worker's next, and is cancel-safe.
    pub async fn next<F: Future>(
        &self,
        take: impl Fn() -> F,
        fetch: &Forwarded<'_>,
        deadline: Instant,
    ) -> Found<F::Output> {
        let shared = &self.shared;
        loop {
            let told = pin!(shared.told.notified());
            match shared.next_turn() {
                (Some(attached), _) => {
                    if let Some(response) = shared.fetch(attached, fetch).await {
                        return Found::Elsewhere(response);
                    }
                    if Instant::now() >= deadline {
                        return take().now_or_never().map_or(Found::Nothing, Found::Here);
                    }
                }
                (None, 1..) => {
                    if let Some(taken) = take().now_or_never() {
                        return Found::Here(taken);
                    }
                }
                (None, 0) => tokio::select! {
                    biased;
                    taken = take() => return Found::Here(taken),
                    () = told => {}
                    () = sleep_until(deadline) => return Found::Nothing,
                },
            }
        }
    }
}

/// A worker's turn, which it gets back unless it has answered.
struct Turn<'a>(&'a Shared, Option<Attached>);

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.1.take().into_iter().for_each(|attached| self.0.note_ready(&attached));
    }
}

impl Shared {
    /// Whose turn it is, and how many other workers wait for theirs.
    fn next_turn(&self) -> (Option<Attached>, usize) {
        let mut turns = self.turns.lock();
        let turn = turns.pop_front().flatten();
        if turn.is_none() {
            turns.push_back(None);
        }
        (turn, turns.len() - 1)
    }

    fn note_ready(&self, attached: &Attached) {
        let mut turns = self.turns.lock();
        if !turns.iter().flatten().any(|other| other.id == attached.id) {
            turns.push_back(Some(attached.clone()));
        }
        drop(turns);
        self.told.notify_waiters();
    }

    /// Gives `None` if another client was first, or the worker has gone.
    async fn fetch(&self, attached: Attached, fetch: &Forwarded<'_>) -> Option<Response> {
        let path = format!("/attachments/{}/fetch?lines={}", attached.id, fetch.wants_lines);
        let mut turn = Turn(self, Some(attached.clone()));
        let response = attached.link.post(&path, Some(fetch.caller), fetch.body.clone()).await;
        turn.1 = None;
        let response = response.ok().filter(|it| it.status() != StatusCode::NO_CONTENT)?;
        if !self.request.held {
            return Some(response.map(Body::new));
        }
        // A reply that broke off would end the client's connection, and so its hold.
        let (head, body) = response.into_parts();
        Some(Response::from_parts(head, body.collect().await.ok()?.to_bytes().into()))
    }

    async fn attach_all(self: Arc<Self>) {
        let (mut states, mut tasks) = (self.links.states.subscribe(), HashMap::new());
        loop {
            {
                let states = states.borrow_and_update();
                tasks.retain(|worker, _| states.contains_key(worker));
                for worker in states.keys() {
                    let attach = || tokio::spawn(self.clone().keep_attached(worker.clone()));
                    tasks.entry(worker.clone()).or_insert_with(|| AbortOnDropHandle::new(attach()));
                }
                self.refusals.lock().retain(|worker, _| states.contains_key(worker));
            }
            // The sender lives as long as the links do.
            let _ = states.changed().await;
        }
    }

    async fn keep_attached(self: Arc<Self>, worker: Arc<str>) {
        let (mut states, mut refusals) = (self.links.states.subscribe(), 0);
        loop {
            let state = states.borrow_and_update().get(&worker).cloned();
            let Some(State::Open(link)) = state else {
                let _ = states.changed().await;
                continue;
            };
            match self.attach(Attached { link, id: fastrand::u64(..) }).await {
                Some(refusal) => {
                    refusals += 1;
                    self.refusals.lock().insert(worker.clone(), refusal);
                }
                None => refusals = 0,
            }
            sleep(BACKOFF.jittered(refusals)).await;
        }
    }

    /// Returns when the attachment ends, and gives the reason if it was refused.
    async fn attach(&self, attached: Attached) -> Option<String> {
        let path = format!("/cursors/{}/attachments/{}", self.cursor, attached.id);
        let request = serde_json::to_vec(&self.request).ok()?;
        let response = attached.link.post(&path, Some(&self.caller), request.into()).await.ok()?;
        let (status, mut body) = (response.status(), response.into_body());
        // A worker that is leaving hands its shards over.
        if status == StatusCode::SERVICE_UNAVAILABLE {
            return None;
        }
        if status != StatusCode::OK {
            let problem = serde_json::from_slice::<Problem>(&body.collect().await.ok()?.to_bytes());
            return Some(problem.map_or(format!("it answered {status}"), |it| it.message));
        }
        self.refusals.lock().remove(&attached.link.worker);
        while let Some(Ok(frame)) = body.frame().await {
            let signals = frame.into_data().unwrap_or_default();
            if signals.contains(&READY) {
                self.note_ready(&attached);
            }
            if signals.contains(&BUSY) {
                *self.busy_at.lock() = Instant::now();
            }
        }
        None
    }
}
