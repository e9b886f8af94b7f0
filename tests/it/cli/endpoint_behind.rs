//! The Kinesis endpoint while its log lacks records that Kinesis has. No listing, lag or number that it
//! gives may lead a client past them.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fanlog::sim::{Fault, Interruption, Simulator};
use fanlog_storage::SequenceNumber;
use serde_json::{Value, json};

use super::endpoint::{HOUR, SHARD, Served};
use super::{Home, World, until};

fn fail_listings(world: &World) {
    world.kinesis.inject(Fault::error("InternalFailure").operation("ListShards"));
}

fn list(served: &Served) -> Value {
    served.call("ListShards", json!({}))["Shards"].take()
}

fn await_subscribed(world: &World, index: usize) {
    until("a subscription", || world.status()["shards"][index]["state"] == "subscribed");
}

#[test]
fn a_listing_from_the_log_does_not_end_a_shard_before_its_last_record() {
    let world = World::new(2);
    let served = Served::start(&world, "");
    world.stream.put_to(SHARD, Some("key"), "heard").unwrap();
    world.await_records(1);
    assert!(world.stream.interrupt(SHARD, Interruption::Silence));
    let unheard = world.stream.put_to(SHARD, Some("key"), "unheard").unwrap();
    fail_listings(&world);
    world.stream.merge(SHARD, &world.stream.shards()[1]).unwrap();
    until("the other parent to name the child", || world.status()["shards"][2].is_object());

    let ending = list(&served)[0]["SequenceNumberRange"]["EndingSequenceNumber"].take();
    let number = |text: &str| text.parse::<SequenceNumber>().unwrap();
    assert!(number(ending.as_str().unwrap()) >= number(unheard.sequence_number()));
}

#[test]
fn a_shard_that_is_newer_than_a_kept_listing_is_not_taken_for_an_expired_one() {
    let mut world = World::new(1);
    let served = Served::start(&world, "");
    let kept = list(&served);
    fail_listings(&world);
    let [child, _] = world.stream.split(SHARD).unwrap();
    world.put_aggregate(&child, 1);
    world.stream.split(&child).unwrap();
    await_subscribed(&world, 3);
    assert_eq!(list(&served), kept);
}

#[test]
fn a_listing_from_the_log_has_a_parent_whose_records_came_before_the_logs_start() {
    let mut world = World::with(Simulator::builder().stream_age(2 * HOUR), 1);
    world.put(1);
    world.stream.split(SHARD).unwrap();
    world.stream.age(HOUR / 2);
    let served = Served::start(&world, "--from latest");
    await_subscribed(&world, 1);
    fail_listings(&world);
    let since = (SystemTime::now() - HOUR).duration_since(UNIX_EPOCH).unwrap().as_secs();
    let filter = json!({"ShardFilter": {"Type": "AT_TIMESTAMP", "Timestamp": since}});
    assert_eq!(served.call("ListShards", filter)["Shards"][0]["ShardId"], SHARD);
}

#[test]
fn an_empty_page_does_not_understate_a_lag_that_is_not_known() {
    let world = World::with(Simulator::builder().stream_age(5 * HOUR), 1);
    let [read, _] = ["read", "unread"].map(|data| world.stream.put("key", data).unwrap());
    world.stream.age(2 * HOUR);
    let served = Served::start(&world, "--from latest");
    let iterator = served.iterator(SHARD, "AFTER_SEQUENCE_NUMBER", Some(read.sequence_number()));
    world.kinesis.inject(Fault::hang().operation("GetRecords"));
    let page = served.call("GetRecords", json!({ "ShardIterator": iterator }));
    assert_eq!(page["Records"], json!([]));
    assert!(Duration::from_millis(page["MillisBehindLatest"].as_u64().unwrap()) >= 2 * HOUR);
}

/// Starts a second fanlog that has the stream's first record, and reads on from an endpoint that has
/// not heard of it. Returns once that has had a heartbeat, whose number the endpoint makes up.
fn start_ahead(world: &mut World, meanwhile: impl FnOnce(&mut World)) -> (Home, [Served; 2]) {
    let served = Served::start(world, "");
    await_subscribed(world, 0);
    assert!(world.stream.interrupt(SHARD, Interruption::Silence));
    world.put(1);
    let mut other = Home::new(world.kinesis.endpoint_url());
    let direct = other.run("--from oldest");
    other.await_records(1);
    direct.stop();

    meanwhile(world);
    other.env.insert("AWS_ENDPOINT_URL", served.url.clone());
    let second = Served::start(&other, "");
    until("a heartbeat", || {
        matches!(other.status()["shards"][0]["state"].as_str(), Some("subscribed" | "ended"))
    });
    (other, [served, second])
}

#[test]
fn a_fanlog_that_is_ahead_of_the_endpoint_waits_for_the_shards_last_records_and_sees_no_gap() {
    let mut world = World::new(1);
    let (other, _served) = start_ahead(&mut world, |world| {
        world.put(1);
        world.stream.split(SHARD).unwrap();
    });
    world.stream.interrupt(SHARD, Interruption::Reset);
    until("the shard's end", || other.status()["shards"][0]["state"] == "ended");
    world.check(&other.ok("read").data());
    assert_eq!(other.status()["gaps"], json!([]));
}

#[test]
fn a_fanlog_that_is_ahead_of_the_endpoint_serves_its_own_clients_from_latest() {
    let mut world = World::new(1);
    let (_other, [_served, second]) = start_ahead(&mut world, |_| {});
    let mut latest = second.iterator(SHARD, "LATEST", None);
    world.stream.interrupt(SHARD, Interruption::Reset);
    world.put(1);
    assert_eq!(second.read(&mut latest, 1), world.sent[1..]);
}
