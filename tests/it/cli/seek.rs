//! `fanlog cursor`: creating, moving, exporting and importing.

use std::process::Stdio;

use serde_json::{Value, json};

use super::http::Api;
use super::{FANLOG, World};

/// A stopped directory with these records, of which the cursor `a` has had the first `taken`.
fn stopped(records: usize, taken: usize) -> World {
    let mut world = World::new(1);
    world.put(records);
    let run = world.run("");
    world.await_records(records);
    world.ok(&format!("consume --cursor a --limit {taken}"));
    run.stop();
    world
}

fn counts(plan: &Value) -> Value {
    json!([plan["applied"], plan["replayed"], plan["skipped"]])
}

#[test]
fn a_seek_shows_its_plan_and_moves_nothing_without_consent() {
    let world = stopped(10, 4);
    let refused = world.start("cursor seek a --to latest").finish().failed(&["--yes"]);
    assert!(refused.stdout.contains("replayed: 0; skipped: 6"), "{}", refused.stdout);
    let plan = world.ok("cursor seek a --to OLDEST --dry-run --json").records().remove(0);
    assert_eq!(counts(&plan), json!([false, 4, 0]));
    assert_eq!(world.status()["cursors"][0]["lag_records"], 6);

    let number = world.ok("read").records()[2]["sequence_number"].clone();
    let seek = format!("cursor seek a --shard 0 --to {} --yes --json", number.as_str().unwrap());
    assert_eq!(counts(&world.ok(&seek).records()[0]), json!([true, 2, 0]));
    assert_eq!(world.ok("consume --cursor a").data(), world.sent[2..]);
}

#[test]
fn on_a_terminal_a_seek_asks() {
    let world = stopped(10, 4);
    for (answer, lag) in [("", 6), ("no", 6), ("y", 10)] {
        let asked = world.on_terminal("cursor seek a --to oldest", answer);
        assert!(asked.stdout.contains("replayed: 4; skipped: 0"), "{}", asked.stdout);
        assert_eq!(asked.status.success(), answer == "y");
        assert_eq!(world.status()["cursors"][0]["lag_records"], lag);
    }
}

#[test]
fn a_wrong_name_or_target_is_refused_with_the_cause() {
    let world = stopped(3, 1);
    world.ok("cursor create billing --at latest");
    for (words, cause) in [
        ("seek biling --to oldest", "billing"),
        ("seek biling --to oldest --yes", "billing"),
        ("export biling", "billing"),
        ("delete biling", "billing"),
        ("create billing", "billing"),
        ("seek a --to 2026-03-01T02:05:00", "no zone"),
        ("seek a --to 49681471684603130977403969913042434", "needs --shard"),
        ("seek a --to oldest --shard 0", "a sequence number"),
        ("seek a --to 1 --shard 7", "shardId-000000000007"),
        ("limit biling 5", "billing"),
        ("pause biling", "billing"),
    ] {
        world.start(&format!("cursor {words}")).finish().failed(&[cause]);
    }
    let cursors = world.ok("cursor list --json").records();
    assert_eq!(Vec::from_iter(cursors.iter().map(|it| &it["lag_records"])), [2, 0]);
}

#[test]
fn consume_goes_on_from_where_its_cursor_is_moved() {
    let mut world = World::new(2);
    world.put(50);
    let _run = world.run("");
    let consume = world.start("consume --cursor a --limit 100");
    consume.await_lines(50);
    world.ok("cursor seek a --to oldest --yes");
    let got = consume.finish().ok().data();
    got.chunks(50).for_each(|round| world.check(round));
}

#[test]
fn a_pulled_batch_from_before_a_seek_moves_nothing() {
    let mut world = World::new(1);
    world.put(6);
    let (_run, api) = Api::start(&world);
    world.await_records(6);
    world.ok("consume --cursor a --limit 3");
    world.await_free_cursors();
    let late = api.fetch(json!({}));
    api.post("cursors/a/seek", json!({ "to": "oldest" })).is(200);
    api.settle(&late, "ack", json!({ "durable": true })).refused(409, "not_out");
    assert_eq!(world.status()["cursors"][0]["lag_records"], 6);
    assert_eq!(api.fetch(json!({})).body["records"][0]["data"], world.sent[0]);
}

#[test]
fn an_export_takes_a_cursor_to_a_new_directory_from_inside_an_aggregate() {
    let mut world = World::new(1);
    world.put(5);
    let [child, _] = world.stream.split("shardId-000000000000").unwrap();
    world.put_aggregate(&child, 10);
    let run = world.run("");
    world.ok("consume --cursor a --limit 8");
    world.file("a.json", world.ok("cursor export a").stdout);
    run.stop();

    world.home.dir.set_file_name("new");
    world.start("cursor import b a.json --yes").finish().failed(&["--stream"]);
    world.ok("cursor import b a.json --stream orders --dry-run");
    assert!(!world.dir.exists());
    world.ok("cursor import b a.json --stream orders --yes");
    let _run = world.run("");
    assert_eq!(world.ok("consume --cursor b --limit 7").data(), world.sent[8..]);
}

#[test]
fn an_export_that_was_saved_again_is_read_rightly_or_refused_with_the_cause() {
    let world = stopped(10, 4);
    let export = world.ok("cursor export a").stdout;
    world.ok("cursor seek a --to latest --yes");
    let import = |content: &[u8]| {
        world.file("a.json", content);
        world.start("cursor import a a.json --dry-run --json").finish()
    };
    let windows = format!("\u{feff}{}", export.replace('\n', "\r\n").replace("  ", "\t"));
    for content in [&windows, &export.replace(['\n', ' '], "")] {
        assert_eq!(counts(&import(content.as_bytes()).ok().records()[0]), json!([false, 6, 0]));
    }
    let wide: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    import(&wide).failed(&["save it as UTF-8"]);
    import(&export.as_bytes()[..export.len() / 2]).failed(&["EOF"]);
    import(export.replace("positions", "position").as_bytes()).failed(&["unknown field"]);
    import(export.replace("stream/orders", "stream/other").as_bytes()).failed(&["stream/other"]);
    let mut future: Value = serde_json::from_str(&export).unwrap();
    let position = future["positions"][0].as_object_mut().unwrap();
    position.insert("sequence_number".into(), Value::Null);
    position.insert("type".into(), "AT_TIMESTAMP".into());
    position.insert("time".into(), "9999-01-01T00:00:00Z".into());
    import(future.to_string().as_bytes()).failed(&["future"]);

    let mut piped = world.command(FANLOG);
    piped.args("cursor import a - --yes --data-dir data".split(' '));
    piped.stdin(std::fs::File::open(world.file("a.json", export)).unwrap()).stdout(Stdio::null());
    assert!(piped.status().unwrap().success());
    assert_eq!(world.ok("consume --cursor a").data(), world.sent[4..]);
}

#[test]
fn the_export_of_hundreds_of_shards_can_be_imported() {
    let world = World::new(300);
    for shard in world.stream.shards() {
        world.stream.put_to(&shard, None, "a").unwrap();
    }
    let run = world.run("--mode polling");
    world.await_records(300);
    run.stop();
    world.ok("consume --cursor a");
    let export = world.ok("cursor export a").stdout;
    assert!(export.replace(['\n', ' '], "").len() > 64 << 10);
    world.file("a.json", export);
    world.ok("cursor import b a.json --yes");
}
