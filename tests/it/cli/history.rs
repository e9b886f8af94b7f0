//! Records that only Kinesis has, since they came before the directory's start.

use std::time::{Duration, SystemTime};

use fanlog::sim::Simulator;

use super::{Process, World, until, webhooks};

const HOUR: Duration = Duration::from_secs(3600);

/// A shard that closed before the log began, whose children have records from before and after that.
fn begun_late() -> World {
    let mut world = World::with(Simulator::builder().stream_age(HOUR * 48), 1);
    for _ in 0..5 {
        let (key, data) = world.next_record(0);
        let arrival = SystemTime::now() - HOUR * 20;
        world.stream.put_at("shardId-000000000000", arrival, Some(&key), data).unwrap();
    }
    world.stream.split("shardId-000000000000").unwrap();
    world.put(20);
    world
}

fn run_from_latest(world: &mut World, flags: &str) -> Process {
    let put_by = SystemTime::now();
    until("the clock to pass the last record", || put_by.elapsed().unwrap().as_millis() > 2);
    let run = world.run(format!("--from latest {flags}").trim());
    world.put(20);
    world.await_records(20);
    run
}

fn ago(hours: u32) -> String {
    humantime::format_rfc3339_seconds(SystemTime::now() - HOUR * hours).to_string()
}

#[test]
fn read_gets_them_and_refuses_a_time_that_kinesis_has_dropped_too() {
    let mut world = begun_late();
    let run = run_from_latest(&mut world, "");
    world.check(&world.ok(&format!("read --since {}", ago(21))).data());
    let early = world.ok(&format!("read --since {} --until {}", ago(21), ago(19)));
    assert_eq!(early.data(), world.sent[..5]);
    assert_eq!(world.ok("read --since oldest").data().len(), 20);
    let all = world.ok("read --since trim-horizon");
    world.check(&all.data());
    assert_eq!(all.stderr, "");
    let refused = world.start(&format!("read --since {}", ago(30))).finish();
    refused.failed(&["has left both the log and Kinesis", "the earliest possible time is"]);

    run.stop();
    let offline = world.ok(&format!("read --since {}", ago(21)));
    assert!(offline.stderr.contains("earlier records come from Kinesis"), "{}", offline.stderr);
}

#[test]
fn a_new_cursor_reads_them_parents_first_across_a_restart() {
    let mut world = begun_late();
    let run = run_from_latest(&mut world, "");
    world.ok(&format!("cursor create backfill --at {}", ago(21)));
    assert!(world.status()["cursors"][0]["lag_ms"].as_u64() > Some(20 * 3_600_000));
    let mut got = world.ok("consume --cursor backfill --limit 3").data();
    let exported = world.ok("cursor export backfill").stdout;
    assert!(!exported.contains("SHARD_END"), "{exported}");
    run.stop();

    let _run = world.run("");
    got.extend(world.ok("consume --cursor backfill --limit 42").data());
    world.check(&got);
    assert_eq!(world.status()["gaps"].as_array().unwrap().len(), 0);
}

#[test]
fn trim_horizon_is_the_oldest_that_kinesis_holds_and_oldest_is_the_logs() {
    let mut world = begun_late();
    let _run = run_from_latest(&mut world, "");
    world.ok("cursor create all --at trim-horizon");
    world.check(&world.ok("consume --cursor all --limit 45").data());
    assert_eq!(world.status()["gaps"].as_array().unwrap().len(), 0);
    world.ok("cursor create logged --at oldest");
    let first = world.ok("consume --cursor logged --limit 1").data();
    assert!(world.sent[25..].contains(&first[0]));
}

#[test]
fn heartbeats_on_a_quiet_shard_do_not_move_a_cursor_past_them() {
    let mut world = World::with(Simulator::builder().heartbeat(Duration::from_millis(50)), 1);
    world.put(5);
    world.stream.age(HOUR);
    let _run = world.run("--from latest");
    world.ok(&format!("cursor create backfill --at {}", ago(2)));
    let created = SystemTime::now();
    until("a later heartbeat", || {
        let since = created.elapsed().unwrap().as_millis() as u64;
        world.status()["shards"][0]["silent_ms"].as_u64().is_some_and(|silent| silent + 200 < since)
    });
    world.put(1);
    world.check(&world.ok("consume --cursor backfill --limit 6").data());
}

#[test]
fn a_seek_to_such_a_record_takes_its_shards_children_back_too() {
    let mut world = begun_late();
    let _run = run_from_latest(&mut world, "");
    assert_eq!(world.ok("consume --cursor c --limit 20").data().len(), 20);
    world.await_free_cursors();
    let first = world.ok(&format!("read --since {} --limit 1", ago(21))).records().remove(0);
    let number = first["sequence_number"].as_str().unwrap();
    world.ok(&format!("cursor seek c --shard 0 --to {number} --yes"));
    world.check(&world.ok("consume --cursor c --limit 45").data());
}

#[test]
fn a_replay_gives_them_to_a_processor() {
    let mut world = begun_late();
    let (url, requests) = webhooks::serve(&world, |_| (200, String::new()));
    webhooks::configure(&world, &url, "");
    let _run = run_from_latest(&mut world, "--config fanlog.toml");
    world.await_caught_up(20);
    requests.lock().clear();
    world.ok(&format!("replay p --since {} --until now", ago(21)));
    world.check(&Vec::from_iter(
        requests.lock().iter().flat_map(|(_, event)| webhooks::texts(event)),
    ));
}
