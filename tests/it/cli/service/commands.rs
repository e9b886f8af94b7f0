//! Commands at a URL, for the whole fleet.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value;

use super::{API_ONLY, Service};
use crate::cli::http::{Api, TOKEN};
use crate::cli::webhooks::{serve, texts};
use crate::cli::{FANLOG, Process, World, until};

#[test]
fn read_and_replay_take_other_workers_records_from_their_logs() {
    let mut service = Service::new(4);
    let got = Arc::new(Mutex::new(Vec::new()));
    let noted = got.clone();
    let (url, _) = serve(&service.world, move |event| {
        noted.lock().extend(texts(event));
        (200, String::new())
    });
    let pem = service.world.folder.path().join("hook.pem");
    service.config = format!("[processor.p]\nwebhook = {url:?}\nca_file = {pem:?}");
    let since = humantime::format_rfc3339(std::time::SystemTime::now());
    let _workers = service.start([API_ONLY; 2]);
    // A log is trusted to be at the tip once it has had a record that is newer than its subscription.
    for count in [100, 200] {
        service.world.put(100);
        until("the live records", || got.lock().len() == count);
    }
    got.lock().clear();

    service.world.check(&service.ok("read").data());
    assert_eq!(service.calls("GetRecords"), 0);
    service.ok(&format!("replay p --since {since} --until now"));
    service.world.check(&got.lock());
    // Only Kinesis can say that no more arrived before the range's end.
    assert!(service.calls("GetRecords") <= 8);

    let follower = service.command_with(TOKEN, "read --follow");
    follower.await_lines(200);
    service.world.stream.split(&service.world.stream.open_shards()[0]).unwrap();
    service.world.put(200);
    follower.await_lines(400);
    service.world.check(&follower.kill().data());
}

#[test]
fn status_and_top_add_up_the_workers_and_name_one_that_is_left_out() {
    let mut service = Service::new(4);
    let [_first, _second, silent] = service.start([API_ONLY, API_ONLY, ""]);
    let _beside = silent.home.start("consume --cursor a");
    service.world.put(100);
    let _consume = service.command_with(TOKEN, "consume --cursor a");
    let records = |status: &Value| status["log"]["records"].as_u64().unwrap();
    let status = || service.ok("status --json").records().remove(0);
    until("every record", || records(&status()) + records(&silent.home.status()) == 100);
    assert_eq!(status()["fleet"]["left_out"], serde_json::json!([silent.name()]));
    assert!(service.ok("status --all").stdout.contains("its figures and gaps are left"));
    let top = service.command_with(TOKEN, "top --json");
    top.await_lines(1);
    assert_eq!(records(&top.stop().records()[0]), records(&status()));
    service.command_with(TOKEN, "gaps accept 1").finish().failed(&["cannot be asked", "--worker"]);
    assert!(service.ok("gaps list").stderr.contains("its gaps are left out"));
}

#[test]
fn each_workers_gaps_are_listed_and_accepted_through_any() {
    let mut service = Service::new(2);
    let workers = service.start([API_ONLY; 2]);
    let consume = service.command_with(TOKEN, "consume --cursor a");
    service.world.put(20);
    consume.await_lines(20);
    consume.stop();
    let homes = workers.map(|worker| {
        service.api.remove(&worker.api.0);
        worker.process.stop();
        worker.home
    });
    drop(homes);
    service.world.put(20);
    service.world.stream.age(Duration::from_secs(25 * 3600));
    service.dynamo.age_checkpoints("leases", Duration::from_secs(25 * 3600));
    service.world.sent.clear();
    service.world.put(20);

    let _workers = service.start([API_ONLY; 2]);
    until("both gaps", || {
        service.balancer().post("cursors/a/fetch", serde_json::json!({"wait_ms": 100}));
        service.ok("gaps list --json").records().len() == 2
    });
    let gaps = service.ok("gaps list --json").records();
    assert!(gaps[0]["id"] == gaps[1]["id"] && gaps[0]["worker"] != gaps[1]["worker"], "{gaps:?}");
    let accept = format!("gaps accept {}", gaps[0]["id"]);
    service.command_with(TOKEN, &accept).finish().failed(&["several workers", "--worker"]);
    service.ok(&format!("{accept} --worker {}", gaps[0]["worker"].as_str().unwrap()));
    assert_eq!(service.ok("gaps accept --all --json").records().len(), 1);
    service.world.check(&service.ok("consume --cursor a --limit 20").data());
}

#[test]
fn every_command_on_a_running_fanlog_works_at_its_url() {
    let mut world = World::new(1);
    world.put(5);
    let (_run, api) = Api::start(&world);
    world.await_records(5);
    let run = |words: &str| {
        let mut command = world.command(FANLOG);
        command.args(words.split(' ')).args([
            "--url",
            &format!("http://{}/", api.0),
            "--token-file",
            "token",
        ]);
        // An image sets this.
        Process::start_into_file(command.env("FANLOG_DATA_DIR", "nowhere")).finish()
    };
    world.check(&run("consume --cursor a --limit 5").ok().data());
    world.file("a.json", run("cursor export a").ok().stdout);
    for words in [
        "status",
        "shards",
        "read",
        "gaps list",
        "reload",
        "dead-letters list",
        "cursor list",
        "cursor create b",
        "cursor seek b --to latest --yes",
        "cursor pause b",
        "cursor resume b",
        "cursor limit b 5",
        "cursor disown b",
        "cursor rename b c",
        "cursor delete c --yes",
        "cursor import d a.json --yes",
    ] {
        run(words).ok();
    }
    let names = run("cursor list --json").ok().records();
    assert_eq!(Vec::from_iter(names.iter().map(|it| &it["name"])), ["a", "d"]);
}

#[test]
fn a_url_or_a_token_that_is_wrong_is_named_and_never_shown() {
    let world = World::new(1);
    let (_run, api) = Api::start(&world);
    let status = |url: &str, token: &str, more: &[&str]| {
        let mut command = world.command(FANLOG);
        command.arg("status").args(more).env("FANLOG_URL", url).env("FANLOG_TOKEN", token);
        let finished = Process::start(&mut command).finish();
        assert!(!finished.stderr.contains("s3cret"), "{}", finished.stderr);
        finished
    };
    let url = format!("http://{}", api.0);
    status(&format!("{url}\r\n"), &format!("{TOKEN}\r\n"), &[]).ok();
    status(&url, "a-s3cret-that-is-wrong", &[]).failed(&["token is missing or wrong"]);
    status(&format!("{url}/s3cret"), TOKEN, &[]).failed(&["no such route"]);
    status("http://127.0.0.1:1", TOKEN, &[]).failed(&["cannot reach fanlog at http://127.0.0.1:1"]);
    for wrong in [&api.0, &format!("http://me:s3cret@{}", api.0)] {
        assert_eq!(status(wrong, TOKEN, &[]).status.code(), Some(2));
    }
    status("http://127.0.0.1:1", TOKEN, &["--data-dir", "data"]).ok();
    assert_eq!(status("", TOKEN, &["--data-dir", "data", "--url", &url]).status.code(), Some(2));
}

#[test]
fn a_lease_table_that_is_typed_is_never_taken_for_the_fleet_at_a_variables_url() {
    let mut service = Service::new(1);
    service.config = "[cursor.a]".into();
    let _workers = service.start([API_ONLY]);
    let pause = service.command_with(TOKEN, "cursor pause a --lease-table staging --stream orders");
    assert!(!pause.finish().status.success());
    assert_eq!(service.ok("cursor list --json").records()[0]["paused"], false);
}

#[test]
fn read_has_the_newest_records_of_a_shard_whose_new_worker_has_yet_to_get_them() {
    let mut service = Service::new(1);
    let [first] = service.start([super::BOTH]);
    service.world.put(10);
    until("the tip to be stored", || {
        Value::from(service.dynamo.items("leases")).to_string().contains("ingested")
    });
    service.world.put(10);
    let second = service.worker(super::BOTH);
    service.world.kinesis.inject(fanlog::sim::Fault::hang().operation("SubscribeToShard"));
    service.retire(first).0.stop();
    until("the handover", || second.home.status()["shards"][0]["state"] == "connecting");
    service.world.check(&service.ok("read").data());
}
