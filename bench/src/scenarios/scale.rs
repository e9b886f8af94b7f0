//! More cursors, shards and lanes.

use std::time::Duration;

use super::Bench;
use super::latency::describe;
use super::stage::{SHARDS, Stage, Who};
use super::turns::{Peer, in_ms};
use crate::figures::{BUSY, P50, RATE, RECORD_CPU, RECORD_RATE, RSS, SERVER_BUSY, SYNC_RATE};
use crate::load::{KEYS, Load};
use crate::outcome::Outcome;
use crate::peers::{Processors, Reader};
use crate::report::{Table, Target, grouped};
use crate::server::Settings;

pub fn cursors(bench: &Bench) -> Outcome<Table> {
    let load = Load::steady(SHARDS, 4000, bench.sized(3000, 25));
    let about = format!(
        "The library's cursors at the tip, each in a task of its own, at {}. Each checks and \
         acknowledges every record.",
        describe(load)
    );
    let text = "The CPU of 16 cursors at the tip, as a multiple of one cursor's";
    let table = Table::new(about, &[RECORD_CPU], &[BUSY, P50, SERVER_BUSY])
        .target(Target::new(text, "16", RECORD_CPU).over("1").at_most(1.5));
    let peers = [Peer::new("1", "1 cursor", 1), Peer::new("16", "16 cursors", 16)];
    let mut stage = Stage::new(bench)?;
    bench.take_turns(table, peers, |count| stage.turn(Who::Rust(Reader::Cursors(count)), load))
}

pub fn shards(bench: &Bench) -> Outcome<Table> {
    let [few, more, most] = bench.sized([10, 100, 1000], [2, 5, 10]);
    let (each, millis) = bench.sized((10, 5000), (100, 100));
    let about = format!(
        "The library with one cursor at the tip, at {each} records of 1 KiB a second on each shard."
    );
    let mut table = Table::new(about, &[RECORD_CPU], &[SYNC_RATE, RSS, P50, SERVER_BUSY]);
    for (from, to) in [(few, more), (more, most)] {
        let text =
            format!("CPU per record on {} shards, as a multiple of {from} shards'", grouped(to));
        let target = Target::new(text, &to.to_string(), RECORD_CPU).over(&from.to_string());
        table = table.target(target.at_most(1.0));
    }
    let mut peers = Vec::new();
    for shards in [few, more, most] {
        let (name, label) = (shards.to_string(), format!("{} shards", grouped(shards)));
        let text = format!("Peak RSS in MiB at the tip of {label}");
        table = table.target(Target::new(text, &name, RSS).below(256.0));
        peers.push(Peer::new(&name, label, Load::steady(shards, each * shards, millis)));
    }
    let mut stage = Stage::new(bench)?;
    bench.take_turns(table, peers, |load| stage.turn(Who::Rust(Reader::Cursors(1)), load))
}

pub fn lanes(bench: &Bench) -> Outcome<Table> {
    let load = Load::backlog(1, bench.sized(2 * KEYS, 20), 1024);
    let per_record = Duration::from_millis(10);
    let about = format!(
        "A handler that takes {} a record, on one shard with {} keys.",
        in_ms(per_record),
        grouped(KEYS.min(load.backlog))
    );
    let text = "The rate with eight lanes, as a multiple of one lane's";
    let target = Target::new(text, "8", RECORD_RATE).over("1").at_least(7.0);
    let peers = [Peer::new("1", "1 lane", 1), Peer::new("8", "8 lanes", 8)];
    let mut stage = Stage::new(bench)?;
    bench.take_turns(Table::new(about, &[RECORD_RATE], &[]).target(target), peers, |lanes| {
        let processors = Processors { lanes, per_record, ..Processors::default() };
        stage.turn(Who::Rust(Reader::Processors(processors)), load)
    })
}

pub fn refetch(bench: &Bench) -> Outcome<Table> {
    let (poll_time, [one, many]) =
        (Duration::from_millis(50), bench.sized([2500, 40_000], [5, 20]));
    let about = format!(
        "A cursor of the library reads records of 10 kB that the log has deleted. Each GetRecords \
         takes {}, and a shard gives 2 MiB a second. The other cursors are open and idle.",
        in_ms(poll_time)
    );
    let (mut table, mut peers) = (Table::new(about, &[RATE], &[RSS, SERVER_BUSY]), Vec::new());
    let wide = bench.sized(100, 2);
    // 0.9 of 2 MiB, in MB.
    let most_of_quota = 1.89;
    for (name, shards, records, cursors, least) in [
        ("one", 1, one, 8, most_of_quota),
        ("many", wide, many, 1, 50.0),
        ("crowded", wide, many, 8, 50.0),
    ] {
        let label = format!("shards: {shards}, cursors: {cursors}");
        table = table
            .target(Target::new(format!("Refetched MB/s; {label}"), name, RATE).at_least(least));
        peers.push(Peer::new(name, label, (Load::backlog(shards, records, 10_000), cursors)));
    }
    let mut stage = Stage::with(bench, Settings { poll_time, ..Settings::default() })?;
    bench.take_turns(table, peers, |(load, cursors)| {
        stage.turn(Who::Rust(Reader::Refetching(cursors)), load)
    })
}
