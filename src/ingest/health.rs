//! What each shard's task is doing, for status to show.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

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

/// Keeps the time at which trouble began. Says whether its reason is new.
fn note(trouble: &mut Option<Trouble>, reason: String) -> bool {
    let is_new = trouble.as_ref().is_none_or(|trouble| trouble.reason != reason);
    let since = trouble.as_ref().map_or_else(SystemTime::now, |trouble| trouble.since);
    *trouble = Some(Trouble { reason, since });
    is_new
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

    /// Says whether the shard was in trouble before.
    pub(super) fn set(&self, shard: &ShardId, state: ShardState, behind: Option<Duration>) -> bool {
        let reading = Reading { state, trouble: None, behind };
        self.shards.lock().insert(shard.clone(), reading).is_some_and(|it| it.trouble.is_some())
    }

    /// Says whether the reason is new. A shard that is `live` has only failed to renew.
    pub(super) fn fail(&self, shard: &ShardId, reason: String, live: bool) -> bool {
        self.shards.lock().get_mut(shard).is_none_or(|reading| {
            if !live {
                reading.state = ShardState::Retrying;
            }
            note(&mut reading.trouble, reason)
        })
    }

    pub(super) fn remove(&self, shard: &ShardId) {
        self.shards.lock().remove(shard);
    }

    /// Says whether the reason is new.
    pub(super) fn fail_stream(&self, reason: String) -> bool {
        note(&mut self.stream.lock(), reason)
    }

    pub(super) fn clear_stream(&self) {
        *self.stream.lock() = None;
    }
}
