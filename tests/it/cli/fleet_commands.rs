//! What the commands, the metrics and the HTTP API make of a fleet.

use std::io::{BufRead, BufReader};
use std::time::Duration;

use fanlog::sim::Simulator;
use serde_json::{Value, json};

use super::http::{Api, SHARDS};
use super::monitoring::Monitor;
use super::{FANLOG, Home, Process, World, until};
use crate::dynamo::{Dynamo, Port};

pub const FLEET: &str = "--lease-table leases --max-disk 32MiB";

pub fn fleet(shards: usize) -> (World, Dynamo) {
    let kinesis = Simulator::builder().heartbeat(Duration::from_millis(200));
    let (mut world, dynamo) = (World::with(kinesis, shards), Dynamo::start());
    world.home.env.insert("AWS_ENDPOINT_URL_DYNAMODB", dynamo.main.url());
    (world, dynamo)
}

/// Another machine, which reaches DynamoDB through `port`.
pub fn machine(world: &World, port: Port) -> Home {
    let mut home = Home::new(world.kinesis.endpoint_url());
    home.env.insert("AWS_ENDPOINT_URL_DYNAMODB", port.url());
    home
}

/// Waits until a worker sees this many workers, and holds `held` of the shards, which all have one.
#[track_caller]
pub fn await_share(home: &Home, workers: usize, held: usize) {
    until("its share", || {
        std::thread::sleep(Duration::from_millis(100));
        let fleet = home.status()["fleet"].take();
        let leases = fleet["leases"].as_array().unwrap();
        fleet["workers"].as_array().unwrap().len() == workers
            && leases.iter().all(|it| it["worker"].is_string())
            && leases.iter().filter(|it| it["worker"] == fleet["worker"]).count() == held
    });
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "{parts:?} are not all in\n{text}");
}

#[test]
fn status_and_shards_show_the_workers_and_a_stopped_one_points_to_the_table() {
    let (world, dynamo) = fleet(2);
    let other = machine(&world, dynamo.main);
    let (run, _other_run) = (world.run(FLEET), other.run(FLEET));
    await_share(&world, 2, 1);
    world.ok("cursor create audit");
    let screen = world.ok("status").stdout;
    assert_has(&screen, &["workers: 2; leases: 2, 1 here", "this one", "audit: nothing reads it"]);

    let (shards, tree) = (world.ok("shards --json").records(), world.ok("shards").stdout);
    let [one, two] = [0, 1].map(|index| shards[index]["worker"].as_str().unwrap());
    assert_ne!(one, two);
    assert_has(&tree, &["WORKER", &one[one.len() - 10..], &two[two.len() - 10..]]);
    assert!((screen + &tree).lines().all(|line| line.chars().count() <= 80));

    run.stop();
    let screen = world.ok("status").stdout;
    assert!(screen.contains("cursors are in lease table leases") && !screen.contains("audit"));
}

#[test]
fn a_worker_is_ready_with_no_shard_but_not_with_no_lease_and_stays_alive() {
    let (world, dynamo) = fleet(1);
    let _first = world.run(FLEET);
    await_share(&world, 1, 1);
    world.ok("cursor create audit");
    let idle = machine(&world, dynamo.side);
    let (_run, monitor) = Monitor::start(&idle, &format!("{FLEET} --metrics-listen 127.0.0.1:0"));
    await_share(&idle, 2, 0);
    let gauge = |name: &str| monitor.value(&format!("fanlog_fleet_{name}"), "table=\"leases\"");
    assert_eq!(monitor.get("/readyz").0, 200);
    let names =
        ["lease_held", "held_shards", "workers", "unowned_shards", "cursor_unserved_shards"];
    assert_eq!(names.map(gauge), [1.0, 0.0, 2.0, 0.0, 1.0].map(Some));
    monitor.check_scrape(&idle, true);

    dynamo.side.fault("deny");
    until("the lease to run out", || {
        assert_eq!(monitor.get("/healthz").0, 200);
        gauge("lease_held") == Some(0.0)
    });
    assert_eq!(monitor.get("/readyz"), (503, "this worker has no lease\n".into()));
    assert_eq!((monitor.get("/healthz").0, gauge("workers")), (200, None));
    assert_has(&idle.ok("status").stdout, &["has no lease", "- this worker, for"]);
    dynamo.side.fault("none");
    until("readiness", || monitor.get("/readyz").0 == 200);
}

#[test]
fn check_probes_the_table_and_neither_creates_nor_changes_it() {
    let (world, dynamo) = fleet(1);
    let check = "check --stream orders --lease-table leases";
    assert_has(&world.ok(check).stdout, &["`run` will create leases", "start a new fleet"]);
    let policy: Value =
        serde_json::from_str(&world.ok(&format!("{check} --policy")).stdout).unwrap();
    let resource = |index: usize| policy["Statement"][index]["Resource"][0].as_str().unwrap();
    assert!(resource(1).ends_with("/consumer/fanlog-leases"), "{policy}");
    assert_has(resource(2), &["arn:aws:dynamodb:us-east-1:", ":table/leases"]);
    assert_eq!(dynamo.call("ListTables", &json!({}))["TableNames"], json!([]));

    world.run(FLEET).stop();
    let before = dynamo.items("leases");
    assert_has(&world.ok("check").stdout, &["ok       dynamodb:PutItem", "this stream's"]);
    assert_eq!(dynamo.items("leases"), before);
    world.start("check --lease-table other").finish().failed(&["belongs to lease table leases"]);

    let new = machine(&world, dynamo.main);
    world.kinesis.create_stream("other", 1).unwrap();
    new.start("check --stream other --lease-table leases").finish().failed(&["table of its own"]);
    dynamo.create_table("billing", "leaseKey");
    new.start("check --stream orders --lease-table billing").finish().failed(&["belongs to KCL"]);
    dynamo.main.fault("deny");
    world.start("check").finish().failed(&["dynamodb:DescribeTable", "dynamodb:DeleteItem"]);
}

#[test]
fn check_refuses_a_metrics_address_that_is_taken() {
    let world = World::new(1);
    let taken = world.kinesis.endpoint_url().trim_start_matches("http://");
    let check = world.start(&format!("check --stream orders --metrics-listen {taken}"));
    check.finish().failed(&[taken, "--metrics-listen"]);
}

#[test]
fn deregister_takes_the_consumer_from_the_table_and_waits_for_no_dead_worker() {
    let (world, dynamo) = fleet(1);
    // A directory that has run alone brings its own consumer to the fleet.
    world.run("").stop();
    let consumers = world.stream.consumers();
    let run = world.run(FLEET);
    await_share(&world, 1, 1);
    let (admin, words) = (machine(&world, dynamo.main), "--stream orders --lease-table leases");
    assert_has(&admin.ok(&format!("check {words} --policy")).stdout, &[&consumers[0]]);
    admin.start(&format!("deregister {words} --yes")).finish().failed(&["stop every worker"]);
    assert_eq!(world.stream.consumers(), consumers);

    run.kill();
    assert_has(&admin.ok(&format!("deregister {words} --yes")).stdout, &["Deregistered"]);
    until("the consumer to go", || world.stream.consumers().is_empty());
}

#[test]
fn a_pull_client_is_told_of_the_fleet_and_of_a_batch_whose_shard_has_moved() {
    let (mut world, dynamo) = fleet(2);
    world.home.env.insert("FANLOG_LEASE_TABLE", "leases".into());
    world.put(40);
    let (_run, api) = Api::start(&world);
    let batches = SHARDS.map(|_| api.fetch(json!({ "lease_ms": 600_000 })));
    assert!(batches[0].head.contains("fanlog-lease-table: leases"), "{}", batches[0].head);

    let other = machine(&world, dynamo.main);
    let _other_run = other.run(FLEET);
    await_share(&world, 2, 1);
    let mut answers = batches.map(|batch| api.settle(&batch, "ack", json!({})));
    answers.sort_by_key(|answer| answer.status);
    let [kept, moved] = answers;
    kept.is(204);
    assert_has(&moved.refused(409, "not_out"), &["void", "no longer holds its shard"]);
}

#[test]
fn consume_goes_on_when_its_batch_is_void() {
    let (mut world, dynamo) = fleet(1);
    world.put_padded(1, 500_000);
    let _run = world.run(FLEET);
    // The pipe takes only part of the record, so its batch stays out.
    let (pipe, writer) = std::io::pipe().unwrap();
    let consume = Process::start_into(
        world
            .command(FANLOG)
            .args(["consume", "--cursor", "a", "--ack-on-write", "--data-dir"])
            .arg(&world.dir),
        writer,
    );
    let mut pipe = BufReader::new(pipe);
    pipe.fill_buf().unwrap();

    dynamo.main.fault("deny");
    until("the lease to run out", || world.status()["fleet"]["has_lease"] == false);
    dynamo.main.fault("none");
    world.stream.put("key", "the last").unwrap();
    let lines = pipe.lines().map(Result::unwrap);
    assert_eq!(lines.take_while(|line| !line.contains("the last")).count(), 2);
    assert_has(&consume.stop().stderr, &["is void"]);
}

#[test]
fn consume_goes_on_with_the_shards_that_stay_when_one_is_handed_over() {
    let (mut world, dynamo) = fleet(2);
    let _run = world.run(FLEET);
    let here = world.start("consume --cursor a");
    world.put(40);
    here.await_lines(40);
    let other = machine(&world, dynamo.main);
    let _other_run = other.run(FLEET);
    let there = other.start("consume --cursor a");
    await_share(&world, 2, 1);
    world.put(40);
    until("every record", || (here.stdout() + &there.stdout()).lines().count() >= 80);
    let (here, there) = (here.stop().data(), there.stop().data());
    assert!(here.len() > 40 && !there.is_empty());
    world.check(&[here, there].concat());
}
