//! The log's side of its watches: which readers to tell of a change, and waking them.

use std::collections::BTreeMap;
use std::ops::RangeBounds;
use std::task::Waker;

use foldhash::HashSet;

use crate::ShardId;
use crate::reader::Reader;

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

#[derive(Debug)]
pub(super) struct Watcher {
    pub visibility: Visibility,
    pub changed: Vec<ShardId>,
    pub listed: HashSet<ShardId>,
    pub waker: Option<Waker>,
    pub reader: Reader,
}

#[derive(Debug, Default)]
pub(crate) struct Watchers {
    pub(super) all: BTreeMap<u64, Watcher>,
    pub(super) last_id: u64,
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

    pub fn readers(&mut self) -> impl Iterator<Item = &mut Reader> {
        self.all.values_mut().map(|watcher| &mut watcher.reader)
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
