//! Pausing and limiting a cursor.

use std::time::{Duration, Instant};

use serde_json::json;

use super::fleet_commands::{FLEET, await_share, fleet, machine};
use super::http::Api;
use super::webhooks::{configure, serve, texts};
use super::{Home, World, until};

/// Waits until the processor has its cursor on each of these machines, and their logs have so many
/// records for it.
fn await_backlog(machines: &[&Home], records: u64) {
    until("the backlog", || {
        let cursors = Vec::from_iter(machines.iter().map(|it| it.status()["cursors"][0].take()));
        cursors.iter().all(|cursor| cursor["in_use"] == true)
            && cursors.iter().filter_map(|it| it["lag_records"].as_u64()).sum::<u64>() == records
    });
}

#[test]
fn a_pause_and_a_limit_last_through_a_restart_and_show_in_status() {
    let mut world = World::new(2);
    let (url, requests) = serve(&world, |_| (200, String::new()));
    let got = || Vec::from_iter(requests.lock().iter().flat_map(|(_, event)| texts(event)));
    configure(&world, &url, "");
    let run = world.run("--config fanlog.toml");
    world.ok("cursor pause p");
    world.ok("cursor limit p 20");
    run.kill();

    let _run = world.run("--config fanlog.toml");
    world.put(60);
    await_backlog(&[&world], 60);
    assert_eq!(got(), [""; 0]);
    let screen = world.ok("status").stdout;
    assert!(screen.contains("paused") && screen.contains("20"), "{screen}");

    let resumed = Instant::now();
    world.ok("cursor resume p");
    world.await_caught_up(60);
    assert!(resumed.elapsed() > Duration::from_millis(1500));
    world.check(&got());
}

#[test]
fn a_pull_client_and_consume_are_paused_too_and_a_deleted_cursor_forgets_it() {
    let mut world = World::new(1);
    let (_run, api) = Api::start(&world);
    for words in ["create a", "create b", "pause a", "pause b", "limit a 2"] {
        world.ok(&format!("cursor {words}"));
    }
    world.put(5);
    let consume = world.start("consume --cursor b --limit 5");
    api.post("cursors/a/fetch", json!({ "wait_ms": 700 })).is(204);
    assert_eq!(consume.stdout(), "");
    world.ok("cursor resume b");
    world.check(&consume.finish().ok().data());

    world.ok("cursor resume a");
    assert!(api.fetch(json!({})).data().len() <= 2);
    world.await_records(5);
    world.ok("cursor pause b");
    until("b to be free", || world.start("cursor delete b --yes").finish().status.success());
    world.check(&world.ok("consume --cursor b --limit 5").data());
}

#[test]
fn controls_that_were_stored_in_their_first_format_hold() {
    let world = World::new(1);
    world.run("").stop();
    world.ok("cursor create a");
    let stored = r#"{"format":1,"cursors":{"a":{"paused":true,"max_records_per_second":9}}}"#;
    world.file("data/controls.json", stored);
    let cursor = world.status()["cursors"][0].take();
    assert_eq!((&cursor["paused"], &cursor["max_records_per_second"]), (&json!(true), &json!(9)));
    world.file("data/controls.json", &stored[..20]);
    world.start("run --stream orders").finish().failed(&["controls.json"]);
}

#[test]
fn a_pause_and_a_limit_hold_for_a_whole_fleet_and_a_worker_that_joins_later() {
    let (mut world, dynamo) = fleet(2);
    let (url, requests) = serve(&world, |_| (200, String::new()));
    let got = || Vec::from_iter(requests.lock().iter().flat_map(|(_, event)| texts(event)));
    configure(&world, &url, "");
    let flags = format!("{FLEET} --config {}", world.folder.path().join("fanlog.toml").display());
    let _first = world.run(&flags);
    await_share(&world, 1, 2);
    world.ok("cursor pause p");
    world.ok("cursor limit p 40");
    let other = machine(&world, dynamo.main);
    let _second = other.run(&flags);
    await_share(&other, 2, 1);
    world.put(200);
    await_backlog(&[&world, &other], 200);
    assert_eq!(got(), [""; 0]);

    let laptop: Home = machine(&world, dynamo.main);
    let mut status = laptop.command(super::FANLOG);
    let status =
        super::Process::start(status.args(["status", "--lease-table", "leases", "--json"]));
    let seen = status.finish().ok().records().remove(0)["fleet"].take();
    assert_eq!(seen["workers"].as_array().unwrap().len(), 2);
    let cursor = &seen["cursors"][0];
    assert_eq!((&cursor["paused"], &cursor["max_records_per_second"]), (&json!(true), &json!(40)));
    assert!(!laptop.dir.exists());

    let resumed = Instant::now();
    other.ok("cursor resume p");
    until("every record", || got().len() >= 200);
    // With the whole limit for each worker, it would take half as long.
    assert!(resumed.elapsed() > Duration::from_millis(3500), "{:?}", resumed.elapsed());
    world.check(&got());
}
