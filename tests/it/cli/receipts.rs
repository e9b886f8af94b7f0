//! Batches that an HTTP client releases, and acknowledges later.

use serde_json::json;

use super::http::{Answer, Api, Connection, SHARDS};
use super::{Process, World};

/// A connection that holds the cursor `a`.
struct Held(Connection);

impl Held {
    fn new(world: &World, records: usize) -> (Process, Self) {
        let (run, api) = Api::start(world);
        world.await_records(records);
        let mut connection = api.connect();
        connection.post("cursors/a/hold", json!({})).answer().is(204);
        (run, Self(connection))
    }

    fn fetch(&mut self, wait_ms: u64) -> Answer {
        self.0.post("cursors/a/fetch", json!({"max_records": 1, "wait_ms": wait_ms})).answer()
    }

    fn settle(&mut self, batch: &Answer, how: &str) -> Answer {
        self.0.post(&batch.path(how), json!({})).answer()
    }

    #[track_caller]
    fn next(&mut self, how: &str) -> Answer {
        let batch = self.fetch(60_000).is(200);
        self.settle(&batch, how).is(204);
        batch
    }
}

fn unread(world: &World) -> u64 {
    world.status()["cursors"][0]["lag_records"].as_u64().unwrap()
}

#[test]
fn the_checkpoint_stops_at_the_first_batch_that_is_not_acknowledged() {
    let mut world = World::new(1);
    world.put(6);
    let (_run, mut held) = Held::new(&world, 6);
    let [first, _, third, fourth, _] =
        ["release", "ack", "release", "release", "ack"].map(|how| held.next(how));
    held.settle(&fourth, "ack").is(204);
    assert_eq!(unread(&world), 6);
    held.settle(&first, "ack").is(204);
    assert_eq!(unread(&world), 4);
    held.settle(&first, "ack").refused(409, "not_out");
    held.settle(&third, "ack").is(204);
    assert_eq!(unread(&world), 1);
}

#[test]
fn a_released_batch_comes_again_though_a_later_one_was_acknowledged() {
    let mut world = World::new(1);
    world.put(2);
    let (run, mut held) = Held::new(&world, 2);
    held.next("release");
    held.next("ack");
    drop(held);
    run.stop();
    world.check(&world.ok("consume --cursor a").data());
}

#[test]
fn receipts_from_before_a_seek_hold_nothing_back() {
    let mut world = World::new(1);
    world.put(2);
    let (_run, mut held) = Held::new(&world, 2);
    let stale = held.next("release");
    world.ok("cursor seek a --to oldest --yes");
    held.next("ack");
    assert_eq!(unread(&world), 1);
    held.settle(&stale, "ack").refused(409, "not_out");
}

#[test]
fn a_shards_children_wait_for_its_released_batch() {
    let mut world = World::new(1);
    world.put(1);
    world.stream.split(SHARDS[0]).unwrap();
    world.put(1);
    let (_run, mut held) = Held::new(&world, 2);
    let parents = held.next("release");
    held.fetch(200).is(204);
    held.settle(&parents, "ack").is(204);
    assert_eq!(held.next("ack").data(), world.sent[1..]);
}

#[test]
fn acknowledged_batches_do_not_pile_up_behind_one_that_is_not() {
    const MORE_THAN_THE_LIMIT: usize = 10_050;
    let mut world = World::new(1);
    world.put(MORE_THAN_THE_LIMIT);
    let (_run, mut held) = Held::new(&world, MORE_THAN_THE_LIMIT);
    let first = held.next("release");
    for _ in 2..MORE_THAN_THE_LIMIT {
        held.next("ack");
    }
    held.next("release");
    held.settle(&first, "ack").is(204);
    assert_eq!(unread(&world), 1);
}
