//! Records that are damaged on disk. To a reader they are a hole, since Kinesis may still have them.

use std::time::Duration;

use fanlog_storage::{Error, Hole, HoleEnd, Next, ShardId, Visibility};

use super::source::Source;
use crate::Result;

/// Damage stays until it is repaired, and tells of a bad disk even after its segment has gone.
const SHOWN_FOR: Duration = Duration::from_secs(24 * 3600);
/// If a segment's table is damaged, the search for a sound record goes a record at a time.
const MAX_STEPS: usize = 100_000;

/// The hole from `index` to the next sound record, if `error` is damage there. This blocks.
pub(super) fn as_hole(source: &Source, shard: &ShardId, index: u64, error: Error) -> Result<Hole> {
    let mut next = index;
    let mut read = Err(error.clone());
    for _ in 0..MAX_STEPS {
        let (end_index, end) = match read {
            Err(Error::Damaged(damage)) => {
                let past = damage.affected.iter().map(|it| it.indexes.end).max();
                (past.unwrap_or(0).max(next + 1), None)
            }
            Err(other) => return Err(other.into()),
            Ok(Next::Records(batches) | Next::Newest(batches)) => {
                let records = batches.iter().flat_map(|it| (it.index..).zip(it.records.iter()));
                let mut sound = records.filter(|(at, _)| *at == next);
                let Some((_, record)) = sound.next() else { break };
                (next, Some(HoleEnd::Before(record.sequence())))
            }
            Ok(Next::Missing(hole)) => (hole.indexes.end, Some(hole.end)),
            Ok(Next::Gap(_) | Next::OnDisk) => (next + 1, None),
            Ok(Next::Pending | Next::End) => {
                let tip = source.log.state(|state| Some(state.shards.get(shard)?.tip.clone()));
                let Some(tip) = tip else { break };
                let (Some(last), Some(highest)) = (tip.last, tip.highest) else { break };
                (tip.index, Some(HoleEnd::After { last, highest }))
            }
        };
        if let Some(end) = end {
            let reason = format!("{error}; meanwhile readers get those records from Kinesis");
            source.warnings.note("the log is damaged", reason, SHOWN_FOR);
            return Ok(Hole { indexes: index..end_index, end });
        }
        next = end_index;
        read = source.log.read(shard, next, Visibility::Received, 0);
    }
    Err(error.into())
}
