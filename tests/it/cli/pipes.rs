//! `consume` feeding a program that can die.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use serde_json::Value;

use super::http::SHARDS;
use super::{FANLOG, Process, World, until};

const CONSUME: [&str; 5] = ["consume", "--cursor", "a", "--data-dir", "data"];

/// Its stdout is a pipe.
fn consume(world: &World, flags: &[&str]) -> Process {
    Process::start(world.command(FANLOG).args(CONSUME).args(flags))
}

fn data(line: &str) -> String {
    serde_json::from_str::<Value>(line).unwrap()["data"].as_str().unwrap().into()
}

fn stopped_with(records: usize) -> World {
    let mut world = World::new(1);
    world.put(records);
    let run = world.run("");
    world.await_records(records);
    run.stop();
    world
}

#[test]
fn a_pipe_or_a_socket_is_refused_before_a_cursor_is_made() {
    let world = stopped_with(5);
    let (socket, _other_end) = UnixStream::pair().unwrap();
    let into_socket =
        Process::start_into(world.command(FANLOG).args(CONSUME), OwnedFd::from(socket));
    for refused in [consume(&world, &[]).finish(), into_socket.finish()] {
        assert_eq!((refused.status.code(), &*refused.stdout), (Some(2), ""));
        for way in ["--exec", "fanlog read", "--ack-on-write"] {
            assert!(refused.stderr.contains(way), "{}", refused.stderr);
        }
    }
    assert_eq!(world.status()["cursors"], serde_json::json!([]));
}

#[test]
fn with_ack_on_write_a_pipe_gets_each_record_once_across_a_split() {
    let mut world = World::new(1);
    world.put(100);
    world.stream.split(SHARDS[0]).unwrap();
    world.put(100);
    let _run = world.run("");
    let take = |limit| consume(&world, &["--ack-on-write", "--limit", limit]).finish().ok().data();
    world.check(&[take("150"), take("50")].concat());
    assert_eq!(world.status()["cursors"][0]["lag_records"], 0);
}

#[test]
fn a_failure_inside_a_pipeline_fails_the_batch() {
    let world = stopped_with(200);
    let failed = consume(&world, &["--exec", "{ cat; exit 3; } | tee log >/dev/null"]).finish();
    failed.failed(&["exit status: 3", "come again"]);
    world.check(&world.ok("consume --cursor a").data());
}

#[test]
fn input_that_a_command_leaves_unread_fails_the_batch() {
    // The larger batch does not fit a pipe.
    for records in [2, 2000] {
        let world = stopped_with(records);
        let buffered = "python3 -c 'import sys; sys.stdin.readline()'";
        for command in ["true", "read -r line", "head -n 1", buffered] {
            consume(&world, &["--exec", command]).finish().failed(&["not read all", "come again"]);
        }
        world.check(&world.ok("consume --cursor a").data());
    }
}

#[test]
fn a_batch_window_gives_records_that_come_one_by_one_to_one_command() {
    let mut world = World::new(1);
    let _run = world.run("");
    let exec = "echo $FANLOG_ATTEMPT $(wc -l) >>calls";
    let consume = consume(&world, &["--exec", exec, "--batch-window", "8s", "--limit", "5"]);
    until("the cursor to be held", || world.status()["cursors"][0]["in_use"] == true);
    for count in 1..=5 {
        world.put(1);
        world.await_records(count);
    }
    consume.finish().ok();
    assert_eq!(world.lines("calls"), ["1 5"]);
}

#[test]
fn a_command_acknowledges_its_batch_only_by_exiting_with_0() {
    let mut world = World::new(2);
    world.put(200);
    let _run = world.run("");
    world.await_records(200);
    let exec = |command| consume(&world, &["--exec", command]);
    exec("cat >/dev/null; exit 3").finish().failed(&["exit status: 3", "come again"]);
    exec("kill -9 $$").finish().failed(&["signal"]);
    assert_eq!(exec(" ").finish().status.code(), Some(2));
    let consume = exec("cat >>out");
    until("every record", || world.status()["cursors"][0]["lag_records"] == 0);
    consume.stop();
    world.check(&world.lines("out").iter().map(|line| data(line)).collect::<Vec<_>>());
}

#[test]
fn a_signal_acknowledges_nothing_that_a_command_may_have_left_unfinished() {
    let mut world = World::new(1);
    world.put(200);
    let _run = world.run("");
    world.await_records(200);
    consume(&world, &["--exec", "cat >/dev/null; kill $PPID; sleep 0.2"]).finish().ok();
    assert_eq!(world.status()["cursors"][0]["lag_records"], 200);
}
