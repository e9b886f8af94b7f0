//! `GetShardIterator` and `GetRecords`.

use std::time::Instant;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::input::{Input, required};
use super::token;
use crate::sim::error::{Result, SimError, no_stream};
use crate::sim::model::{Position, shard_id, transfer_time};
use crate::sim::options::TrimmedStart;
use crate::sim::service::Service;

const MAX_RECORDS: usize = 10_000;
const MAX_REPLY: usize = 10 << 20;

#[derive(Serialize, Deserialize)]
struct ShardIterator {
    stream: String,
    incarnation: u32,
    shard: u32,
    /// `None` if it leads nowhere.
    position: Option<Position>,
    /// Replies that have withheld the next records so far.
    withheld: u32,
}

pub(super) fn shard_of(iterator: &str) -> Option<String> {
    token::peek(iterator).map(|(_, iterator): (_, ShardIterator)| shard_id(iterator.shard))
}

pub(super) fn get_iterator(service: &Service, input: &Input) -> Result<Value> {
    let stream = input.stream(service)?;
    let shard = stream.shard(required(input.shard_id.as_deref(), "ShardId")?)?;
    let stays_empty = service.options.trimmed_start == TrimmedStart::EmptyPages;
    let position = match shard.seek(&input.position().check()?) {
        Err(error) if stays_empty && error.message().contains("trimmed") => None,
        position => Some(position?),
    };
    if !shard.quota.lock().iterators.admit(Instant::now(), service.options.polls_per_second) {
        return Err(rate_exceeded(shard.outline.index, &stream.name));
    }
    let iterator = ShardIterator {
        stream: stream.name.clone(),
        incarnation: stream.incarnation,
        shard: shard.outline.index,
        position,
        withheld: 0,
    };
    Ok(json!({ "ShardIterator": token::seal(service, &iterator) }))
}

pub(super) fn get_records(service: &Service, input: &Input) -> Result<Vec<u8>> {
    let options = &service.options;
    let limit = input.count(MAX_RECORDS)?;
    let sealed = required(input.shard_iterator.as_deref(), "ShardIterator")?;
    let mut iterator: ShardIterator = token::open_iterator(service, sealed)?;
    let stream = service.stream(&iterator.stream)?;
    if stream.incarnation != iterator.incarnation {
        return Err(no_stream(&stream.name));
    }
    if input.stream_arn.as_ref().is_some_and(|arn| *arn != stream.arn) {
        return Err(SimError::invalid("The ShardIterator is not from the stream in StreamARN."));
    }
    let shard = stream.shard(&shard_id(iterator.shard))?;

    let mut quota = shard.quota.lock();
    let now = Instant::now();
    if quota.busy_until.is_some_and(|until| now < until)
        || !quota.reads.admit(now, options.polls_per_second)
    {
        return Err(rate_exceeded(iterator.shard, &stream.name));
    }
    let Some(position) = &mut iterator.position else {
        let (next, behind) = (token::seal(service, &iterator), stream.settings.read().retention);
        let reply = json!({"Records": [], "NextShardIterator": next, "MillisBehindLatest": behind});
        return Ok(reply.to_string().into());
    };
    let withhold = iterator.withheld < options.empty_replies;
    let mut batch = shard.read(position, if withhold { 0 } else { limit }, MAX_REPLY);
    quota.busy_until = options.throttle.then(|| now + transfer_time(batch.size));
    drop(quota);
    if !batch.records.is_empty() {
        iterator.withheld = 0;
    } else if withhold && batch.millis_behind > 0 {
        iterator.withheld += 1;
    }

    if options.lag_at_end && batch.end.is_some() {
        batch.millis_behind = 60_000;
    }
    let next = json!(batch.end.is_none().then(|| token::seal(service, &iterator)));
    let mut reply = format!(r#"{{"NextShardIterator":{next},"#).into_bytes();
    reply.reserve(batch.json_len() + 64);
    let hide_children = stream.settings.read().hide_children;
    batch.write_members(hide_children, &mut reply);
    reply.push(b'}');
    Ok(reply)
}

fn rate_exceeded(shard: u32, stream: &str) -> SimError {
    SimError::throughput(format!("Rate exceeded for shard {} in stream {stream}.", shard_id(shard)))
}
