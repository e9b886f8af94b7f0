//! A simulator with a stream, a directory, and ways to wait for what they do.

use std::time::{Duration, Instant, SystemTime};

use fanlog::sim::{Call, SimStream, Simulator, SimulatorBuilder};
use fanlog::{
    Batch, Consumer, ConsumerBuilder, Cursor, ErrorKind, Gap, ShardState, ShardStatus, Status,
};
use futures_util::FutureExt;
use tempfile::TempDir;

pub const FIRST: &str = "shardId-000000000000";
pub const SECOND: &str = "shardId-000000000001";
/// Stands for Kinesis's five seconds, on both sides.
pub const WINDOW: Duration = Duration::from_millis(100);
pub const HOUR: Duration = Duration::from_secs(3600);
pub const MIB: usize = 1 << 20;
pub const SUBSCRIBE: &str = "SubscribeToShard";
const PATIENCE: Duration = Duration::from_secs(120);

pub fn quick() -> SimulatorBuilder {
    Simulator::builder().takeover_window(WINDOW).heartbeat(WINDOW).consumer_activation(WINDOW / 10)
}

pub struct Rig {
    pub sim: Simulator,
    pub stream: SimStream,
    pub dir: TempDir,
}

impl Rig {
    pub async fn new(shards: usize) -> Self {
        Self::on(quick(), shards).await
    }

    pub async fn on(sim: SimulatorBuilder, shards: usize) -> Self {
        let sim = sim.start().await.unwrap();
        let stream = sim.create_stream("s", shards).unwrap();
        Self { sim, stream, dir: TempDir::new().unwrap() }
    }

    pub fn builder(&self) -> ConsumerBuilder {
        self.builder_for(self.stream.name())
    }

    pub fn builder_for(&self, stream: &str) -> ConsumerBuilder {
        // The smallest log has the smallest segments, which are the quickest to open.
        let builder = Consumer::builder(stream, self.dir.path()).max_disk(32 << 20);
        builder.aws_config(&self.sim.sdk_config()).takeover_window(WINDOW)
    }

    /// A running consumer and its cursor `c`.
    pub async fn start(&self) -> (Consumer, Cursor) {
        start(self.builder()).await
    }

    pub fn lose_directory(&mut self) {
        self.dir = TempDir::new().unwrap();
    }

    pub fn put(&self, shard: &str, texts: &[&str]) {
        for text in texts {
            self.stream.put_to(shard, Some("key"), text.to_string()).unwrap();
        }
    }

    pub fn put_aged(&self, shard: &str, age: Duration, text: &'static str) {
        self.stream.put_at(shard, SystemTime::now() - age, Some("key"), text).unwrap();
    }

    /// Puts one more record and sees it come next, so nothing before it comes twice.
    pub async fn expect_no_more(&self, cursor: &mut Cursor, shard: &str) {
        self.put(shard, &["the latest"]);
        expect(cursor, &["the latest"]).await;
    }

    pub fn calls(&self, operation: &str) -> Vec<Call> {
        self.sim.calls().into_iter().filter(|call| call.operation() == operation).collect()
    }

    pub fn stay_down_for(&self, time: Duration) {
        crate::downtime::pass(&self.stream, self.dir.path(), time);
    }
}

pub async fn start(builder: ConsumerBuilder) -> (Consumer, Cursor) {
    let consumer = soon(builder.start()).await.unwrap();
    let cursor = open(&consumer, "c").await;
    (consumer, cursor)
}

pub async fn open(consumer: &Consumer, name: &str) -> Cursor {
    consumer.cursor(name).open().await.unwrap()
}

pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.expect("timed out")
}

pub async fn until(mut condition: impl FnMut() -> bool) {
    soon(async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    })
    .await;
}

pub async fn status_when(consumer: &Consumer, condition: impl Fn(&Status) -> bool) -> Status {
    let started = Instant::now();
    loop {
        let status = consumer.status();
        if condition(&status) {
            return status;
        }
        assert!(started.elapsed() < PATIENCE, "timed out at {status:#?}");
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
}

pub fn shard<'a>(status: &'a Status, id: &str) -> &'a ShardStatus {
    status.shards.iter().find(|shard| shard.shard_id == id).unwrap()
}

pub async fn until_state(consumer: &Consumer, id: &str, state: ShardState) -> Status {
    let is_so = |shard: &ShardStatus| shard.shard_id == id && shard.state == state;
    status_when(consumer, |status| status.shards.iter().any(is_so)).await
}

pub async fn until_trouble(consumer: &Consumer, id: &str, text: &str) -> Status {
    let says = |shard: &ShardStatus| shard.trouble.iter().any(|it| it.reason.contains(text));
    status_when(consumer, |status| says(shard(status, id))).await
}

/// Waits until the log has synced this many records, so that they come in as few batches as can be.
pub async fn until_logged(consumer: &Consumer, records: u64) {
    status_when(consumer, |it| it.log.records - it.log.unsynced_records >= records).await;
}

pub async fn next(cursor: &mut Cursor) -> Batch {
    soon(cursor.recv()).await.unwrap().unwrap()
}

pub async fn next_gap(cursor: &mut Cursor) -> Gap {
    let error = soon(cursor.recv()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Gap, "{error}");
    error.gap().unwrap().clone()
}

/// Whether `recv` would wait.
pub fn is_idle(cursor: &mut Cursor) -> bool {
    tokio::task::unconstrained(cursor.recv()).now_or_never().is_none()
}

/// Each record's text, without the padding that large ones have.
pub fn texts(batch: &Batch) -> Vec<String> {
    let text =
        |data: &[u8]| String::from_utf8_lossy(data.split(|&it| it == 0).next().unwrap()).into();
    batch.records().map(|record| text(record.data())).collect()
}

pub fn padded(text: impl ToString, len: usize) -> Vec<u8> {
    let (text, mut data) = (text.to_string(), vec![0; len]);
    data[..text.len()].copy_from_slice(text.as_bytes());
    data
}

pub fn numbers(range: std::ops::Range<usize>) -> Vec<String> {
    range.map(|number| number.to_string()).collect()
}

/// Acknowledges batches until they have held at least `count` records.
pub async fn take(cursor: &mut Cursor, count: usize) -> Vec<String> {
    let mut taken = Vec::new();
    while taken.len() < count {
        let batch = next(cursor).await;
        taken.extend(texts(&batch));
        batch.ack();
    }
    taken
}

pub async fn expect(cursor: &mut Cursor, wanted: &[&str]) {
    assert_eq!(take(cursor, wanted.len()).await, wanted);
}

/// For records of several shards.
pub async fn expect_in_any_order(cursor: &mut Cursor, wanted: &[&str]) {
    let (mut taken, mut wanted) = (take(cursor, wanted.len()).await, wanted.to_vec());
    taken.sort();
    wanted.sort();
    assert_eq!(taken, wanted);
}

/// Fails unless `calls` took at least `interval` each. The first's way to the simulator may have
/// been slow, so it does not count, and one interval is allowed for the second's.
pub fn assert_spaced(calls: &[Call], interval: Duration) {
    let took = calls.last().unwrap().at() - calls[1].at();
    assert!(took >= interval * (calls.len() as u32 - 3), "{} calls in {took:?}", calls.len());
}

/// An aggregate as the Kinesis Producer Library writes it, from keys and data.
pub fn aggregate<K: ToString, D: ToString>(records: impl IntoIterator<Item = (K, D)>) -> Vec<u8> {
    use md5::Digest;

    #[derive(prost::Message)]
    struct Aggregate {
        #[prost(string, repeated, tag = 1)]
        keys: Vec<String>,
        #[prost(message, repeated, tag = 3)]
        records: Vec<Inner>,
    }
    #[derive(prost::Message)]
    struct Inner {
        #[prost(uint64, required, tag = 1)]
        key: u64,
        #[prost(bytes, required, tag = 3)]
        data: Vec<u8>,
    }

    let inner = |(index, (key, data)): (u64, (K, D))| {
        (key.to_string(), Inner { key: index, data: data.to_string().into() })
    };
    let (keys, records) = (0..).zip(records).map(inner).unzip();
    let message = prost::Message::encode_to_vec(&Aggregate { keys, records });
    [&[0xf3, 0x89, 0x9a, 0xc2], &message[..], &md5::Md5::digest(&message)].concat()
}

/// An aggregate of the numbers below `count`.
pub fn counting_aggregate(count: usize) -> Vec<u8> {
    aggregate((0..count).map(|number| ("key", number)))
}
