//! Which shards ingest may read, and which have a task.

use std::collections::{BTreeSet, HashMap};

use fanlog_storage::{Log, ShardId, State, Timestamp};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::{AbortHandle, Id};

use super::listing;

#[derive(Debug)]
pub(super) struct Assignment {
    pub shards: Mutex<Shards>,
    pub changed: Notify,
    /// In a fleet, the time from which a shard that has yet to be started is wanted.
    pub wanted_from: Mutex<HashMap<ShardId, Timestamp>>,
}

#[derive(Debug)]
pub(super) struct Shards {
    /// In a fleet, the shards to read. Their parents may have been read elsewhere.
    pub assigned: Option<BTreeSet<ShardId>>,
    /// A task is here until it has ended, even after it was told to.
    pub tasks: HashMap<ShardId, AbortHandle>,
}

impl Assignment {
    pub fn new(state: &State) -> Self {
        let assigned = (!state.has_whole_stream()).then(BTreeSet::new);
        let (tasks, changed, wanted_from) = Default::default();
        Self { shards: Shards { assigned, tasks }.into(), changed, wanted_from }
    }

    /// Starts a task for each shard that may be read and has none.
    pub fn start(&self, log: &Log, mut spawn: impl FnMut(&ShardId) -> AbortHandle) {
        let Shards { assigned, tasks } = &mut *self.shards.lock();
        let readable = log.state(|state| {
            let is_unended = |id: &&ShardId| state.shards.get(*id).is_some_and(|it| !it.ended);
            match assigned {
                Some(assigned) => assigned.iter().filter(is_unended).cloned().collect(),
                None => listing::readable(state),
            }
        });
        for shard in readable {
            tasks.entry(shard).or_insert_with_key(&mut spawn);
        }
    }

    pub fn note_ended(&self, task: Id) {
        self.shards.lock().tasks.retain(|_, handle| handle.id() != task);
    }

    pub fn is_idle(&self) -> bool {
        self.shards.lock().tasks.is_empty()
    }
}
