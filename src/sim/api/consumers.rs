//! Registering consumers, and subscribing as one.

use std::sync::Arc;

use serde_json::{Value, json};

use super::input::{Input, required};
use super::token;
use crate::sim::Call;
use crate::sim::error::{Result, SimError};
use crate::sim::model::{Consumer, Stream};
use crate::sim::push::Subscription;
use crate::sim::service::Service;

pub(super) fn register(service: &Service, input: &Input) -> Result<Value> {
    let stream = service.stream_by_arn(required(input.stream_arn.as_deref(), "StreamARN")?)?;
    let name = required(input.consumer_name.as_deref(), "ConsumerName")?;
    let activation = service.options.consumer_activation;
    let created = || service.creation_time(&format!("{}/{name}", stream.name));
    let mut consumer =
        to_json(&*stream.consumers.register(&stream.arn, name, activation, created)?);
    consumer["ConsumerStatus"] = "CREATING".into();
    Ok(json!({ "Consumer": consumer }))
}

pub(super) fn deregister(service: &Service, input: &Input) -> Result<Value> {
    let (stream, consumer) = find(service, input)?;
    stream.deregister(&consumer.name);
    Ok(json!({}))
}

pub(super) fn describe(service: &Service, input: &Input) -> Result<Value> {
    let (stream, consumer) = find(service, input)?;
    let mut description = to_json(&consumer);
    description["StreamARN"] = stream.arn.as_str().into();
    Ok(json!({ "ConsumerDescription": description }))
}

pub(super) fn list(service: &Service, input: &Input) -> Result<Value> {
    required(input.stream_arn.as_ref(), "StreamARN")?;
    let consumers = input.stream(service)?.consumers.all();
    let after: Option<String> =
        input.next_token.as_ref().map(|next| token::open_page(service, next)).transpose()?;
    let rest = consumers.iter().filter(|consumer| Some(&consumer.name) > after.as_ref());
    let (page, more) = token::page(rest, input.count(service.options.page_size)?);
    let mut reply = json!({ "Consumers": page.iter().map(|one| to_json(one)).collect::<Value>() });
    if more {
        reply["NextToken"] = token::seal(service, &page.last().map(|one| &one.name)).into();
    }
    Ok(reply)
}

pub(super) fn subscribe(service: &Service, call: &Call, input: &Input) -> Result<Subscription> {
    if !call.is_http2() && !service.options.subscribe_over_http1 {
        return Err(SimError::invalid("SubscribeToShard needs HTTP/2."));
    }
    required(input.consumer_arn.as_ref(), "ConsumerARN")?;
    let (stream, consumer) = find(service, input)?;
    if !consumer.is_active() {
        return Err(SimError::in_use(format!("Consumer {} is not ACTIVE.", consumer.arn)));
    }
    let shard = stream.shard(required(input.shard_id.as_deref(), "ShardId")?)?;
    let position = shard.seek(&input.position().check()?)?;
    Subscription::open(stream, shard, &consumer.arn, position)
}

fn find(service: &Service, input: &Input) -> Result<(Arc<Stream>, Arc<Consumer>)> {
    match (&input.consumer_arn, &input.stream_arn, &input.consumer_name) {
        (Some(arn), _, name) => {
            let (stream_arn, _) = arn
                .rsplit_once("/consumer/")
                .ok_or_else(|| SimError::validation(format!("{arn} is not a consumer's ARN")))?;
            let stream = service.stream_by_arn(stream_arn)?;
            let consumer = stream.consumers.with_arn(arn)?;
            if name.as_ref().is_some_and(|name| *name != consumer.name) {
                return Err(SimError::invalid("ConsumerARN and ConsumerName disagree."));
            }
            Ok((stream, consumer))
        }
        (None, Some(stream_arn), Some(name)) => {
            let stream = service.stream_by_arn(stream_arn)?;
            let consumer = stream.consumers.named(name)?;
            Ok((stream, consumer))
        }
        _ => Err(SimError::invalid("Give ConsumerARN, or both StreamARN and ConsumerName.")),
    }
}

fn to_json(consumer: &Consumer) -> Value {
    json!({
        "ConsumerName": consumer.name,
        "ConsumerARN": consumer.arn,
        "ConsumerStatus": if consumer.is_active() { "ACTIVE" } else { "CREATING" },
        "ConsumerCreationTimestamp": consumer.created / 1000,
    })
}
