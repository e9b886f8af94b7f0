//! The examples do what they say.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use rusqlite::Connection;
use rustix::process::Signal;

use super::{FANLOG, Home, Process, World, source, until};

/// `cargo test` builds the examples unless it is told to build only some tests.
pub fn example(home: &Home, name: &str) -> Command {
    let path = Path::new(FANLOG).with_file_name("examples").join(name);
    assert!(path.exists(), "{path:?} is missing; run `cargo build --examples`");
    home.command(path)
}

#[test]
fn one_cursor_prints_each_record_once_across_a_restart() {
    let mut world = World::new(2);
    for _ in 0..2 {
        world.put(20);
        let printer = Process::start(example(&world, "one_cursor").args(["orders", "data"]));
        printer.await_lines(20);
        let printed = printer.signal(Signal::INT).ok().stdout;
        assert_eq!(printed.lines().count(), 20);
        assert!(printed.contains(world.sent.last().unwrap()));
    }
}

#[test]
fn several_cursors_each_get_everything() {
    let world = World::new(1);
    let printed = Process::start(&mut example(&world, "several_cursors")).finish().ok().stdout;
    assert_eq!(printed.matches(": 3000 records").count(), 3, "{printed}");
}

#[test]
fn exactly_once_stores_each_row_once_however_often_it_is_killed() {
    let mut world = World::new(1);
    let database = Connection::open(world.folder.path().join("db")).unwrap();
    let column = |query: &str| {
        let mut query = database.prepare(query).ok()?;
        query.query_map([], |row| row.get(0)).ok()?.collect::<Result<Vec<String>, _>>().ok()
    };
    let rows =
        || column("SELECT CAST(data AS TEXT) FROM orders ORDER BY rowid").unwrap_or_default();
    let start = |world: &World| {
        Process::start(example(world, "exactly_once").args(["orders", "data", "db"]))
    };

    fastrand::seed(crate::seed::first());
    let (mut kills, mut inside_aggregates) = (0, 0);
    while kills < 12 || inside_aggregates < 3 {
        assert!(kills < 200, "no kill lands inside an aggregate");
        if kills == 6 {
            world.stream.split("shardId-000000000000").unwrap();
        }
        // All keys go to one shard at a time, so that they have an order to keep.
        let shard = world.stream.open_shards().remove(0);
        (0..10).for_each(|_| world.put_aggregate(&shard, 100));
        let (before, process) = (rows().len(), start(&world));
        until("more rows", || rows().len() > before);
        std::thread::sleep(Duration::from_micros(fastrand::u64(..5000)));
        assert_eq!(process.kill().status.code(), None);
        kills += 1;

        let positions = column("SELECT position FROM positions").unwrap();
        let mut positions = positions.iter().map(|text| text.parse::<fanlog::Position>().unwrap());
        inside_aggregates += u32::from(positions.any(|it| it.sub_sequence_number().is_some()));
        if kills % 5 == 0 {
            std::fs::remove_dir_all(&world.dir).unwrap();
            world.stream.consumers().iter().for_each(|name| _ = world.stream.deregister(name));
        }
    }
    let _process = start(&world);
    until("every row", || rows().last() == world.sent.last());
    assert!(rows() == world.sent, "{} rows of {}", rows().len(), world.sent.len());
}

#[test]
fn the_rust_processor_sets_its_bad_record_aside() {
    let world = World::new(1);
    let printed = Process::start(&mut example(&world, "processor")).finish().ok().stdout;
    assert_eq!(printed, "dead letter \"seven\": invalid digit found in string\n");
}

#[test]
fn the_sample_configuration_runs_the_kcl_and_webhook_examples() {
    let mut world = World::new(1);
    world.home.use_test_tools();
    for data in ["1", "not JSON", "3"] {
        world.stream.put("key", data).unwrap();
    }
    let webhook =
        Process::start(world.command("python3").arg(source("examples/webhook.py")).arg("0"));
    webhook.await_lines(1);
    let port = webhook.stdout().trim().replace("listening on ", "");
    let config = std::fs::read_to_string(source("examples/fanlog.toml")).unwrap();
    world.file("fanlog.toml", config.replace("9000", &port));
    world.file("kcl_handler.py", std::fs::read(source("examples/kcl_handler.py")).unwrap());

    let run = world.run("--config fanlog.toml");
    until("both", || {
        webhook.stdout().contains("billed 3") && run.stderr().contains("indexed key: b'3'")
    });
    assert_eq!(world.ok("dead-letters list --cursor billing --json").data(), ["not JSON"]);
    assert_eq!(webhook.stdout().matches("billed").count(), 2);
}
