//! Describing the stream, and listing its shards. The log does not know when a shard opened or
//! closed, so listings are Kinesis's own, kept for a moment and paged here.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use aws_sdk_kinesis::types::{
    HashKeyRange, SequenceNumberRange, Shard, ShardFilter, ShardFilterType,
};
use fanlog_storage::{HashRange, SequenceNumber, ShardId, State, Timestamp};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::fault::Fault;
use super::position::{identity, time_of};
use super::reply;
use super::request::Request;
use super::start_shards::{Family, reaching_back};
use crate::aws::Cause;
use crate::ingest::listing::has_expired;
use crate::kinesis::{Api, Listed, Spacing};
use crate::lineage::Lineage;
use crate::position::place::above_all;
use crate::reader::Source;

const KEPT: Duration = Duration::from_secs(2);
/// How long a client waits for Kinesis's answer, when fanlog could give one of its own.
const PATIENCE: Duration = Duration::from_secs(5);
const MAX_KEPT: usize = 16;
const DEFAULT_FILTER: &str = "FROM_TRIM_HORIZON";

/// A filter's type, and its time in milliseconds or 0.
type Filter = (String, u64);
type Listing = Arc<[Shard]>;

pub(super) struct Listings {
    source: Arc<Source>,
    api: Arc<Api>,
    /// Each time in a filter makes another listing, which no cache can answer.
    calls: Spacing,
    cached: parking_lot::Mutex<HashMap<Filter, (Listing, Instant)>>,
}

/// Leaves out the fields that are null, as Kinesis does.
fn present(mut object: Value) -> Value {
    object.as_object_mut().into_iter().for_each(|it| it.retain(|_, value| !value.is_null()));
    object
}

fn hash_range(shard: &Shard) -> Value {
    let range = shard.hash_key_range();
    json!({ "StartingHashKey": range.map(|it| it.starting_hash_key()), "EndingHashKey": range.map(|it| it.ending_hash_key()) })
}

fn describe(shard: &Shard) -> Value {
    let numbers = shard.sequence_number_range();
    present(json!({
        "ShardId": shard.shard_id(),
        "ParentShardId": shard.parent_shard_id(),
        "AdjacentParentShardId": shard.adjacent_parent_shard_id(),
        "HashKeyRange": hash_range(shard),
        "SequenceNumberRange": present(json!({
            "StartingSequenceNumber": numbers.map(|it| it.starting_sequence_number()),
            "EndingSequenceNumber": numbers.and_then(|it| it.ending_sequence_number()),
        })),
    }))
}

/// A number that none of the shard's records is above, if the shard is closed. A client may stop
/// reading there, so it is the highest number that there is unless the log has the last record.
fn ending(state: &State, id: &ShardId) -> Option<SequenceNumber> {
    let Some(shard) = state.shards.get(id) else { return "0".parse().ok() };
    let is_closed = shard.ended || state.shards.values().any(|it| it.parents.contains(id));
    let last = shard.tip.highest.as_ref().filter(|_| shard.ended && state.has_whole_stream());
    last.cloned().or(above_all().ok()).filter(|_| is_closed)
}

/// A shard as the log knows it. One that the log has forgotten is closed, and has no records.
fn from_log(state: &State, id: &ShardId, keys: HashRange) -> Option<Shard> {
    let known = state.shards.get(id);
    let first = known.and_then(|it| it.first.as_ref());
    let numbers = SequenceNumberRange::builder()
        .starting_sequence_number(first.map_or("0", SequenceNumber::as_str))
        .set_ending_sequence_number(ending(state, id).map(|it| it.to_string()));
    let keys = HashKeyRange::builder()
        .starting_hash_key(keys.low.to_string())
        .ending_hash_key(keys.high.to_string());
    let parent = |index: usize| known?.parents.get(index).map(ToString::to_string);
    Shard::builder()
        .shard_id(id.as_str())
        .set_parent_shard_id(parent(0))
        .set_adjacent_parent_shard_id(parent(1))
        .hash_key_range(keys.build().ok()?)
        .sequence_number_range(numbers.build().ok()?)
        .build()
        .ok()
}

/// What stands in for Kinesis's listing of this kind, if Kinesis has given none since the start.
fn all_from_log(state: &State, kind: &str) -> Listing {
    let shards = state.shards.iter().filter_map(|(id, it)| from_log(state, id, it.hash_range));
    let is_open = |shard: &Shard| {
        shard.sequence_number_range().is_some_and(|it| it.ending_sequence_number().is_none())
    };
    shards.filter(|shard| !kind.starts_with("AT_") || is_open(shard)).collect()
}

fn find<'a>(listing: &'a [Shard], id: &ShardId) -> Option<&'a Shard> {
    listing.get(listing.binary_search_by_key(&id.as_str(), Shard::shard_id).ok()?)
}

/// Up to `limit` shards after that id, and the last of them if more follow.
fn page<'a>(listing: &'a [Shard], after: &str, limit: usize) -> (Value, Option<&'a str>) {
    let rest = &listing[listing.partition_point(|it| it.shard_id() <= after)..];
    let last = (rest.len() > limit).then(|| rest[limit - 1].shard_id());
    (rest.iter().take(limit).map(describe).collect(), last)
}

/// A stream as `ListStreams` has it.
pub(super) fn summary(source: &Source) -> Value {
    let (stream, mode) = (&source.stream, source.api.as_ref().and_then(|api| api.details().mode));
    json!({
        "StreamName": stream.name(),
        "StreamARN": stream.arn,
        "StreamStatus": "ACTIVE",
        "StreamCreationTimestamp": reply::time(stream.created),
        "StreamModeDetails": { "StreamMode": mode.as_deref().unwrap_or("PROVISIONED") },
    })
}

impl Listings {
    pub fn new(source: Arc<Source>, api: Arc<Api>) -> Self {
        let calls = Spacing::new(Duration::from_millis(100));
        Self { source, api, cached: Default::default(), calls }
    }

    /// In the order of their ids. While Kinesis does not answer, it is the last that it gave, if any.
    async fn in_kinesis(&self, filter: Filter) -> Result<Option<Listing>, Fault> {
        let last = match self.cached.lock().get_mut(&filter) {
            Some((listing, at)) if at.elapsed() < KEPT => return Ok(Some(listing.clone())),
            // Mark the cached listing as fresh, so that concurrent requests use it while this one calls
            // ListShards.
            Some((listing, at)) => {
                *at = Instant::now();
                Some(listing.clone())
            }
            None => None,
        };
        let time = filter
            .0
            .ends_with("TIMESTAMP")
            .then(|| SystemTime::from(Timestamp::from(filter.1)).into());
        let asked = ShardFilter::builder()
            .r#type(filter.0.as_str().into())
            .set_timestamp(time)
            .build()
            .ok();
        self.calls.wait().await;
        let asking = self.api.shards(asked.filter(|_| filter.0 != DEFAULT_FILTER));
        let mut shards = match timeout(PATIENCE, asking).await {
            Ok(Ok(shards)) => shards,
            Ok(Err(failure)) if failure.cause == Cause::Invalid => {
                return Err(Fault::invalid(failure));
            }
            Ok(Err(_)) | Err(_) => return Ok(last),
        };
        shards.sort_by(|one, other| one.shard_id().cmp(other.shard_id()));
        let (listing, mut kept) = (Listing::from(shards), self.cached.lock());
        if kept.len() >= MAX_KEPT {
            kept.retain(|(_, time), _| *time == 0);
        }
        kept.insert(filter, (listing.clone(), Instant::now()));
        Ok(Some(listing))
    }

    /// Whether Kinesis has lately listed the shard.
    pub async fn has(&self, shard: &ShardId) -> bool {
        let all = self.in_kinesis((DEFAULT_FILTER.into(), 0)).await.ok().flatten();
        all.is_some_and(|all| find(&all, shard).is_some())
    }

    /// Kinesis's, with the closed shards that have expired there and that the log still holds.
    async fn listing(&self, filter: Filter) -> Result<Listing, Fault> {
        let (listed, (kind, since)) = (self.in_kinesis(filter.clone()).await?, filter);
        let all = match &listed {
            Some(listed) if kind == "AT_LATEST" => return Ok(listed.clone()),
            Some(_) => self.in_kinesis((DEFAULT_FILTER.into(), 0)).await?,
            None => None,
        };
        let state = self.source.log.outline();
        if listed.is_none() && state.shards.is_empty() {
            return Err(Fault::unavailable("fanlog is waiting for Kinesis to list the shards"));
        }
        let listed = listed.unwrap_or_else(|| all_from_log(&state, &kind));
        if kind == "AT_LATEST" {
            return Ok(listed);
        }
        let all = all.unwrap_or_default();
        let of_kinesis = all.iter().chain(&*listed).filter_map(Listed::new);
        let of_kinesis = BTreeMap::from_iter(of_kinesis.map(|it| (it.id.clone(), it)));
        // A listing that was kept also lacks the shards that have come since.
        let is_expired = |id: &ShardId| has_expired(&state, &of_kinesis, id);
        // What one worker's log has beyond Kinesis, the others could not serve.
        let is_beyond_kinesis = |id: &ShardId, it: &fanlog_storage::Shard| {
            let has_wanted = it.ended && it.has_records() && it.tip.latest >= since.into();
            state.has_whole_stream() && has_wanted && is_expired(id)
        };
        // If Kinesis cannot say which shards it has, it may have records of any that the log lacks.
        let is_held = |id, it| all.is_empty() || is_beyond_kinesis(id, it);
        let held = state.shards.iter().filter(|(id, it)| is_held(id, it)).map(|(id, _)| id);
        let mut shards = if kind.starts_with("AT_") {
            // These filters give the shards to start with, and children follow from their ends.
            let relatives = |it: &Listed| (it.id.clone(), (it.parents.clone(), it.hash_range));
            let mut family = Family::from_iter(of_kinesis.values().map(relatives));
            family.extend(
                state
                    .shards
                    .iter()
                    .map(|(id, it)| (id.clone(), (it.parents.clone(), it.hash_range))),
            );
            let ids = listed.iter().filter_map(|shard| shard.shard_id().parse().ok());
            let first = reaching_back(&family, ids.collect(), held.cloned().collect());
            Vec::from_iter(first.iter().filter_map(|(id, keys)| {
                find(&listed, id)
                    .or_else(|| find(&all, id))
                    .cloned()
                    .or_else(|| from_log(&state, id, *keys))
            }))
        } else {
            let family: BTreeSet<_> = Lineage::of(&state).with_descendants(held);
            let gone = family.into_iter().filter(|id| is_expired(id));
            let gone = gone.filter_map(|id| from_log(&state, id, state.shards.get(id)?.hash_range));
            listed.iter().cloned().chain(gone).collect()
        };
        shards.sort_by(|one, other| one.shard_id().cmp(other.shard_id()));
        Ok(shards.into())
    }

    async fn all_shards(&self) -> Result<Listing, Fault> {
        self.listing((DEFAULT_FILTER.into(), 0)).await
    }

    pub(super) async fn list_shards(&self, request: &Request) -> Result<Value, Fault> {
        let stream = identity(&self.source.stream);
        let (filter, after) = match (&request.next_token, &request.shard_filter) {
            (Some(token), _) => match token.splitn(5, '/').collect::<Vec<_>>()[..] {
                ["fanlog", of, kind, time, after]
                    if of == stream
                        && let Ok(time) = time.parse::<u64>() =>
                {
                    ((kind.into(), time.min(1 << 46)), Some(after))
                }
                _ => {
                    return Err(Fault::new(
                        "ExpiredNextTokenException",
                        "fanlog did not give this token",
                    ));
                }
            },
            (None, Some(filter)) if filter.r#type.ends_with("TIMESTAMP") => {
                ((filter.r#type.clone(), time_of(filter.timestamp)?.as_millis()), None)
            }
            (None, Some(filter)) if filter.r#type == "AFTER_SHARD_ID" => {
                let after = filter
                    .shard_id
                    .as_deref()
                    .ok_or_else(|| Fault::invalid("ShardId is missing"))?;
                ((DEFAULT_FILTER.into(), 0), Some(after))
            }
            (None, filter) => {
                ((filter.as_ref().map_or(DEFAULT_FILTER, |it| &it.r#type).into(), 0), None)
            }
        };
        let (kind, time): &Filter = &filter;
        if !ShardFilterType::values().contains(&kind.as_str()) {
            return Err(Fault::invalid("the type of the filter is not one of Kinesis's"));
        }
        let after = after.max(request.exclusive_start_shard_id.as_deref()).unwrap_or_default();
        let limit = request.limit(1000).map_err(Fault::invalid)?;
        let listing = self.listing(filter.clone()).await?;
        let (shards, last) = page(&listing, after, limit);
        Ok(present(
            json!({ "Shards": shards, "NextToken": last.map(|it| format!("fanlog/{stream}/{kind}/{time}/{it}")) }),
        ))
    }

    fn description(&self) -> Value {
        let retention = self.source.log.state(|state| state.retention);
        let mut description = summary(&self.source);
        description["RetentionPeriodHours"] = (retention.as_secs() / 3600).into();
        description["EnhancedMonitoring"] = json!([{ "ShardLevelMetrics": [] }]);
        description["EncryptionType"] = "NONE".into();
        description
    }

    pub(super) async fn summarise(&self, consumers: usize) -> Value {
        // Another fanlog drops records on the word of the strategy, so that must be fresh.
        let _ = timeout(PATIENCE, self.api.describe_lately()).await;
        let (mut summary, details) = (self.description(), self.api.details());
        summary["StreamId"] = details.id.into();
        summary["RecordDistributionStrategy"] = details.strategy.into();
        let open = self.source.log.state(|state| {
            let parents: std::collections::HashSet<_> =
                state.shards.values().flat_map(|it| &it.parents).collect();
            state.shards.iter().filter(|(id, it)| !it.ended && !parents.contains(id)).count()
        });
        (summary["OpenShardCount"], summary["ConsumerCount"]) = (open.into(), consumers.into());
        json!({ "StreamDescriptionSummary": present(summary) })
    }

    pub(super) async fn describe(&self, request: &Request) -> Result<Value, Fault> {
        let (listing, limit) =
            (self.all_shards().await?, request.limit(100).map_err(Fault::invalid)?);
        let (shards, last) =
            page(&listing, request.exclusive_start_shard_id.as_deref().unwrap_or_default(), limit);
        let mut description = self.description();
        (description["Shards"], description["HasMoreShards"]) = (shards, last.is_some().into());
        Ok(json!({ "StreamDescription": description }))
    }

    /// A closed shard's children. KCL refuses an end without any.
    pub(super) async fn children(&self, parent: &ShardId) -> Result<Vec<Value>, Fault> {
        // A log that has the shard's end has had them all with it.
        let mut children = self.source.log.state(|state| {
            let has_end = state.shards.get(parent).is_some_and(|it| it.ended);
            let children = state.shards.iter().filter(|(_, it)| has_end && it.parents.contains(parent));
            Vec::from_iter(children.map(|(id, it)| {
                let (low, high) = (it.hash_range.low.to_string(), it.hash_range.high.to_string());
                json!({ "ShardId": id, "ParentShards": it.parents, "HashKeyRange": { "StartingHashKey": low, "EndingHashKey": high } })
            }))
        });
        if children.is_empty() {
            for shard in self.all_shards().await?.iter() {
                let parents = Vec::from_iter(
                    [shard.parent_shard_id(), shard.adjacent_parent_shard_id()]
                        .into_iter()
                        .flatten(),
                );
                if parents.contains(&parent.as_str()) {
                    children.push(json!({ "ShardId": shard.shard_id(), "ParentShards": parents, "HashKeyRange": hash_range(shard) }));
                }
            }
        }
        let unlisted = || {
            Fault::unavailable(format_args!(
                "{parent} has ended, and its children are not listed yet"
            ))
        };
        Some(children).filter(|it| !it.is_empty()).ok_or_else(unlisted)
    }
}
