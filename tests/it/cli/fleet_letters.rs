//! A fleet's dead letters, which are on no worker's disk.

use serde_json::Value;

use super::fleet_commands::{FLEET, await_share, fleet, machine};
use super::isolation::shell_handler;
use super::monitoring::Monitor;
use super::{Home, Process, source, until};

/// Runs the processor `billing`, which fails on every record until there is a file `fixed`.
fn run(home: &Home) -> (Process, Monitor) {
    let handler = shell_handler("billing", "[ -e fixed ] || exit 1");
    let rules = "max_attempts = 1\nmax_batch_records = 1\non_exhausted = 'dead-letter'";
    home.file("fanlog.toml", handler + rules);
    Monitor::start(home, &format!("{FLEET} --config fanlog.toml --metrics-listen 127.0.0.1:0"))
}

fn letters(home: &Home) -> Vec<Value> {
    home.ok("dead-letters list --cursor billing --json").records()
}

#[test]
fn letters_of_any_size_outlive_their_worker_and_any_other_redrives_them() {
    let (mut world, dynamo) = fleet(1);
    world.put(1);
    world.put_padded(1, 1_000_000);
    let (first, _) = run(&world);
    until("both letters", || letters(&world).len() == 2);
    until("the cursor to pass them", || world.status()["cursors"][0]["lag_records"] == 0);

    // Workers must find each other's rows around the letters, however the pages fall.
    dynamo.side.fault("page");
    let other = machine(&world, dynamo.side);
    let (_second, monitor) = run(&other);
    await_share(&other, 2, 0);
    let data = |it: &Value| it["data"].as_str().unwrap().to_owned();
    world.check(&letters(&other).iter().map(data).collect::<Vec<_>>());
    until("a count", || monitor.value("fanlog_cursor_dead_letters", "billing") == Some(2.0));

    other.start("dead-letters redrive --cursor billing").finish().failed(&["still dead letters"]);
    assert!(letters(&world).iter().all(|letter| letter["attempts"] == 2));
    first.stop();
    std::fs::remove_dir_all(&world.dir).unwrap();
    other.file("fixed", "");
    assert_eq!(other.ok("dead-letters redrive --cursor billing").stdout, "Redriven: 2 of 2.\n");
    let table = Value::from(dynamo.items("leases")).to_string();
    assert!(letters(&other).is_empty() && !table.contains("dead-letters"));
}

#[test]
fn letters_that_the_last_release_left_on_a_disk_move_to_the_table() {
    let (world, dynamo) = fleet(1);
    run(&world).0.stop();
    let released = source("tests/data/format-1/alone/dead-letters/billing");
    let released = std::fs::read_dir(released).unwrap().next().unwrap().unwrap();
    let folder = world.dir.join("dead-letters/billing");
    std::fs::create_dir_all(&folder).unwrap();
    std::fs::copy(released.path(), folder.join(released.file_name())).unwrap();
    let on_disk = letters(&world);
    assert_eq!(on_disk.len(), 1);

    let _run = run(&world);
    until("the file to go", || !folder.join(released.file_name()).exists());
    let other = machine(&world, dynamo.main);
    let _other_run = run(&other);
    assert_eq!(letters(&other), on_disk);
}

#[test]
fn parts_that_a_crash_left_without_a_head_are_swept_and_whole_letters_stay() {
    let (mut world, dynamo) = fleet(1);
    world.put(1);
    let (first, _) = run(&world);
    until("the letter", || letters(&world).len() == 1);
    first.stop();
    let is_part = |item: &Value| item["name"]["S"].as_str().unwrap().starts_with("part/");
    let parts = || Vec::from_iter(dynamo.items("leases").into_iter().filter(is_part));
    let whole = parts();
    let mut orphan = whole[0].clone();
    for name in ["part/billing/ours/0000", "part/billing/of-the-last-release/0000"] {
        orphan["name"]["S"] = name.into();
        dynamo.call("PutItem", &serde_json::json!({"TableName": "leases", "Item": orphan}));
        orphan.as_object_mut().unwrap().remove("write");
    }

    let _run = world.run(&format!("{FLEET} --lease-time 1s"));
    until("the sweep", || parts() == whole);
    assert_eq!(letters(&world).len(), 1);
}
