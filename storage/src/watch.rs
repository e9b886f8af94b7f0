//! A reader's tie to the log: it is woken when a shard has something new, and says what it wants.

use std::sync::Arc;
use std::task::Waker;

use crate::reader::{Asked, Reader};
use crate::shared::Shared;
use crate::watchers::{Visibility, Watcher};
use crate::{CursorName, ShardId, Timestamp};

/// A watch keeps room for this many shards. With many of both, room for all would add up.
const USUAL_CHANGES: usize = 64;

/// Collects the shards that have changed, for one reader.
#[derive(Debug)]
pub struct Watch {
    shared: Arc<Shared>,
    id: u64,
    asked: Asked,
}

impl Watch {
    pub(crate) fn new(
        shared: Arc<Shared>,
        cursor: Option<CursorName>,
        visibility: Visibility,
    ) -> Self {
        let reader = Reader::new(cursor);
        let asked = reader.asked.clone();
        let id = {
            let inner = &mut *shared.inner.lock();
            let changed: Vec<_> = inner.head.shards.keys().cloned().collect();
            let listed = changed.iter().cloned().collect();
            let watchers = &mut inner.watchers;
            watchers.last_id += 1;
            let watcher = Watcher { visibility, changed, listed, waker: None, reader };
            watchers.all.insert(watchers.last_id, watcher);
            watchers.last_id
        };
        Self { shared, id, asked }
    }

    /// Moves into `changed` the shards that have appeared, grown, ended or gone since the last
    /// call; at first that is all of them. `waker` is woken by the next change, or when the log
    /// stops.
    pub fn take(&self, waker: &Waker, changed: &mut Vec<ShardId>) {
        if let Some(watcher) = self.shared.inner.lock().watchers.all.get_mut(&self.id) {
            changed.append(&mut watcher.changed);
            watcher.listed.clear();
            watcher.changed.shrink_to(USUAL_CHANGES);
            watcher.listed.shrink_to(USUAL_CHANGES);
            watcher.waker = Some(waker.clone());
        }
    }

    /// The reader serves clients that keep their own positions. A full log with no cursor keeps its
    /// records for the first one, unless such a reader is waiting.
    pub fn serve_clients(&self) {
        self.update(|reader| reader.serves_clients = true);
    }

    /// The reader has asked for records, and has got none yet. A full log then makes room for it.
    pub fn note_waiting(&self) {
        self.asked.still();
    }

    /// The reader has got records, and is expected to ask again soon.
    pub fn note_served(&self) {
        self.asked.at(Timestamp::now());
    }

    /// The cursor has handled a shard's entries below `index`, and will acknowledge them later. To
    /// a full log they count as read.
    pub fn note_handled(&self, shard: &ShardId, index: u64) {
        self.update(|reader| _ = reader.handled.insert(shard.clone(), index));
    }

    /// The cursor has tried to get past its place in a shard, and failed.
    pub fn note_failure(&self, shard: &ShardId) {
        self.update(|reader| reader.note_failure(shard));
    }

    fn update(&self, change: impl FnOnce(&mut Reader)) {
        if let Some(watcher) = self.shared.inner.lock().watchers.all.get_mut(&self.id) {
            change(&mut watcher.reader);
        }
    }

    /// The reader is gone, though this may live on.
    pub fn close(&self) {
        let watcher = self.shared.inner.lock().watchers.all.remove(&self.id);
        drop(watcher);
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.close();
    }
}
