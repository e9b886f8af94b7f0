//! The examples do what they say.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use rusqlite::Connection;
use rustix::process::Signal;

use super::destinations::Services;
use super::{FANLOG, Home, Process, World, assert_whole_and_in_order, firsts, source, tool, until};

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

fn python_example(world: &World, name: &str, arguments: &[&str]) -> Process {
    let mut command = world.command(tool("bin/python"));
    command.arg("-B").arg(source(&format!("examples/{name}.py"))).args(arguments);
    Process::start(command.env("PYTHONPATH", source("python")))
}

#[test]
fn exactly_once_in_python_survives_kills_on_both_sides_and_a_restore_from_backup() {
    let mut world = World::new(1);
    let [path, backup] = ["db", "backup"].map(|name| world.folder.path().join(name));
    let rows = || {
        let database = Connection::open(&path).ok()?;
        let mut query =
            database.prepare("SELECT CAST(data AS TEXT) FROM orders ORDER BY rowid").ok()?;
        query.query_map([], |row| row.get(0)).ok()?.collect::<Result<Vec<String>, _>>().ok()
    };
    let count = || rows().map_or(0, |rows| rows.len());
    let mut run = world.run("--max-disk 32MiB");
    for round in 0..6 {
        if round == 2 {
            world.stream.split("shardId-000000000000").unwrap();
        }
        let shard = world.stream.open_shards().remove(0);
        (0..10).for_each(|_| world.put_aggregate(&shard, 130));
        let (before, reader) = (count(), python_example(&world, "exactly_once", &["data", "db"]));
        until("more rows", || count() > before);
        if round % 2 == 1 {
            // The last acknowledgements are lost, and the reader is sent those records again.
            run.kill();
            run = world.run("--max-disk 32MiB");
            world.put_aggregate(&shard, 130);
            until("every row", || rows().is_some_and(|rows| rows.last() == world.sent.last()));
        }
        assert_eq!(reader.kill().status.code(), None);
        // Reading rolls back what the kill has left.
        assert!(count() > 0);
        match round {
            1 => drop(std::fs::copy(&path, &backup).unwrap()),
            3 => drop(std::fs::copy(&backup, &path).unwrap()),
            _ => {}
        }
    }
    assert!(rows().unwrap() == world.sent, "{} rows of {}", count(), world.sent.len());
}

#[test]
fn the_archive_has_every_record_in_a_few_files_though_it_is_killed_in_a_window() {
    let mut world = World::new(3);
    let _services = Services::start(&mut world);
    let s3 = |code: &str| {
        let script = format!("import boto3, gzip\ns3 = boto3.client('s3')\n{code}");
        Process::start(world.command(tool("bin/python")).args(["-c", &script])).finish().ok().stdout
    };
    s3("s3.create_bucket(Bucket='archive')");
    let _run = world.run("--max-disk 32MiB");
    let sent = Vec::from_iter((0..300).map(|number| format!("key-{} {number}", number % 17)));
    sent.iter().for_each(|data| {
        drop(world.stream.put(data.split(' ').next().unwrap(), data.clone()).unwrap())
    });
    let archiver = python_example(&world, "archive", &["data", "archive", "5"]);
    until("a part of the window", || {
        world.status()["processors"][0]["handled_records"].as_u64() > Some(0)
    });
    archiver.kill();

    let _archiver = python_example(&world, "archive", &["data", "archive", "2"]);
    world.await_caught_up(300);
    let files = s3("for it in s3.list_objects(Bucket='archive')['Contents']: \
        print(gzip.decompress(s3.get_object(Bucket='archive', Key=it['Key'])['Body'].read()).decode())");
    assert!(files.matches("\n\n").count() <= 3, "{files}");
    assert_whole_and_in_order(&sent, &firsts(files.lines().filter(|line| !line.is_empty())));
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
