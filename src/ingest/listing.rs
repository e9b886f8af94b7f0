//! The log's shards, held against a listing of the stream's.

use std::collections::BTreeMap;

use fanlog_storage::{Log, Shard, ShardId, State, Timestamp};

use crate::aws::CallError;
use crate::kinesis::{Api, Listed};
use crate::lineage::{Lineage, lacks_an_end, with_ancestors};

pub(super) type Listing = BTreeMap<ShardId, Listed>;

/// The shards that have not ended and whose known ancestors have.
pub(super) fn readable(state: &State) -> Vec<ShardId> {
    let shards = state.shards.iter();
    let readable = shards.filter(|(_, shard)| !shard.ended && !lacks_an_end(state, &shard.parents));
    readable.map(|(id, _)| id.clone()).collect()
}

/// A shard that has ended while the log knows no children for all of its keys.
pub(super) fn childless(state: &State) -> Option<ShardId> {
    let lineage = Lineage::of(state);
    let is_covered = |id: &ShardId, shard: &Shard| {
        // A fleet can bring back a shard that had left Kinesis before its children were listed.
        let later = || state.shards.range(id.clone()..).skip(1).map(|(_, it)| &it.hash_range);
        let covers = |key| match lineage.children(id) {
            [] => !state.has_whole_stream() && later().any(|it| it.contains(key)),
            children => children.iter().any(|it| state.shards[*it].hash_range.contains(key)),
        };
        covers(shard.hash_range.low) && covers(shard.hash_range.high)
    };
    let mut ended = state.shards.iter().filter(|(_, shard)| shard.ended);
    ended.find(|(id, shard)| !is_covered(id, shard)).map(|(id, _)| id.clone())
}

/// Whether Kinesis has dropped a shard. Being absent is not enough, because a stale listing lacks
/// new shards too; but then it shows their ancestors, which always expire first.
pub(crate) fn has_expired(state: &State, listing: &Listing, id: &ShardId) -> bool {
    let Some(shard) = state.shards.get(id).filter(|_| !listing.contains_key(id)) else {
        return false;
    };
    let shares_keys = |listed: &Listed| listed.hash_range.overlaps(&shard.hash_range);
    let ancestors = with_ancestors(state, &shard.parents);
    !ancestors.into_iter().filter_map(|it| listing.get(it)).any(shares_keys)
        && listing.values().any(shares_keys)
}

/// Whether a new listing confirms that a shard which a call did not find has left Kinesis.
pub(crate) async fn has_left(api: &Api, log: &Log, id: &ShardId) -> Result<bool, CallError> {
    let listing: Listing =
        api.list_shards().await?.into_iter().map(|it| (it.id.clone(), it)).collect();
    Ok(log.state(|state| match state.shards.contains_key(id) {
        true => has_expired(state, &listing, id),
        false => !listing.contains_key(id),
    }))
}

/// The listed shards that the log lacks, or whose lineage a repair has had to guess, parents
/// before children.
pub(super) fn missing<'a>(state: &State, listing: &'a Listing) -> Vec<&'a Listed> {
    let mut waiting: BTreeMap<_, _> = listing
        .iter()
        .filter(|(id, _)| state.shards.get(*id).is_none_or(|it| it.lineage_lost))
        .collect();
    let mut ordered = Vec::new();
    while let Some((_, &first)) = waiting.first_key_value() {
        let is_free = |shard: &&Listed| !shard.parents.iter().any(|it| waiting.contains_key(it));
        let mut free: Vec<_> = waiting.values().copied().filter(is_free).collect();
        if free.is_empty() {
            // Only a broken server lists a cycle; `new_shard` cuts it here.
            free.push(first);
        }
        for shard in &free {
            waiting.remove(&shard.id);
        }
        ordered.append(&mut free);
    }
    ordered
}

/// What the log keeps of a shard that it learns of at `now`.
pub(super) fn new_shard(state: &State, listing: &Listing, shard: &Listed, now: Timestamp) -> Shard {
    let is_known = |id: &ShardId| state.shards.contains_key(id);
    let mut parents: Vec<_> = shard.parents.iter().filter(|id| is_known(id)).cloned().collect();
    // Whole generations can come and expire while we are down. What the log has of the same keys
    // from before them must still be read first.
    if parents.len() < shard.parents.len() || parents.is_empty() {
        let earlier = state.shards.iter().filter(|(id, known)| {
            known.hash_range.overlaps(&shard.hash_range)
                && !shard.parents.contains(id)
                && has_expired(state, listing, id)
        });
        parents.extend(earlier.map(|(id, _)| id.clone()));
    }
    // How far a child's parents are read may yet turn out to be long before their present time, so
    // it claims no more than is certain, and `whole_until` goes by them.
    let times = parents.iter().filter_map(|id| state.shards.get(id)).map(|it| it.progress.time);
    let unstarted = times.max().map_or(now, |time| time.min(state.stream.created));
    let time = state.stream.start.map_or(unstarted, |start| start.max(state.stream.created));
    Shard::new(parents, shard.hash_range, time)
}
