//! Which shards ingest may read, and which have a task.

use std::collections::{BTreeSet, HashMap};

use fanlog_storage::{Log, ShardId, State, Timestamp};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::{AbortHandle, Id};

use super::listing;

#[derive(Debug)]
pub(super) struct Assignment {
    shards: Mutex<Shards>,
    pub changed: Notify,
    /// In a fleet, the time from which a shard that has yet to be started is wanted.
    pub wanted_from: Mutex<HashMap<ShardId, Timestamp>>,
}

#[derive(Debug)]
struct Shards {
    /// In a fleet, the shards to read. Their parents may have been read elsewhere.
    assigned: Option<BTreeSet<ShardId>>,
    /// A task is here until it has ended, even after it was told to.
    tasks: HashMap<ShardId, AbortHandle>,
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

impl super::Ingest {
    /// Whether a fleet keeps the shard from being read here.
    pub fn is_withheld(&self, shard: &ShardId) -> bool {
        self.assignment.shards.lock().assigned.as_ref().is_some_and(|it| !it.contains(shard))
    }
}

#[cfg(feature = "fleet")]
impl super::Ingest {
    /// Reads these shards, and stops reading all others.
    pub fn assign(&self, shards: BTreeSet<ShardId>) {
        self.reassign(|assigned| *assigned = shards);
    }

    /// Has the shard's next task leave out what arrived before `time`, for cursors to refetch.
    pub fn start_from(&self, shard: &ShardId, time: Option<Timestamp>) {
        let mut wanted_from = self.assignment.wanted_from.lock();
        match time {
            Some(time) => wanted_from.insert(shard.clone(), time),
            None => wanted_from.remove(shard),
        };
    }

    pub fn unassign(&self, shards: &[ShardId]) {
        self.reassign(|assigned| shards.iter().for_each(|shard| _ = assigned.remove(shard)));
    }

    fn reassign(&self, change: impl FnOnce(&mut BTreeSet<ShardId>)) {
        let Shards { assigned, tasks } = &mut *self.assignment.shards.lock();
        let assigned = assigned.get_or_insert_default();
        change(assigned);
        tasks.iter().filter(|(shard, _)| !assigned.contains(*shard)).for_each(|it| it.1.abort());
        self.assignment.changed.notify_one();
    }

    /// Whether anything may still append to the shard.
    pub fn is_reading(&self, shard: &ShardId) -> bool {
        self.assignment.shards.lock().tasks.contains_key(shard)
    }

    pub fn list_shards_soon(&self) {
        self.discovery.request();
    }

    /// Whether the last listing lacks the shard, and has later ones.
    pub fn precedes_listing(&self, shard: &ShardId) -> bool {
        let view = self.discovery.view();
        let next = view.listing.as_ref().and_then(|it| it.range(shard.clone()..).next());
        next.is_some_and(|(id, _)| id != shard)
    }

    /// Whether the last listing lacks the shard, and shows that its keys have moved on.
    pub fn has_left_kinesis(&self, shard: &ShardId, keys: &fanlog_storage::HashRange) -> bool {
        self.discovery.view().listing.as_ref().is_some_and(|listing| {
            let mut sharing = listing.values().filter(|it| it.hash_range.overlaps(keys));
            sharing.next().is_some_and(|oldest| oldest.id > *shard)
        })
    }
}
