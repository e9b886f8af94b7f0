//! What each command does when all is well.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, SystemTime};

use fanlog::sim::Simulator;
use serde_json::json;

use super::{FANLOG, Process, World, until};

const SHARD: &str = "shardId-000000000000";

#[test]
fn cursors_keep_their_own_places_while_running_and_stopped() {
    let mut world = World::new(3);
    world.put(1000);
    let run = world.run("");
    let first = world.ok("consume --cursor slow --limit 123").data();
    assert_eq!(first.len(), 123);

    let fast = world.start("consume --cursor fast");
    world.put(500);
    fast.await_lines(1500);
    world.check(&fast.stop().data());
    run.stop();

    world.check(&[first, world.ok("consume --cursor slow").data()].concat());
    assert_eq!(world.ok("consume --cursor fast").stdout, "");
    assert_eq!(world.stream.consumers().len(), 1);
}

#[test]
fn a_holder_that_takes_one_record_at_a_time_gets_to_every_shard() {
    let mut world = World::new(2);
    world.put(400);
    let _run = world.run("");
    world.await_records(400);
    let shard = || world.ok("consume --cursor a --limit 1").records()[0]["shard_id"].clone();
    let first = shard();
    assert!((0..40).any(|_| shard() != first));
}

#[test]
fn a_record_is_one_json_line_that_a_terminal_cannot_obey() {
    let world = World::with(Simulator::builder().sequence_digits(129), 1);
    let time = SystemTime::now() - Duration::from_secs(60);
    let text = "\u{1b}[2J\u{9b}31m\u{7f}\n¡é";
    let stored = world.stream.put_at(SHARD, time, Some(text), text).unwrap();
    world.stream.put_to(SHARD, None, &b"\xff\0"[..]).unwrap();
    world.stream.put_to(SHARD, Some("empty"), "").unwrap();
    let _run = world.run("");

    let consumed = world.ok("consume --cursor a --limit 3");
    assert!(!consumed.stdout.contains(|it: char| it.is_control() && it != '\n'));
    let records = consumed.records();
    let expected = json!({
        "shard_id": SHARD,
        "sequence_number": stored.sequence_number(),
        "sub_sequence_number": 0,
        "partition_key": text,
        "arrival_time": humantime::format_rfc3339_millis(time).to_string(),
        "data": text,
    });
    assert_eq!(records[0], expected);
    assert_eq!(
        (&records[1]["partition_key"], &records[1]["data_base64"]),
        (&json!(null), &json!("/wA="))
    );
    assert_eq!((records[1].get("data"), &records[2]["data"]), (None, &json!("")));
    assert_eq!(world.ok("consume --cursor b --limit 3 --base64").records()[2]["data_base64"], "");
}

#[test]
fn consume_prints_no_batch_that_it_fetched_before_a_seek_while_its_reader_was_stalled() {
    let mut world = World::new(4);
    world.put_padded(3000, 1000);
    let _run = world.run("");
    world.await_records(3000);
    let (pipe, into) = std::io::pipe().unwrap();
    let args = ["consume", "--cursor", "a", "--data-dir", "data", "--ack-on-write"];
    let _consume = Process::start_into(world.command(FANLOG).args(args), into);
    let parse = |line: std::io::Result<String>| line.unwrap().parse::<serde_json::Value>().unwrap();
    let mut records = BufReader::new(pipe).lines().map(parse);
    let first = records.next().unwrap()["shard_id"].take();
    let second = records.find(|it| it["shard_id"] != first).unwrap()["shard_id"].take();

    // This is the stall, which is longer than a quick reader takes over a page.
    std::thread::sleep(Duration::from_millis(200));
    world.ok("cursor seek a --to latest --yes");
    world.stream.put("key", "after").unwrap();
    let before = records.take_while(|record| record["data"] != "after");
    assert_eq!(before.filter(|record| record["shard_id"] != second).count(), 0);
}

#[test]
fn consume_into_a_full_disk_fails_and_acknowledges_nothing() {
    let mut world = World::new(1);
    world.put(10);
    let _run = world.run("");
    let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
    let mut command = world.command(FANLOG);
    let consume =
        Process::start_into(command.args(["consume", "--cursor", "a", "--data-dir", "data"]), full);
    consume.finish().failed(&["cannot write to stdout", "No space"]);
    world.check(&world.ok("consume --cursor a --limit 10").data());
}

#[test]
fn a_cursor_has_one_holder_and_is_free_once_that_is_killed() {
    let mut world = World::new(1);
    world.put(1);
    let _run = world.run("");
    let holder = world.start("consume --cursor a");
    holder.await_lines(1);
    world.start("consume --cursor a").finish().failed(&["cursor a is in use"]);
    world.start("cursor delete a --yes").finish().failed(&["cursor a is in use"]);
    holder.kill();
    world.await_free_cursors();
    world.ok("consume --cursor a --limit 0");
    world.await_free_cursors();
    world.ok("cursor delete a --yes");
    assert_eq!(world.ok("cursor list --json").stdout, "");
}

#[test]
fn consume_fails_when_run_dies_or_stops() {
    let mut world = World::new(1);
    for killed in [true, false] {
        world.put(1);
        let (run, consume) = (world.run(""), world.start("consume --cursor a"));
        consume.await_lines(1);
        _ = if killed { run.kill() } else { run.stop() };
        consume.finish().failed(&["fanlog"]);
    }
}

#[test]
fn read_selects_records_and_moves_no_cursor() {
    let world = World::new(2);
    let start = SystemTime::now() - Duration::from_secs(3600);
    let put = |minute: u64| {
        let (time, key) = (start + Duration::from_secs(60 * minute), format!("k{}", minute % 2));
        world.stream.put_at(SHARD, time, Some(&key), minute.to_string()).unwrap()
    };
    let stored: Vec<_> = (0..6).map(put).collect();
    let [child, _] = world.stream.split(SHARD).unwrap();
    world.stream.put_to(&child, Some("k0"), "child").unwrap();
    let run = world.run("");
    world.await_records(7);

    let time = |i: usize| humantime::format_rfc3339_millis(stored[i].arrival_time());
    let from = stored[4].sequence_number();
    assert_eq!(world.ok("read --key k0").data(), ["0", "2", "4", "child"]);
    assert_eq!(world.ok(&format!("read --shard 0 --from-sequence {from}")).data(), ["4", "5"]);
    assert_eq!(
        world.ok(&format!("read --since {} --until {}", time(1), time(3))).data(),
        ["1", "2"]
    );
    world.start("read --shard 9").finish().failed(&["no shard shardId-000000000009"]);

    let follow = world.start("read --follow --limit 8");
    follow.await_lines(7);
    world.stream.put_to(&child, Some("k0"), "new").unwrap();
    assert_eq!(follow.finish().ok().data()[7], "new");
    run.stop();
    assert_eq!(world.ok("read --limit 2").data(), ["0", "1"]);
    assert_eq!(world.status()["cursors"], json!([]));
}

#[test]
fn status_shows_lag_and_trouble_and_stays_short() {
    let mut world = World::new(40);
    world.put(1234);
    world
        .kinesis
        .inject(fanlog::sim::Fault::error("KMSDisabledException").shard("shardId-000000000039"));
    let held = world.stream.put_to("shardId-000000000039", None, "held back").unwrap();
    let run = world.run("");
    world.ok("consume --cursor billing --limit 34");
    until("the trouble to show", || {
        world.ok("status").stdout.contains("1 retrying, 39 subscribed")
    });

    let screen = world.ok("status").stdout;
    let trouble = screen.lines().find(|line| line.starts_with(&format!("- {}", held.shard_id())));
    assert!(trouble.is_some_and(|line| line.contains("KMSDisabledException")), "{screen}");
    assert!(screen.lines().count() < 30, "{screen}");
    run.stop();
    let status = world.status();
    assert_eq!(
        status["cursors"][0]["lag_records"],
        status["log"]["records"].as_u64().unwrap() - 34
    );
    assert!(world.ok("status").stdout.contains("not running"));
}

#[test]
fn a_gap_stops_a_cursor_until_it_is_accepted() {
    let world = World::new(1);
    world.stream.put("key", "before").unwrap();
    let run = world.run("");
    world.await_records(1);
    world.lose_a_record(run);
    world.stream.put("key", "after").unwrap();

    let _run = world.run("");
    let stopped =
        world.start("consume --cursor a").finish().failed(&[SHARD, "fanlog gaps accept 1"]);
    assert_eq!(stopped.data(), ["before"]);
    assert!(world.ok("status").stdout.contains("gap 1"));
    assert_eq!(
        world.ok("consume --cursor b --on-gap continue --limit 2").data(),
        ["before", "after"]
    );
    world.start("gaps accept 2").finish().failed(&["no gap 2"]);
    world.ok("gaps accept 1");
    assert_eq!(world.ok("gaps list --json").records()[0]["accepted"], true);
    assert_eq!(world.ok("consume --cursor a --limit 1").data(), ["after"]);
}

#[test]
fn a_flag_wins_over_a_variable_and_that_over_the_file() {
    let mut world = World::new(1);
    let file =
        "\u{feff}stream = 'orders'\r\nmode = 'POLLING'\r\nmax-disk = '1 GB'\r\nmax_memory = 1\r\n";
    world.file("fanlog.toml", file);
    world.home.env.extend([("FANLOG_MAX_DISK", "2 GB".into()), ("FANLOG_MAX_MEMORY", "2".into())]);
    let run = world.start("run --config fanlog.toml --max-memory 64MiB");
    until("fanlog to run", || run.stderr().contains("running"));
    let status = world.status();
    assert_eq!(
        (&status["mode"], &status["log"]["max_bytes"]),
        (&json!("polling"), &json!(2_000_000_000))
    );
    run.stop();

    // The directory now knows its stream.
    let run = world.start("run --max-memory 64MiB");
    until("fanlog to run", || run.stderr().contains("running"));
}

#[test]
fn the_socket_is_the_owners_alone_and_works_under_a_long_path() {
    let mut world = World::new(1);
    world.home.dir = world.dir.join("a long name, ".repeat(12));
    let run = world.run("");
    let socket = world.dir.join("fanlog.sock");
    assert_eq!(socket.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(world.status()["mode"], "fan-out");
    run.stop();
    assert!(!socket.exists());
}

#[test]
fn the_demo_checks_itself_and_reads_no_aws_settings() {
    let mut world = World::new(1);
    world.home.env.extend([("AWS_PROFILE", "missing".into()), ("AWS_CA_BUNDLE", "missing".into())]);
    let demo = Process::start(world.command(FANLOG).arg("demo")).finish().ok().stdout;
    assert!(
        ["retrying", "a dead letter", "renewed", "a shard split", "again from", "OK: both"]
            .iter()
            .all(|it| demo.contains(it)),
        "{demo}"
    );
    assert!(world.kinesis.calls().is_empty());
}
