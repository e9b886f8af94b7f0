//! The Kinesis endpoint, on any worker.

use std::sync::Arc;
use std::time::Duration;

use aws_sdk_kinesis::types::{ShardIteratorType, StartingPosition};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::{API_ONLY, BOTH, Service, Worker};
use crate::cli::endpoint::sdk;
use crate::cli::http::{Api, TOKEN};
use crate::cli::until;

/// Subscribes to every open shard on one worker, again and again.
pub(super) struct Subscriber {
    got: Arc<Mutex<Vec<String>>>,
    errors: Arc<Mutex<Vec<String>>>,
    _tasks: Vec<AbortOnDropHandle<()>>,
}

impl Subscriber {
    pub fn start(service: &Service, worker: &Worker) -> Self {
        let client = sdk(&service.world, &format!("http://{}/{TOKEN}", worker.endpoint));
        let consumer = format!("{}/consumer/app:1", service.world.stream.arn());
        let (got, errors) = (Arc::<Mutex<Vec<_>>>::default(), Arc::<Mutex<Vec<_>>>::default());
        let subscribe = |shard: String| {
            let request = client.subscribe_to_shard().consumer_arn(&consumer).shard_id(shard);
            let (got, errors) = (got.clone(), errors.clone());
            let mut start = StartingPosition::builder().r#type(ShardIteratorType::TrimHorizon);
            AbortOnDropHandle::new(service.world.runtime.spawn(async move {
                loop {
                    let from = start.clone().build().unwrap();
                    let reading = async {
                        let mut reply = request.clone().starting_position(from).send().await?;
                        while let Some(event) = reply.event_stream.recv().await? {
                            let event = event.as_subscribe_to_shard_event().unwrap();
                            let data = event.records.iter().map(|it| it.data.as_ref().to_vec());
                            got.lock().extend(data.map(|it| String::from_utf8(it).unwrap()));
                            start = (StartingPosition::builder()
                                .r#type(ShardIteratorType::AfterSequenceNumber))
                            .sequence_number(&event.continuation_sequence_number);
                        }
                        Ok::<_, Box<dyn std::error::Error + Send + Sync>>(())
                    };
                    if let Err(error) = reading.await {
                        errors.lock().push(format!("{error:?}"));
                        tokio::time::sleep(Duration::from_millis(100)).await;
                    }
                }
            }))
        };
        let tasks = service.world.stream.open_shards().into_iter().map(subscribe).collect();
        Self { got, errors, _tasks: tasks }
    }

    /// Puts some records, and waits until it has had all so far, once and with no error.
    #[track_caller]
    pub fn keeps_up(&self, service: &mut Service) {
        service.world.put(50);
        until("the subscriber", || self.got.lock().len() >= service.world.sent.len());
        service.world.check(&self.got.lock());
        assert_eq!(*self.errors.lock(), [""; 0]);
    }
}

fn call(worker: &Worker, operation: &str, body: Value) -> Value {
    let headers = format!("Host: localhost\r\nX-Amz-Target: Kinesis_20131202.{operation}\r\n");
    Api(worker.endpoint.clone()).ask(&format!("POST /{TOKEN}"), &headers, &body.to_string()).body
}

fn await_ingest(service: &Service) {
    let is_ingested = |shard: &Value| shard["delivering"] == true;
    until("ingest", || {
        service.ok("status --json").records()[0]["shards"]
            .as_array()
            .unwrap()
            .iter()
            .all(is_ingested)
    });
}

#[test]
fn with_no_cursor_each_shard_is_read_once_also_on_a_worker_that_has_only_the_api() {
    let mut service = Service::new(4);
    let [first, _second] = service.start([BOTH, API_ONLY]);
    await_ingest(&service);
    let before = service.calls("SubscribeToShard");
    Subscriber::start(&service, &first).keeps_up(&mut service);
    assert_eq!((service.calls("SubscribeToShard"), service.calls("GetRecords")), (before, 0));
}

#[test]
fn a_subscriber_sees_no_error_while_other_workers_come_leave_and_die() {
    let mut service = Service::new(4);
    let mut workers = Vec::from(service.start([BOTH; 2]));
    let subscriber = Subscriber::start(&service, &workers[0]);
    subscriber.keeps_up(&mut service);
    workers.push(service.worker(BOTH));
    subscriber.keeps_up(&mut service);
    service.await_settled(&workers);
    subscriber.keeps_up(&mut service);
    workers.remove(1).process.stop();
    subscriber.keeps_up(&mut service);
    service.await_settled(&workers);
    subscriber.keeps_up(&mut service);
    workers.remove(1).process.kill();
    subscriber.keeps_up(&mut service);
}

#[test]
fn a_shard_whose_worker_is_cut_off_comes_from_kinesis_until_the_link_is_back() {
    let mut service = Service::new(2);
    let [first, second] = service.start([BOTH; 2]);
    let subscriber = Subscriber::start(&service, &first);
    subscriber.keeps_up(&mut service);
    second.way_in.cut(true);
    subscriber.keeps_up(&mut service);
    assert!(service.calls("GetRecords") > 0);
    until("a warning", || {
        first.home.status()["warnings"].to_string().contains("reads those from Kinesis")
    });

    second.way_in.cut(false);
    until("the polling to end", || {
        let before = service.calls("GetRecords");
        std::thread::sleep(Duration::from_millis(2500));
        service.calls("GetRecords") == before
    });
    subscriber.keeps_up(&mut service);
}

#[test]
fn a_paused_cursor_does_not_hold_back_the_endpoint_on_a_shards_next_worker() {
    let mut service = Service::new(1);
    service.config = "[cursor.a]".into();
    let [first] = service.start([BOTH]);
    service.ok("cursor pause a");
    service.world.put(100);
    until("the tip to be stored", || {
        Value::from(service.dynamo.items("leases")).to_string().contains("ingested")
    });
    let second = service.worker(BOTH);
    first.process.stop();
    service.world.put(1);
    until("the new record", || second.home.status()["log"]["records"].as_u64() > Some(0));
    assert!(second.home.status()["log"]["records"].as_u64() < Some(101));
    second.home.ok("cursor resume a");
    service.world.check(&second.home.ok("consume --cursor a --limit 101").data());
}

#[test]
fn an_iterator_of_one_worker_works_on_another_and_all_know_the_same_consumers() {
    let service = Service::new(2);
    let workers = service.start([BOTH; 2]);
    let shard = workers[0].a_shard();
    let start = json!({"ShardId": shard, "ShardIteratorType": "TRIM_HORIZON"});
    let mut iterator = call(&workers[1], "GetShardIterator", start)["ShardIterator"].take();
    for worker in workers.iter().cycle().take(4) {
        let stored = service.world.stream.put_to(&shard, Some("k"), "x").unwrap();
        until("the record", || {
            let mut page = call(worker, "GetRecords", json!({"ShardIterator": iterator}));
            iterator = page["NextShardIterator"].take();
            page["Records"][0]["SequenceNumber"] == stored.sequence_number()
        });
    }

    let name = json!({"StreamARN": service.world.stream.arn(), "ConsumerName": "job"});
    for [one, other] in [[&workers[0], &workers[1]], [&workers[1], &workers[0]]] {
        assert!(call(one, "RegisterStreamConsumer", name.clone())["Consumer"].is_object());
        assert!(
            call(other, "DescribeStreamConsumer", name.clone())["ConsumerDescription"].is_object()
        );
        call(one, "DeregisterStreamConsumer", name.clone());
        assert_eq!(
            call(other, "DescribeStreamConsumer", name.clone())["__type"],
            "ResourceNotFoundException"
        );
    }
}

#[test]
fn a_shard_that_has_left_kinesis_and_the_fleet_is_not_found_though_a_log_still_has_it() {
    let service = Service::new(1);
    let stream = &service.world.stream;
    let worker = service.worker(BOTH);
    let record = stream.put("key", "old").unwrap();
    stream.split(record.shard_id()).unwrap();
    until("the children", || worker.home.status()["shards"][1]["delivering"] == true);
    let (process, home) = service.retire(worker);
    process.stop();
    stream.expire_shard(record.shard_id()).unwrap();

    // With an endpoint, a fleet would keep the shard for minutes after its end.
    let worker = service.worker_in(home, API_ONLY);
    let has_row = |item: &Value| item["partition"]["S"] == record.shard_id();
    until("the shard's row to go", || !service.dynamo.items("leases").iter().any(has_row));
    let (process, home) = service.retire(worker);
    process.stop();

    let worker = service.worker_in(home, BOTH);
    let request = json!({
        "ShardId": record.shard_id(),
        "ShardIteratorType": "AFTER_SEQUENCE_NUMBER",
        "StartingSequenceNumber": record.sequence_number(),
    });
    assert_eq!(call(&worker, "GetShardIterator", request)["__type"], "ResourceNotFoundException");
}
