//! A replay's checkpoints, which are kept in memory alone.

use fanlog_storage::{LogPosition, ShardId, Timestamp};
use foldhash::HashMap;
use parking_lot::Mutex;

pub(super) struct ReplayPositions {
    /// Where the replay starts in a shard that appears later.
    since: Timestamp,
    shards: Mutex<HashMap<ShardId, LogPosition>>,
}

impl ReplayPositions {
    pub fn new(since: Timestamp, shards: HashMap<ShardId, LogPosition>) -> Self {
        Self { since, shards: shards.into() }
    }

    pub fn get(&self, shard: &ShardId) -> LogPosition {
        let start = LogPosition { index: 0, mark: None, time: self.since, seeking: true };
        self.shards.lock().get(shard).cloned().unwrap_or(start)
    }

    pub fn set(&self, shard: &ShardId, position: LogPosition) {
        self.shards.lock().insert(shard.clone(), position);
    }
}
