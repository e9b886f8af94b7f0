//! What each shard's task is doing, for status to show.

use std::collections::HashMap;
use std::time::Duration;

use fanlog_storage::ShardId;
use parking_lot::Mutex;

use crate::{ShardState, Trouble};

#[derive(Clone, Debug)]
pub(crate) struct Reading {
    pub state: ShardState,
    pub trouble: Option<Trouble>,
    /// How far the last page was from the shard's tip.
    pub behind: Option<Duration>,
}

#[derive(Debug, Default)]
pub(crate) struct Health {
    shards: Mutex<HashMap<ShardId, Reading>>,
    stream: Mutex<Option<Trouble>>,
}

impl Health {
    /// The shards that have a task.
    pub fn shards(&self) -> HashMap<ShardId, Reading> {
        self.shards.lock().clone()
    }

    /// Trouble that is not one shard's.
    pub fn stream(&self) -> Option<Trouble> {
        self.stream.lock().clone()
    }

    pub(super) fn set(&self, shard: &ShardId, state: ShardState) {
        self.shards.lock().insert(shard.clone(), Reading { state, trouble: None, behind: None });
    }

    /// Notes a page, and says whether that ends some trouble. A failure to renew lasts until a new
    /// stream's `first` page, however well the old stream delivers.
    pub(super) fn heard(
        &self,
        shard: &ShardId,
        state: ShardState,
        behind: Option<Duration>,
        first: bool,
    ) -> bool {
        self.shards.lock().get_mut(shard).is_some_and(|reading| {
            reading.behind = behind;
            let was_stopped = std::mem::replace(&mut reading.state, state) != state;
            (first || was_stopped) && reading.trouble.take().is_some()
        })
    }

    /// Says whether the reason is new. A shard that is `live` has only failed to renew.
    pub(super) fn fail(&self, shard: &ShardId, reason: String, live: bool) -> bool {
        self.shards.lock().get_mut(shard).is_none_or(|reading| {
            if !live {
                reading.state = ShardState::Retrying;
            }
            Trouble::note(&mut reading.trouble, reason)
        })
    }

    pub(super) fn remove(&self, shard: &ShardId) {
        self.shards.lock().remove(shard);
    }

    /// Says whether the reason is new.
    pub(super) fn fail_stream(&self, reason: String) -> bool {
        Trouble::note(&mut self.stream.lock(), reason)
    }

    pub(super) fn clear_stream(&self) {
        *self.stream.lock() = None;
    }
}
