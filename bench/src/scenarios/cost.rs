//! What reading costs in CPU and memory.

use std::time::Duration;

use super::Bench;
use super::stage::{SHARDS, Stage, Who, bare, binary, kcl, kcl_rs, library};
use super::turns::{Peer, in_ms};
use crate::binary::{LEAST_MEMORY, Readers};
use crate::figures::{BUSY, CPU, RATE, RSS, SERVER_BUSY};
use crate::load::Load;
use crate::outcome::Outcome;
use crate::peers::Reader;
use crate::report::{Table, Target, grouped};

pub fn backlog(bench: &Bench) -> Outcome<Table> {
    let (load, records) =
        (Load::backlog(SHARDS, bench.sized(500_000, 1000), 1024), "1 KiB records");
    let table = cpu_table(load, "1 KiB")
        .target(binary_cpu(records, "the bare loop's").over("bare").at_most(0.6))
        .target(library_cpu(records, "the bare loop's").over("bare").at_most(0.8));
    read_and_deliver(bench, table, load, records)
}

pub fn small(bench: &Bench) -> Outcome<Table> {
    let load = Load::backlog(SHARDS, bench.sized(1_000_000, 2000), 100);
    let records = "100-byte records";
    let table = cpu_table(load, "100 bytes")
        .target(binary_cpu(records, "the bare loop's").over("bare").at_most(0.7))
        .target(library_cpu(records, "the bare loop's").over("bare").at_most(1.0));
    read_and_deliver(bench, table, load, records)
}

fn read_and_deliver(bench: &Bench, mut table: Table, load: Load, records: &str) -> Outcome<Table> {
    let mut peers = vec![
        bare(),
        binary(bench, "binary", "The binary, into its log", Who::Binary(Readers::None)),
        library(),
        kcl(bench),
        kcl_rs(bench),
    ];
    let deliveries = [
        ("webhook", "a webhook", Readers::Webhooks(1)),
        ("consume", "`consume`, with its process", Readers::Consume),
    ];
    for (name, to, readers) in deliveries {
        let text = format!(
            "The binary's CPU to hand a log of {records} to {to}, as a multiple of the bare loop's"
        );
        table = table.target(Target::new(text, name, CPU).over("bare").at_most(0.8));
        let label = format!("The binary, from its log to {}", to.replace('`', ""));
        peers.push(binary(bench, name, &label, Who::Delivering(readers)));
    }
    for (name, most) in [("python", 100), ("python-1000", 1000)] {
        let text = format!(
            "The Python client's MB/s on {records}, {} a batch, as a multiple of kcl-rs's",
            grouped(most as u64)
        );
        table = table.target(Target::new(text, name, RATE).over("kcl-rs").at_least(2.0));
        let label =
            format!("The Python client on that log, {} records a batch", grouped(most as u64));
        peers.push(binary(bench, name, &label, Who::Delivering(Readers::Python(most))));
    }
    let mut stage = Stage::new(bench)?;
    bench.take_turns(table, peers, |who| stage.turn(who, load))
}

pub fn aggregates(bench: &Bench) -> Outcome<Table> {
    let load = Load::backlog(SHARDS, bench.sized(2_000_000, 3000), 100);
    let load = Load { aggregated: Some(400), ..load };
    let table = cpu_table(load, "100 bytes, in KPL aggregates of 400 that every peer expands,")
        .target(library_cpu("KPL aggregates", "the bare loop's").over("bare").at_most(1.0));
    let mut stage = Stage::new(bench)?;
    bench.take_turns(table, [bare(), library(), kcl(bench)], |who| stage.turn(who, load))
}

pub fn lambda(bench: &Bench) -> Outcome<Table> {
    let load = Load { is_json: true, ..Load::backlog(SHARDS, bench.sized(500_000, 1000), 1024) };
    let target = |name, what| {
        let text = format!("The binary's CPU to {what}, as a multiple of a webhook's");
        Target::new(text, name, CPU).over("webhook")
    };
    let table = cpu_table(load, "1 KiB of JSON, with some 50 fields, in a stored log")
        .target(target("lambda", "hand a log to a Lambda function").at_most(1.2))
        .target(target("filter", "filter out a log of JSON records").below(1.0));
    let peers = [
        ("webhook", "To a webhook", Readers::Webhooks(1)),
        ("lambda", "To a Lambda function's children", Readers::Lambda),
        ("filter", "Through a filter that admits none", Readers::Filtering),
    ];
    let peers = peers.map(|(name, label, it)| binary(bench, name, label, Who::Delivering(it)));
    let mut stage = Stage::new(bench)?;
    bench.take_turns(table, peers, |who| stage.turn(who, load))
}

fn cpu_table(load: Load, size: &str) -> Table {
    let records = grouped(load.backlog);
    let about = format!("A backlog of {records} records of {size} on {SHARDS} shards.");
    Table::new(about, &[CPU], &[RATE, RSS, SERVER_BUSY])
}

fn binary_cpu(records: &str, whose: &str) -> Target {
    Target::new(
        format!("The binary's CPU per GB of {records}, as a multiple of {whose}"),
        "binary",
        CPU,
    )
}

fn library_cpu(records: &str, whose: &str) -> Target {
    let text = format!("The library's CPU per GB of {records}, as a multiple of {whose}");
    Target::new(text, "library", CPU)
}

pub fn idle(bench: &Bench) -> Outcome<Table> {
    let shards = bench.sized(100, 10);
    let load = Load::backlog(shards, shards, 1024);
    let period = Duration::from_millis(bench.sized(5000, 100));
    let about = format!(
        "{shards} shards with a heartbeat each 5 s, and a cursor that has had a record from each. \
         It then waits, and is measured for {}.",
        in_ms(period)
    );
    let text = format!("CPU when idle with {shards} shards, in % of a core");
    let table =
        Table::new(about, &[BUSY], &[RSS]).target(Target::new(text, "library", BUSY).below(1.0));
    let mut stage = Stage::new(bench)?;
    let peer = Peer::new("library", "The library", Who::Rust(Reader::Idle(period)));
    bench.take_turns(table, [peer], |who| stage.turn(who, load))
}

pub fn memory(bench: &Bench) -> Outcome<Table> {
    let bytes = bench.sized(512_000_000, 1_000_000_u64);
    let about = format!(
        "The binary hands a backlog of {} MB to a webhook, with `max_memory` at {LEAST_MEMORY} MiB, \
         beside another webhook that never answers. The allowance is that limit, plus \
         64 MiB, plus 512 KiB a shard.",
        bytes / 1_000_000
    );
    let loads = [
        ("small", SHARDS, 1024, "1 KiB"),
        ("wide", bench.sized(100, 10), 50_000, "50 kB"),
        ("large", SHARDS, (10 << 20) - 16, "10 MiB"),
    ];
    let (mut table, mut peers) = (Table::new(about, &[], &[RSS]), Vec::new());
    for (name, shards, size, size_name) in loads {
        let label = format!("{shards} shards, records of {size_name}");
        let target = Target::new(format!("The binary's peak RSS in MiB, {label}"), name, RSS);
        table = table.target(target.at_most((LEAST_MEMORY + 64 + shards / 2) as f64));
        let load = Load::backlog(shards, bytes.div_ceil(size as u64), size);
        let peer = binary(bench, name, &label, Who::Binary(Readers::Squeezed));
        peers.push(peer.map(|who| (who, load)));
    }
    let mut stage = Stage::new(bench)?;
    bench.take_turns(table, peers, |(who, load)| stage.turn(who, load))
}
