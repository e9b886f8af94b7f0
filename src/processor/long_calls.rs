//! The calls in progress that may have no deadline, so that status can name one that hangs.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use fanlog_storage::ShardId;
use parking_lot::Mutex;

use crate::Trouble;

const LONG: Duration = Duration::from_secs(30);

#[derive(Debug, Default)]
pub(super) struct LongCalls(Mutex<BTreeSet<(SystemTime, ShardId)>>);

/// Counts as a call in progress while it lives.
pub(super) struct Begun<'a>(&'a LongCalls, (SystemTime, ShardId));

impl LongCalls {
    pub fn begin(&self, shard: &ShardId) -> Begun<'_> {
        let call = (SystemTime::now(), shard.clone());
        self.0.lock().insert(call.clone());
        Begun(self, call)
    }

    /// The oldest call, if it is long by `now`.
    pub fn trouble(&self, now: SystemTime) -> Option<Trouble> {
        let (since, shard) = self.0.lock().first().cloned().filter(|it| it.0 + LONG <= now)?;
        Some(Trouble { since, ..Trouble::new(format!("a call on {shard} is still running")) })
    }
}

impl Drop for Begun<'_> {
    fn drop(&mut self) {
        self.0.0.lock().remove(&self.1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_is_named_once_it_is_long_and_until_it_ends() {
        let calls = LongCalls::default();
        let call = calls.begin(&"shardId-000000000003".parse().unwrap());
        let (now, later) = (SystemTime::now(), SystemTime::now() + LONG);
        assert!(calls.trouble(now).is_none());
        assert!(calls.trouble(later).unwrap().reason.contains("shardId-000000000003"));
        drop(call);
        assert!(calls.trouble(later).is_none());
    }
}
