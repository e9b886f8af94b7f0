//! Every kind of reader on one `fanlog run`, each of them healthy, slow or stuck. The healthy ones
//! get all records while the others hold on, and in the end all do, each key in order.
//!
//! A further kind is one function in `KINDS`. `FANLOG_SEEDS` is how many seeds to run.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::RwLock;
use std::time::{Duration, SystemTime};

use rustix::process::Signal;
use serde_json::{Value, json};

use super::http::{ANONYMOUS, Api};
use super::{PATIENCE, World, until, webhooks};

const MAX_MEMORY: u64 = 64 << 20;
const MAX_DISK: u64 = 32 << 20;

/// Gives the data of all the records that it has read.
type Kind = fn(&Reader<'_>) -> Vec<String>;

/// Each with its name, and whether it has a cursor of that name.
const KINDS: [(&str, bool, Kind); 6] = [
    ("webhook", true, webhook),
    ("pull", true, pull),
    ("consume", true, consume),
    ("read", false, read),
    ("poller", false, poller),
    ("subscriber", false, subscriber),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Health {
    Healthy,
    Slow,
    /// It takes nothing until the healthy readers have had everything.
    Stuck,
}

struct Scene {
    world: World,
    api: String,
    endpoint: String,
    webhook: TcpListener,
    /// A time before the first record.
    since: String,
    /// Each shard, and how many records it has.
    shards: Vec<(String, usize)>,
    /// It is locked for writing while the stuck readers are stuck.
    gate: RwLock<()>,
}

struct Reader<'a> {
    scene: &'a Scene,
    health: Health,
}

/// A connection that is read at its reader's pace.
struct Paced<'a>(&'a Reader<'a>, TcpStream);

impl Read for Paced<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let len = self.1.read(buffer)?;
        self.0.pause();
        Ok(len)
    }
}

impl Reader<'_> {
    fn pause(&self) {
        match self.health {
            Health::Healthy => {}
            Health::Slow => std::thread::sleep(Duration::from_millis(10)),
            Health::Stuck => drop(self.scene.gate.read()),
        }
    }

    fn paced(&self, socket: TcpStream) -> BufReader<Paced<'_>> {
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        BufReader::with_capacity(64 << 10, Paced(self, socket))
    }

    /// The body of a successful reply. HTTP/1.0 ends it with the connection.
    fn post(&self, address: &str, path: &str, headers: &str, body: Value) -> BufReader<Paced<'_>> {
        let (mut socket, body) = (TcpStream::connect(address).unwrap(), body.to_string());
        let head = format!("POST /{path} HTTP/1.0\r\n{headers}Content-Length: {}", body.len());
        socket.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).unwrap();
        let mut reply = self.paced(socket);
        let head = read_head(&mut reply);
        assert_eq!(&head[9..10], "2", "{head}{}", std::io::read_to_string(&mut reply).unwrap());
        reply
    }

    fn kinesis(&self, operation: &str, body: Value) -> BufReader<Paced<'_>> {
        let target = format!("Host: localhost\r\nX-Amz-Target: Kinesis_20131202.{operation}\r\n");
        self.post(&self.scene.endpoint, "", &target, body)
    }

    /// Calls `next` until that has given all of the stream's records.
    fn all(&self, next: impl FnMut() -> Vec<String>) -> Vec<String> {
        take(self.scene.world.sent.len(), next)
    }
}

fn take(count: usize, mut next: impl FnMut() -> Vec<String>) -> Vec<String> {
    let mut got = Vec::new();
    while got.len() < count {
        got.extend(next());
    }
    got
}

fn read_head(from: &mut impl BufRead) -> String {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        assert_ne!(from.read_line(&mut head).unwrap(), 0, "closed after {head:?}");
    }
    head
}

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

fn webhook(reader: &Reader<'_>) -> Vec<String> {
    reader.all(|| {
        let mut call = reader.paced(reader.scene.webhook.accept().unwrap().0);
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
    let poll = |(shard, count): &(String, usize)| {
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
    let subscribe = |(shard, count): &(String, usize)| {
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

fn heap_of(pid: rustix::process::Pid) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", pid.as_raw_nonzero())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    line.trim().trim_end_matches(" kB").parse::<u64>().unwrap() << 10
}

fn run_seed(seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut world = World::new(random.usize(1..3));
    let since =
        humantime::format_rfc3339_millis(SystemTime::now() - Duration::from_secs(60)).to_string();
    let mut shards = Vec::from_iter(world.stream.shards().into_iter().map(|shard| (shard, 0)));
    let mut put = |world: &mut World, padding| {
        let (key, data) = world.next_record(padding);
        let stored = world.stream.put(&key, data).unwrap();
        shards.iter_mut().for_each(|(id, count)| *count += usize::from(id == stored.shard_id()));
    };
    // With `latest`, only Kinesis has these.
    (0..random.usize(..20)).for_each(|_| put(&mut world, 0));
    let from = random.choice(["latest", "trim-horizon"]).unwrap();

    let webhook = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", webhook.local_addr().unwrap());
    let cursors = ["pull", "consume"].map(|name| format!("[cursor.{name}]\nfrom = '{since}'\n"));
    let processor =
        format!("[processor.webhook]\nwebhook = '{url}'\nfrom = '{since}'\ntimeout = '10m'\n");
    world.file("fanlog.toml", cursors.concat() + &processor);
    let limits = format!("--from {from} --max-memory {MAX_MEMORY} --max-disk {MAX_DISK}");
    let flags =
        format!("--config fanlog.toml --kinesis-listen 127.0.0.1:0 --allow-anonymous {limits}");
    let (run, _) = Api::start_with(&world, &flags);
    let log = run.stderr();
    let address =
        |of: &str| log.split(of).nth(1).unwrap().split_whitespace().next().unwrap().to_owned();
    let (api, endpoint) = (address("listening address="), address("Kinesis's API address="));
    for _ in 0..random.usize(20..60) {
        put(&mut world, random.choice([0, 0, 1000, 30_000, 200_000, 900_000]).unwrap());
    }

    let scene = Scene { world, api, endpoint, webhook, since, shards, gate: RwLock::new(()) };
    let (world, mut peak) = (&scene.world, 0);
    std::thread::scope(|scope| {
        let stuck = scene.gate.write().unwrap();
        let readers = KINDS.map(|(name, has_cursor, kind)| {
            let health = random.choice([Health::Healthy, Health::Slow, Health::Stuck]).unwrap();
            let reader = Reader { scene: &scene, health };
            let thread =
                std::thread::Builder::new().name(format!("seed {seed}: {health:?} {name}"));
            (
                name,
                has_cursor,
                health,
                thread.spawn_scoped(scope, move || world.check(&kind(&reader))).unwrap(),
            )
        });
        until("the readers that are not stuck", || {
            peak = peak.max(heap_of(run.pid()));
            readers
                .iter()
                .all(|(.., health, thread)| *health == Health::Stuck || thread.is_finished())
        });
        until("status to show that each stuck cursor is behind", || {
            let status = world.status();
            assert!(status["log"]["bytes"].as_u64().unwrap() <= MAX_DISK);
            let is_behind = |name: &str| {
                let mut cursors = status["cursors"].as_array().unwrap().iter();
                cursors.any(|it| it["name"] == name && it["lag_records"].as_u64() > Some(0))
            };
            // `consume` can have finished before it was stopped.
            readers.iter().all(|(name, has_cursor, health, _)| {
                !has_cursor || *health != Health::Stuck || *name == "consume" || is_behind(name)
            })
        });
        drop(stuck);
    });
    assert!(peak <= MAX_MEMORY + (32 << 20), "seed {seed} took {} MiB", peak >> 20);
}

#[test]
fn the_healthy_get_every_record_while_others_are_slow_or_stuck() {
    crate::seeds::run_all(3, 3, run_seed);
}
