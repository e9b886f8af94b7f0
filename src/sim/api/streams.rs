//! Creating, describing, changing and deleting streams.

use std::cmp::Ordering;

use serde_json::{Value, json};

use super::input::{Input, parse_hash_key, required};
use super::{listing, token};
use crate::sim::error::{Result, SimError};
use crate::sim::model::Stream;
use crate::sim::service::Service;

const HOUR: u64 = 3_600_000;
const ON_DEMAND_SHARDS: usize = 4;
const MAX_PAGE: usize = 100;

pub(super) fn create(service: &Service, input: &Input) -> Result<Value> {
    let name = required(input.stream_name.as_deref(), "StreamName")?;
    let mode = input.stream_mode_details.as_ref().map(|details| details.stream_mode.as_str());
    let (shards, on_demand) = match (mode, input.shard_count) {
        (None | Some("PROVISIONED"), Some(count)) => (count, false),
        (None | Some("ON_DEMAND"), None) => (ON_DEMAND_SHARDS, true),
        _ => return Err(SimError::invalid("Give ShardCount for PROVISIONED, but not ON_DEMAND.")),
    };
    let kib = check_record_size(input.max_record_kib.unwrap_or(service.options.max_record_kib))?;
    let stream = service.create_stream(name, shards)?;
    let mut settings = stream.settings.write();
    settings.on_demand = on_demand;
    settings.max_record_kib = kib;
    Ok(json!({}))
}

pub(super) fn delete(service: &Service, input: &Input) -> Result<Value> {
    let stream = input.stream(service)?;
    if input.enforce_consumer_deletion != Some(true) && !stream.consumers.all().is_empty() {
        return Err(SimError::in_use(format!(
            "Stream {} has consumers; set EnforceConsumerDeletion to delete it.",
            stream.name
        )));
    }
    service.delete_stream(&stream.name).map(|()| json!({}))
}

pub(super) fn list(service: &Service, input: &Input) -> Result<Value> {
    let after: Option<String> = match &input.next_token {
        Some(next_token) => Some(token::open_page(service, next_token)?),
        None => input.exclusive_start_stream_name.clone(),
    };
    let streams = service.streams();
    let rest = streams.iter().filter(|stream| Some(&stream.name) > after.as_ref());
    let (page, more) = token::page(rest, input.count(service.options.page_size.min(MAX_PAGE))?);
    let names: Vec<_> = page.iter().map(|stream| &stream.name).collect();
    let summaries: Vec<_> = page.iter().map(|stream| identity(stream)).collect();
    let mut reply =
        json!({ "StreamNames": names, "StreamSummaries": summaries, "HasMoreStreams": more });
    if more {
        reply["NextToken"] = token::seal(service, &names.last()).into();
    }
    Ok(reply)
}

pub(super) fn describe(service: &Service, input: &Input) -> Result<Value> {
    let stream = input.stream(service)?;
    let shards = stream.listing();
    let rest = listing::after(shards.iter(), input.exclusive_start_shard_id.as_deref());
    let (page, more) = token::page(rest, input.count(service.options.page_size.min(MAX_PAGE))?);
    let mut description = description(&stream);
    description["Shards"] = listing::to_json(&stream, &page);
    description["HasMoreShards"] = more.into();
    Ok(json!({ "StreamDescription": description }))
}

pub(super) fn summarize(service: &Service, input: &Input) -> Result<Value> {
    let stream = input.stream(service)?;
    let mut summary = description(&stream);
    summary["OpenShardCount"] = stream.topology.read().open().len().into();
    summary["ConsumerCount"] = stream.consumers.all().len().into();
    summary["MaxRecordSizeInKiB"] = stream.settings.read().max_record_kib.into();
    Ok(json!({ "StreamDescriptionSummary": summary }))
}

pub(super) fn increase_retention(service: &Service, input: &Input) -> Result<Value> {
    change_retention(service, input, Ordering::Less)
}

pub(super) fn decrease_retention(service: &Service, input: &Input) -> Result<Value> {
    change_retention(service, input, Ordering::Greater)
}

pub(super) fn update_max_record_size(service: &Service, input: &Input) -> Result<Value> {
    let kib = check_record_size(required(input.max_record_kib, "MaxRecordSizeInKiB")?)?;
    input.stream(service)?.settings.write().max_record_kib = kib;
    Ok(json!({}))
}

pub(super) fn split(service: &Service, input: &Input) -> Result<Value> {
    let shard = required(input.shard_to_split.as_deref(), "ShardToSplit")?;
    let at = required(input.new_starting_hash_key.as_deref(), "NewStartingHashKey")?;
    input.stream(service)?.split(shard, Some(parse_hash_key(at)?)).map(|_| json!({}))
}

pub(super) fn merge(service: &Service, input: &Input) -> Result<Value> {
    let shard = required(input.shard_to_merge.as_deref(), "ShardToMerge")?;
    let adjacent = required(input.adjacent_shard_to_merge.as_deref(), "AdjacentShardToMerge")?;
    input.stream(service)?.merge(shard, adjacent).map(|_| json!({}))
}

pub(super) fn update_shard_count(service: &Service, input: &Input) -> Result<Value> {
    let stream = input.stream(service)?;
    let target = required(input.target_shard_count, "TargetShardCount")?;
    if input.scaling_type.as_deref() != Some("UNIFORM_SCALING") {
        return Err(SimError::validation("ScalingType must be UNIFORM_SCALING"));
    }
    let current = stream.topology.read().open().len();
    if !(current.div_ceil(2)..=current * 2).contains(&target) {
        return Err(SimError::invalid(format!(
            "TargetShardCount {target} is not between half and double of {current}."
        )));
    }
    stream.rescale(target)?;
    Ok(json!({
        "StreamName": stream.name,
        "StreamARN": stream.arn,
        "CurrentShardCount": current,
        "TargetShardCount": target,
    }))
}

fn change_retention(service: &Service, input: &Input, wrong_way: Ordering) -> Result<Value> {
    let stream = input.stream(service)?;
    let hours = required(input.retention_period_hours, "RetentionPeriodHours")?;
    let current = retention_hours(&stream);
    if !(24..=8760).contains(&hours) {
        return Err(SimError::invalid(format!("Retention is 24 to 8760 hours, not {hours}.")));
    }
    if hours.cmp(&current) == wrong_way {
        return Err(SimError::invalid(format!(
            "This operation cannot change retention from {current} to {hours} hours."
        )));
    }
    stream.set_retention(hours * HOUR);
    Ok(json!({}))
}

fn retention_hours(stream: &Stream) -> u64 {
    stream.settings.read().retention.div_ceil(HOUR).min(i32::MAX as u64)
}

fn check_record_size(kib: usize) -> Result<usize> {
    if (1024..=10240).contains(&kib) {
        return Ok(kib);
    }
    Err(SimError::validation("MaxRecordSizeInKiB must be 1024 to 10240"))
}

fn identity(stream: &Stream) -> Value {
    let mode = if stream.settings.read().on_demand { "ON_DEMAND" } else { "PROVISIONED" };
    json!({
        "StreamName": stream.name,
        "StreamARN": stream.arn,
        "StreamStatus": "ACTIVE",
        "StreamModeDetails": { "StreamMode": mode },
        "StreamCreationTimestamp": stream.created / 1000,
    })
}

fn description(stream: &Stream) -> Value {
    let mut description = identity(stream);
    description["RetentionPeriodHours"] = retention_hours(stream).into();
    description["EnhancedMonitoring"] = json!([{ "ShardLevelMetrics": [] }]);
    if stream.settings.read().reports_auto {
        description["RecordDistributionStrategy"] = "AUTO".into();
    }
    description["EncryptionType"] = "NONE".into();
    if let Some(key) = &stream.settings.read().kms_key {
        description["EncryptionType"] = "KMS".into();
        description["KeyId"] = key.as_str().into();
    }
    description
}
