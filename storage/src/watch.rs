//! Waking readers when a shard has something new for them.

use std::collections::BTreeMap;
use std::ops::RangeBounds;
use std::sync::Arc;
use std::task::Waker;

use foldhash::HashSet;

use crate::ShardId;
use crate::shared::Shared;

/// When a reader sees a record. Each sees all that the one before it does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Visibility {
    /// Once it is synced to disk.
    Synced,
    /// As soon as the log is sure to have room for it, which is at once unless the log is full or
    /// the disk is far behind. If the process dies before the sync, the record is fetched from
    /// Kinesis and delivered again.
    Admitted,
    /// As soon as it is appended. This is for readers that acknowledge nothing.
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
    all: BTreeMap<u64, Watcher>,
    last_id: u64,
}

impl Watchers {
    /// Tells the readers with these visibilities that `shard` has changed.
    pub fn tell(
        &mut self,
        shard: &ShardId,
        whom: impl RangeBounds<Visibility>,
        wakers: &mut Wakers,
    ) {
        for watcher in self.all.values_mut() {
            if whom.contains(&watcher.visibility) {
                if watcher.listed.insert(shard.clone()) {
                    watcher.changed.push(shard.clone());
                }
                wakers.0.extend(watcher.waker.take());
            }
        }
    }

    /// Whether any reader sees records only once they are synced.
    pub fn any_waits_for_syncs(&self) -> bool {
        self.all.values().any(|watcher| watcher.visibility == Visibility::Synced)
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
