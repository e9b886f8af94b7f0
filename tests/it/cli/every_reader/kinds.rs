//! The kinds of reader. A further one is an entry in [`KINDS`], and the function that it names.

use std::io::{BufRead, Read, Write};

use rustix::process::Signal;
use serde_json::{Value, json};

use super::Scene;
use super::reader::{Reader, read_head, take};
use crate::cli::http::ANONYMOUS;
use crate::cli::webhooks;

pub struct Kind {
    pub name: &'static str,
    /// Its part of `fanlog.toml`. PORT is its listener's, SINCE is a time before the first record,
    /// and RELAY is the start of a child's command.
    pub config: &'static str,
    /// Gives the data of all the records that it has read.
    pub read: fn(&Reader<'_>) -> Vec<String>,
}

pub const KINDS: [Kind; 9] = [
    Kind {
        name: "webhook",
        config: "[processor.webhook]\nwebhook = 'http://127.0.0.1:PORT'\nfrom = 'SINCE'\ntimeout = '10m'",
        read: calls,
    },
    Kind {
        name: "kcl",
        config: "[processor.kcl]\nkcl = [RELAY, 'kcl', 'PORT']\nfrom = 'SINCE'\ntimeout = '10m'",
        read: calls,
    },
    Kind {
        name: "lambda",
        config: "[processor.lambda]\nlambda = [RELAY, 'lambda', 'PORT']\nfrom = 'SINCE'\ntimeout = '10m'",
        read: calls,
    },
    Kind {
        name: "replay",
        config: "[processor.replay]\nwebhook = 'http://127.0.0.1:PORT'\nfrom = 'latest'\ntimeout = '10m'",
        read: replay,
    },
    Kind { name: "pull", config: "[cursor.pull]\nfrom = 'SINCE'", read: pull },
    Kind { name: "consume", config: "[cursor.consume]\nfrom = 'SINCE'", read: consume },
    Kind { name: "read", config: "", read },
    Kind { name: "poller", config: "", read: poller },
    Kind { name: "subscriber", config: "", read: subscriber },
];

fn read_bytes(from: &mut impl Read, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    from.read_exact(&mut bytes).unwrap();
    bytes
}

fn json_of(mut from: impl Read) -> Value {
    serde_json::from_str(&std::io::read_to_string(&mut from).unwrap()).unwrap_or_default()
}

fn kinesis_texts(page: &Value) -> Vec<String> {
    let data =
        |record: &Value| base64_simd::STANDARD.decode_to_vec(record["Data"].as_str().unwrap());
    let records = page["Records"].as_array().into_iter().flatten();
    records.map(|record| String::from_utf8(data(record).unwrap()).unwrap()).collect()
}

/// Answers a processor's calls, which a child passes on as a webhook would get them.
fn calls(reader: &Reader<'_>) -> Vec<String> {
    reader.all(|| {
        let mut call = reader.paced(reader.listener.accept().unwrap().0);
        let head = read_head(&mut call);
        let len = head.lines().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
        let event = serde_json::from_slice(&read_bytes(&mut call, len.parse().unwrap())).unwrap();
        call.get_mut()
            .1
            .write_all(b"HTTP/1.1 204 No Content\r\nconnection: close\r\n\r\n")
            .unwrap();
        webhooks::texts(&event)
    })
}

fn replay(reader: &Reader<'_>) -> Vec<String> {
    let Scene { world, since, .. } = reader.scene;
    let command = world.start(&format!("replay replay --since {since} --until now"));
    let got = calls(reader);
    command.finish().ok();
    got
}

fn pull(reader: &Reader<'_>) -> Vec<String> {
    let post = |path: &str, body| json_of(reader.post(&reader.scene.api, path, ANONYMOUS, body));
    reader.all(|| {
        let batch = post("v1/cursors/pull/fetch", json!({"lease_ms": 600_000}));
        let Some(id) = batch["batch_id"].as_str() else { return Vec::new() };
        post(&format!("v1/batches/{id}/ack"), json!({}));
        batch["records"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["data"].as_str().unwrap().into())
            .collect()
    })
}

fn consume(reader: &Reader<'_>) -> Vec<String> {
    let world = &reader.scene.world;
    let mut command =
        world.start(&format!("consume --cursor consume --limit {}", world.sent.len()));
    command.send(Signal::STOP);
    reader.pause();
    command.send(Signal::CONT);
    command.finish().ok().data()
}

fn read(reader: &Reader<'_>) -> Vec<String> {
    let Scene { api, since, .. } = reader.scene;
    let mut lines =
        reader.post(api, "v1/read", ANONYMOUS, json!({"since": since, "follow": true})).lines();
    reader.all(|| {
        let line: Value = serde_json::from_str(&lines.next().unwrap().unwrap()).unwrap();
        line["data"].as_str().map(Into::into).into_iter().collect()
    })
}

fn poller(reader: &Reader<'_>) -> Vec<String> {
    let poll = |(shard, count): (&String, &usize)| {
        let start = json!({"ShardId": shard, "ShardIteratorType": "TRIM_HORIZON"});
        let mut iterator =
            json_of(reader.kinesis("GetShardIterator", start))["ShardIterator"].take();
        take(*count, || {
            let mut page =
                json_of(reader.kinesis("GetRecords", json!({"ShardIterator": iterator})));
            iterator = page["NextShardIterator"].take();
            kinesis_texts(&page)
        })
    };
    reader.scene.shards.iter().flat_map(poll).collect()
}

fn subscriber(reader: &Reader<'_>) -> Vec<String> {
    let consumer = format!("{}/consumer/subscriber:1", reader.scene.world.stream.arn());
    let subscribe = |(shard, count): (&String, &usize)| {
        let start = json!({"ConsumerARN": consumer, "ShardId": shard, "StartingPosition": {"Type": "TRIM_HORIZON"}});
        let mut events = reader.kinesis("SubscribeToShard", start);
        take(*count, || {
            let number = |bytes: &[u8]| u32::from_be_bytes(bytes[..4].try_into().unwrap());
            let mut frame = read_bytes(&mut events, 4);
            frame.extend(read_bytes(&mut events, number(&frame) as usize - 4));
            let (frame, checksum) = frame.split_at(frame.len() - 4);
            assert_eq!(crc32fast::hash(frame), number(checksum));
            kinesis_texts(
                &serde_json::from_slice(&frame[12 + number(&frame[4..]) as usize..]).unwrap(),
            )
        })
    };
    reader.scene.shards.iter().flat_map(subscribe).collect()
}
