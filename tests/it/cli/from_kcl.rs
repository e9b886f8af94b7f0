//! `fanlog cursor import --from-kcl`, with moto as DynamoDB.

use std::time::{Duration, SystemTime};

use fanlog::sim::{Simulator, TrimmedStart};
use serde_json::{Value, json};

use super::http::SHARDS;
use super::{Finished, Process, World, source, until};
use crate::dynamo::Dynamo;

const IMPORT: &str = "cursor import a --from-kcl billing --stream orders --watch 0s";
const HOUR: Duration = Duration::from_secs(3600);

/// DynamoDB, with KCL's table `billing`.
pub struct Table(pub Dynamo);

impl Table {
    pub fn absent(world: &mut World) -> Self {
        let dynamo = Dynamo::start();
        world.home.env.insert("AWS_ENDPOINT_URL_DYNAMODB", dynamo.main.url());
        Self(dynamo)
    }

    pub fn new(world: &mut World, rows: impl IntoIterator<Item = Value>) -> Self {
        let table = Self::absent(world);
        table.0.create_table("billing", "leaseKey");
        rows.into_iter().for_each(|row| table.put(row));
        table
    }

    pub fn put(&self, row: Value) {
        self.0.call("PutItem", &json!({ "TableName": "billing", "Item": row }));
    }

    /// Renews a lease as a worker of KCL's does, until `process` exits.
    pub fn renew_during(&self, mut row: Value, mut process: Process) -> Finished {
        row["leaseOwner"] = json!({ "S": "worker-1" });
        let mut counter: u64 = row["leaseCounter"]["N"].as_str().unwrap().parse().unwrap();
        until("the command", || {
            counter += 1;
            row["leaseCounter"]["N"] = json!(counter.to_string());
            self.put(row.clone());
            process.has_exited()
        });
        process.finish()
    }
}

pub fn lease(key: &str, checkpoint: &str, sub: u32) -> Value {
    json!({
        "leaseKey": { "S": key },
        "checkpoint": { "S": checkpoint },
        "checkpointSubSequenceNumber": { "N": sub.to_string() },
        "leaseCounter": { "N": "1" },
    })
}

/// Puts these records in `shard`, and gives the first one's number.
pub fn put(world: &World, shard: &str, texts: &[&'static str]) -> String {
    let stored = texts.iter().map(|text| world.stream.put_to(shard, Some("key"), *text).unwrap());
    Vec::from_iter(stored)[0].sequence_number().into()
}

fn import(world: &World, flags: &str) -> Finished {
    world.start(&format!("{IMPORT} {flags}")).finish()
}

/// All that the cursor gets, which is `count` records.
pub fn rest(world: &World, count: usize) -> Vec<String> {
    let run = world.run("");
    let mut got = world.ok(&format!("consume --cursor a --limit {count}")).data();
    run.stop();
    got.extend(world.ok("consume --cursor a").data());
    got
}

fn sorted(mut texts: Vec<String>) -> Vec<String> {
    texts.sort();
    texts
}

#[test]
fn a_table_that_kcl_wrote_is_imported_into_a_new_directory_and_left_as_it_was() {
    let mut world = World::new(1);
    world.put(5);
    let children = world.stream.split(SHARDS[0]).unwrap();
    let numbers =
        [put(&world, &children[0], &["done", "a"]), put(&world, &children[1], &["done", "b"])];
    let sample = std::fs::read(source("tests/data/kcl-lease-table.json")).unwrap();
    let mut rows = serde_json::from_slice::<Value>(&sample).unwrap()["Items"].take();
    for (index, number) in numbers.iter().enumerate() {
        rows[index + 1]["checkpoint"]["S"] = json!(number);
    }
    let table = Table::new(&mut world, rows.as_array().unwrap().clone());
    let before = table.0.items("billing");

    let shown = import(&world, "--dry-run").ok();
    assert!(shown.stdout.contains("it is finished") && shown.stderr.is_empty(), "{}", shown.stderr);
    import(&world, "--json").failed(&["--yes"]);
    assert!(!world.dir.exists());
    import(&world, "--yes").ok();
    assert_eq!((table.0.items("billing"), world.stream.consumers()), (before, Vec::new()));
    assert_eq!(sorted(rest(&world, 2)), ["a", "b"]);
}

#[test]
fn a_sub_sequence_number_counts_only_inside_an_aggregate_even_while_run_is_up() {
    let mut world = World::new(3);
    let shards = world.stream.shards();
    shards.iter().for_each(|shard| world.put_aggregate(shard, 3));
    let _run = world.run("");
    world.await_records(3);
    let aggregates = world.ok("read --aggregates raw").records();
    let row = |(record, sub): (&Value, u32)| {
        lease(
            record["shard_id"].as_str().unwrap(),
            record["sequence_number"].as_str().unwrap(),
            sub,
        )
    };
    let _table = Table::new(&mut world, aggregates.iter().zip(0..).map(row));
    world.ok("consume --cursor a --limit 9");
    world.ok("cursor import a --from-kcl billing --yes");
    let got = world.ok("consume --cursor a --limit 3").data();
    assert_eq!(sorted(got), [1, 2, 5].map(|index| world.sent[index].clone()));
    assert_eq!(world.status()["cursors"][0]["lag_records"], 0);
}

#[test]
fn sentinels_and_pending_checkpoints_resume_as_kcl_would() {
    let mut world = World::new(4);
    let (shards, time) = (world.stream.shards(), SystemTime::now() - HOUR);
    world.stream.put_to(&shards[2], Some("key"), "too early").unwrap();
    world.stream.age(2 * HOUR);
    put(&world, &shards[0], &["horizon"]);
    put(&world, &shards[1], &["before latest"]);
    put(&world, &shards[2], &["timestamp"]);
    let mut pending = lease(&shards[3], &put(&world, &shards[3], &["done"]), 0);
    pending["pendingCheckpoint"] = json!({ "S": put(&world, &shards[3], &["pending"]) });
    let sentinels = shards.iter().zip(["TRIM_HORIZON", "LATEST", "AT_TIMESTAMP"]);
    let _table =
        Table::new(&mut world, sentinels.map(|(key, it)| lease(key, it, 0)).chain([pending]));

    import(&world, "--yes").failed(&["--at-timestamp"]);
    let warned =
        import(&world, &format!("--yes --at-timestamp {}", humantime::format_rfc3339(time)))
            .ok()
            .stderr;
    assert!(
        warned.contains("never checkpointed") && warned.contains("never committed"),
        "{warned}"
    );
    put(&world, &shards[1], &["latest"]);
    assert_eq!(sorted(rest(&world, 4)), ["horizon", "latest", "pending", "timestamp"]);
}

#[test]
fn a_childs_lease_finishes_only_the_parents_that_have_none() {
    let mut world = World::new(2);
    put(&world, SHARDS[0], &["lease deleted"]);
    let number = put(&world, SHARDS[1], &["done", "parent"]);
    let child = world.stream.merge(SHARDS[0], SHARDS[1]).unwrap();
    put(&world, &child, &["child"]);
    put(&world, &world.stream.split(&child).unwrap()[0], &["no lease yet"]);
    let _table =
        Table::new(&mut world, [lease(SHARDS[1], &number, 0), lease(&child, "TRIM_HORIZON", 0)]);
    import(&world, "--yes").ok();
    assert_eq!(rest(&world, 3), ["parent", "child", "no lease yet"]);
}

#[test]
fn only_this_streams_leases_are_taken_from_a_table_of_several_pages() {
    let mut world = World::new(1);
    let number = put(&world, SHARDS[0], &["done", "a"]);
    let account = world.stream.arn().split(':').nth(4).unwrap().to_owned();
    let key = |account: &str, name: &str| format!("{account}:{name}:1:{}", SHARDS[0]);
    let others = (0..2).map(|index| {
        json!({
            "leaseKey": { "S": format!("0-{index}") },
            "entityType": { "S": "WORKER_METRIC_STATS" },
            "checkpoint": { "S": "none" },
        })
    });
    let table = Table::new(&mut world, others);
    table.0.main.fault("page");
    import(&world, "--yes").failed(&["no leases"]);
    table.put(lease(&key(&account, "other"), "SHARD_END", 0));
    table.put(lease(&key("999999999999", "orders"), "SHARD_END", 0));
    import(&world, "--yes").failed(&["only for", ":other", "999999999999:orders"]);
    table.put(lease(&key(&account, "orders"), &number, 0));
    import(&world, "--yes").ok();
    assert_eq!(rest(&world, 1), ["a"]);
}

#[test]
fn an_expired_checkpoint_stops_the_import_until_it_is_accepted() {
    for reading in [TrimmedStart::TrimHorizon, TrimmedStart::InvalidArgument] {
        let mut world = World::with(Simulator::builder().trimmed_start(reading), 1);
        let number = put(&world, SHARDS[0], &["done", "lost"]);
        world.stream.age(25 * HOUR);
        put(&world, SHARDS[0], &["kept"]);
        let _table = Table::new(&mut world, [lease(SHARDS[0], &number, 0)]);
        assert!(import(&world, "--yes").failed(&["--accept-expired"]).stderr.contains(&number));
        assert!(import(&world, "--yes --accept-expired").ok().stderr.contains("expired unread"));
        assert_eq!(rest(&world, 1), ["kept"]);
    }
}

#[test]
fn a_new_log_starts_at_the_checkpoint_and_an_earlier_one_is_read_from_kinesis() {
    let mut world = World::new(1);
    put(&world, SHARDS[0], &["old"]);
    world.stream.age(HOUR);
    let number = put(&world, SHARDS[0], &["done", "a"]);
    let table = Table::new(&mut world, [lease(SHARDS[0], &number, 0)]);
    import(&world, "--yes").ok();
    assert_eq!(rest(&world, 1), ["a"]);
    assert_eq!(world.ok("read").data(), ["done", "a"]);
    table.put(lease(SHARDS[0], "TRIM_HORIZON", 0));
    import(&world, "--yes").ok();
    assert_eq!(rest(&world, 3), ["old", "done", "a"]);
}

#[test]
fn a_fleet_on_an_empty_disk_resumes_from_what_was_imported_into_its_table() {
    let mut world = World::new(1);
    world.put(3);
    let [child, _] = world.stream.split(SHARDS[0]).unwrap();
    let number = put(&world, &child, &["done", "a", "b"]);
    let table =
        Table::new(&mut world, [lease(SHARDS[0], "SHARD_END", 0), lease(&child, &number, 0)]);
    import(&world, "--yes --lease-table billing").failed(&["KCL"]);
    assert_eq!(table.0.items("billing").len(), 2);
    import(&world, "--yes --lease-table leases").ok();
    import(&world, "--yes --lease-table other").failed(&["does not belong"]);

    std::fs::remove_dir_all(&world.dir).unwrap();
    let _run = world.run("--lease-table leases");
    assert_eq!(world.ok("consume --cursor a --limit 2").data(), ["a", "b"]);
    import(&world, "--yes").ok();
    assert_eq!(world.ok("consume --cursor a --limit 2").data(), ["a", "b"]);
}

#[test]
fn a_missing_table_and_leases_that_make_no_sense_are_refused() {
    let mut world = World::new(1);
    put(&world, SHARDS[0], &["a"]);
    let absent = Table::absent(&mut world);
    import(&world, "--yes").failed(&["billing", "does not exist"]);
    absent.0.main.fault("deny");
    import(&world, "--yes").failed(&["allow dynamodb:Scan"]);
    drop(absent);
    let table = Table::new(&mut world, [lease(SHARDS[0], "soon", 0)]);
    import(&world, "--yes").failed(&[SHARDS[0], "cannot be read", "soon"]);
    table.put(lease(SHARDS[0], "49681471684603130977403969913042434353274013985846329362", 0));
    import(&world, "--yes").failed(&["this stream's"]);
    table.put(lease(SHARDS[0], "TRIM_HORIZON", 0));
    table.put(lease(SHARDS[1], "TRIM_HORIZON", 0));
    assert!(import(&world, "--yes").failed(&["this stream's"]).stderr.contains(SHARDS[1]));
    assert!(!world.dir.exists());
}

#[test]
fn leases_that_are_still_being_renewed_get_a_warning() {
    let mut world = World::new(1);
    let mut row = lease(SHARDS[0], "TRIM_HORIZON", 0);
    row["leaseOwner"] = json!({ "S": "worker-1" });
    let table = Table::new(&mut world, [row.clone()]);
    let import = world.start("cursor import a --from-kcl billing --stream orders --dry-run");
    assert!(table.renew_during(row, import).ok().stderr.contains("being renewed by worker-1"));
}

#[test]
fn a_checkpoint_that_gives_only_empty_pages_has_expired() {
    let sim = Simulator::builder().stream_age(HOUR * 100).trimmed_start(TrimmedStart::EmptyPages);
    let mut world = World::with(sim, 1);
    let number = put(&world, SHARDS[0], &["expires"]);
    world.stream.age(HOUR * 72);
    put(&world, SHARDS[0], &["stays"]);
    let _table = Table::new(&mut world, [lease(SHARDS[0], &number, 0)]);
    import(&world, "--yes").failed(&["--accept-expired"]);
}

#[test]
fn a_fleet_keeps_no_imported_position_in_the_rows_that_every_worker_keeps_reading() {
    let mut world = World::new(1);
    world.stream.split(SHARDS[0]).unwrap();
    let [left, _] = world.stream.split(SHARDS[1]).unwrap();
    world.stream.expire_shard(SHARDS[0]).unwrap();
    let number = put(&world, &left, &["done", "a"]);
    let [gone, ended] = SHARDS.map(|shard| lease(shard, "SHARD_END", 0));
    let table = Table::new(&mut world, [gone, ended, lease(&left, &number, 0)]);
    import(&world, "--yes --lease-table leases").ok();
    let _run = world.run("");
    until("the cursor's row to be small", || {
        let rows = table.0.items("leases");
        let row = rows.iter().find(|row| row["name"]["S"] == "cursor/a").unwrap();
        !row["data"]["S"].as_str().unwrap().contains("shardId-")
    });
    assert_eq!(world.ok("consume --cursor a --limit 1").data(), ["a"]);
    assert_eq!(
        world.ok("cursor export a --json").records()[0]["positions"][0]["type"],
        "SHARD_END"
    );
}

#[test]
fn the_log_starts_before_the_children_of_a_shard_that_has_no_checkpoint() {
    let mut world = World::with(Simulator::builder().stream_age(HOUR * 30), 1);
    let [left, _] = world.stream.split(SHARDS[0]).unwrap();
    world.stream.put_at(&left, SystemTime::now() - HOUR, None, "a").unwrap();
    put(&world, &left, &["b"]);
    let _table = Table::new(&mut world, [lease(SHARDS[0], "TRIM_HORIZON", 0)]);
    import(&world, "--yes").ok();
    assert_eq!(rest(&world, 1), ["a", "b"]);
}
