//! Which shards each cursor may deliver on this worker, and until when.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use fanlog_storage::{CursorName, ShardId};
use parking_lot::Mutex;

use crate::cursor::{Assignment, CursorTable};

#[derive(Debug)]
pub(super) struct Grants {
    cursors: Arc<CursorTable>,
    /// When the worker's lease runs out. It is looked at before each delivery, because a process
    /// that was frozen may deliver before any timer fires.
    leased_until: Mutex<Option<Instant>>,
    assigned: Mutex<HashMap<ShardId, HashSet<CursorName>>>,
}

impl Assignment for Grants {
    fn includes(&self, cursor: &CursorName, shard: &ShardId) -> bool {
        self.is_valid() && self.assigned.lock().get(shard).is_some_and(|it| it.contains(cursor))
    }

    fn is_valid(&self) -> bool {
        self.leased_until.lock().is_some_and(|until| Instant::now() < until)
    }

    fn puts_parents_first(&self) -> bool {
        true
    }

    fn is_revocable(&self) -> bool {
        true
    }
}

impl Grants {
    pub fn new(cursors: Arc<CursorTable>) -> Arc<Self> {
        Arc::new(Self { cursors, leased_until: Mutex::default(), assigned: Mutex::default() })
    }

    /// Lets cursors deliver until `until`. If the last lease has run out, every shard is revoked
    /// first: whoever saw that has stopped, and waits for its generation to become void.
    pub fn lease_until(&self, until: Option<Instant>) {
        {
            let mut current = self.leased_until.lock();
            if until.is_some() && current.is_some_and(|current| Instant::now() < current) {
                *current = until;
                return;
            }
            *current = None;
        }
        let shards: Vec<_> = self.assigned.lock().keys().cloned().collect();
        shards.iter().for_each(|shard| self.revoke(shard));
        *self.leased_until.lock() = until;
    }

    /// Lets a cursor deliver a shard, or stops it from starting another batch there.
    pub fn assign(&self, cursor: &CursorName, shard: &ShardId, may_deliver: bool) {
        let mut assigned = self.assigned.lock();
        let cursors = assigned.entry(shard.clone()).or_default();
        if !may_deliver {
            cursors.remove(cursor);
        } else if cursors.insert(cursor.clone()) {
            drop(assigned);
            self.cursors.assigned(cursor, shard);
        }
    }

    /// Stops a shard's deliveries, and asks for what is in flight. Says whether nothing is.
    pub fn drain(&self, shard: &ShardId) -> bool {
        self.assigned.lock().get_mut(shard).map(HashSet::clear);
        self.cursors.drain(shard)
    }

    /// Stops a shard's deliveries, and makes void what is in flight.
    pub fn revoke(&self, shard: &ShardId) {
        self.assigned.lock().remove(shard);
        self.cursors.revoked(shard);
    }
}
