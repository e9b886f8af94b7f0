//! The least that a consumer can do with the stock SDK: subscribe, and look at each record.

use std::sync::Arc;

use aws_config::{BehaviorVersion, SdkConfig};
use aws_sdk_kinesis::Client;
use aws_sdk_kinesis::operation::subscribe_to_shard::builders::SubscribeToShardFluentBuilder;
use aws_sdk_kinesis::types::{ShardIteratorType, StartingPosition};
use parking_lot::Mutex;
use tokio::task::JoinSet;

use super::common;
use super::common::CONSUMER;
use crate::outcome::Outcome;
use crate::server::STREAM;
use crate::tally::Tally;
use crate::{aggregate, clock};

/// A client has one connection, and would queue any further shard in silence.
pub const STREAMS_A_CONNECTION: usize = 5;

/// Gives the consumer's ARN.
pub async fn register_only() -> Outcome<String> {
    Ok(register(&aws_config::load_defaults(BehaviorVersion::latest()).await).await?.1)
}

/// Gives a client and the consumer's ARN.
async fn register(config: &SdkConfig) -> Outcome<(Client, String)> {
    let client = Client::new(config);
    let stream = client.describe_stream_summary().stream_name(STREAM).send().await?;
    let arn = stream.stream_description_summary.ok_or("no stream")?.stream_arn;
    let mut consumer = client.list_stream_consumers().stream_arn(&arn).send().await?.consumers;
    let mut consumer = consumer.as_mut().and_then(Vec::pop);
    if consumer.is_none() {
        let request = client.register_stream_consumer().stream_arn(arn).consumer_name(CONSUMER);
        consumer = request.send().await?.consumer;
    }
    Ok((client, consumer.ok_or("no consumer")?.consumer_arn))
}

/// So many loops read the whole stream, each on its own connections.
pub async fn read(tally: Tally, loops: usize) -> Outcome<Tally> {
    let config = aws_config::load_defaults(BehaviorVersion::latest()).await;
    let (client, consumer) = register(&config).await?;
    let mut others = JoinSet::new();
    for _ in 1..loops {
        others.spawn(read_all(
            config.clone(),
            Client::new(&config),
            consumer.clone(),
            tally.clone(),
            false,
        ));
    }
    let mut first = read_all(config, client, consumer, tally, true).await?;
    while let Some(other) = others.join_next().await {
        first.merge(other??);
    }
    Ok(first)
}

async fn read_all(
    config: SdkConfig,
    client: Client,
    consumer: String,
    tally: Tally,
    is_first: bool,
) -> Outcome<Tally> {
    let (load, tally, mut tasks) = (tally.load, Arc::new(Mutex::new(tally)), JoinSet::new());
    let listing = client.list_shards().stream_name(STREAM).send().await?;
    for (count, shards) in listing.shards().chunks(STREAMS_A_CONNECTION).enumerate() {
        let client = if count == 0 { client.clone() } else { Client::new(&config) };
        for shard in shards {
            let request = client.subscribe_to_shard().consumer_arn(&consumer);
            tasks.spawn(follow(request.shard_id(shard.shard_id()), tally.clone()));
        }
    }
    is_first.then(|| common::ready(load)).transpose()?;
    tasks.join_next().await.ok_or("no shards")???;
    tasks.shutdown().await;
    Ok(Arc::into_inner(tally).ok_or("a task lives on")?.into_inner())
}

/// Subscribes again whenever the subscription ends, until the tally is complete.
async fn follow(request: SubscribeToShardFluentBuilder, tally: Arc<Mutex<Tally>>) -> Outcome {
    let (aggregated, mut after) = (tally.lock().load.aggregated.is_some(), None);
    loop {
        let start = StartingPosition::builder().r#type(match after {
            Some(_) => ShardIteratorType::AfterSequenceNumber,
            None => ShardIteratorType::TrimHorizon,
        });
        let start = start.set_sequence_number(after.clone()).build()?;
        let mut events = request.clone().starting_position(start).send().await?.event_stream;
        while let Some(event) = events.recv().await? {
            let event = event.as_subscribe_to_shard_event().or(Err("an unknown event"))?;
            let records = event.records().iter().map(|record| record.data().as_ref());
            let now = clock::now();
            if aggregated {
                for data in records {
                    let inner = aggregate::expand(data).ok_or("an aggregate is damaged")?;
                    tally.lock().note(inner, now)?;
                }
            } else {
                tally.lock().note(records, now)?;
            }
            if tally.lock().is_complete() {
                return Ok(());
            }
            after = Some(event.continuation_sequence_number.clone());
        }
    }
}
