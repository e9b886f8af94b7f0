//! The Kinesis endpoint while a shard has closed in Kinesis, and the log lacks its last records.
//! Nothing that it says may let a client take the shard for finished.

use fanlog::sim::{Fault, Interruption};
use fanlog_storage::SequenceNumber;
use serde_json::{Value, json};

use super::endpoint::{SHARD, Served};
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
fn another_fanlog_that_is_ahead_of_the_endpoint_waits_there_for_the_shards_last_records() {
    let mut world = World::new(1);
    let served = Served::start(&world, "");
    await_subscribed(&world, 0);
    assert!(world.stream.interrupt(SHARD, Interruption::Silence));
    world.put(1);
    let mut other = Home::new(world.kinesis.endpoint_url());
    let direct = other.run("--from oldest");
    other.await_records(1);
    direct.stop();

    world.put(1);
    world.stream.split(SHARD).unwrap();
    other.env.insert("AWS_ENDPOINT_URL", served.url.clone());
    let _through = other.run("");
    // Its first event is a heartbeat, with a number that the endpoint makes up.
    let state = || other.status()["shards"][0]["state"].take();
    until("a heartbeat", || matches!(state().as_str(), Some("subscribed" | "ended")));
    world.stream.interrupt(SHARD, Interruption::Reset);
    until("the shard's end", || state() == "ended");
    world.check(&other.ok("read").data());
}
