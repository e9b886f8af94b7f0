//! Pull clients, on any worker.

use serde_json::{Value, json};

use super::{API_ONLY, Service};
use crate::cli::http::Api;
use crate::cli::{firsts, until};

/// Fetches from the cursor `a` until it has `count` records, and acknowledges through `acks`.
fn pull(fetches: &Api, acks: &Api, count: usize) -> Vec<String> {
    let mut got = Vec::new();
    while got.len() < count {
        let batch = fetches.fetch(json!({"max_records": 7}));
        assert!(!batch.head.contains("fanlog-missing"), "{}", batch.head);
        got.extend(batch.data());
        acks.settle(&batch, "ack", json!({})).is(204);
    }
    got
}

#[test]
fn one_worker_gives_every_shard_through_a_split_and_another_takes_the_acknowledgements() {
    let mut service = Service::new(3);
    let [first, second, _third] = service.start([API_ONLY; 3]);
    service.world.put(100);
    service.world.stream.split(&second.a_shard()).unwrap();
    service.world.put(100);
    let got = pull(&first.api, &second.api, 200);
    service.world.check(&got);
    let cursors = || service.ok("cursor list --json").records();
    until("no lag", || cursors()[0]["lag_records"] == 0);
}

#[test]
fn a_client_that_is_slower_than_its_own_workers_backlog_still_gets_the_other_shards() {
    let mut service = Service::new(2);
    let [first, second] = service.start([API_ONLY; 2]);
    service.world.put(400);
    let mut shards = Vec::new();
    while !shards.contains(&json!(second.a_shard())) || !shards.contains(&json!(first.a_shard())) {
        let batch = first.api.fetch(json!({"max_records": 1}));
        first.api.settle(&batch, "ack", json!({})).is(204);
        shards.push(batch.body["shard_id"].clone());
    }
    let next = |_| {
        let batch = first.api.fetch(json!({"max_records": 1}));
        first.api.settle(&batch, "ack", json!({})).is(204);
        std::thread::sleep(std::time::Duration::from_millis(20));
        batch.body["shard_id"].clone()
    };
    let (theirs, shards) = (json!(second.a_shard()), Vec::from_iter((0..40).map(next)));
    let count = shards.iter().filter(|shard| **shard == theirs).count();
    assert!((10..=30).contains(&count), "{shards:?}");
}

#[test]
fn a_batch_of_another_worker_is_returned_extended_and_dead_lettered_like_any() {
    let service = Service::new(2);
    let [first, second] = service.start([API_ONLY; 2]);
    service.world.stream.put_to(&second.a_shard(), Some("k"), "theirs").unwrap();
    let batch = first.api.fetch(json!({}));
    first.api.settle(&batch, "extend", json!({"lease_ms": 90_000})).is(204);
    first.api.settle(&batch, "return", json!({"error": "not yet"})).is(204);
    first.api.settle(&batch, "ack", json!({})).refused(409, "not_out");

    let batch = first.api.fetch(json!({}));
    assert_eq!((&batch.body["attempt"], batch.data()), (&json!(2), vec!["theirs".to_owned()]));
    let number = &batch.body["records"][0]["sequence_number"];
    first
        .api
        .settle(&batch, "dead-letter", json!({"sequence_number": number, "error": "bad"}))
        .is(200);
    first.api.settle(&batch, "ack", json!({})).is(204);
    assert_eq!(service.ok("dead-letters list --cursor a --json").data(), ["theirs"]);
    first.api.post("batches/no-such-worker.1-1/ack", json!({})).refused(409, "not_out");
}

#[test]
fn a_pause_holds_back_a_batch_that_another_worker_has_announced() {
    let service = Service::new(2);
    let [first, second] = service.start([API_ONLY; 2]);
    let (shard, is) = (second.a_shard(), |name: &str, value: Value| {
        second.home.status()["cursors"][0][name] == value
    });
    service.world.stream.put_to(&shard, Some("k"), "before").unwrap();
    pull(&first.api, &first.api, 1);
    service.world.stream.put_to(&shard, Some("k"), "after").unwrap();
    until("the record", || is("lag_records", json!(1)));
    service.ok("cursor pause a");
    until("the pause", || is("paused", json!(true)));
    first.api.post("cursors/a/fetch", json!({"wait_ms": 300})).is(204);
    service.ok("cursor resume a");
    assert_eq!(first.api.fetch(json!({})).data(), ["after"]);
}

#[test]
fn a_held_cursor_has_every_shard_and_its_batches_are_free_once_the_connection_closes() {
    let service = Service::new(2);
    let [first, second] = service.start([API_ONLY; 2]);
    let shard = second.a_shard();
    for text in ["one", "two"] {
        service.world.stream.put_to(&shard, Some("k"), text).unwrap();
    }
    let mut holder = first.api.connect();
    holder.post("cursors/a/hold", json!({})).answer().is(204);
    for text in ["one", "two"] {
        let batch = holder.post("cursors/a/fetch", json!({"max_records": 1})).answer().is(200);
        assert_eq!(batch.data(), [text]);
        holder.post(&batch.path("release"), json!({})).answer().is(204);
    }
    drop(holder);
    until("the cursor to be free", || first.home.status()["cursors"][0]["in_use"] == false);
    assert_eq!(first.api.fetch(json!({})).data(), ["one", "two"]);
}

#[test]
fn a_consume_beside_each_worker_gets_that_workers_shards_and_a_lone_one_gets_all() {
    let mut service = Service::new(4);
    let [first, second] = service.start([API_ONLY; 2]);
    let lone = first.home.start("consume --cursor a");
    service.world.put(100);
    lone.await_lines(100);

    let beside = second.home.start("consume --cursor a");
    until("the first to be told", || {
        service.world.put(1);
        lone.stderr().contains("only part of the stream")
    });
    service.world.put(100);
    // A batch that is out when its shard changes hands comes again.
    let count = || firsts(lone.stdout().lines().chain(beside.stdout().lines())).len();
    until("every record", || count() >= service.world.sent.len());
    let (lone, beside) = (lone.stop().data(), beside.stop().data());
    assert!(beside.len() > 20);
    service.world.check(&firsts(lone.iter().chain(&beside).map(String::as_str)));
}

#[test]
fn a_client_beside_a_worker_may_have_other_filters_than_the_other_workers_clients() {
    let service = Service::new(2);
    let [first, second] = service.start([API_ONLY; 2]);
    let shard = second.a_shard();
    service.world.stream.put_to(&shard, Some("old"), "1").unwrap();
    pull(&first.api, &first.api, 1);
    let filters = json!({"filters": [{"partitionKey": ["new"]}], "wait_ms": 0});
    second.api.post("cursors/a/fetch", filters.clone()).is(204);
    for key in ["old", "new"] {
        service.world.stream.put_to(&shard, Some(key), key).unwrap();
    }
    assert_eq!(second.api.fetch(filters).data(), ["new"]);
}

#[test]
fn a_client_and_status_are_told_of_a_worker_that_has_no_listener() {
    let service = Service::new(2);
    let [first, second] = service.start([API_ONLY, ""]);
    let why = first.api.post("cursors/a/fetch", json!({"wait_ms": 0})).refused(503, "unavailable");
    assert!(why.contains(&second.name()) && why.contains("it has no listener"), "{why}");
    assert!(first.home.ok("status --all").stdout.contains("gets only part of the stream"));
    service.world.stream.put_to(&first.a_shard(), Some("k"), "ours").unwrap();
    assert!(
        first
            .api
            .fetch(json!({}))
            .head
            .contains("fanlog-missing: shards that this worker cannot serve: 1")
    );

    // With a client of its own there, nothing goes unread.
    let beside = second.home.start("consume --cursor a");
    until("an empty reply", || {
        first.api.post("cursors/a/fetch", json!({"wait_ms": 0})).status == 204
    });
    service.world.stream.put_to(&second.a_shard(), Some("k"), "theirs").unwrap();
    beside.await_lines(1);
    assert!(beside.stop().stderr.contains("this worker has no listener"));
}

#[test]
fn a_client_is_told_of_a_link_that_is_cut_and_gets_the_rest_once_it_is_mended() {
    let mut service = Service::new(2);
    let [first, second] = service.start([API_ONLY; 2]);
    service.world.put(20);
    let mut got = pull(&first.api, &first.api, 20);
    second.way_in.cut(true);
    service.world.sent.push("theirs".into());
    service.world.stream.put_to(&second.a_shard(), Some("k"), "theirs").unwrap();
    let fetch = || first.api.post("cursors/a/fetch", json!({"wait_ms": 200}));
    until("an error", || fetch().status == 503);
    assert!(fetch().refused(503, "unavailable").contains(&second.way_in.address));
    second.way_in.cut(false);
    until("the record", || {
        let batch = fetch();
        got.extend(Some(&batch).filter(|it| it.status == 200).iter().flat_map(|it| it.data()));
        batch.status == 200
    });
    service.world.check(&got);
}

#[test]
fn a_cursor_that_was_pulled_on_one_worker_can_be_deleted_there_at_once() {
    let mut service = Service::new(2);
    let [first, _second] = service.start([API_ONLY; 2]);
    service.world.put(20);
    pull(&first.api, &first.api, 20);
    first.home.ok("cursor delete a --yes");
}

#[test]
fn two_workers_do_not_keep_each_others_cursor_open() {
    let mut service = Service::new(2);
    let workers = service.start([API_ONLY; 2]);
    for worker in &workers {
        service.world.put(20);
        pull(&worker.api, &worker.api, 20);
    }
    let is_free = |worker: &super::Worker| worker.home.status()["cursors"][0]["in_use"] == false;
    until("the cursor to be closed", || workers.iter().all(is_free));
}

#[test]
fn a_worker_that_a_client_with_other_filters_has_left_serves_the_first_client_again() {
    let service = Service::new(2);
    let [first, second] = service.start([API_ONLY; 2]);
    first.api.post("cursors/a/fetch", json!({"wait_ms": 500})).is(204);
    second
        .api
        .post("cursors/a/fetch", json!({"filters": [{"partitionKey": ["x"]}], "wait_ms": 0}))
        .is(204);
    until("the first to be refused", || {
        first.api.post("cursors/a/fetch", json!({"wait_ms": 200})).head.contains("other filters")
    });
    until("the first to be let in", || {
        !first.api.post("cursors/a/fetch", json!({"wait_ms": 200})).head.contains("fanlog-missing")
    });
    service.world.stream.put_to(&second.a_shard(), Some("k"), "theirs").unwrap();
    assert_eq!(first.api.fetch(json!({})).data(), ["theirs"]);
}

#[test]
fn a_consume_beside_each_worker_adds_no_reads_of_the_table() {
    let service = Service::new(3);
    let workers = service.start([API_ONLY; 3]);
    let consumes = workers.each_ref().map(|worker| worker.home.start("consume --cursor a"));
    until("each to be told", || {
        for worker in &workers {
            service.world.stream.put_to(&worker.a_shard(), Some("k"), "x").unwrap();
        }
        consumes.iter().all(|it| it.stderr().contains("cannot serve: 2"))
    });
    service.dynamo.main.fault("partition");
    let began = std::time::Instant::now();
    std::thread::sleep(std::time::Duration::from_secs(6));
    // Each worker looks once a second.
    let queries = service.dynamo.main.usage()["Query"].as_u64().unwrap();
    assert!(queries <= 3 * (began.elapsed().as_secs() + 3), "{queries}");
}

#[test]
fn a_replay_and_a_redrive_reach_a_client_of_another_worker() {
    let mut service = Service::new(2);
    let [first, second] = service.start([API_ONLY; 2]);
    service.world.put(40);
    pull(&first.api, &first.api, 40);
    let replay = second.home.start("replay a --since 2020-01-01T00:00:00Z --until now");
    service.world.check(&pull(&first.api, &second.api, 40));
    assert_eq!(replay.finish().stdout, "Replayed to a: 40 records.\n");

    service.world.stream.put_to(&second.a_shard(), Some("k"), "theirs").unwrap();
    let batch = first.api.fetch(json!({}));
    let number = &batch.body["records"][0]["sequence_number"];
    let giving_up = json!({"sequence_number": number, "error": "bad"});
    first.api.settle(&batch, "dead-letter", giving_up).is(200);
    first.api.settle(&batch, "ack", json!({})).is(204);
    let redrive = second.home.start("dead-letters redrive --cursor a");
    let batch = first.api.fetch(json!({}));
    assert_eq!((&batch.body["resent"], batch.data()), (&json!(true), vec!["theirs".to_owned()]));
    first.api.settle(&batch, "ack", json!({})).is(204);
    assert_eq!(redrive.finish().stdout, "Redriven: 1 of 1.\n");
    assert!(service.ok("dead-letters list --cursor a --json").data().is_empty());
}

#[test]
fn a_fleet_refuses_a_client_that_relies_on_stored_positions() {
    let service = Service::new(1);
    let [worker] = service.start([API_ONLY]);
    let import = |body| worker.api.post("cursors/a/positions", body);
    let refusal = import(json!({"positions": [], "start_after": true})).is(400);
    assert!(refusal.body.to_string().contains("cannot be used with a fleet"));
    import(json!({"positions": []})).is(200);
}
