//! Taking over from KCL: the checkpoints in its lease table, as a cursor's positions.
//!
//! 1. The table is only read.
//! 2. The cursor gets what KCL would have delivered at its next start.
//! 3. Where that can miss records, a warning says so.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use fanlog_storage::{Mark, ShardId, Stream, Timestamp};
use futures_util::{StreamExt, TryStreamExt};
use serde::Serialize;

use super::evaluate::{Judge, Verdict};
use super::leases::{Checkpoint, Lease, Leases};
use super::{SHARDS_AT_ONCE, record};
use crate::kinesis::{Api, Description};
use crate::position::place::{At, ShardPosition};
use crate::{Position, Result, text};

/// Arrival times are approximate, and the oldest records are always about to expire.
const MARGIN: Duration = Duration::from_secs(60);

#[derive(Debug, Default, Serialize)]
pub(crate) struct Migration {
    pub shards: Vec<Resumption>,
    pub warnings: Vec<String>,
    #[serde(skip)]
    pub positions: Vec<Position>,
    /// Whether records that KCL had not checkpointed may have left Kinesis.
    #[serde(skip)]
    pub has_expired: bool,
    /// A log that starts at this time has all that the cursor needs. `None` is the trim horizon.
    #[serde(skip)]
    pub earliest: Option<SystemTime>,
}

/// One shard's part of the plan, in words.
#[derive(Debug, Serialize)]
pub(crate) struct Resumption {
    pub shard_id: ShardId,
    /// `None` if it has no lease.
    checkpoint: Option<String>,
    pub resumes: String,
}

/// `at_timestamp` is what `AT_TIMESTAMP` stands for.
pub(crate) async fn migrate(
    api: Api,
    description: Description,
    leases: &Leases,
    at_timestamp: Option<Timestamp>,
) -> Result<Migration> {
    let (arn, created, now) = (description.arn.clone(), description.created, description.now);
    let stream = Stream { arn, created, consumer_name: String::new(), start: None };
    let (api, mut migration) = (Arc::new(api), Migration::default());
    let listing = record::with_retry(&api, async || api.list_shards().await).await?;
    let evaluate = Judge::new(api, description, leases, &listing, at_timestamp);

    let shards: BTreeSet<_> = listing.iter().map(|it| &it.id).chain(leases.keys()).collect();
    let verdicts = futures_util::stream::iter(&shards).map(|shard| evaluate.verdict(shard));
    let verdicts: Vec<_> = verdicts.buffered(SHARDS_AT_ONCE).try_collect().await?;
    let mut earliest = now;
    for (shard, verdict) in shards.into_iter().zip(verdicts) {
        let lease = leases.get(shard);
        migration.warnings.extend(lease.and_then(|lease| caution(shard, lease, &verdict)));
        migration.has_expired |= matches!(verdict, Verdict::Expired(_));
        let resumes = words(&verdict);
        if let Verdict::AfterParents(time) = verdict {
            earliest = earliest.min(time);
        } else if let Verdict::At(place) | Verdict::Expired(Some(place)) = verdict {
            if place.at != At::End {
                earliest = earliest.min(place.time);
            }
            migration.positions.push(Position::new(&stream, shard, place));
        }
        let checkpoint = lease.map(|lease| lease.checkpoint.to_string());
        migration.shards.push(Resumption { shard_id: shard.clone(), checkpoint, resumes });
    }
    let start = earliest - MARGIN;
    migration.earliest = (start > evaluate.horizon() + MARGIN).then(|| start.into());
    Ok(migration)
}

fn caution(shard: &ShardId, lease: &Lease, verdict: &Verdict) -> Option<String> {
    let checkpoint = &lease.checkpoint;
    Some(match (verdict, checkpoint, &lease.pending) {
        (Verdict::Expired(_), ..) => format!(
            "{shard}: Kinesis no longer goes back to its checkpoint, {checkpoint}, so records after \
             it may have expired unread"
        ),
        (Verdict::AfterParents(_), Checkpoint::TrimHorizon, _) => return None,
        (Verdict::AfterParents(_), ..) => format!(
            "{shard}: a parent is not finished, so it starts from its first record and not from \
             its checkpoint, {checkpoint}"
        ),
        (_, _, Some(pending)) => format!(
            "{shard}: the pending checkpoint {pending} was never committed, so the records up to it \
             come again"
        ),
        (_, Checkpoint::Latest, _) => format!(
            "{shard}: KCL never checkpointed it, so it starts now, and records that came since KCL \
             stopped are passed"
        ),
        _ => return None,
    })
}

fn words(verdict: &Verdict) -> String {
    let (ShardPosition { at, time }, note) = match verdict {
        Verdict::At(place) => (place, ""),
        Verdict::Expired(Some(place)) => (place, "; its checkpoint has expired"),
        Verdict::Expired(None) => return "nowhere: it has expired unfinished".into(),
        Verdict::AfterParents(_) => return "at its start, after its parents".into(),
    };
    let time = text::time(*time);
    match at {
        At::Start => format!("at its start{note}"),
        At::Time => format!("at {time}"),
        At::Record(Mark { done: Some(0), .. }) => format!("at its oldest record, of {time}{note}"),
        At::Record(Mark { done: Some(done), .. }) => {
            format!("at sub-sequence {done} of the aggregate of {time}")
        }
        At::Record(_) => format!("after the record of {time}"),
        At::End => "nowhere: it is finished".into(),
    }
}
