//! Writing and reading a log without Kinesis.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use fanlog::{Consumer, Cursor};
use fanlog_storage::{
    Directory, HashRange, Log, Options, RecordsBuilder, Shard, Stream, Timestamp,
};

use crate::clock;
use crate::clock::Usage;
use crate::figures::{Figures, RATE, TIME, millis};
use crate::load::{Load, key_of};
use crate::outcome::Outcome;
use crate::tally::Tally;

/// An empty log with the load's shards.
pub fn create(dir: &Path, load: Load) -> Outcome<Log> {
    let (now, options) = (Timestamp::now(), Options { max_disk: u64::MAX, ..Options::default() });
    let arn = "arn:aws:kinesis:us-east-1:123456789012:stream/bench".into();
    let stream = Stream { arn, created: now, consumer_name: "bench".into(), start: None };
    let log =
        Directory::lock_or_create(dir, options)?.create(stream, Duration::from_secs(86_400))?;
    for number in 0..load.shards {
        let shard = Shard::new(Vec::new(), HashRange::ALL, now);
        log.add_shard(&load.shard_of(number).parse()?, shard)?;
    }
    Ok(log)
}

/// A sequence number as long as Kinesis's, and a key, which the log keeps beside a record's data.
pub fn names(number: u64) -> (String, String) {
    (format!("4{number:055}"), key_of(number))
}

/// A builder with room for so many records and their names.
pub fn batch_for(records: usize, size: usize) -> RecordsBuilder {
    RecordsBuilder::with_capacity(records * (size + 80))
}

/// Writes a log that holds the load's backlog, in batches of `batch` records.
pub fn fill(dir: &Path, load: Load, batch: u64) -> Outcome {
    const UNSYNCED_RECORDS: u64 = 32_768;
    let (log, now) = (create(dir, load)?, Timestamp::now());
    for (count, run) in (1..).zip(load.runs(0..load.backlog, batch)) {
        let mut records = batch_for(run.len(), load.size);
        for &number in &run {
            let (sequence, key) = names(number);
            records.push(&sequence, Some(&key), now, &load.record(number, Duration::ZERO))?;
        }
        log.append(&load.shard_of(run[0]).parse()?, records.finish(), None)?;
        if count % UNSYNCED_RECORDS.div_ceil(batch) == 0 {
            log.sync().wait()?;
        }
    }
    Ok(log.close()?)
}

/// Times opening a log, and checks that it holds the load's records.
pub async fn open(load: Load, dir: PathBuf) -> Outcome<Figures> {
    let started = clock::now();
    let consumer = Consumer::open_offline(dir).await?;
    let took = clock::now() - started;
    let held = consumer.status().log.records;
    consumer.shutdown().await?;
    if held != load.backlog {
        return Err(format!("the log holds {held} records of {}", load.backlog).into());
    }
    Ok(Figures::default().with(TIME, millis(took)))
}

/// Times a new cursor from a log's first record to its last.
pub async fn replay(load: Load, dir: PathBuf) -> Outcome<Figures> {
    let consumer = Consumer::open_offline(dir).await?;
    let mut cursor = consumer.cursor("replay").open().await?;
    let before = Usage::now();
    drain(&mut cursor, Tally::new(load), 0).await?;
    let used = Usage::now() - before;
    drop(cursor);
    consumer.delete_cursor("replay").await?;
    consumer.shutdown().await?;
    Ok(Figures::of_cost(load, used))
}

/// The segments, oldest first.
fn segments(dir: &Path) -> Outcome<Vec<PathBuf>> {
    let paths = std::fs::read_dir(dir.join("segments"))?.map(|entry| entry.map(|it| it.path()));
    let mut paths: Vec<_> = paths.collect::<Result<_, _>>()?;
    paths.retain(|path| !path.ends_with("spare"));
    paths.sort();
    Ok(paths)
}

/// Times reading the segments into one buffer, without a look at them.
pub fn read_files(dir: &Path) -> Outcome<Figures> {
    let (mut buffer, mut bytes, started) = (vec![0; 1 << 20], 0, clock::now());
    for path in segments(dir)? {
        let mut file = File::open(path)?;
        while let len @ 1.. = file.read(&mut buffer)? {
            bytes += len;
        }
    }
    Ok(Figures::default().with(RATE, bytes as f64 / 1e6 / (clock::now() - started).as_secs_f64()))
}

/// Drops the segments from the page cache, but for the last: its writer would have to read it back.
pub fn evict(dir: &Path) -> Outcome {
    for path in segments(dir)?.iter().rev().skip(1) {
        rustix::fs::fadvise(File::open(path)?, 0, None, rustix::fs::Advice::DontNeed)?;
    }
    Ok(())
}

/// Reads and acknowledges until only `left` records are to come.
pub async fn drain(cursor: &mut Cursor, mut tally: Tally, left: u64) -> Outcome<Tally> {
    while tally.left > left {
        let Some(batch) = cursor.recv().await? else {
            return tally.check_complete().map(|()| tally);
        };
        tally.note(batch.records().map(|record| record.data()), clock::now())?;
        batch.ack();
    }
    Ok(tally)
}
