//! One worker's links to the others. Each is kept open, so that no client waits for a worker which
//! is known not to answer.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fanlog_storage::{CursorName, ShardId};
use http::{Request, Response};
use http_body_util::Full;
use hyper::body::Incoming;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::dialing::{Sender, dial};
use crate::backoff::Backoff;
use crate::fleet_map::{Contact, FleetMap, Whereabouts};
use crate::reader::Source;
use crate::server::caller::Caller;
use crate::server::limits::MAX_WAIT;
use crate::{Error, ErrorKind, Result, text};

/// The header that says, as JSON, for which client a request is forwarded.
pub(in crate::server) const CLIENT_HEADER: &str = "fanlog-client";
const BACKOFF: Backoff =
    Backoff { first: Duration::from_millis(100), longest: Duration::from_secs(2) };
/// A worker reads the table each second, so by then it has heard of any that has joined.
const NEWS_TIME: Duration = Duration::from_millis(1500);
/// A worker is named in status once it has been missing at two looks, this far apart.
const WARN_EVERY: Duration = Duration::from_secs(5);

/// An open link.
#[derive(Clone, Debug)]
pub(in crate::server) struct Link {
    pub worker: Arc<str>,
    sender: Sender,
}

impl Link {
    /// Posts to one of a link's routes. An error means that the link is broken.
    pub async fn post(
        &self,
        path: &str,
        client: Option<&Caller>,
        body: Bytes,
    ) -> Result<Response<Incoming>> {
        let request = Request::post(format!("http://worker{path}"));
        let client = client.into_iter();
        let request = client.fold(request, |it, client| it.header(CLIENT_HEADER, client.to_json()));
        let request = request.body(Full::new(body)).map_err(Error::invalid)?;
        let sent = self.sender.clone().send_request(request).await;
        sent.map_err(|error| unreachable(&self.worker, error))
    }
}

fn unreachable(worker: &str, why: impl std::fmt::Display) -> Error {
    let message = format!("worker {worker} cannot be reached: {why}");
    Error::new(ErrorKind::Unavailable, text::printable(&message))
}

#[derive(Clone, Debug)]
pub(in crate::server) enum State {
    /// The first try is under way.
    Opening,
    Open(Link),
    /// With the reason.
    Broken(String),
}

/// Where a shard's records are to be had.
#[derive(Debug)]
pub(in crate::server) enum Route {
    /// This worker is ingesting it.
    Here,
    Through(Link),
    /// It is between workers, or about to be ingested.
    Moving,
    /// No worker that can be reached has it.
    Kinesis,
}

#[derive(Debug)]
pub(in crate::server) struct Links {
    source: Arc<Source>,
    /// The other workers that have a listener. It stays empty unless this one has one too.
    pub states: watch::Sender<BTreeMap<Arc<str>, State>>,
}

impl Links {
    pub fn new(source: Arc<Source>) -> Arc<Self> {
        Arc::new(Self { source, states: Default::default() })
    }

    pub fn source(&self) -> &Source {
        &self.source
    }

    pub fn map(&self) -> &FleetMap {
        &self.source.fleet_map
    }

    pub fn me(&self) -> Option<Arc<str>> {
        self.map().current.borrow().me.clone()
    }

    /// Whether this is a fleet's worker that has a listener, and so forwards.
    pub fn are_used(&self) -> bool {
        self.map().listening.borrow().address.is_some()
    }

    pub fn open_ones(&self) -> Vec<Link> {
        let open =
            |state: &State| if let State::Open(it) = state { Some(it.clone()) } else { None };
        self.states.borrow().values().filter_map(open).collect()
    }

    pub fn route(&self, shard: &ShardId) -> Route {
        let map = self.map().current.borrow();
        let owner = match map.shards.get(shard) {
            _ if map.ingested.contains_key(shard) => return Route::Here,
            Some(Whereabouts::Finished) => return Route::Kinesis,
            Some(Whereabouts::On(owner)) => owner,
            Some(Whereabouts::BetweenWorkers) | None => return Route::Moving,
        };
        match (self.states.borrow().get(owner), map.workers.get(owner)) {
            (Some(State::Open(link)), _) => Route::Through(link.clone()),
            (Some(State::Broken(_)), _) => Route::Kinesis,
            (_, Some(worker)) if worker.contact.is_none() => Route::Kinesis,
            _ => Route::Moving,
        }
    }

    /// The link to a worker, which may have joined just now. Gives `None` if there is no such worker.
    pub async fn to(&self, worker: &str) -> Result<Option<Link>> {
        let mut states = self.states.subscribe();
        let is_settled =
            |all: &BTreeMap<_, _>| !matches!(all.get(worker), None | Some(State::Opening));
        if self.are_used() {
            let _ = timeout(NEWS_TIME, states.wait_for(is_settled)).await;
        }
        if let Some(State::Open(link)) = states.borrow().get(worker) {
            return Ok(Some(link.clone()));
        }
        let is_known = self.map().current.borrow().workers.contains_key(worker);
        match is_known {
            true => Err(unreachable(worker, self.why_not(worker).unwrap_or("not yet".into()))),
            false => Ok(None),
        }
    }

    /// Why one of the other workers cannot be reached, if that is known.
    pub fn why_not(&self, worker: &str) -> Option<String> {
        let has_listener = self.map().current.borrow().workers.get(worker)?.contact.is_some();
        match self.states.borrow().get(worker) {
            _ if !self.are_used() => Some("this worker has no listener; give it --listen".into()),
            _ if !has_listener => Some("it has no listener; give it --listen".into()),
            Some(State::Broken(why)) => Some(why.clone()),
            _ => None,
        }
    }

    /// The shards that cannot be had from here. `refusal` gives another reason that a worker has.
    pub fn missing(
        &self,
        cursor: Option<&CursorName>,
        refusal: impl Fn(&str) -> Option<String>,
    ) -> Option<Missing> {
        let names = {
            let map = self.map().current.borrow();
            let holding = map.workers.iter().filter(|(_, worker)| worker.shards > 0);
            Vec::from_iter(holding.map(|(name, worker)| {
                (name.clone(), worker.shards, cursor.is_some_and(|it| worker.serves.contains(it)))
            }))
        };
        let with_reasons = names.into_iter().filter_map(|(name, shards, is_served)| {
            let why = self.why_not(&name).or_else(|| refusal(&name))?;
            Some((is_served, shards, format!("worker {name} cannot be asked: {why}")))
        });
        let missing = Vec::from_iter(with_reasons);
        let (is_served, _, first) = missing.iter().min()?;
        let shards: usize = missing.iter().map(|(_, shards, _)| shards).sum();
        let more = if missing.len() > 1 { ", and others" } else { "" };
        let reason = format!("shards that this worker cannot serve: {shards}; {first}{more}");
        Some(Missing { reason: text::printable(&reason), is_served: *is_served })
    }

    /// Has status say that a pull client goes without these shards, which nobody else reads.
    pub fn note_unserved(&self, cursor: &CursorName, missing: &Missing) {
        let reason =
            format!("a client of cursor {cursor} gets only part of the stream; {}", missing.reason);
        self.source.warnings.note("pulling", reason, MAX_WAIT);
    }

    /// Keeps a link to each worker that has a listener. It never returns.
    pub async fn keep_up(self: &Arc<Self>) {
        let _ = self.map().listening.subscribe().wait_for(|it| it.address.is_some()).await;
        tokio::join!(self.follow_map(), self.warn());
    }

    async fn follow_map(self: &Arc<Self>) {
        let (mut maps, mut tasks) = (self.map().current.subscribe(), HashMap::new());
        loop {
            let workers = maps.borrow_and_update().workers.clone();
            let is_wanted =
                |name: &Arc<str>| workers.get(name).is_some_and(|it| it.contact.is_some());
            tasks.retain(|name, _| is_wanted(name));
            self.states.send_if_modified(|states| {
                let before = Vec::from_iter(states.keys().cloned());
                states.retain(|name, _| is_wanted(name));
                for name in workers.keys().filter(|name| is_wanted(name)) {
                    states.entry(name.clone()).or_insert(State::Opening);
                }
                !states.keys().eq(&before)
            });
            for name in workers.keys().filter(|name| is_wanted(name)) {
                let keeping = || self.clone().keep(name.clone()).in_current_span();
                let keep = || AbortOnDropHandle::new(tokio::spawn(keeping()));
                tasks.entry(name.clone()).or_insert_with(keep);
            }
            // The sender lives as long as the source does.
            let _ = maps.changed().await;
        }
    }

    async fn keep(self: Arc<Self>, worker: Arc<str>) {
        let set = |new| {
            self.states.send_modify(|all| {
                if let Some(state) = all.get_mut(&worker) {
                    *state = new;
                }
            })
        };
        let mut failures = 0;
        loop {
            let known = {
                let map = self.map().current.borrow();
                map.workers.get(&worker).and_then(|it| it.contact.clone()).zip(map.secret.clone())
            };
            if let Some((contact, secret)) = known {
                let why = match dial(&worker, &contact, &secret).await {
                    Ok((sender, running)) => {
                        failures = 0;
                        set(State::Open(Link { worker: worker.clone(), sender }));
                        running
                            .await
                            .map_or_else(|error| error.to_string(), |()| "it hung up".into())
                    }
                    Err(error) => error.to_string(),
                };
                let Contact { address, .. } = contact;
                tracing::debug!(%worker, address, "no link to a worker: {why}");
                // A worker that has just joined has yet to draw its map.
                let is_new = matches!(self.states.borrow().get(&worker), Some(State::Opening));
                if failures > 2 || !is_new {
                    set(State::Broken(format!("{address}: {why}")));
                }
            }
            failures += 1;
            sleep(BACKOFF.jittered(failures)).await;
        }
    }

    /// A listener on loopback may be only for a client beside each worker. For that, status speaks
    /// up only when a pull client goes without.
    async fn warn(&self) {
        let mut before = None;
        loop {
            sleep(WARN_EVERY).await;
            let listening = self.map().listening.borrow().clone();
            let is_private = listening.address.is_some_and(|it| it.ip().is_loopback());
            let missing =
                self.missing(None, |_| None).filter(|_| listening.has_endpoint || !is_private);
            if let Some(Missing { reason, .. }) = before.and(missing.clone()) {
                let remedy = if listening.has_endpoint {
                    "; the endpoint reads those from Kinesis"
                } else {
                    ""
                };
                self.source.warnings.note(
                    "forwarding",
                    format!("{reason}{remedy}"),
                    WARN_EVERY * 6 / 5,
                );
            }
            before = missing;
        }
    }
}

/// A part of the stream that a worker cannot serve.
#[derive(Clone, Debug)]
pub(in crate::server) struct Missing {
    pub reason: String,
    /// Whether the cursor has readers of its own on each worker that holds those shards.
    pub is_served: bool,
}
