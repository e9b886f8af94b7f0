//! `fanlog check`, and the policy that it prints.

use std::collections::BTreeSet;

use fanlog::sim::Fault;
use serde_json::{Value, json};

use super::{Finished, World, snapshot};

const ACTIONS: [&str; 8] = [
    "DescribeStreamSummary",
    "ListShards",
    "GetShardIterator",
    "GetRecords",
    "DescribeStreamConsumer",
    "SubscribeToShard",
    "RegisterStreamConsumer",
    "DeregisterStreamConsumer",
];

fn deny(world: &World, operation: &str) {
    world.kinesis.inject(Fault::error("AccessDeniedException").operation(operation));
}

fn report(world: &World, flags: &str) -> Value {
    let finished = world.start(format!("check --json {flags}").trim()).finish();
    let report = finished.records().remove(0);
    assert_eq!(report["ok"], finished.status.success(), "{}", finished.stderr);
    report
}

fn policy(printed: Finished) -> Value {
    serde_json::from_str::<Value>(&printed.stdout).unwrap()["Statement"].take()
}

#[test]
fn a_new_deployment_is_checked_without_a_trace() {
    let world = World::new(2);
    let before = snapshot(world.folder.path());
    let untried = ["kinesis:RegisterStreamConsumer", "kinesis:DeregisterStreamConsumer"];
    let report = report(&world, "--stream orders");
    assert_eq!((&report["ok"], &report["untried"]), (&json!(true), &json!(untried)), "{report}");
    assert!(world.stream.consumers().is_empty());
    assert_eq!(snapshot(world.folder.path()), before);
}

#[test]
fn a_running_subscription_and_a_stopped_log_are_left_alone() {
    let mut world = World::new(1);
    world.put_padded(400, 100_000);
    let run = world.run("");
    world.check(&world.ok("consume --cursor a --limit 400").data());
    let consumers = world.stream.consumers();

    assert_eq!(report(&world, "")["untried"], json!(["kinesis:DeregisterStreamConsumer"]));
    let calls = world.kinesis.calls();
    assert!(calls.iter().all(|call| call.operation() != "DeregisterStreamConsumer"));
    let probes = calls.iter().filter(|call| call.error() == Some("DryRunOperationException"));
    let shards: Vec<_> = probes.map(|call| call.shard_id()).collect();
    assert_eq!(shards, [Some("shardId-999999999999")]);
    assert!(!run.stop().stderr.contains("another process"));

    let before = snapshot(&world.dir.join("segments"));
    world.ok("check --max-disk 32MiB --max-age 1s");
    assert_eq!(snapshot(&world.dir.join("segments")), before);
    assert_eq!(world.stream.consumers(), consumers);
}

#[test]
fn each_missing_permission_is_named_alone_and_with_all_the_others() {
    let world = World::new(1);
    let flags = format!("--stream {}", world.stream.arn());
    for action in ACTIONS {
        deny(&world, action);
        assert_eq!(report(&world, &flags)["missing"], json!([format!("kinesis:{action}")]));
        world.kinesis.clear_faults();
    }
    ACTIONS.iter().for_each(|action| deny(&world, action));
    let refused = world.start(&format!("check {flags}")).finish().failed(&ACTIONS[..7]);
    // With no way to tell whether the consumer exists, removing it is not risked.
    assert!(refused.stdout.contains("untried  kinesis:DeregisterStreamConsumer"));
    assert_eq!(report(&world, "--stream orders")["untried"], json!(["the consumer's calls"]));
    assert!(world.stream.consumers().is_empty());
}

#[test]
fn a_key_that_may_not_be_used_is_a_missing_permission() {
    let world = World::new(1);
    world.kinesis.inject(Fault::error("KMSAccessDeniedException").operation("GetRecords"));
    assert_eq!(report(&world, "--stream orders")["missing"], json!(["kms:Decrypt"]));
}

#[test]
fn what_would_stop_run_fails_the_check() {
    let mut world = World::new(1);
    world.file("bad.toml", "stream = 'orders'\n[processor.p]\nkcl = ['no-such-program']");
    let gone = format!("--stream orders --consumer-arn {}/consumer/gone:1", world.stream.arn());
    let fails = |world: &World, flags: &str, cause: &str| {
        let report = report(world, flags);
        assert!(report["ok"] == false && report.to_string().contains(cause), "{report}");
    };
    for (flags, cause) in [
        ("", "holds no log"),
        ("--config bad.toml", "not in PATH"),
        ("--stream odrers", "does not exist"),
        ("--stream orders --max-disk 1MB", "at least 32 MiB"),
        ("--stream orders --from 2999-01-01T00:00:00Z", "in the future"),
        ("--stream orders --token-file bad.toml", "without --listen"),
        (&gone, "gone:1 does not exist"),
    ] {
        fails(&world, flags, cause);
    }
    world.run("").stop();
    fails(&world, "--stream refunds", "not refunds");
    world.kinesis.delete_stream("orders");
    world.kinesis.create_stream("orders", 1).unwrap();
    fails(&world, "", "created again");
    world.home.dir = world.file("a-file", "").join("data");
    fails(&world, "--stream orders", "a-file");
}

#[test]
fn the_policy_allows_the_calls_that_are_made_and_no_others() {
    for mode in ["fan-out", "polling"] {
        let mut world = World::new(1);
        world.put(1);
        let run = world.run(&format!("--mode {mode}"));
        world.ok("consume --cursor a --limit 1");
        run.stop();
        let mut called = BTreeSet::new();
        if mode == "fan-out" {
            world.ok("deregister --yes");
            // Only a cursor that refetches makes these.
            called.extend(["kinesis:GetShardIterator".into(), "kinesis:GetRecords".into()]);
        }
        called.extend(world.kinesis.calls().iter().map(|it| format!("kinesis:{}", it.operation())));

        let policy = policy(world.ok(&format!("check --policy --mode {mode}")));
        let actions = policy.as_array().unwrap().iter().flat_map(|it| it["Action"].as_array());
        let allowed = actions.flatten().map(|action| action.as_str().unwrap().to_owned());
        assert_eq!(allowed.collect::<BTreeSet<String>>(), called);
    }
}

#[test]
fn the_policy_names_the_consumer_as_narrowly_as_it_can() {
    let world = World::new(1);
    let arn = world.stream.arn();
    let with = |flags: &str| {
        policy(world.ok(format!("check --policy --stream orders {flags}").trim_end()))
    };
    assert_eq!(with("")[1]["Resource"], json!([format!("{arn}/consumer/fanlog-*")]));
    let named = [format!("{arn}/consumer/ours"), format!("{arn}/consumer/ours:*")];
    assert_eq!(with("--consumer-name ours")[1]["Resource"], json!(named));
    let theirs = with(&format!("--consumer-arn {arn}/consumer/theirs:1"));
    assert_eq!(theirs[1]["Resource"], json!([format!("{arn}/consumer/theirs:1")]));
    assert!(!theirs.to_string().to_lowercase().contains("register"));

    deny(&world, "DescribeStreamSummary");
    assert_eq!(with("")[0]["Resource"], json!(["arn:aws:kinesis:us-east-1:*:stream/orders"]));
}
