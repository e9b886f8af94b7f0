//! Has the binary write a set of fixtures, and notes what it then says about them.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use super::super::webhooks::{serve, texts};
use super::super::{Home, World, snapshot, until};
use super::export;
use super::fixture::{freeze, write_json};
use crate::dynamo::Dynamo;

const SHARD: &str = "shardId-000000000000";
/// Ten plain records, and three of an aggregate's five.
pub const INSIDE: usize = 13;
pub const BEFORE_MERGE: usize = 24;
const BEFORE_GAP: usize = 29;
/// Each cursor of the lone directory, and how many records it has passed.
pub const CURSORS: [(&str, usize); 4] =
    [("untouched", 0), ("inside", INSIDE), ("timed", BEFORE_MERGE), ("billing", BEFORE_GAP)];

pub const TABLE: &str = "leases";
pub const BEHIND: usize = 2;

#[test]
#[ignore = "writes new fixtures into FANLOG_FIXTURES, which must not exist"]
fn write_the_fixtures() {
    let out = PathBuf::from(std::env::var_os("FANLOG_FIXTURES").expect("set FANLOG_FIXTURES"));
    std::fs::create_dir(&out).expect("fixtures are never written over");
    write_alone(&out);
    write_worker(&out);
}

/// Waits until the log has this many records, and the last one is in a sealed segment.
fn await_sealed(world: &World, records: usize) {
    world.await_records(records);
    let last = world.sent.last().unwrap().as_bytes();
    until("the segment to be sealed", || {
        let files = snapshot(&world.dir.join("segments")).into_keys();
        let mut sealed = files.filter(|path| path.extension().is_some()).rev().skip(1);
        sealed.any(|path| memchr::memmem::find(&std::fs::read(path).unwrap(), last).is_some())
    });
}

fn positions<'a>(home: &Home, cursors: impl IntoIterator<Item = &'a str>) -> Map<String, Value> {
    cursors.into_iter().map(|cursor| (cursor.into(), export(home, cursor))).collect()
}

fn soundness(home: &Home) -> Value {
    let report = home.ok("verify --json").records().remove(0);
    json!({"segments": report["segments"], "records": report["records"], "damage": []})
}

fn write_alone(out: &Path) {
    let mut world = World::new(1);
    let (url, _) = serve(&world, |event| {
        (if texts(event).contains(&"key-4 4 ".into()) { 500 } else { 200 }, String::new())
    });
    let billing = "max_attempts = 2\nbisect = true\non_exhausted = 'dead-letter'";
    let config = format!("[processor.billing]\nwebhook = {url:?}\nca_file = 'hook.pem'\n{billing}");
    world.file("fanlog.toml", config);
    // The age limit seals small segments, and the cursor that reads nothing keeps them.
    let run = world.run("--config fanlog.toml --max-disk 32MiB --max-age 8s");
    world.ok("cursor create untouched");
    world.put(10);
    world.put_aggregate(SHARD, 5);
    await_sealed(&world, 11);

    let [low, high] = world.stream.split(SHARD).unwrap();
    world.put_aggregate(&low, 4);
    world.put(5);
    await_sealed(&world, 17);
    let merged = world.stream.merge(&low, &high).unwrap();
    world.put(5);
    await_sealed(&world, 22);
    until("billing to catch up", || world.status()["cursors"][0]["lag_records"] == 0);

    world.ok(&format!("consume --cursor inside --limit {INSIDE}"));
    let read = world.ok("read");
    world.check(&read.data());
    let time = read.records()[BEFORE_MERGE]["arrival_time"].take();
    world.ok("cursor create timed");
    world.ok(&format!("cursor seek timed --to {} --yes", time.as_str().unwrap()));

    world.lose_a_record(run);
    world.put(2);
    world.stream.put_to(&merged, None, &b"\xff\x00 has no key"[..]).unwrap();
    let run = world.run("--max-disk 32MiB");
    world.await_records(25);
    // A look-up opens the catalogue.
    world.ok(&format!("read --since {}", time.as_str().unwrap()));
    run.stop();
    freeze(&world.dir, &out.join("alone"));

    let lineage = ["shard_id", "parents", "starting_hash_key", "ending_hash_key", "records"];
    let lineage = |shard: &Value| Map::from_iter(lineage.map(|it| (it.into(), shard[it].clone())));
    let said = json!({
        "verify": soundness(&world),
        "records": world.ok("read").records(),
        "shards": Vec::from_iter(world.status()["shards"].as_array().unwrap().iter().map(lineage)),
        "gaps": world.ok("gaps list --json").records(),
        "dead_letters": world.ok("dead-letters list --cursor billing --json").records(),
        "positions": positions(&world, CURSORS.map(|(cursor, _)| cursor)),
    });
    let count = |name: &str| said[name].as_array().unwrap().len();
    assert_eq!(["records", "shards", "gaps", "dead_letters"].map(count), [32, 4, 1, 1]);
    write_json(&out.join("alone.json"), &said);
    std::fs::write(out.join("export.json"), world.ok("cursor export inside").stdout).unwrap();
}

/// Two workers take turns at one shard, so the first has a skip, and the table is ahead of it.
fn write_worker(out: &Path) {
    let (mut world, dynamo) = (World::new(1), Dynamo::start());
    let homes = [(); 2].map(|()| {
        let mut home = Home::new(world.kinesis.endpoint_url());
        home.env.insert("AWS_ENDPOINT_URL_DYNAMODB", dynamo.main.url());
        home.env.insert("HOSTNAME", "host".into());
        home
    });
    let mut said = json!({});
    for turn in 0..4 {
        let home = &homes[turn % 2];
        let run = home.run(&format!("--lease-table {TABLE} --lease-time 4s --max-disk 32MiB"));
        world.put(5);
        let got = home.ok("consume --cursor ahead --limit 5");
        assert_eq!(got.data(), world.sent[turn * 5..]);
        if turn == 0 {
            home.ok(&format!("consume --cursor behind --limit {BEHIND}"));
        }
        let last = got.records()[4]["sequence_number"].take();
        until("a checkpoint", || json!(dynamo.checkpoints(TABLE, "ahead")) == json!([last]));
        // The last one dies, which leaves its row and its lease in the table.
        if turn == 3 {
            said["positions"] = positions(home, ["ahead", "behind"]).into();
            run.kill();
        } else {
            run.stop();
        }
    }
    freeze(&homes[0].dir, &out.join("worker"));
    said["verify"] = soundness(&homes[0]);
    let read = homes[0].ok("read");
    assert_eq!(read.data(), [&world.sent[..5], &world.sent[10..15]].concat());
    said["records"] = read.records().into();
    write_json(&out.join("worker.json"), &said);

    let table = dynamo.call("DescribeTable", &json!({"TableName": TABLE}))["Table"].take();
    let table = json!({
        "TableName": TABLE,
        "KeySchema": table["KeySchema"],
        "AttributeDefinitions": table["AttributeDefinitions"],
        "BillingMode": "PAY_PER_REQUEST",
    });
    write_json(
        &out.join("lease-table.json"),
        &json!({"table": table, "items": dynamo.items(TABLE)}),
    );
}
