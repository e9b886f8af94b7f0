//! `consume` feeding a program that can die.

use std::collections::HashSet;
use std::io::{BufRead, BufReader, PipeReader, Read};
use std::time::Duration;

use serde_json::Value;

use super::http::SHARDS;
use super::{FANLOG, Process, World, until};

const CONSUME: [&str; 5] = ["consume", "--cursor", "a", "--data-dir", "data"];

fn consume_into_a_pipe(world: &World, flags: &[&str]) -> (Process, BufReader<PipeReader>) {
    let (pipe, into) = std::io::pipe().unwrap();
    let consume = Process::start_into(world.command(FANLOG).args(CONSUME).args(flags), into);
    (consume, BufReader::with_capacity(64 << 10, pipe))
}

fn data(line: &str) -> String {
    serde_json::from_str::<Value>(line).unwrap()["data"].as_str().unwrap().into()
}

fn firsts(mut records: Vec<String>) -> Vec<String> {
    let mut seen = HashSet::new();
    records.retain(|data| seen.insert(data.clone()));
    records
}

#[test]
fn a_reader_that_dies_gets_repeats_and_loses_nothing() {
    for (records, handled, pause) in [(200, 5, 0), (200, 5, 1000), (40_000, 35_000, 0)] {
        let mut world = World::new(2);
        world.put(records);
        let run = world.run("");
        world.await_records(records);
        let (consume, pipe) = consume_into_a_pipe(&world, &[]);
        let handle = |line: std::io::Result<String>| {
            std::thread::sleep(Duration::from_millis(pause));
            data(&line.unwrap())
        };
        let mut got: Vec<_> = pipe.lines().take(handled).map(handle).collect();
        assert_eq!(consume.finish().ok().stderr, "");
        run.stop();
        let rest = world.ok("consume --cursor a").data();
        assert!(records == 200 || rest.len() < records, "nothing was acknowledged");
        got.extend(rest);
        world.check(&firsts(got));
    }
}

#[test]
fn a_reader_that_lives_to_the_end_gets_each_record_once_across_a_split() {
    let mut world = World::new(1);
    world.put(100);
    world.stream.split(SHARDS[0]).unwrap();
    world.put(100);
    let _run = world.run("");
    let mut got = Vec::new();
    for limit in ["150", "50"] {
        let (consume, pipe) = consume_into_a_pipe(&world, &["--limit", limit]);
        got.extend(pipe.lines().map(|line| data(&line.unwrap())));
        consume.finish().ok();
    }
    world.check(&got);
    assert_eq!(world.status()["cursors"][0]["lag_records"], 0);
}

#[test]
fn a_command_acknowledges_its_batch_only_by_exiting_with_0() {
    let mut world = World::new(2);
    world.put(200);
    let _run = world.run("");
    world.await_records(200);
    let exec =
        |command| Process::start(world.command(FANLOG).args(CONSUME).args(["--exec", command]));
    exec("cat >/dev/null; exit 3").finish().failed(&["exit status: 3", "come again"]);
    exec("kill -9 $$").finish().failed(&["signal"]);
    assert_eq!(exec(" ").finish().status.code(), Some(2));
    let consume = exec("cat >>out");
    until("every record", || world.status()["cursors"][0]["lag_records"] == 0);
    consume.stop();
    world.check(&world.lines("out").iter().map(|line| data(line)).collect::<Vec<_>>());
}

#[test]
fn a_signal_acknowledges_nothing_that_a_reader_or_a_command_may_have_left_unfinished() {
    let mut world = World::new(1);
    world.put(200);
    let _run = world.run("");
    world.await_records(200);
    let (consume, mut pipe) = consume_into_a_pipe(&world, &[]);
    assert_eq!(pipe.by_ref().lines().take(200).count(), 200);
    consume.stop();
    let interrupted = ["--exec", "kill $PPID; sleep 0.2"];
    Process::start(world.command(FANLOG).args(CONSUME).args(interrupted)).finish().ok();
    assert_eq!(world.status()["cursors"][0]["lag_records"], 200);
}
