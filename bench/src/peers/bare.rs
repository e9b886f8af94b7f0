//! The least that a consumer can do with the stock SDK: subscribe, and look at each record.

use std::sync::Arc;

use aws_config::BehaviorVersion;
use aws_sdk_kinesis::Client;
use aws_sdk_kinesis::types::{ShardIteratorType, StartingPosition};
use parking_lot::Mutex;
use tokio::task::JoinSet;

use crate::payload::Tally;
use crate::server::STREAM;
use crate::{Outcome, clock};

pub async fn read(tally: Tally) -> Outcome<Tally> {
    let client = Client::new(&aws_config::load_defaults(BehaviorVersion::latest()).await);
    let stream = client.describe_stream_summary().stream_name(STREAM).send().await?;
    let arn = stream.stream_description_summary.ok_or("no stream")?.stream_arn;
    let consumer = client.register_stream_consumer().stream_arn(arn).consumer_name("bare");
    let consumer = consumer.send().await?.consumer.ok_or("no consumer")?.consumer_arn;

    let (tally, mut tasks) = (Arc::new(Mutex::new(tally)), JoinSet::<Outcome>::new());
    for shard in client.list_shards().stream_name(STREAM).send().await?.shards() {
        let start = StartingPosition::builder().r#type(ShardIteratorType::TrimHorizon).build()?;
        let request =
            client.subscribe_to_shard().consumer_arn(&consumer).shard_id(shard.shard_id());
        let (request, tally) = (request.starting_position(start), tally.clone());
        tasks.spawn(async move {
            let mut events = request.send().await?.event_stream;
            while let Some(event) = events.recv().await? {
                let event = event.as_subscribe_to_shard_event().or(Err("an unknown event"))?;
                let (now, mut tally) = (clock::now(), tally.lock());
                tally.note(event.records().iter().map(|record| record.data().as_ref()), now)?;
                if tally.is_complete() {
                    return Ok(());
                }
            }
            Err("a subscription ended".into())
        });
    }
    tasks.join_next().await.ok_or("no shards")???;
    tasks.shutdown().await;
    Ok(Arc::into_inner(tally).ok_or("a task lives on")?.into_inner())
}
