//! Going back to KCL: a cursor's positions, as the leases from which KCL goes on exactly there.
//!
//! 1. Every shard that Kinesis lists gets a lease, so KCL's initial position counts for nothing.
//! 2. A checkpoint names the last record that is done with, and its last inner record. A position
//!    that is a time, or at a record, is turned into the record before it.
//! 3. No lease has an owner.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use aws_sdk_dynamodb::types::AttributeValue::{N, S, Ss};
use fanlog_storage::{Mark, ShardId, Timestamp};
use futures_util::{StreamExt, TryStreamExt, stream};

use super::leases::{Checkpoint, KEY, Leases};
use super::record::{self, Wanted, with_retry};
use super::{MEMORY, SHARDS_AT_ONCE, Table};
use crate::budget::Pool;
use crate::fleet::client::Item;
use crate::kinesis::{Api, Description, Listed};
use crate::position::place::{At, ShardPosition};
use crate::{Position, Result};

#[derive(Debug)]
pub(crate) struct Handback {
    listing: Vec<Listed>,
    checkpoints: BTreeMap<ShardId, Checkpoint>,
    /// The shards in which Kinesis may have dropped records that the cursor has not read.
    pub expired: Vec<ShardId>,
}

impl Handback {
    /// `start` is the time from which the cursor's log reads the stream.
    pub async fn plan(
        api: Api,
        stream: &Description,
        positions: &[Position],
        start: Option<Timestamp>,
    ) -> Result<Self> {
        let (api, memory) = (Arc::new(api), Pool::new(MEMORY));
        let mut listing = with_retry(&api, async || api.list_shards().await).await?;
        listing.sort_by(|one, other| one.id.cmp(&other.id));
        let places: BTreeMap<_, _> = positions.iter().map(Position::parts).collect();
        let horizon = stream.now - stream.retention;
        let unfinished = places.iter().filter(|(_, place)| place.at != At::End);
        let expired = unfinished.filter(|(id, place)| {
            place.time.max(stream.created) < horizon || !listing.iter().any(|it| it.id == ***id)
        });
        let expired = expired.map(|(&id, _)| id.clone()).collect();

        let checkpoint = async |shard: &Listed| {
            let place = places.get(&shard.id).copied();
            let checkpoint = checkpoint(&api, &memory, &shard.id, place, start).await?;
            Result::<_>::Ok((shard.id.clone(), checkpoint))
        };
        let found = stream::iter(&listing).map(checkpoint).buffered(SHARDS_AT_ONCE);
        let checkpoints = found.try_collect().await?;
        Ok(Self { listing, checkpoints, expired })
    }

    /// Each shard and its checkpoint, as KCL spells it.
    pub fn shards(&self) -> impl Iterator<Item = [String; 2]> {
        self.checkpoints.iter().map(|(id, checkpoint)| [id.to_string(), checkpoint.to_string()])
    }

    /// Replaces the stream's leases, which were `old`.
    pub async fn write(&self, table: &Table, old: &Leases) -> Result<()> {
        table.ensure().await?;
        // An application that reads several streams has the stream in front of each key.
        let prefix = old.values().find_map(|lease| Some(lease.key.rsplit_once(':')?.0));
        let writes = stream::iter(&self.listing).map(|shard| {
            let counter = old.get(&shard.id).and_then(|lease| lease.counter);
            table.put(self.row(shard, prefix, counter.map_or(0, |it| it + 1)), counter)
        });
        writes.buffered(SHARDS_AT_ONCE).try_collect::<()>().await?;
        // A child would wait for the lease of a parent that has expired.
        for (_, lease) in old.iter().filter(|(id, _)| !self.checkpoints.contains_key(*id)) {
            table.delete(&lease.key).await?;
        }
        Ok(())
    }

    fn row(&self, shard: &Listed, prefix: Option<&str>, counter: u64) -> Item {
        let checkpoint = self.checkpoints.get(&shard.id).unwrap_or(&Checkpoint::TrimHorizon);
        let (number, sub) = match checkpoint {
            Checkpoint::After(number, sub) => (number.to_string(), *sub),
            word => (word.to_string(), 0),
        };
        let id = shard.id.to_string();
        let mut row = vec![
            (KEY, S(prefix.map_or(id.clone(), |prefix| format!("{prefix}:{id}")))),
            ("checkpoint", S(number)),
            ("checkpointSubSequenceNumber", N(sub.to_string())),
            ("leaseCounter", N(counter.to_string())),
            ("ownerSwitchesSinceCheckpoint", N("0".into())),
            ("startingHashKey", S(shard.hash_range.low.to_string())),
            ("endingHashKey", S(shard.hash_range.high.to_string())),
        ];
        if let Some(prefix) = prefix {
            row.extend([("streamName", S(prefix.into())), ("shardId", S(id))]);
        }
        let children = self.listing.iter().filter(|it| it.parents.contains(&shard.id));
        let children = children.filter(|_| *checkpoint == Checkpoint::ShardEnd).map(|it| &it.id);
        let kin: [(_, BTreeSet<_>); 2] = [
            ("parentShardId", shard.parents.iter().collect()),
            ("childShardIds", children.collect()),
        ];
        // DynamoDB has no empty sets.
        let kin = kin.into_iter().filter(|(_, ids)| !ids.is_empty());
        row.extend(
            kin.map(|(name, ids)| (name, Ss(ids.iter().map(ToString::to_string).collect()))),
        );
        row.into_iter().map(|(name, value)| (name.into(), value)).collect()
    }
}

/// A shard without a place is one that the cursor has not come to.
async fn checkpoint(
    api: &Arc<Api>,
    memory: &Pool,
    shard: &ShardId,
    place: Option<&ShardPosition>,
    start: Option<Timestamp>,
) -> Result<Checkpoint> {
    let wanted = match (place.map(|place| (&place.at, place.time)), start) {
        (Some((At::End, _)), _) => return Ok(Checkpoint::ShardEnd),
        (Some((At::Record(Mark { sequence, done: Some(0) }), time)), _) => {
            Wanted::From(sequence.clone(), time)
        }
        (Some((At::Record(Mark { sequence, done }), time)), _) => {
            let Some(last) = record::last_inner(api, memory, shard, sequence).await? else {
                return Ok(Checkpoint::TrimHorizon);
            };
            match done.map_or(last, |done| done - 1) {
                // It is among a record's log events, which KCL cannot tell apart.
                1.. if last == 0 => Wanted::From(sequence.clone(), time),
                inner => return Ok(Checkpoint::After(sequence.clone(), inner)),
            }
        }
        (Some((At::Time, time)), _) | (_, Some(time)) => Wanted::Since(time),
        (Some((At::Start, _)) | None, None) => return Ok(Checkpoint::TrimHorizon),
    };
    let before = record::last_before(api, memory, shard, &wanted).await?;
    Ok(before.map_or(Checkpoint::TrimHorizon, |(number, sub)| Checkpoint::After(number, sub)))
}
