//! `fanlog cursor export --to-kcl`, and a round trip with the Java KCL.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use fanlog::sim::Simulator;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::from_kcl::{Table, lease, put, rest};
use super::http::SHARDS;
use super::{Process, World, source, tool, until};

const EXPORT: &str = "cursor export a --to-kcl billing";
const HOUR: Duration = Duration::from_secs(3600);

fn rows(table: &Table) -> BTreeMap<String, Value> {
    let rows = table.0.items("billing").into_iter();
    rows.map(|row| (row["leaseKey"]["S"].as_str().unwrap().into(), row)).collect()
}

fn checkpoint(row: &Value) -> [&str; 2] {
    [&row["checkpoint"]["S"], &row["checkpointSubSequenceNumber"]["N"]]
        .map(|it| it.as_str().unwrap())
}

#[test]
fn the_table_has_every_shard_its_lineage_and_the_last_inner_record_that_is_done() {
    let mut world = World::new(1);
    world.put(2);
    let [left, right] = world.stream.split(SHARDS[0]).unwrap();
    world.put_aggregate(&left, 10);
    let table = Table::absent(&mut world);
    let run = world.run("");
    world.await_records(3);
    run.stop();
    let number = world.ok("read --shard 1 --limit 1").records()[0]["sequence_number"].take();

    world.ok("consume --cursor a --limit 6");
    assert!(world.ok(&format!("{EXPORT} --dry-run")).stdout.contains("sub-sequence 3"));
    world.start(EXPORT).finish().failed(&["--yes"]);
    assert_eq!(table.0.call("ListTables", &json!({}))["TableNames"], json!([]));
    world.ok(&format!("{EXPORT} --yes"));
    let written = rows(&table);
    let expected = [["SHARD_END", "0"], [number.as_str().unwrap(), "3"], ["TRIM_HORIZON", "0"]];
    assert!(written.values().map(checkpoint).eq(expected), "{written:?}");
    assert_eq!(written[SHARDS[0]]["childShardIds"]["SS"], json!([left, right]));
    assert_eq!(written[&right]["parentShardId"]["SS"], json!([SHARDS[0]]));

    world.ok("consume --cursor a");
    world.ok(&format!("{EXPORT} --yes"));
    assert_eq!(checkpoint(&rows(&table)[&left]), [number.as_str().unwrap(), "9"]);
}

#[test]
fn a_place_that_is_a_time_a_late_start_or_at_a_record_becomes_the_record_before() {
    let mut world = World::with(Simulator::builder().stream_age(HOUR * 30), 1);
    let stored = [(20, "a"), (9, "b"), (8, "c"), (2, "d")].map(|(hours, text)| {
        let stored = world.stream.put_at(SHARDS[0], SystemTime::now() - HOUR * hours, None, text);
        stored.unwrap().sequence_number().to_owned()
    });
    let table = Table::absent(&mut world);
    world.file("fanlog.toml", "from = '10h ago'\n[cursor.a]");
    let _run = world.run("--config fanlog.toml");
    world.await_records(3);
    let at_record = format!("{} --shard 0", stored[2]);
    let time = humantime::format_rfc3339(SystemTime::now() - HOUR * 5).to_string();
    for (target, before) in [("oldest", 0), (&at_record, 1), (&time, 2), ("latest", 3)] {
        world.ok(&format!("cursor seek a --yes --to {target}"));
        world.ok(&format!("{EXPORT} --yes"));
        assert_eq!(checkpoint(&rows(&table)[SHARDS[0]]), [&stored[before], "0"], "{target}");
    }
}

#[test]
fn nothing_is_written_beside_live_workers_and_other_streams_leases_stay() {
    let mut world = World::new(1);
    let number = put(&world, SHARDS[0], &["done", "next"]);
    let key = |stream, shard| format!("000000000000:{stream}:1:{shard}");
    let mut row = lease(&key("orders", SHARDS[0]), "TRIM_HORIZON", 0);
    row["leaseOwner"] = json!({ "S": "worker-1" });
    let others = [key("other", SHARDS[0]), key("orders", "shardId-000000000077")];
    let table = Table::new(&mut world, others.iter().map(|key| lease(key, "LATEST", 0)));
    table.put(row.clone());
    let _run = world.run("");
    world.ok("consume --cursor a --limit 1");
    table.renew_during(row, world.start(&format!("{EXPORT} --yes"))).failed(&["worker-1"]);

    world.ok(&format!("{EXPORT} --yes --watch 0s"));
    let written = rows(&table);
    assert!(written.values().map(checkpoint).eq([[&number, "0"], ["LATEST", "0"]]), "{written:?}");
    let ours = &written[&key("orders", SHARDS[0])];
    assert_eq!((&ours["shardId"]["S"], &ours["leaseOwner"]), (&json!(SHARDS[0]), &Value::Null));
}

#[test]
fn unread_records_that_only_the_log_still_has_stop_an_export() {
    let mut world = World::with(Simulator::builder().stream_age(HOUR * 30), 1);
    let old = SystemTime::now() - HOUR * 24 + Duration::from_secs(6);
    world.stream.put_at(SHARDS[0], old, None, "unread").unwrap();
    let _table = Table::absent(&mut world);
    let _run = world.run("");
    world.await_records(1);
    world.ok("cursor create a");
    until("it to expire", || world.status()["cursors"][0]["expires_in_ms"] == 0);
    world.start(&format!("{EXPORT} --yes")).finish().failed(&[SHARDS[0], "--accept-expired"]);
    world.ok(&format!("{EXPORT} --yes --accept-expired"));
}

/// Starts the Java daemon on the simulator or, with its default CBOR, on `fanlog`'s endpoint. Its
/// handler stops after the record `last`.
pub fn start_java(
    world: &World,
    table: &Table,
    fanlog: Option<&str>,
    mode: &str,
    last: &str,
) -> Process {
    let handler = source("tests/peers/kcl_half.py");
    let handler = format!("{} {}", tool("bin/python").display(), handler.display());
    let properties = std::fs::read_to_string(source("tests/data/kcl-daemon.properties")).unwrap();
    assert!(properties.contains("disableWorkerMetrics = true"));
    let properties = properties
        .replace("processor.py", &handler)
        .replace("FANOUT", mode)
        .replace("http://127.0.0.1:4580", fanlog.unwrap_or(world.kinesis.endpoint_url()))
        .replace("http://127.0.0.1:5000", &table.0.main.url());
    let mut jars = world.command(tool("bin/python"));
    jars.args(["-c", "import amazon_kclpy; print(amazon_kclpy.__path__[0] + '/jars/*')"]);
    let jars = Process::start(&mut jars).finish().ok().stdout;
    let mut java = world.command("java");
    java.args(fanlog.is_none().then_some("-Daws.cborEnabled=false"));
    java.args(["-Daws.disableEc2Metadata=true", "-cp", jars.trim()]);
    java.args(["software.amazon.kinesis.multilang.MultiLangDaemon", "--properties-file"]);
    java.arg(world.file("kcl.properties", properties)).env("OUT", "out");
    Process::start(java.env("LAST", last))
}

/// Runs the Java daemon until its handler has noted the records up to `last`.
pub fn run_java_until(world: &World, table: &Table, last: usize) -> Process {
    let mut kcl = start_java(world, table, None, "FANOUT", &world.sent[last]);
    // It takes its time over a table, and again over each generation's leases.
    while !world.lines("out").contains(&world.sent[last]) {
        let noted = world.lines("out").len();
        until("KCL's records", || kcl.has_exited() || world.lines("out").len() > noted);
        assert!(!kcl.has_exited(), "{}", kcl.stdout());
    }
    kcl
}

/// Splits the one open shard, merges the halves, and puts an aggregate of 50 in the result. KCL
/// drops inner records whose keys are not the shard's, and that one has all keys.
fn reshard(world: &mut World) {
    world.put(20);
    let [left, right] = world.stream.split(&world.stream.open_shards()[0]).unwrap();
    world.put(20);
    let child = world.stream.merge(&left, &right).unwrap();
    world.put_aggregate(&child, 50);
}

#[test]
#[ignore = "takes minutes; scripts/check-release runs it"]
fn the_java_kcl_hands_over_and_takes_back_inside_aggregates_with_every_record_once() {
    let mut world = World::new(1);
    let table = Table::absent(&mut world);
    reshard(&mut world);
    let kcl = run_java_until(&world, &table, 64);
    let import = "cursor import a --from-kcl billing --stream orders";
    assert!(world.ok(&format!("{import} --dry-run")).stderr.contains("KCL is still running"));
    kcl.signal(Signal::TERM);
    assert!(world.ok(&format!("{import} --yes")).stdout.contains("at sub-sequence 25 of"));

    reshard(&mut world);
    let run = world.run("");
    let mut got = world.lines("out");
    got.extend(world.ok("consume --cursor a --limit 75").data());
    run.stop();
    reshard(&mut world);
    assert!(world.ok(&format!("{EXPORT} --yes")).stdout.contains("sub-sequence 9"));

    world.file("out", "");
    run_java_until(&world, &table, 259).signal(Signal::TERM);
    got.extend(world.lines("out"));
    // The directory has yet to hear of the last reshard.
    let run = world.run("");
    until("the new shards", || world.status()["shards"].as_array().unwrap().len() == 10);
    run.stop();
    world.ok(&format!("{import} --yes"));
    got.extend(rest(&world, 10));
    world.check(&got);
}
