//! Giving a range of records to a processor again.

use std::time::{Duration, Instant, SystemTime};

use fanlog::sim::{Fault, Simulator};

use super::http::SHARDS;
use super::isolation::shell_handler;
use super::webhooks::{configure, serve, texts};
use super::{World, assert_whole_and_in_order, until};

/// A time that no record shares.
fn mark() -> String {
    std::thread::sleep(Duration::from_millis(3));
    let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
    std::thread::sleep(Duration::from_millis(3));
    time
}

#[test]
fn a_range_comes_again_in_order_across_reshards_and_the_live_position_stays() {
    let mut world = World::new(2);
    world.put(30);
    let since = mark();
    world.put(30);
    world.stream.merge(SHARDS[0], SHARDS[1]).unwrap();
    world.put_aggregate("shardId-000000000002", 10);
    world.stream.split("shardId-000000000002").unwrap();
    world.put(30);
    let until_then = mark();
    world.put(30);
    let (url, requests) = serve(&world, |_| (200, String::new()));
    let take = || Vec::from_iter(requests.lock().drain(..).flat_map(|(_, event)| texts(&event)));
    configure(&world, &url, "parallelism = 3");
    let _run = world.run("--config fanlog.toml");
    world.await_caught_up(121);
    world.check(&take());
    let places = || {
        let export = world.ok("cursor export p").stdout;
        Vec::from_iter(export.lines().filter(|it| it.contains("sequence_number")).map(String::from))
    };
    let before = places();
    assert!(before.len() >= 5);

    let began = Instant::now();
    let replay =
        world.ok(&format!("replay p --since {since} --until {until_then} --rate 30 --json"));
    assert!(began.elapsed() > Duration::from_secs(1));
    assert_whole_and_in_order(&world.sent[30..100], &take());
    let progress = replay.records();
    assert!(progress.len() > 1 && progress.is_sorted_by_key(|it| it["percent"].as_u64()));
    assert_eq!(progress[progress.len() - 1]["handled_records"], 70);
    assert_eq!(places(), before);
    assert_eq!(world.status()["cursors"].as_array().unwrap().len(), 1);
}

#[test]
fn what_the_log_has_deleted_is_replayed_from_kinesis() {
    let mut world = World::new(1);
    let (url, requests) = serve(&world, |_| (200, String::new()));
    let take = || Vec::from_iter(requests.lock().drain(..).flat_map(|(_, event)| texts(&event)));
    configure(&world, &url, "");
    let _run = world.run("--config fanlog.toml --max-disk 32MiB");
    let since = mark();
    world.put(20);
    let end = mark();
    world.put_padded(50, 900_000);
    until("the log to turn over", || {
        let status = world.status();
        status["log"]["appended_records"] == 70 && status["cursors"][0]["lag_records"] == 0
    });
    assert!(world.status()["log"]["records"].as_u64() < Some(50));
    take();
    world.ok(&format!("replay p --since {since} --until {end}"));
    assert_whole_and_in_order(&world.sent[..20], &take());
}

#[test]
fn a_kcl_handlers_checkpoints_in_a_replay_move_nothing() {
    let mut world = World::new(1);
    world.file("fanlog.toml", shell_handler("p", "echo >>calls"));
    let _run = world.run("--config fanlog.toml");
    world.ok("cursor pause p");
    world.put(5);
    world.await_records(5);
    let replay = world.ok(&format!("replay p --since 2000-01-01T00:00:00Z --until {}", mark()));
    assert!(replay.stdout.contains("5 records") && !world.lines("calls").is_empty());
    assert_eq!(world.status()["cursors"][0]["lag_records"], 5);
}

#[test]
fn a_replay_ends_for_a_kcl_handler_that_checkpoints_only_at_a_shards_end() {
    let mut world = World::new(1);
    let checkpoint = r#"echo '{"action":"checkpoint"}'; read -r line;"#;
    let handler = shell_handler("p", "").replace(checkpoint, "");
    let at_end = format!("*shardEnded*) {checkpoint} status shardEnded;;\n  *) exit");
    world.file("fanlog.toml", handler.replace("*) exit", &at_end));
    world.put(5);
    let _run = world.run("--config fanlog.toml");
    world.ok(&format!("replay p --since 2000-01-01T00:00:00Z --until {}", mark()));
    assert_eq!(world.status()["cursors"][0]["lag_records"], 5);
}

#[test]
fn a_stuck_replay_holds_up_no_live_record_and_says_how_to_go_on_when_it_is_stopped() {
    let mut world = World::new(1);
    let since = mark();
    world.stream.put("key", "poison").unwrap();
    let range = format!("--since {since} --until {}", mark());
    let (url, requests) =
        serve(&world, |event| (if texts(event) == ["poison"] { 500 } else { 200 }, String::new()));
    configure(&world, &url, "from = 'latest'");
    let _run = world.run("--config fanlog.toml");
    world.await_caught_up(1);
    let replay = world.start(&format!("replay p {range}"));
    until("the failure to be told", || replay.stderr().contains("500"));
    assert_eq!(world.status()["processors"][0]["stalls"][0]["replay"], true);
    world.start(&format!("replay p {range}")).finish().failed(&["replay"]);
    world.put(3);
    world.await_caught_up(4);

    replay.signal(rustix::process::Signal::INT).failed(&["to go on, use --since"]);
    until("the replay to end", || world.status()["processors"][0]["replay"].is_null());
    requests.lock().clear();
    world.start(&format!("replay q {range}")).finish().failed(&["q"]);
    world.start(&format!("replay p --since now --until {since}")).finish().failed(&["is empty"]);
}

#[test]
fn a_replay_that_may_not_poll_says_so_and_status_does_too() {
    let mut world = World::new(1);
    let (url, _) = serve(&world, |_| (200, String::new()));
    configure(&world, &url, "");
    let since = mark();
    world.put(1);
    let _run = world.run("--config fanlog.toml");
    world.await_caught_up(1);
    world.kinesis.inject(Fault::error("AccessDeniedException").operation("GetRecords"));
    let replay = world.start(&format!("replay p --since {since} --until now"));
    until("the command to say why", || replay.stderr().contains("AccessDenied"));
    let trouble = world.status()["processors"][0]["replay"]["trouble"].to_string();
    assert!(trouble.contains("AccessDenied"), "{trouble}");
}

#[test]
fn a_replay_that_is_stuck_in_a_child_is_done_as_far_as_its_parent() {
    let hour = Duration::from_secs(3600);
    let world = World::with(Simulator::builder().stream_age(hour * 10), 1);
    let ago = |hours| SystemTime::now() - hour * hours;
    world.stream.put_at(SHARDS[0], ago(2), None, "parent").unwrap();
    let [child, _] = world.stream.split(SHARDS[0]).unwrap();
    world.stream.put_to(&child, None, "child").unwrap();
    let (url, _) =
        serve(&world, |it| (if texts(it) == ["child"] { 500 } else { 200 }, String::new()));
    configure(&world, &url, "");
    let _run = world.run("--config fanlog.toml");
    world.await_records(2);

    let [since, parents] =
        [ago(5), ago(3)].map(|it| humantime::format_rfc3339_seconds(it).to_string());
    let _replay = world.start(&format!("replay p --since {since} --until now"));
    until("it to pass the parent", || {
        world.status()["processors"][0]["replay"]["done_until"].as_str() > Some(&parents)
    });
}
