//! The Kinesis endpoint when clients are stuck, the log is full or damaged, or Kinesis is down.

use std::io::Write;

use serde_json::{Value, json};

use super::endpoint::{SHARD, Served, TOKEN};
use super::http::Api;
use super::{World, until};

#[test]
fn subscribers_that_read_nothing_hold_up_no_other_client_and_are_named() {
    let mut world = World::new(1);
    world.put_padded(300, 100_000);
    let served = Served::start(&world, "--max-memory 64MiB");
    world.await_records(300);
    let body =
        json!({"ConsumerARN": format!("{}/consumer/slow:1", world.stream.arn()), "ShardId": SHARD,
        "StartingPosition": {"Type": "TRIM_HORIZON"}})
        .to_string();
    let stuck = (0..40).map(|_| {
        let mut socket = std::net::TcpStream::connect(&served.address).unwrap();
        let head = format!(
            "POST /{TOKEN} HTTP/1.1\r\nX-Amz-Target: Kinesis_20131202.SubscribeToShard\r\n"
        );
        write!(socket, "{head}Content-Length: {}\r\n\r\n{body}", body.len()).unwrap();
        socket
    });
    let _stuck = Vec::from_iter(stuck);
    until("their buffers to fill", || world.status()["clients"][0]["records"].as_u64() > Some(400));
    assert!(served.read(&mut served.iterator(SHARD, "TRIM_HORIZON", None), 300) == world.sent);
    let problem = format!("it has stopped reading its subscription to {SHARD}");
    until("status to name them", || world.status()["clients"].to_string().contains(&problem));
}

#[test]
fn a_page_that_was_let_go_of_for_a_stuck_client_is_read_again_whole() {
    let mut world = World::new(1);
    world.put_padded(36, 250_000);
    let served = Served::start(&world, "--max-memory 64MiB");
    world.await_records(36);
    let body = json!({ "ShardIterator": served.iterator(SHARD, "TRIM_HORIZON", None) }).to_string();
    let headers = "Host: localhost\r\nX-Amz-Target: Kinesis_20131202.GetRecords\r\n";
    // Twelve such pages are several times the slow clients' budget.
    let stuck = [(); 12].map(|()| {
        let mut connection = Api(served.address.clone()).connect();
        connection.send(&format!("POST /{TOKEN}"), headers, &body);
        connection
    });
    stuck.iter().for_each(|connection| _ = connection.0.get_ref().peek(&mut [0]).unwrap());
    assert!(served.read(&mut served.iterator(SHARD, "TRIM_HORIZON", None), 36) == world.sent);
    for mut connection in stuck {
        let page = connection.answer().is(200).body;
        let data = |it: &Value| base64_simd::STANDARD.decode_to_vec(it["Data"].as_str().unwrap());
        let records = Vec::from_iter(page["Records"].as_array().unwrap().iter().flat_map(data));
        assert!(records.iter().eq(world.sent[..records.len()].iter().map(String::as_bytes)));
        assert!(!records.is_empty());
    }
}

#[test]
fn the_stream_is_described_and_listed_after_a_restart_while_kinesis_is_down() {
    let mut world = World::new(1);
    world.put(3);
    let served = Served::start(&world, "");
    world.await_records(3);
    let summary = &served.call("ListStreams", json!({}))["StreamSummaries"][0];
    assert_eq!(summary["StreamARN"], world.stream.arn());
    assert!(summary["StreamModeDetails"]["StreamMode"].is_string());

    let served = served.restart(&mut world, "--endpoint-url http://127.0.0.1:1", |_| {});
    for filter in ["FROM_TRIM_HORIZON", "AT_TRIM_HORIZON", "AT_LATEST"] {
        let listing = served.call("ListShards", json!({"ShardFilter": {"Type": filter}}));
        assert_eq!(listing["Shards"][0]["ShardId"], SHARD, "{listing}");
        assert!(listing["Shards"][0]["SequenceNumberRange"]["EndingSequenceNumber"].is_null());
    }
    let mut quoted = json!(served.iterator(SHARD, "TRIM_HORIZON", None).to_string());
    assert!(served.read(&mut quoted, 3) == world.sent);
}

#[test]
fn a_replica_with_no_client_follows_the_stream_though_its_log_is_full() {
    let mut world = World::new(1);
    world.put_padded(50, 900_000);
    let _served = Served::start(&world, "--max-disk 32MiB");
    until("all records", || world.status()["log"]["appended_records"] == 50);
}

#[test]
fn every_reader_gets_a_damaged_range_from_kinesis_and_status_tells_of_it() {
    let mut world = World::new(1);
    world.put_padded(30, 100_000);
    let served = Served::start(&world, "--max-disk 32MiB");
    world.await_records(30);
    let numbers = world.ok("read").records();
    let served = served.restart(&mut world, "--max-disk 32MiB", |world| {
        let segments = world.dir.join("segments").read_dir().unwrap();
        let first = segments.map(|it| it.unwrap().path()).min().unwrap();
        let mut bytes = std::fs::read(&first).unwrap();
        bytes[50_000] ^= 1;
        std::fs::write(first, bytes).unwrap();
    });
    assert!(served.read(&mut served.iterator(SHARD, "TRIM_HORIZON", None), 30) == world.sent);
    let mut after_first =
        served.iterator(SHARD, "AFTER_SEQUENCE_NUMBER", numbers[0]["sequence_number"].as_str());
    assert!(served.read(&mut after_first, 29) == world.sent[1..]);
    assert!(world.ok("consume --cursor c --limit 30").data() == world.sent);
    assert!(world.ok("read").data() == world.sent);
    assert!(world.status()["warnings"][0]["reason"].as_str().unwrap().contains("verify --repair"));
}

#[test]
fn a_request_whose_body_is_held_up_gets_an_error_that_clients_retry() {
    let world = World::new(1);
    let served = Served::start(&world, "");
    let head = format!("POST /{TOKEN} HTTP/1.1\r\nX-Amz-Target: Kinesis_20131202.GetRecords\r\n");
    let mut connection = Api(served.address.clone()).connect();
    connection.write(&format!("{head}Content-Length: 2\r\n\r\n{{")).answer().is(503);
}
