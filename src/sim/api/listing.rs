//! `ListShards`, with its filters and pages.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::input::{Input, ShardFilter};
use super::token;
use crate::sim::clock::{self, Millis};
use crate::sim::error::{Result, SimError, no_stream};
use crate::sim::model::{Listed, Stream, shard_id};
use crate::sim::service::Service;

const MAX_PAGE: usize = 1000;

#[derive(Serialize, Deserialize)]
struct Query {
    stream: String,
    incarnation: u32,
    filter: Option<ShardFilter>,
    after: Option<String>,
}

pub(super) fn list_shards(service: &Service, input: &Input) -> Result<Value> {
    let mut query = query(service, input)?;
    let stream = service.stream(&query.stream)?;
    if stream.incarnation != query.incarnation {
        return Err(no_stream(&stream.name));
    }
    let listing = stream.listing();
    let matching = after(filtered(&listing, query.filter.as_ref())?, query.after.as_deref());
    let size = input.count(service.options.page_size.min(MAX_PAGE))?;
    let (page, more) = token::page(matching, size);

    let mut reply = json!({ "Shards": to_json(&stream, &page) });
    if more {
        query.after = page.last().map(|shard| shard.outline.id());
        reply["NextToken"] = token::seal(service, &query).into();
    }
    Ok(reply)
}

fn query(service: &Service, input: &Input) -> Result<Query> {
    let Some(next_token) = &input.next_token else {
        let stream = input.stream(service)?;
        return Ok(Query {
            stream: stream.name.clone(),
            incarnation: stream.incarnation,
            filter: input.shard_filter.clone(),
            after: input.exclusive_start_shard_id.clone(),
        });
    };
    let others = [
        ("StreamName", input.stream_name.is_some()),
        ("StreamARN", input.stream_arn.is_some()),
        ("StreamCreationTimestamp", input.stream_creation_timestamp.is_some()),
        ("ExclusiveStartShardId", input.exclusive_start_shard_id.is_some()),
        ("ShardFilter", input.shard_filter.is_some()),
    ];
    if let Some((name, _)) = others.iter().find(|(_, given)| *given) {
        return Err(SimError::invalid(format!(
            "NextToken and {name} cannot be provided together."
        )));
    }
    token::open_page(service, next_token)
}

fn filtered<'a>(listing: &'a [Listed], filter: Option<&ShardFilter>) -> Result<Vec<&'a Listed>> {
    let Some(filter) = filter else { return Ok(listing.iter().collect()) };
    let time = filter.timestamp.map(clock::from_seconds);
    Ok(match (filter.r#type.as_str(), filter.shard_id.as_deref(), time) {
        ("FROM_TRIM_HORIZON", None, None) => open_from(listing, 0),
        ("AT_TRIM_HORIZON", None, None) => open_at(listing, 0),
        ("AT_LATEST", None, None) => open_from(listing, Millis::MAX),
        ("FROM_TIMESTAMP", None, Some(time)) => open_from(listing, time),
        ("AT_TIMESTAMP", None, Some(time)) => open_at(listing, time),
        ("AFTER_SHARD_ID", Some(id), None) => after(listing, Some(id)).collect(),
        (kind, ..) => {
            return Err(SimError::invalid(format!(
                "ShardFilter {kind} is unknown, or has the wrong ShardId and Timestamp members."
            )));
        }
    })
}

fn open_from(listing: &[Listed], time: Millis) -> Vec<&Listed> {
    listing.iter().filter(|shard| shard.closure.is_none_or(|closure| closure.at >= time)).collect()
}

/// Goes by lineage, not opening times: several generations can share one millisecond, and a time
/// before the trim horizon must mean the horizon.
fn open_at(listing: &[Listed], time: Millis) -> Vec<&Listed> {
    let mut shards = open_from(listing, time);
    let present: HashSet<_> = shards.iter().map(|shard| shard.outline.index).collect();
    shards.retain(|shard| !shard.outline.parents.iter().any(|parent| present.contains(parent)));
    shards
}

pub(super) fn after<'a>(
    shards: impl IntoIterator<Item = &'a Listed>,
    id: Option<&str>,
) -> impl Iterator<Item = &'a Listed> {
    shards.into_iter().skip_while(move |shard| Some(shard.outline.id().as_str()) <= id)
}

pub(super) fn to_json(stream: &Stream, shards: &[&Listed]) -> Value {
    let one = |Listed { outline, closure }: &Listed| {
        let number = |serial| stream.numbering.format(outline.index, serial);
        let mut shard = json!({
            "ShardId": outline.id(),
            "HashKeyRange": outline.hash_range_json(),
            "SequenceNumberRange": { "StartingSequenceNumber": number(outline.first_serial) },
        });
        if let Some(closure) = closure {
            shard["SequenceNumberRange"]["EndingSequenceNumber"] = number(closure.serial).into();
        }
        for (member, parent) in
            ["ParentShardId", "AdjacentParentShardId"].iter().zip(&outline.parents)
        {
            shard[member] = shard_id(*parent).into();
        }
        shard
    };
    shards.iter().copied().map(one).collect()
}
