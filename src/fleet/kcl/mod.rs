//! Taking over from KCL: the checkpoints in its lease table, as a cursor's positions.
//!
//! 1. The table is only read.
//! 2. The cursor gets what KCL would have delivered at its next start.
//! 3. Where that can miss records, a warning says so.

mod judge;
mod record;
mod table;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use fanlog_storage::{Mark, ShardId, Stream, Timestamp};
use futures_util::{StreamExt, TryStreamExt};
use judge::{Judge, Verdict};
use serde::Serialize;
use table::{Checkpoint, Leases};

use super::client::Dynamo;
use crate::cursor::place::{At, Place};
use crate::kinesis::schedule::Timing;
use crate::kinesis::{Api, AwsSettings, Cause, StreamRef};
use crate::{Error, ErrorKind, Position, Result, text};

/// By default KCL renews a lease every 3.3 s.
pub(crate) const WATCH: Duration = Duration::from_secs(5);
/// Arrival times are approximate, and the oldest records are always about to expire.
const MARGIN: Duration = Duration::from_secs(60);
const SHARDS_AT_ONCE: usize = 16;

#[derive(Debug)]
pub(crate) struct Request<'a> {
    pub table: &'a str,
    pub stream: StreamRef,
    pub aws: AwsSettings,
    /// The endpoint in `aws` is Kinesis's.
    pub dynamo_url: Option<String>,
    /// What `AT_TIMESTAMP` stands for.
    pub at_timestamp: Option<Timestamp>,
    /// How long to look for renewals.
    pub watch: Duration,
}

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

pub(crate) async fn read(request: Request<'_>) -> Result<Migration> {
    let Request { table, stream, aws, dynamo_url, at_timestamp, watch } = request;
    let api = Arc::new(Api::new(stream, aws.clone(), Timing::default()).await?);
    let description = api.describe().await?;
    let (arn, created, now) = (description.arn.clone(), description.created, description.now);
    let stream = Stream { arn, created, consumer_name: String::new(), start: None };

    let region = stream.arn.split(':').nth(3);
    let aws = AwsSettings { endpoint_url: dynamo_url, ..aws };
    let dynamo = Dynamo::new(aws, region, api.timing.call_timeout()).await?;
    let scan = async || match record::patiently(&api, async || dynamo.scan(table, |key| key).await)
        .await
    {
        Err(failure) if failure.cause == Cause::NotFound => {
            let (table, region) = (text::printable(table), region.unwrap_or_default());
            let remedy = "KCL names it after the application, unless told otherwise";
            let message = format_args!("table {table} does not exist in {region}; {remedy}");
            Err(Error::new(ErrorKind::NotFound, message))
        }
        rows => table::leases(table, &rows?, &stream),
    };
    let (mut leases, mut migration) = (scan().await?, Migration::default());
    if leases.values().any(|lease| lease.owner.is_some()) {
        tokio::time::sleep(watch).await;
        let before = std::mem::replace(&mut leases, scan().await?);
        migration.warnings.extend(renewals(&before, &leases));
    }
    let listing = record::patiently(&api, async || api.list_shards().await).await?;
    let judge = Judge::new(api, description, &leases, &listing, at_timestamp);

    let shards: BTreeSet<_> = listing.iter().map(|it| &it.id).chain(leases.keys()).collect();
    let verdicts = futures_util::stream::iter(&shards).map(|shard| judge.verdict(shard));
    let verdicts: Vec<_> = verdicts.buffered(SHARDS_AT_ONCE).try_collect().await?;
    let mut earliest = now;
    for (shard, verdict) in shards.into_iter().zip(verdicts) {
        let lease = leases.get(shard);
        migration.warnings.extend(lease.and_then(|lease| caution(shard, lease, &verdict)));
        migration.has_expired |= matches!(verdict, Verdict::Expired(_));
        let resumes = words(&verdict);
        if let Verdict::At(place) | Verdict::Expired(Some(place)) = verdict {
            if place.at != At::End {
                earliest = earliest.min(place.time);
            }
            migration.positions.push(Position::new(&stream, shard, place));
        }
        let checkpoint = lease.map(|lease| lease.checkpoint.to_string());
        migration.shards.push(Resumption { shard_id: shard.clone(), checkpoint, resumes });
    }
    let start = earliest - MARGIN;
    migration.earliest = (start > judge.horizon() + MARGIN).then(|| start.into());
    Ok(migration)
}

fn renewals(before: &Leases, after: &Leases) -> Option<String> {
    let is_renewed = |(shard, lease): &(&ShardId, &table::Lease)| {
        before.get(*shard).is_none_or(|before| before.counter != lease.counter)
    };
    let renewed = after.iter().filter(is_renewed);
    let owners: BTreeSet<_> =
        renewed.map(|it| it.1.owner.as_deref().unwrap_or("a worker")).collect();
    let first = owners.first()?;
    let others =
        if owners.len() > 1 { format!(" and {} more", owners.len() - 1) } else { String::new() };
    Some(format!(
        "KCL is still running: leases are being renewed by {first}{others}. Stop it first, or what \
         it handles from now on is delivered here too"
    ))
}

fn caution(shard: &ShardId, lease: &table::Lease, verdict: &Verdict) -> Option<String> {
    let checkpoint = &lease.checkpoint;
    Some(match (verdict, checkpoint, &lease.pending) {
        (Verdict::Expired(_), ..) => format!(
            "{shard}: Kinesis no longer goes back to its checkpoint, {checkpoint}, so records after \
             it may have expired unread"
        ),
        (Verdict::AfterParents, Checkpoint::TrimHorizon, _) => return None,
        (Verdict::AfterParents, ..) => format!(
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
    let (Place { at, time }, note) = match verdict {
        Verdict::At(place) => (place, ""),
        Verdict::Expired(Some(place)) => (place, "; its checkpoint has expired"),
        Verdict::Expired(None) => return "nowhere: it has expired unfinished".into(),
        Verdict::AfterParents => return "at its start, after its parents".into(),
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
