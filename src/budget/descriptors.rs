//! The limit on open files, and how `run` shares it out.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::sys::processes::MAX_OPEN_FILES;

/// For the log, its readers, dead letters, DynamoDB and the listeners.
const KEPT: usize = 64;
/// For the same, of each of several streams.
const KEPT_FOR_A_STREAM: usize = 12;
/// Kinesis puts five subscriptions on a connection, and a renewal overlaps the one before it.
const SHARDS_PER_CONNECTION: usize = 5;

/// Raises the soft limit as far as the hard one allows, and gives it.
pub(crate) fn raise_limit() -> usize {
    let limit = getrlimit(Resource::Nofile);
    let raised = limit.maximum.map_or(MAX_OPEN_FILES, |hard| hard.min(MAX_OPEN_FILES));
    if limit.current.is_some_and(|soft| soft < raised) {
        // If this is refused, the processors get less.
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(raised), ..limit });
    }
    getrlimit(Resource::Nofile).current.map_or(usize::MAX, |it| it.try_into().unwrap_or(usize::MAX))
}

/// How many descriptors each processor may use on each of its streams. An eighth is left for clients and for new shards.
pub(crate) fn for_each_processor(
    limit: usize,
    streams: usize,
    shards: usize,
    processors: usize,
) -> usize {
    let kept =
        KEPT + streams * KEPT_FOR_A_STREAM + limit / 8 + 2 * shards.div_ceil(SHARDS_PER_CONNECTION);
    limit.saturating_sub(kept).min(1 << 20) / processors.max(1)
}
