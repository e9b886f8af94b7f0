//! The log by itself, without Kinesis.

use super::Bench;
use super::stage::SHARDS;
use super::turns::Peer;
use crate::external::Redis;
use crate::figures::{CPU, RATE, RSS, TIME};
use crate::load::Load;
use crate::outcome::Outcome;
use crate::peers::{RECORDS_A_COMMIT, Store, Task, log};
use crate::report::{Table, Target, grouped};

pub fn append(bench: &Bench) -> Outcome<Table> {
    let load = Load::backlog(1, bench.sized(300_000, 1200), 1024);
    let about = format!(
        "Appending {} records of 1 KiB, {RECORDS_A_COMMIT} in each commit, which is synced before \
         the next begins.",
        grouped(load.backlog)
    );
    let target = |name, whose, least| {
        let text = format!("The log's append rate, as a multiple of {whose}");
        Target::new(text, "fanlog", RATE).over(name).at_least(least)
    };
    let table = Table::new(about, &[RATE], &[])
        .target(target("file", "the plain file's", 0.9))
        .target(target("sled", "sled's", 4.0))
        .target(target("redis", "Redis's", 3.0));
    let redis = Redis::find(&bench.installed).map(|name| format!("{name} Streams"));
    let peers = [
        Peer::new("file", "Plain file", Some(Store::File)),
        Peer::new("fanlog", "fanlog's log", Some(Store::Log)),
        Peer::new("sled", "sled", Some(Store::Sled)),
        Peer::external("redis", "Redis Streams", redis, None),
    ];
    bench.take_turns(table, peers, |store| {
        bench.with_scratch(|dir| {
            let append = |store| bench.offline(&Task::Append(store, load, dir.join("data")));
            let Some(store) = store else {
                let redis = Redis::start(&bench.installed, dir)?;
                return append(Store::Redis(redis.socket.clone()));
            };
            append(store)
        })
    })
}

pub fn replay(bench: &Bench) -> Outcome<Table> {
    const SMALL_BATCH: u64 = 4;
    let load = Load::backlog(SHARDS, bench.sized(1_000_000, 3000), 1024);
    let about = format!(
        "Reading a log of {} records of 1 KiB on {SHARDS} shards from the page cache. A backlog \
         leaves large batches in the log, and a slow stream small ones. The files' rate counts \
         all their bytes, and a cursor's only the records' data.",
        grouped(load.backlog)
    );
    let text = "A cursor's rate on a cached log of large batches, as a multiple of the files'";
    let table = Table::new(about, &[RATE], &[CPU])
        .target(Target::new(text, "fanlog", RATE).over("files").at_least(0.5));
    bench.with_scratch(|dir| {
        let [large, small] = ["large", "small"].map(|name| dir.join(name));
        eprintln!("  writing the logs");
        log::fill(&large, load, RECORDS_A_COMMIT as u64)?;
        log::fill(&small, load, SMALL_BATCH)?;
        let peers = [
            Peer::new("files", "The files, read plainly", (&large, false)),
            Peer::new("fanlog", format!("A cursor, batches of {RECORDS_A_COMMIT}"), (&large, true)),
            Peer::new("small", format!("A cursor, batches of {SMALL_BATCH}"), (&small, true)),
        ];
        bench.take_turns(table, peers, |(dir, by_cursor)| {
            // This brings back whatever has left the cache.
            log::read_files(dir)?;
            let dir = dir.clone();
            bench.offline(&if by_cursor { Task::Replay(load, dir) } else { Task::ReadFiles(dir) })
        })
    })
}

/// Opening should cost the same whatever the log's size.
pub fn open(bench: &Bench) -> Outcome<Table> {
    let (records, unit) = bench.sized((1 << 20, "GiB"), (1 << 10, "MiB"));
    let about = "Opening a log of 100 shards that is in the page cache.".into();
    let target = |what: &str, figure| {
        let text = format!("The {what} to open 10 {unit}, as a multiple of that for 1 {unit}");
        Target::new(text, "10", figure).over("1").at_most(2.0)
    };
    let table = Table::new(about, &[TIME, RSS], &[]);
    let table = table.target(target("time", TIME)).target(target("memory", RSS));
    bench.with_scratch(|dir| {
        eprintln!("  writing the logs");
        let fill = |size: u64| {
            let (load, dir) =
                (Load::backlog(100, size * records, 1024), dir.join(size.to_string()));
            log::fill(&dir, load, 32)?;
            Outcome::Ok(Peer::new(&size.to_string(), format!("{size} {unit}"), (load, dir)))
        };
        bench.take_turns(table, [fill(1)?, fill(10)?], |(load, dir)| {
            bench.offline(&Task::Open(load, dir))
        })
    })
}
