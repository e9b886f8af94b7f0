//! What a released version wrote, under `tests/data/format-1`, must stay readable.
//!
//! Nothing here has a Kinesis that could answer, or asserts anything that depends on the date.

mod fixture;
mod writer;

use std::path::PathBuf;

use serde_json::{Value, json};

use super::{Home, World, source, until};
use crate::dynamo::Dynamo;

fn frozen(name: &str) -> PathBuf {
    source("tests/data/format-1").join(name)
}

fn frozen_json(name: &str) -> Value {
    serde_json::from_slice(&std::fs::read(frozen(name)).unwrap()).unwrap()
}

fn copy_of(name: &str) -> World {
    let world = World::new(1);
    world.kinesis.set_outage(true);
    fixture::thaw(&frozen(name), &world.dir);
    world
}

fn export(home: &Home, cursor: &str) -> Value {
    let printed = home.ok(&format!("cursor export {cursor}")).stdout;
    let mut export: Value = serde_json::from_str(&printed).unwrap();
    for position in export["positions"].as_array_mut().unwrap() {
        // This time is taken from the clock, not from the directory.
        if position["type"] == "SHARD_START" {
            position["time"] = Value::Null;
        }
    }
    export
}

/// Whether `now` says all that `then` did. A later release may add fields.
fn covers(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (_, Value::Object(then)) => {
            then.iter().all(|(key, then)| now.get(key).is_some_and(|now| covers(now, then)))
        }
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(now, then)| covers(now, then))
        }
        _ => now == then,
    }
}

#[track_caller]
fn assert_covers(now: impl Into<Value>, then: impl Into<Value>) {
    let (now, then) = (now.into(), then.into());
    assert!(covers(&now, &then), "expected {then:#}\nand got {now:#}");
}

fn opens_whole(world: &World) {
    let then = frozen_json("alone.json");
    let records = then["records"].as_array().unwrap();
    assert_covers(world.ok("verify --json").records().remove(0), then["verify"].clone());
    assert_covers(world.ok("read").records(), records.clone());
    assert_covers(world.status()["shards"].take(), then["shards"].clone());
    assert_covers(world.ok("gaps list --json").records(), then["gaps"].clone());
    let letters = world.ok("dead-letters list --cursor billing --json").records();
    assert_covers(letters, then["dead_letters"].clone());

    for record in records.iter().filter(|it| it["sub_sequence_number"] == 0).step_by(4) {
        let [shard, number] =
            ["shard_id", "sequence_number"].map(|it| record[it].as_str().unwrap());
        let found = world.ok(&format!("read --shard {shard} --sequence {number}")).records();
        assert_covers(found[0].clone(), record.clone());
    }
    let since = records[writer::BEFORE_MERGE]["arrival_time"].as_str().unwrap();
    let later = world.ok(&format!("read --since {since}")).records();
    assert_covers(later, &records[writer::BEFORE_MERGE..]);

    for (cursor, _) in writer::CURSORS {
        assert_covers(export(world, cursor), then["positions"][cursor].clone());
    }
    let blocked = world.start("consume --cursor billing").finish().failed(&["gap 1"]);
    assert_eq!(blocked.stdout, "");
    world.ok("gaps accept 1");
    for (cursor, done) in writer::CURSORS {
        assert_delivers(world, cursor, &records[done..]);
    }
}

#[track_caller]
fn assert_delivers(world: &World, cursor: &str, records: &[Value]) {
    let mut got = world.ok(&format!("consume --cursor {cursor}")).records();
    // The two halves of the split have no order between them.
    got.sort_by_key(|record| record["shard_id"].to_string());
    assert_covers(got, records);
}

#[test]
fn a_released_directory_opens_whole() {
    let world = copy_of("alone");
    assert!(world.dir.join("catalog/closed").exists());
    opens_whole(&world);
}

#[test]
fn a_released_directory_opens_whole_without_its_catalogue() {
    let world = copy_of("alone");
    std::fs::remove_dir_all(world.dir.join("catalog")).unwrap();
    opens_whole(&world);
}

#[test]
fn a_released_export_is_imported_inside_its_aggregate() {
    let world = copy_of("alone");
    std::fs::copy(frozen("export.json"), world.folder.path().join("export.json")).unwrap();
    world.ok("cursor import new export.json --yes");
    world.ok("gaps accept 1");
    let records = frozen_json("alone.json")["records"].take();
    assert_delivers(&world, "new", &records.as_array().unwrap()[writer::INSIDE..]);
}

#[test]
fn a_released_workers_directory_opens_with_its_skip() {
    let (world, then) = (copy_of("worker"), frozen_json("worker.json"));
    assert_covers(world.ok("verify --json").records().remove(0), then["verify"].clone());
    assert_covers(world.ok("read").records(), then["records"].clone());
    let log = fanlog_storage::Directory::lock(&world.dir, Default::default());
    let state = log.unwrap().open().unwrap().state(Clone::clone);
    let holes = state.shards.values().flat_map(|shard| &shard.holes);
    assert_eq!((holes.count(), state.lease_table.as_deref()), (1, Some(writer::TABLE)));
}

#[test]
fn a_released_lease_table_gives_its_checkpoints_to_a_worker_that_comes_back() {
    let (mut world, then, dynamo) =
        (copy_of("worker"), frozen_json("worker.json"), Dynamo::start());
    let table = frozen_json("lease-table.json");
    dynamo.call("CreateTable", &table["table"]);
    for item in table["items"].as_array().unwrap() {
        dynamo.call("PutItem", &json!({"TableName": writer::TABLE, "Item": item}));
    }
    world.home.env.insert("AWS_ENDPOINT_URL_DYNAMODB", dynamo.main.url());
    let _run = world.run("--max-disk 32MiB");
    until("it to take the shard from the worker that the table names", || {
        let fleet = world.status()["fleet"].take();
        fleet["worker"].is_string() && fleet["leases"][0]["worker"] == fleet["worker"]
    });
    // The table is ahead of the directory for one cursor, and behind its skip for the other.
    for cursor in ["ahead", "behind"] {
        assert_covers(export(&world, cursor), then["positions"][cursor].clone());
    }
    let next = world.ok("consume --cursor behind --limit 3").records();
    assert_covers(next, &then["records"].as_array().unwrap()[writer::BEHIND..][..3]);
}
