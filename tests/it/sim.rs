//! The simulator, as the AWS SDK and a bare HTTP/2 client see it.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod api;
mod faults;
mod push;
mod wire;

use std::fmt::Debug;
use std::time::Duration;

use aws_config::retry::RetryConfig;
use aws_sdk_kinesis::Client;
use aws_sdk_kinesis::error::ProvideErrorMetadata;
use aws_sdk_kinesis::operation::subscribe_to_shard::SubscribeToShardOutput;
use aws_sdk_kinesis::types::{Record, ShardIteratorType, StartingPosition, SubscribeToShardEvent};
use fanlog::sim::{SimStream, Simulator, SimulatorBuilder};

const SHARD: &str = "shardId-000000000000";
const PATIENCE: Duration = Duration::from_secs(30);
const DAY: Duration = Duration::from_secs(24 * 3600);

/// A simulator with the stream `s`, the consumer `c`, and a client that never retries.
struct Rig {
    sim: Simulator,
    stream: SimStream,
    client: Client,
    consumer: String,
}

/// Nothing to wait for, and no heartbeat to hide a missed wake-up.
fn quick() -> SimulatorBuilder {
    Simulator::builder()
        .consumer_activation(Duration::ZERO)
        .takeover_window(Duration::ZERO)
        .heartbeat(Duration::MAX)
        .heartbeat_at_once(false)
        .polls_per_second(0)
}

impl Rig {
    async fn new(builder: SimulatorBuilder, shards: usize) -> Self {
        let sim = builder.start().await.unwrap();
        let stream = sim.create_stream("s", shards).unwrap();
        let config = sim.sdk_config().into_builder().retry_config(RetryConfig::disabled()).build();
        let mut rig = Self { sim, stream, client: Client::new(&config), consumer: String::new() };
        rig.consumer = rig.register("c").await.unwrap();
        rig
    }

    async fn register(&self, name: &str) -> Result<String, String> {
        let call = self.client.register_stream_consumer().stream_arn(self.stream.arn());
        Ok(call.consumer_name(name).send().await.map_err(code)?.consumer.unwrap().consumer_arn)
    }

    /// Returns the sequence number.
    fn put(&self, data: &'static str) -> String {
        self.stream.put_to(SHARD, Some("key"), data).unwrap().sequence_number().to_owned()
    }

    async fn subscribe(&self, shard: &str, start: StartingPosition) -> Result<Events, String> {
        let call = self.client.subscribe_to_shard().consumer_arn(&self.consumer).shard_id(shard);
        soon(call.starting_position(start).send()).await.map(Events).map_err(code)
    }

    async fn first_event(&self, start: StartingPosition) -> SubscribeToShardEvent {
        self.subscribe(SHARD, start).await.unwrap().event().await
    }
}

#[derive(Debug)]
struct Events(SubscribeToShardOutput);

impl Events {
    async fn next(&mut self) -> Result<Option<SubscribeToShardEvent>, String> {
        let event = soon(self.0.event_stream.recv()).await.map_err(|error| {
            error.as_service_error().map_or("transport".to_owned(), ToString::to_string)
        })?;
        Ok(event.map(|event| event.as_subscribe_to_shard_event().unwrap().clone()))
    }

    async fn event(&mut self) -> SubscribeToShardEvent {
        self.next().await.unwrap().unwrap()
    }

    async fn fails_with(&mut self, name: &str) {
        let error = self.next().await.unwrap_err();
        assert!(error.contains(name), "{error}");
    }
}

fn start(kind: &str, number: Option<&str>) -> StartingPosition {
    let position = StartingPosition::builder().r#type(ShardIteratorType::from(kind));
    position.set_sequence_number(number.map(str::to_owned)).build().unwrap()
}

fn oldest() -> StartingPosition {
    start("TRIM_HORIZON", None)
}

fn at(number: &str) -> StartingPosition {
    start("AT_SEQUENCE_NUMBER", Some(number))
}

fn texts(records: &[Record]) -> Vec<&str> {
    records.iter().map(|record| str::from_utf8(record.data.as_ref()).unwrap()).collect()
}

fn code(error: impl ProvideErrorMetadata + Debug) -> String {
    error.code().map_or_else(|| format!("{error:?}"), str::to_owned)
}

async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.expect("timed out")
}

async fn until(condition: impl Fn() -> bool) {
    soon(async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    })
    .await;
}
