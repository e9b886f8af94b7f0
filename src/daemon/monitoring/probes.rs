//! The verdicts of the health endpoints. Each gives the reason for a failure.

use crate::{ShardState, ShardStatus, Status};

/// Fails only for what a restart may mend. Failures that are being retried are signs of life.
pub(super) fn liveness(status: &Status) -> Result<(), String> {
    if status.mode.is_none() && status.own_trouble().is_some() {
        return Err("ingest has failed".into());
    }
    progress(status)
}

/// Fails if something has neither succeeded nor failed for too long.
pub(super) fn progress(status: &Status) -> Result<(), String> {
    disk_answers(status)?;
    no_shard(status, "stalled", |shard| shard.state == ShardState::Stalled)
}

/// Fails unless every shard that this process should read is delivering. A worker with no
/// lease cannot know which those are.
pub(super) fn readiness(status: &Status) -> Result<(), String> {
    if status.mode.is_none() {
        return Err("ingest is not running".into());
    }
    disk_answers(status)?;
    match &status.fleet {
        Some(fleet) if !fleet.has_lease => return Err("this worker has no lease".into()),
        Some(fleet) if fleet.trouble.is_some() => {
            return Err("the lease table cannot be used, so checkpoints may go unstored".into());
        }
        _ => {}
    }
    no_shard(status, "not delivering", |shard| shard.state.is_due() && !shard.delivering)?;
    match status.trouble {
        Some(_) => {
            Err("the stream cannot be surveyed, so there may be shards that go unread".into())
        }
        None => Ok(()),
    }
}

fn disk_answers(status: &Status) -> Result<(), String> {
    match status.log.is_disk_hung() {
        true => Err(format!("the log has waited {} s for the disk", status.log.unsynced_ms / 1000)),
        false => Ok(()),
    }
}

fn no_shard(status: &Status, what: &str, is_so: fn(&ShardStatus) -> bool) -> Result<(), String> {
    let mut shards = status.shards.iter().filter(|shard| is_so(shard));
    let Some(ShardStatus { shard_id, state, .. }) = shards.next() else { return Ok(()) };
    Err(format!("shards {what}: {}; {shard_id} is {state}", 1 + shards.count()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn status(state: &str, delivering: bool) -> Status {
        let shard = json!({
            "shard_id": "a", "parents": [], "starting_hash_key": "0", "ending_hash_key": "1",
            "state": state, "delivering": delivering, "records": 0,
        });
        let status = json!({
            "stream_arn": "s", "mode": "fan-out", "shards": [shard], "cursors": [],
            "log": { "records": 0, "appended_records": 0, "bytes": 0, "paused_by": [] },
            "processors": [], "gaps": [],
        });
        serde_json::from_value(status).unwrap()
    }

    fn verdicts(state: &str, delivering: bool) -> (bool, bool) {
        let status = status(state, delivering);
        (liveness(&status).is_ok(), readiness(&status).is_ok())
    }

    #[test]
    fn both_fail_once_the_disk_has_not_answered_for_30_s() {
        for (unsynced_ms, is_ok) in [(30_000, true), (30_001, false)] {
            let mut status = status("subscribed", true);
            status.log.unsynced_ms = unsynced_ms;
            assert_eq!([liveness(&status).is_ok(), readiness(&status).is_ok()], [is_ok; 2]);
        }
    }

    #[test]
    fn a_silent_shard_is_never_ready_and_only_a_stalled_one_fails_liveness() {
        assert_eq!(verdicts("subscribed", true), (true, true));
        assert_eq!(verdicts("stalled", false), (false, false));
        for state in ["subscribed", "polling", "connecting", "retrying", "paused"] {
            assert_eq!(verdicts(state, false), (true, false), "{state}");
        }
        for state in ["waiting", "ended"] {
            assert_eq!(verdicts(state, false), (true, true), "{state}");
        }
    }
}
