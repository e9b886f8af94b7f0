//! The scenarios in which peers read a stream.

use super::Bench;
use crate::child::Child;
use crate::peers::{CPU, Figures, LEAST_MEMORY, P50, P99, RATE, RECORD_RATE, RSS, Reader, Task};
use crate::report::Table;
use crate::server::{KEYS, Load, Server};
use crate::{Outcome, clock};

/// Near 100, the simulator limits the rate.
const SERVER_BUSY: &str = "Simulator busy, %";

/// The stock SDK cannot subscribe to more than five shards of this server.
const SHARDS: usize = 4;

pub fn backlog(bench: &Bench) -> Outcome<Table> {
    let load = Load { shards: SHARDS, records: bench.scaled(1_000_000), size: 1024, rate: None };
    let title = format!("A backlog of {} records of 1 KiB on {SHARDS} shards", load.records);
    let mut server = Server::start(&bench.dir)?;
    server.create(load)?;
    let peers = [
        ("Bare SDK loop", Reader::Bare),
        ("Bare SDK loop, again", Reader::Bare),
        ("fanlog, synced, one cursor", Reader::Synced),
    ];
    let table = Table::new(title, &[CPU], &[RATE, RSS, SERVER_BUSY]);
    bench.take_turns(table, &peers, |&reader| turn(bench, &mut server, Some(reader), load))
}

pub fn latency(bench: &Bench) -> Outcome<Table> {
    let load = steady(bench);
    let title =
        format!("From put to delivery, at 1,000 records of 1 KiB a second on {SHARDS} shards");
    let mut server = Server::start(&bench.dir)?;
    let peers = [
        ("Bare SDK loop", Some(Reader::Bare)),
        ("Bare SDK loop, again", Some(Reader::Bare)),
        ("fanlog, as soon as received", Some(Reader::Received)),
        ("fanlog, synced", Some(Reader::Synced)),
        ("A plain write and fdatasync alone", None),
    ];
    bench.take_turns(Table::new(title, &[P50, P99], &[]), &peers, |&reader| {
        server.create(load)?;
        turn(bench, &mut server, reader, load)
    })
}

pub fn memory(bench: &Bench) -> Outcome<Table> {
    const ALLOWED: &str = "Allowed, MiB";
    let load =
        |shards, records, size| Load { shards, records: bench.scaled(records), size, rate: None };
    let loads = [
        ("4 shards, records of 1 KiB", load(4, 1_000_000, 1024)),
        ("100 shards, records of 50 kB", load(100, 20_000, 50_000)),
        ("4 shards, records of 10 MiB", load(4, 100, (10 << 20) - 16)),
    ];
    let title =
        format!("A backlog of 1 GB in {LEAST_MEMORY} MiB, beside a cursor that never acknowledges");
    let mut server = Server::start(&bench.dir)?;
    // The binary makes these settings by itself; the library leaves the allocator to its user.
    let allocator = [("MALLOC_MMAP_THRESHOLD_", 1 << 20), ("MALLOC_TRIM_THRESHOLD_", 8 << 20)];
    server.environment.extend(allocator.map(|(name, bytes): (_, u32)| (name, bytes.to_string())));
    bench.take_turns(Table::new(title, &[], &[RSS, ALLOWED]), &loads, |&load| {
        server.create(load)?;
        let mut figures = turn(bench, &mut server, Some(Reader::Squeezed), load)?;
        figures.insert(ALLOWED.into(), (LEAST_MEMORY + 32) as f64 + load.shards as f64 / 2.0);
        Ok(figures)
    })
}

pub fn lanes(bench: &Bench) -> Outcome<Table> {
    let load = Load { shards: 1, records: bench.scaled(2000), size: 1024, rate: None };
    let title = format!("A handler that takes 10 ms a record, on one shard with {KEYS} keys");
    let mut server = Server::start(&bench.dir)?;
    server.create(load)?;
    let peers = [("1 lane", 1), ("8 lanes", 8)];
    bench.take_turns(Table::new(title, &[RECORD_RATE], &[]), &peers, |&lanes| {
        turn(
            bench,
            &mut server,
            Some(Reader::Processor { lanes, millis: 10, beside_stuck: false }),
            load,
        )
    })
}

pub fn stuck(bench: &Bench) -> Outcome<Table> {
    let load = steady(bench);
    let title = "From put to a processor's handler, at the same steady rate".into();
    let mut server = Server::start(&bench.dir)?;
    let peers = [("Alone", false), ("Alone, again", false), ("Beside a stuck processor", true)];
    bench.take_turns(Table::new(title, &[P50, P99], &[]), &peers, |&beside_stuck| {
        server.create(load)?;
        turn(
            bench,
            &mut server,
            Some(Reader::Processor { lanes: 1, millis: 0, beside_stuck }),
            load,
        )
    })
}

fn steady(bench: &Bench) -> Load {
    Load { shards: SHARDS, records: bench.scaled(5000), size: 1024, rate: Some(1000) }
}

/// One peer's turn; without a reader, the disk's.
fn turn(
    bench: &Bench,
    server: &mut Server,
    reader: Option<Reader>,
    load: Load,
) -> Outcome<Figures> {
    let scratch = tempfile::tempdir_in(&bench.dir)?;
    let dir = scratch.path().join("data");
    let (started, server_cpu) = (clock::now(), server.end_turn()?);
    let mut peer = Child::start("peer", &server.environment)?;
    match reader {
        Some(reader) => peer.send(&Task::Read { reader, load, dir })?,
        None => peer.send(&Task::Sync { load, dir })?,
    }
    if reader.is_some() && load.rate.is_some() {
        server.send(load)?;
    }
    let mut figures: Figures = peer.receive()?;
    let busy = (server.end_turn()? - server_cpu).div_duration_f64(clock::now() - started);
    figures.insert(SERVER_BUSY.into(), 100.0 * busy);
    // The file system frees the log now, and not during the next peer's turn.
    drop((peer, scratch));
    std::fs::File::open(&bench.dir)?.sync_all()?;
    Ok(figures)
}
