//! Putting a [`Status`] together.

use std::ops::Range;

use fanlog_storage::{Shard, ShardId, State, Timestamp};

use super::Inner;
use crate::cursor::Phase;
use crate::{CursorStatus, LogStatus, ShardState, ShardStatus, Status, Trouble, ingest};

/// How many of a shard's entries in `indexes` are records.
fn records_in(state: &State, id: &ShardId, indexes: Range<u64>) -> u64 {
    let gaps = state.gaps.values().filter(|gap| gap.shard == *id).filter_map(|gap| gap.index);
    let gaps = gaps.filter(|index| indexes.contains(index)).count() as u64;
    indexes.end.saturating_sub(indexes.start).saturating_sub(gaps)
}

/// How many of a shard's records from `index` on the log no longer holds.
fn missing_from(state: &State, id: &ShardId, shard: &Shard, index: u64) -> u64 {
    let start = index.max(shard.trimmed.index);
    let holes = shard.holes.iter().map(|it| it.indexes.start.max(start)..it.indexes.end);
    records_in(state, id, index..start) + holes.map(|it| records_in(state, id, it)).sum::<u64>()
}

pub(super) fn status(inner: &Inner) -> Status {
    let (state, usage, phase) =
        (inner.log.state(State::clone), inner.log.usage(), inner.registry.phase());
    let online = inner.online.as_ref().filter(|_| matches!(phase, Phase::Running));
    let mut readings = online.map(|it| it.ingest.health.shards()).unwrap_or_default();

    let shards = state.shards.iter().map(|(id, shard)| {
        let reading = readings.remove(id);
        let is_unended = |parent| state.shards.get(parent).is_some_and(|parent| !parent.ended);
        let shard_state = match reading.as_ref().map(|reading| reading.state) {
            _ if shard.ended => ShardState::Ended,
            _ if online.is_none() => ShardState::Stopped,
            None if shard.parents.iter().any(is_unended) => ShardState::Waiting,
            Some(ShardState::Retrying) => ShardState::Retrying,
            _ if usage.paused.is_some() => ShardState::Paused,
            other => other.unwrap_or(ShardState::Connecting),
        };
        ShardStatus {
            shard_id: id.to_string(),
            parents: shard.parents.iter().map(ToString::to_string).collect(),
            state: shard_state,
            behind_ms: reading.as_ref().and_then(|it| it.behind).map(|it| it.as_millis() as u64),
            trouble: reading.and_then(|reading| reading.trouble),
            records: records_in(&state, id, 0..shard.tip.index)
                .saturating_sub(missing_from(&state, id, shard, 0)),
            last_sequence_number: shard.tip.last.as_ref().map(ToString::to_string),
        }
    });
    let shards: Vec<_> = shards.collect();

    let cursors = state.cursors.iter().map(|(name, cursor)| {
        let shards = || state.shards.iter().map(|(id, shard)| (id, shard, cursor.index(id)));
        CursorStatus {
            name: name.to_string(),
            in_use: inner.registry.is_held(name),
            lag_records: shards()
                .map(|(id, it, at)| records_in(&state, id, at..it.tip.index))
                .sum(),
            missing_records: shards().map(|(id, it, at)| missing_from(&state, id, it, at)).sum(),
            when_full: cursor.when_full,
            trouble: inner.registry.trouble(name),
        }
    });

    let expires_in =
        ingest::oldest_lacking(&state).map(|time| (time + state.retention).since(Timestamp::now()));
    let log = LogStatus {
        records: shards.iter().map(|shard| shard.records).sum(),
        bytes: usage.bytes,
        max_bytes: online.map(|online| online.max_disk),
        paused: usage.paused.as_ref().map(ToString::to_string),
        paused_by: usage
            .paused
            .iter()
            .flat_map(|it| &it.cursors)
            .map(ToString::to_string)
            .collect(),
        expires_in_ms: usage.paused.and(expires_in).map(|it| it.as_millis() as u64),
    };
    let trouble = match phase {
        Phase::Failed(error) => {
            Some(Trouble { reason: error.to_string(), since: Timestamp::now().into() })
        }
        _ => online.and_then(|online| online.ingest.health.stream()),
    };
    Status {
        stream_arn: state.stream.arn.clone(),
        mode: online.map(|online| online.ingest.settings.mode),
        consumer_arn: online.and_then(|it| it.ingest.consumer_arn()).map(|arn| arn.to_string()),
        trouble,
        log,
        shards,
        cursors: cursors.collect(),
        processors: inner.attachments.statuses(),
        gaps: state.gaps.values().map(Into::into).collect(),
    }
}
