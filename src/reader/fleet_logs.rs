//! Reading a shard from the log of the worker that holds it, where this worker's log lacks it.

use std::fmt::Debug;

use fanlog_storage::{Records, ShardId, Timestamp};
use futures_util::future::BoxFuture;

use crate::position::ShardPosition;

/// What a log has at a position.
#[derive(Debug)]
#[cfg_attr(not(feature = "server"), expect(dead_code, reason = "only the server reaches the logs"))]
pub(crate) enum LogPage {
    /// At least one. The first may be the aggregate that the position is inside.
    Records(Records),
    /// The log has no more for now, and had all of the shard until this time.
    Tip(Timestamp),
    End,
}

pub(crate) trait FleetLogs: Debug + Send + Sync {
    /// About `bytes` of the shard's records. Gives `None` if only Kinesis can say what comes next:
    /// no worker can be asked, or its log has a hole or a gap there.
    fn page<'a>(
        &'a self,
        shard: &'a ShardId,
        from: ShardPosition,
        bytes: usize,
    ) -> BoxFuture<'a, Option<LogPage>>;
}
