//! Tasks that touch only the disk.

use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use fanlog::Consumer;
use fanlog_storage::fs::File as _;
use fanlog_storage::{
    Directory, HashRange, Options, RecordsBuilder, Shard, ShardId, Stream, Timestamp,
};

use crate::payload::{self, Tally};
use crate::server::Load;
use crate::{Outcome, clock};

const RECORDS_A_BATCH: u64 = 32;

/// Times one write and `fdatasync` for each record, on a file whose room is reserved.
pub fn sync(load: Load, dir: &Path) -> Outcome<Tally> {
    std::fs::create_dir(dir)?;
    let (file, mut tally) = (std::fs::File::create(dir.join("plain"))?, super::tally(load)?);
    file.allocate(load.records * load.size as u64)?;
    let (start, rate) = (clock::now(), load.rate.ok_or("the load has no rate")?);
    for number in 0..load.records {
        let due = start + Duration::from_secs_f64(number as f64 / rate as f64);
        std::thread::sleep(due.saturating_sub(clock::now()));
        let data = payload::make(number, clock::now(), load.size);
        file.write_all_at(&data, number * load.size as u64)?;
        file.sync_data()?;
        tally.note([&data[..]].into_iter(), clock::now())?;
    }
    Ok(tally)
}

/// Writes a log that holds the load's records, and gives how many that came to.
pub fn fill(dir: &Path, load: Load) -> Outcome<u64> {
    let (now, options) = (Timestamp::now(), Options { max_disk: u64::MAX, ..Options::default() });
    let arn = "arn:aws:kinesis:us-east-1:123456789012:stream/bench".into();
    let stream = Stream { arn, created: now, consumer_name: "bench".into(), start: None };
    let log =
        Directory::lock_or_create(dir, options)?.create(stream, Duration::from_secs(86_400))?;
    let shards = (0..load.shards).map(|number| format!("shardId-{number:012}").parse());
    let shards: Vec<ShardId> = shards.collect::<Result<_, _>>()?;
    for shard in &shards {
        log.add_shard(shard, Shard::new(Vec::new(), HashRange::ALL, now))?;
    }
    let (data, batches) =
        (payload::make(0, Duration::ZERO, load.size), load.records / RECORDS_A_BATCH);
    for (batch, shard) in (0..batches).zip(shards.iter().cycle()) {
        let mut records = RecordsBuilder::default();
        for number in batch * RECORDS_A_BATCH..(batch + 1) * RECORDS_A_BATCH {
            records.push(&format!("4{number:055}"), Some("key"), now, &data)?;
        }
        log.append(shard, records.finish(), None)?;
        if batch % 1024 == 0 {
            log.sync().wait()?;
        }
    }
    log.close()?;
    Ok(batches * RECORDS_A_BATCH)
}

/// Times opening a log, and checks that it holds `records`.
pub fn open(dir: &Path, records: u64) -> Outcome<Duration> {
    tokio::runtime::Runtime::new()?.block_on(async {
        let started = clock::now();
        let consumer = Consumer::open_offline(dir).await?;
        let took = clock::now() - started;
        let held = consumer.status().log.records;
        consumer.shutdown().await?;
        if held == records { Ok(took) } else { Err(format!("{held} records of {records}").into()) }
    })
}
