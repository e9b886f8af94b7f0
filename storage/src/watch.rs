//! Waking readers when a shard has something new for them.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::task::Waker;

use crate::ShardId;
use crate::shared::Shared;

/// When a reader sees a record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Visibility {
    /// Once it is synced to disk.
    #[default]
    Synced,
    /// As soon as it is received, which saves the wait for the disk. If the process dies before
    /// the sync, the record is fetched from Kinesis and delivered again.
    Received,
}

/// Collects the shards that have changed, for one reader.
#[derive(Debug)]
pub struct Watch {
    shared: Arc<Shared>,
    id: u64,
}

impl Watch {
    pub(crate) fn new(shared: Arc<Shared>, visibility: Visibility) -> Self {
        let id = {
            let inner = &mut *shared.inner.lock();
            let changed: Vec<_> = inner.head.shards.keys().cloned().collect();
            let listed = changed.iter().cloned().collect();
            let watchers = &mut inner.watchers;
            watchers.last_id += 1;
            let watcher = Watcher { visibility, changed, listed, waker: None };
            watchers.all.insert(watchers.last_id, watcher);
            watchers.last_id
        };
        Self { shared, id }
    }

    /// Moves into `changed` the shards that have appeared, grown, ended or gone since the last
    /// call; at first that is all of them. `waker` is woken by the next change, or when the log
    /// stops.
    pub fn take(&self, waker: &Waker, changed: &mut Vec<ShardId>) {
        if let Some(watcher) = self.shared.inner.lock().watchers.all.get_mut(&self.id) {
            changed.append(&mut watcher.changed);
            watcher.listed.clear();
            watcher.waker = Some(waker.clone());
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let watcher = self.shared.inner.lock().watchers.all.remove(&self.id);
        drop(watcher);
    }
}

#[derive(Debug)]
struct Watcher {
    visibility: Visibility,
    changed: Vec<ShardId>,
    listed: HashSet<ShardId>,
    waker: Option<Waker>,
}

#[derive(Debug, Default)]
pub(crate) struct Watchers {
    all: HashMap<u64, Watcher>,
    last_id: u64,
}

impl Watchers {
    /// Tells the readers with that visibility, or all, that `shard` has changed.
    pub fn tell(&mut self, shard: &ShardId, only: Option<Visibility>, wakers: &mut Wakers) {
        for watcher in self.all.values_mut() {
            if only.is_none_or(|only| only == watcher.visibility) {
                if watcher.listed.insert(shard.clone()) {
                    watcher.changed.push(shard.clone());
                }
                wakers.0.extend(watcher.waker.take());
            }
        }
    }

    /// Whether there are readers, and none of them waits for syncs.
    pub fn are_all_unsynced(&self) -> bool {
        !self.all.is_empty() && self.all.values().all(|it| it.visibility == Visibility::Received)
    }

    pub fn wake_all(&mut self, wakers: &mut Wakers) {
        wakers.0.extend(self.all.values_mut().filter_map(|watcher| watcher.waker.take()));
    }
}

/// Wakes its readers when dropped. Declared before a lock's guard, it does so after the unlock.
#[derive(Debug, Default)]
pub(crate) struct Wakers(Vec<Waker>);

impl Drop for Wakers {
    fn drop(&mut self) {
        self.0.drain(..).for_each(Waker::wake);
    }
}
