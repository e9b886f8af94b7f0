//! In a fleet, which shards each cursor may deliver, and until when.

// Only a fleet opens and shuts a gate.
#![cfg_attr(not(feature = "fleet"), allow(dead_code))]

use std::collections::{HashMap, HashSet};
use std::time::Instant;

use fanlog_storage::{CursorName, ShardId};
use parking_lot::Mutex;

use super::Registry;

#[derive(Debug, Default)]
pub(crate) struct Gate {
    /// When the worker's lease runs out. It is looked at before each delivery, because a process
    /// that was frozen may deliver before any timer fires.
    leased_until: Mutex<Option<Instant>>,
    admitted: Mutex<HashMap<ShardId, HashSet<CursorName>>>,
}

impl Gate {
    pub fn is_leased(&self) -> bool {
        self.leased_until.lock().is_some_and(|until| Instant::now() < until)
    }

    pub fn admits(&self, cursor: &CursorName, shard: &ShardId) -> bool {
        self.is_leased() && self.admitted.lock().get(shard).is_some_and(|it| it.contains(cursor))
    }
}

impl Registry {
    /// Lets cursors deliver until `until`. If the last lease has run out, every shard is shut first:
    /// whoever saw that has stopped, and waits for its tenure to become void.
    pub fn lease_until(&self, until: Option<Instant>) {
        let Some(gate) = &self.gate else { return };
        {
            let mut current = gate.leased_until.lock();
            if until.is_some() && current.is_some_and(|current| Instant::now() < current) {
                *current = until;
                return;
            }
            *current = None;
        }
        let shards: Vec<_> = gate.admitted.lock().keys().cloned().collect();
        shards.iter().for_each(|shard| self.shut(shard));
        *gate.leased_until.lock() = until;
    }

    /// Lets a cursor deliver a shard, or stops it from starting another batch there.
    pub fn admit(&self, cursor: &CursorName, shard: &ShardId, admits: bool) {
        let Some(gate) = &self.gate else { return };
        let mut admitted = gate.admitted.lock();
        let cursors = admitted.entry(shard.clone()).or_default();
        if !admits {
            cursors.remove(cursor);
        } else if cursors.insert(cursor.clone()) {
            drop(admitted);
            let cores = self.cores().into_iter().filter(|core| core.name == *cursor);
            cores.for_each(|core| core.update(|engine| engine.look_again(shard)));
        }
    }

    /// Stops a shard's deliveries, and asks for what is out. Says whether nothing is.
    pub fn drain(&self, shard: &ShardId) -> bool {
        let Some(gate) = &self.gate else { return true };
        gate.admitted.lock().get_mut(shard).map(HashSet::clear);
        self.cores().iter().filter(|core| !core.engine.lock().drain(shard)).count() == 0
    }

    /// Stops a shard's deliveries, and makes void what is out.
    pub fn shut(&self, shard: &ShardId) {
        let Some(gate) = &self.gate else { return };
        gate.admitted.lock().remove(shard);
        self.cores().iter().for_each(|core| core.update(|engine| engine.restart(shard)));
    }
}
