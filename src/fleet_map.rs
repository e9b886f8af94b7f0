//! Which worker of a fleet has which shard, and where each listens.
//!
//! The worker draws the map from the lease table, and the server and the readers go by it. The
//! server says in turn where this worker listens. A map can be a moment out of date, so whoever is
//! asked for a shard looks at its own.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fanlog_storage::{CursorName, ShardId, Timestamp};
use foldhash::HashMap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};

use crate::secret::Secret;

/// How long the table is read more often after somebody has had to wait for a shard.
const HURRY: Duration = Duration::from_secs(2);

/// The fleet at one look.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Map {
    /// This worker's name, while it is one.
    pub me: Option<Arc<str>>,
    /// What workers prove themselves with.
    pub secret: Option<Secret>,
    /// The others.
    pub workers: BTreeMap<Arc<str>, MappedWorker>,
    /// A shard that is not here is too new, or has left Kinesis.
    pub shards: HashMap<ShardId, Whereabouts>,
    /// The shards that this worker is ingesting, and since when.
    pub ingested: HashMap<ShardId, Timestamp>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct MappedWorker {
    /// `None` if it has no listener.
    pub contact: Option<Contact>,
    /// How many shards it holds.
    pub shards: usize,
    /// The cursors that are in use there.
    pub serves: BTreeSet<CursorName>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Whereabouts {
    /// This can be this worker.
    On(Arc<str>),
    BetweenWorkers,
    /// It is closed, and needs no worker.
    Finished,
}

/// How other workers reach one. It is stored in the worker's row.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Contact {
    /// `HOST:PORT`.
    pub address: String,
    /// The SHA-256 of its certificate, in hex, if it serves TLS.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<String>,
}

/// What this worker's server listens on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Listening {
    /// The listener that other workers are to use.
    pub address: Option<SocketAddr>,
    /// What the user has said in place of that address, as `HOST:PORT`.
    pub advertised: Option<String>,
    pub fingerprint: Option<String>,
    pub has_endpoint: bool,
}

/// Outside a fleet the map stays empty.
#[derive(Debug, Default)]
pub(crate) struct FleetMap {
    pub current: watch::Sender<Map>,
    pub listening: watch::Sender<Listening>,
    hurries_until: Mutex<Option<Instant>>,
    /// Told when a hurry begins.
    pub hurried: Notify,
}

impl FleetMap {
    pub fn update(&self, change: impl FnOnce(&mut Map)) {
        self.current.send_if_modified(|map| {
            let before = map.clone();
            change(map);
            *map != before
        });
    }

    pub fn is_ingested(&self, shard: &ShardId) -> bool {
        self.current.borrow().ingested.contains_key(shard)
    }

    /// Has the map drawn more often for a while, since a client waits for a shard that is moving.
    pub fn hurry(&self) {
        let was_hurried = self.is_hurried();
        *self.hurries_until.lock() = Some(Instant::now() + HURRY);
        if !was_hurried {
            self.hurried.notify_one();
        }
    }

    pub fn is_hurried(&self) -> bool {
        self.hurries_until.lock().is_some_and(|until| Instant::now() < until)
    }
}
