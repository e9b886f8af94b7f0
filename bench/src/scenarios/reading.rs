//! Reading a stream: the cost of a backlog, and the latency of a steady load.

use super::Bench;
use crate::child::Child;
use crate::peers::{CPU, Figures, P50, P99, RATE, RSS, Reader, Task};
use crate::report::Table;
use crate::server::{Load, Server};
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
    let load = Load { shards: SHARDS, records: bench.scaled(5000), size: 1024, rate: Some(1000) };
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
