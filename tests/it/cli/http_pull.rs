//! Fetching, settling and holding over the API.

use std::time::{Duration, Instant};

use serde_json::json;

use super::http::{Api, Connection, SHARDS, USUAL};
use super::{Process, World, until};

/// A world whose log has these records in its first shard.
fn serving(shards: usize, records: &[&'static str]) -> (World, Process, Api) {
    let world = World::new(shards);
    records.iter().for_each(|&data| _ = world.stream.put_to(SHARDS[0], None, data).unwrap());
    let (run, api) = Api::start(&world);
    world.await_records(records.len());
    (world, run, api)
}

/// Starts a long poll, and waits until it has opened the cursor.
fn long_poll(world: &World, api: &Api) -> Connection {
    let mut connection = api.connect();
    connection.post("cursors/a/fetch", json!({"wait_ms": 60_000, "lease_ms": 3_600_000}));
    until("the cursor to open", || world.status()["cursors"][0]["in_use"] == true);
    connection
}

#[test]
fn what_is_not_acknowledged_comes_again_and_a_batch_is_settled_once() {
    let (world, _run, api) = serving(1, &["1", "2", "3", "4"]);
    let batch = api.fetch(json!({}));
    assert_eq!(batch.body["records"], json!(world.ok("read").records()));
    api.settle(&batch, "ack", json!({"count": 5})).refused(400, "invalid_input");
    api.settle(&batch, "ack", json!({"count": 1})).is(204);
    api.settle(&batch, "ack", json!({})).refused(409, "not_out");

    let batch = api.fetch(json!({}));
    assert_eq!(batch.data(), ["2", "3", "4"]);
    api.settle(&batch, "return", json!({})).is(204);
    let batch = api.fetch(json!({"max_records": 2}));
    assert_eq!(batch.data(), ["2", "3"]);
    api.settle(&batch, "ack", json!({})).is(204);
    assert_eq!(api.fetch(json!({})).data(), ["4"]);
    api.post("cursors/a/fetch", json!({"wait_ms": 1})).is(204);
}

#[test]
fn clients_share_a_cursor_by_shard_and_shards_take_turns() {
    let (world, _run, api) = serving(2, &[]);
    // The records then stay in memory, so neither shard misses its turn to read from the disk.
    world.ok("cursor create a");
    SHARDS.iter().for_each(|shard| _ = world.stream.put_to(shard, None, "1").unwrap());
    let (first, second) = (api.fetch(json!({})), api.fetch(json!({})));
    assert_ne!(first.body["shard_id"], second.body["shard_id"]);
    api.settle(&first, "return", json!({})).is(204);
    api.settle(&second, "return", json!({})).is(204);
    let shards = [(); 2].map(|()| {
        let batch = api.fetch(json!({}));
        api.settle(&batch, "return", json!({})).is(204);
        batch.body["shard_id"].clone()
    });
    assert_ne!(shards[0], shards[1]);
}

#[test]
fn first_fetches_that_come_together_each_get_a_record() {
    let (mut world, _run, api) = serving(1, &[]);
    let mut polls: Vec<_> = (0..8).map(|_| api.connect()).collect();
    for poll in &mut polls {
        poll.post("cursors/a/fetch", json!({"wait_ms": 60_000, "max_records": 1}));
    }
    world.put(8);
    let got = parking_lot::Mutex::new(Vec::new());
    std::thread::scope(|scope| {
        for poll in &mut polls {
            scope.spawn(|| {
                let batch = poll.answer().is(200);
                got.lock().extend(batch.data());
                api.settle(&batch, "ack", json!({})).is(204);
            });
        }
    });
    assert_eq!(got.into_inner(), world.sent);
}

#[test]
fn a_batch_comes_again_when_its_lease_ends_and_a_late_ack_is_refused() {
    let (_world, run, api) = serving(1, &["1"]);
    let late = api.fetch(json!({"lease_ms": 1}));
    let again = api.fetch(json!({"lease_ms": 3_600_000}));
    assert_eq!(again.data(), ["1"]);
    for how in ["ack", "extend", "return"] {
        api.settle(&late, how, json!({})).refused(409, "not_out");
    }
    api.settle(&again, "extend", json!({"lease_ms": 1})).is(204);
    assert_eq!(api.fetch(json!({})).data(), ["1"]);
    until("a warning", || run.stderr().contains("lease ended"));
}

#[test]
fn an_extended_lease_outlasts_its_first_length() {
    let (_world, _run, api) = serving(1, &["1"]);
    // On a slow machine the lease can end first, and then the batch comes again.
    let extend = |batch: &_| api.settle(batch, "extend", json!({"lease_ms": 600_000})).status;
    let mut batches = std::iter::repeat_with(|| api.fetch(json!({"lease_ms": 500}))).take(50);
    let batch = batches.find(|batch| extend(batch) == 204).unwrap();
    api.post("cursors/a/fetch", json!({"wait_ms": 1000})).is(204);
    api.settle(&batch, "ack", json!({})).is(204);
}

#[test]
fn a_client_that_leaves_a_long_poll_frees_the_cursor_and_loses_nothing() {
    let (mut world, _run, api) = serving(1, &[]);
    let (started, poll) = (Instant::now(), long_poll(&world, &api));
    api.ask("DELETE /v1/cursors/a", USUAL, "").refused(409, "in_use");
    drop(poll);
    let mut holder = api.connect();
    until("the poll to end", || holder.post("cursors/a/hold", json!({})).answer().status == 204);
    assert!(started.elapsed() < Duration::from_secs(60), "the poll ran to its end");
    world.put(1);
    world.check(&holder.post("cursors/a/fetch", json!({})).answer().is(200).data());
}

#[test]
fn a_durable_ack_passes_a_long_poll_and_a_kill_and_its_id_is_never_used_again() {
    let (world, run, api) = serving(1, &["1"]);
    let old = api.fetch(json!({}));
    let mut poll = long_poll(&world, &api);
    api.settle(&old, "ack", json!({"durable": true})).is(204);
    world.stream.put("key", "2").unwrap();
    let second = poll.answer().is(200);
    api.settle(&second, "ack", json!({"durable": true})).is(204);
    run.kill();

    world.stream.put("key", "3").unwrap();
    let (_run, api) = Api::start(&world);
    let new = api.fetch(json!({}));
    assert_eq!(new.data(), ["3"]);
    assert_ne!(new.path("").split('-').next(), old.path("").split('-').next());
    api.settle(&old, "ack", json!({})).refused(409, "not_out");
}

#[test]
fn a_pulled_cursor_gives_way_once_idle_and_a_held_one_once_its_connection_closes() {
    let (world, _run, api) = serving(1, &["1", "2"]);
    let batch = api.fetch(json!({"max_records": 1}));
    world.start("consume --cursor a").finish().failed(&["cursor a is in use"]);
    api.settle(&batch, "ack", json!({})).is(204);

    let mut holder = api.connect();
    holder.post("cursors/a/hold", json!({"on_gap": "continue"})).answer().is(204);
    let held = holder.post("cursors/a/fetch", json!({})).answer().is(200);
    api.post("cursors/a/fetch", json!({})).refused(409, "in_use");
    drop(holder);
    until("the cursor to be free", || world.status()["cursors"][0]["in_use"] == false);
    api.settle(&held, "ack", json!({})).refused(409, "not_out");

    let batch = api.fetch(json!({}));
    assert_eq!(batch.data(), ["2"]);
    api.settle(&batch, "ack", json!({})).is(204);
    world.ok("cursor delete a --yes");
}

#[test]
fn other_options_are_refused_until_an_unused_cursor_has_closed() {
    let (world, _run, api) = serving(1, &["1"]);
    let batch = api.fetch(json!({"options": {"on_gap": "continue"}}));
    let message = api.post("cursors/a/fetch", json!({})).refused(409, "options_differ");
    assert!(message.contains("continue"), "{message}");
    let with = |when_full| {
        let options = json!({"on_gap": "continue", "when_full": when_full});
        api.post("cursors/a/fetch", json!({"wait_ms": 0, "options": options}))
    };
    with("skip").refused(409, "options_differ");
    with("refetch").is(204);
    api.settle(&batch, "return", json!({})).is(204);
    until("the cursor to close", || world.status()["cursors"][0]["in_use"] == false);
    assert_eq!(api.fetch(json!({})).data(), ["1"]);
}

#[test]
fn a_shutdown_ends_long_polls_and_waits_for_acknowledgements() {
    let (world, run, api) = serving(1, &["1"]);
    let mut client = api.connect();
    let batch = client.post("cursors/a/fetch", json!({})).answer().is(200);
    let mut poll = long_poll(&world, &api);
    std::thread::scope(|scope| {
        scope.spawn(|| run.stop());
        poll.answer().refused(503, "closed");
        client.post(&batch.path("ack"), json!({"durable": true})).answer().is(204);
    });
    assert_eq!(world.ok("consume --cursor a").stdout, "");
}

#[test]
fn a_batch_that_is_still_out_does_not_stop_a_shutdown_and_comes_again() {
    let (world, run, api) = serving(1, &["1"]);
    api.fetch(json!({"lease_ms": 3_600_000}));
    run.stop();
    assert_eq!(world.ok("consume --cursor a").data(), ["1"]);
}
