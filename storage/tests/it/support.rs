//! Small logs, and records whose content follows from their number.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use fanlog_storage::*;

pub const DAY: Duration = Duration::from_secs(86_400);
/// Only a test that is about to fail waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);
pub const SEGMENT: u64 = 16 << 10;

pub fn stream() -> Stream {
    Stream {
        arn: "arn:aws:kinesis:eu-west-1:000000000000:stream/orders".into(),
        created: 1.into(),
        consumer_name: "fanlog-test".into(),
        start: None,
    }
}

pub fn shard(n: usize) -> ShardId {
    format!("shardId-{n:012}").parse().unwrap()
}

pub fn name(text: &str) -> CursorName {
    text.parse().unwrap()
}

pub fn number(n: u64) -> SequenceNumber {
    n.to_string().parse().unwrap()
}

/// So far ahead that Kinesis would still hold the record.
pub fn arrival(n: u64) -> Timestamp {
    (4_000_000_000_000 + n).into()
}

pub fn root() -> Shard {
    Shard::new(Vec::new(), HashRange::ALL, arrival(0))
}

pub fn records(numbers: impl IntoIterator<Item = u64>, len: usize) -> Records {
    let mut builder = RecordsBuilder::default();
    for n in numbers {
        builder.push(&n.to_string(), Some("key"), arrival(n), &vec![n as u8 | 1; len]).unwrap();
    }
    builder.finish()
}

/// The number of a record from [`records`], whose content is checked.
pub fn number_of(record: Record<'_>) -> u64 {
    let n = record.sequence().as_str().parse().unwrap();
    assert_eq!(record.data(), vec![n as u8 | 1; record.data().len()]);
    assert_eq!(record.key(), Some(&b"key"[..]));
    n
}

pub fn gap(shard: &ShardId) -> Gap {
    Gap {
        id: 0,
        shard: shard.clone(),
        index: None,
        cursor: None,
        after: None,
        from: arrival(0),
        to: arrival(0),
        reason: GapReason::Expired,
        accepted: false,
    }
}

pub fn at(index: u64) -> LogPosition {
    LogPosition { index, ..LogPosition::default() }
}

/// Small segments, and nothing kept in memory.
pub fn small() -> Options {
    Options { segment_size: Some(SEGMENT), tip_size: 0, catalog: false, ..Options::default() }
}

/// A log with `shards` shards.
pub fn create(path: &Path, options: Options, shards: usize) -> Log {
    let log = Directory::lock_or_create(path, options).unwrap().create(stream(), DAY).unwrap();
    (0..shards).for_each(|n| log.add_shard(&shard(n), root()).unwrap());
    log
}

pub fn open(path: &Path, options: Options) -> Log {
    Directory::lock(path, options).unwrap().open().unwrap()
}

/// Queues a batch of one 1,000-byte record for each number.
pub fn fill(log: &Log, n: usize, numbers: impl IntoIterator<Item = u64>) {
    for number in numbers {
        log.append(&shard(n), records([number], 1000), None).unwrap();
    }
}

pub fn sync(log: &Log) {
    log.sync().wait().unwrap();
}

/// The result of a sync, if it has one yet.
pub fn poll(durable: &mut Durable) -> Option<Result<()>> {
    match Pin::new(durable).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(result) => Some(result),
        Poll::Pending => None,
    }
}

pub fn state(log: &Log) -> State {
    log.state(State::clone)
}

pub fn shard_state(log: &Log, n: usize) -> Shard {
    log.state(|state| state.shards[&shard(n)].clone())
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Entry {
    Record(u64),
    Gap(u64),
    Missing,
}

/// A shard's synced entries from `from` on.
pub fn entries(log: &Log, id: &ShardId, from: u64) -> Result<Vec<Entry>> {
    visible_entries(log, id, from, Visibility::Synced)
}

pub fn visible_entries(
    log: &Log,
    id: &ShardId,
    from: u64,
    visibility: Visibility,
) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    loop {
        let index = from + entries.len() as u64;
        match log.read(id, index, visibility, 8 << 10)? {
            Next::Records(batches) | Next::Newest(batches) => {
                let all = batches.iter().flat_map(|batch| batch.records.iter());
                let new = all.skip((index - batches[0].index) as usize);
                entries.extend(new.map(|record| Entry::Record(number_of(record))));
            }
            Next::Gap(gap) => entries.push(Entry::Gap(gap.id)),
            Next::Missing(_) => entries.push(Entry::Missing),
            Next::Pending | Next::End => return Ok(entries),
            Next::OnDisk => panic!("a blocking read gave OnDisk"),
        }
    }
}

pub fn assert_holds(log: &Log, n: usize, numbers: Range<u64>) {
    let expected: Vec<_> = numbers.map(Entry::Record).collect();
    assert_eq!(entries(log, &shard(n), 0).unwrap(), expected);
}

#[track_caller]
pub fn until<T>(mut condition: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(value) = condition() {
            return value;
        }
        assert!(started.elapsed() < PATIENCE, "the condition never held");
        std::thread::sleep(Duration::from_millis(1));
    }
}

#[track_caller]
pub fn until_paused(log: &Log) -> Pause {
    until(|| log.usage().paused)
}

/// Plays a cursor that reads a shard up to `end`, acknowledging as it goes.
pub fn drain(log: &Log, cursor: &str, n: usize, end: u64) -> Vec<Entry> {
    let start = log.state(|state| state.index_of(&name(cursor), &shard(n)));
    let mut seen = Vec::new();
    until(|| {
        seen.extend(entries(log, &shard(n), start + seen.len() as u64).unwrap());
        let index = start + seen.len() as u64;
        log.commit(&name(cursor), &shard(n), at(index)).unwrap();
        log.sync_cursor(&name(cursor)).wait().unwrap();
        (index >= end).then_some(())
    });
    seen
}

/// Every file under `dir`, with its bytes.
pub fn files(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut all = BTreeMap::new();
    for entry in std::fs::read_dir(dir).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            all.extend(files(&path));
            continue;
        }
        match std::fs::read(&path) {
            // An open log has renamed or deleted it since the listing.
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {}
            bytes => drop(all.insert(path, bytes.unwrap())),
        }
    }
    all
}

pub fn segment_path(dir: &Path, id: u64) -> PathBuf {
    dir.join(format!("segments/{id:016}.seg"))
}

pub fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = std::fs::read(path).unwrap();
    change(&mut bytes);
    std::fs::write(path, bytes).unwrap();
}

pub const STAMP: u8 = 2;
pub const RECORDS: u8 = 3;
pub const CHANGE: u8 = 4;
pub const SUMMARY: u8 = 6;
pub const FOOTER: u8 = 7;

/// The place and kind of each frame in a sound segment.
pub fn frames(bytes: &[u8]) -> Vec<(Range<usize>, u8)> {
    let (mut frames, mut at) = (Vec::new(), 32);
    while let Some(header) = bytes.get(at..at + 16).filter(|header| &header[5..8] == b"flg") {
        let end = at + 16 + u32::from_le_bytes(header[..4].try_into().unwrap()) as usize;
        frames.push((at..end, header[4]));
        at = end;
    }
    frames
}
