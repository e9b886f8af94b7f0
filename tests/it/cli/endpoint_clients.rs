//! Clients that we did not write, on the Kinesis endpoint. Each reads across a range that the log has
//! deleted, an aggregate, a restart of fanlog, a split and a merge.

use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use aws_sdk_kinesis::types::{ShardIteratorType, StartingPosition};
use parking_lot::Mutex;
use rustix::process::Signal;

use super::endpoint::{Served, sdk};
use super::from_kcl::Table;
use super::to_kcl::{run_java_until, start_java};
use super::{FANLOG, Home, Process, World, assert_whole_and_in_order, source, tool, until};

const SHARD: &str = "shardId-000000000000";
const FLAGS: &str = "--max-disk 32MiB";
const AGGREGATED: std::ops::Range<usize> = 44..54;
/// How many records there are before the restart, and in the end.
const BEFORE: usize = 54;
const ALL: usize = 94;

/// A log that has deleted its first records.
fn prepare() -> (World, Served) {
    let mut world = World::new(1);
    world.put(10);
    world.put_padded(34, 1_000_000);
    world.put_aggregate(SHARD, AGGREGATED.len());
    let served = Served::start(&world, FLAGS);
    world.ok(&format!("consume --cursor a --limit {BEFORE}"));
    assert!(world.status()["log"]["records"].as_u64() < Some(40));
    (world, served)
}

/// `got` gives the records that the client has had. If it `expands` aggregates, it has their records.
fn cross(
    world: &mut World,
    served: Served,
    expands: bool,
    mut got: impl FnMut(&World) -> Vec<String>,
) -> Served {
    let fewer = if expands { 0 } else { AGGREGATED.len() - 1 };
    let mut await_count = |world: &World, count: usize| loop {
        let had = got(world).len();
        if had >= count - fewer {
            return got(world);
        }
        until("the client's next records", || got(world).len() > had);
    };
    await_count(world, BEFORE);
    let served = served.restart(world, FLAGS, |world| {
        let [left, right] = world.stream.split(SHARD).unwrap();
        world.put(20);
        world.stream.merge(&left, &right).unwrap();
        world.put(20);
    });
    let trim =
        |all: &[String]| Vec::from_iter(all.iter().map(|it| it.trim_end_matches('.').to_owned()));
    let (got, mut sent) = (trim(&await_count(world, ALL)), trim(&world.sent));
    if !expands {
        sent.splice(AGGREGATED, ["aggregate".into()]);
    }
    assert_whole_and_in_order(&sent, &got);
    served
}

fn crosses(client: impl FnOnce(&World) -> Command) {
    let (mut world, served) = prepare();
    world.home.use_test_tools();
    let mut client = Process::start(client(&world).env("AWS_ENDPOINT_URL_KINESIS", &served.url));
    cross(&mut world, served, false, |_| {
        assert!(!client.has_exited(), "the client has ended");
        client
            .stdout()
            .split_inclusive('\n')
            .filter_map(|it| Some(it.strip_suffix('\n')?.into()))
            .collect()
    });
}

fn boto3(mode: &str) {
    crosses(|world| {
        let mut command = world.command(tool("bin/python"));
        command.arg(source("tests/peers/kinesis_client.py")).arg(mode);
        command
    });
}

#[test]
fn boto3_polls() {
    boto3("poll");
}

#[test]
fn boto3_subscribes() {
    boto3("fan-out");
}

#[test]
fn flinks_calls_get_every_record() {
    boto3("flink");
}

#[test]
fn sparks_calls_get_every_record() {
    boto3("spark");
}

#[test]
fn the_javascript_sdk_subscribes() {
    crosses(|world| {
        let mut command = world.command("node");
        command.arg(source("tests/peers/kinesis_client.js"));
        command
    });
}

#[test]
fn the_rust_sdk_subscribes() {
    let (mut world, served) = prepare();
    let (client, got) = (sdk(&world, &served.url), Arc::new(Mutex::new(Vec::new())));
    let (noted, consumer) = (got.clone(), format!("{}/consumer/rust:1", world.stream.arn()));
    world.runtime.spawn(async move {
        // The order of their ids is also one of parents first.
        for shard in (0..4).map(|number| format!("shardId-{number:012}")) {
            let (mut kind, mut after) = (ShardIteratorType::TrimHorizon, None);
            while after.as_deref() != Some("") {
                tokio::time::sleep(Duration::from_millis(50)).await;
                let start = StartingPosition::builder()
                    .r#type(kind.clone())
                    .set_sequence_number(after.clone());
                let request = client.subscribe_to_shard().consumer_arn(&consumer).shard_id(&shard);
                let Ok(mut reply) = request.starting_position(start.build().unwrap()).send().await
                else {
                    continue;
                };
                while let Ok(Some(event)) = reply.event_stream.recv().await {
                    let event = event.as_subscribe_to_shard_event().unwrap();
                    let text = |data: &[u8]| str::from_utf8(data).unwrap_or("aggregate").to_owned();
                    noted.lock().extend(event.records.iter().map(|it| text(it.data.as_ref())));
                    (kind, after) = (
                        ShardIteratorType::AfterSequenceNumber,
                        Some(event.continuation_sequence_number.clone()),
                    );
                }
            }
        }
    });
    cross(&mut world, served, false, |_| got.lock().clone());
}

#[test]
fn one_fanlog_reads_from_another() {
    let (mut world, served) = prepare();
    let second = Home::new(&served.url);
    let _run = second.run("");
    let mut command = second.command(FANLOG);
    let reader =
        Process::start_into_file(command.args(["read", "--follow", "--data-dir"]).arg(&second.dir));
    let data = |line: &str| {
        Some(line.split_once(r#""data":""#)?.1.split_once('"')?.0.trim_end_matches('.').into())
    };
    cross(&mut world, served, true, |_| reader.stdout().lines().filter_map(data).collect());
}

fn java_crosses_and_goes_back_to_kinesis(mode: &str) {
    let (mut world, served) = prepare();
    let table = Table::absent(&mut world);
    let kcl = start_java(&world, &table, Some(&served.url), mode, "");
    let served = cross(&mut world, served, true, |world| world.lines("out"));
    kcl.signal(Signal::TERM);
    drop(served);
    world.put(20);
    run_java_until(&world, &table, ALL + 19).signal(Signal::TERM);
    world.check(&world.lines("out"));
}

#[test]
#[ignore = "takes minutes; scripts/check-release runs it"]
fn the_java_kcl_polls_and_then_goes_on_from_kinesis() {
    java_crosses_and_goes_back_to_kinesis("POLLING");
}

#[test]
#[ignore = "takes minutes; scripts/check-release runs it"]
fn the_java_kcl_subscribes_and_then_goes_on_from_kinesis() {
    java_crosses_and_goes_back_to_kinesis("FANOUT");
}
