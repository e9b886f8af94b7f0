//! What a live stream costs, in CPU and in the disk's operations.

use std::time::Duration;

use super::Bench;
use super::stage::{Stage, Who, bare, binary};
use super::turns::{Peer, in_ms};
use crate::binary::Readers;
use crate::figures::{DEVICE_WRITES, RECORD_CPU, RSS, SERVER_BUSY, SYNC_RATE};
use crate::load::Load;
use crate::outcome::Outcome;
use crate::peers::Reader;
use crate::report::{Table, Target};

/// A default gp3 volume allows 3,000.
const MOST_WRITES: f64 = 150.0;

pub fn tip(bench: &Bench) -> Outcome<Table> {
    let text = "Syncs a second, when 100 shards' KCL handlers checkpoint after every call";
    let label = "The binary, a KCL handler that checkpoints after every call";
    let checkpoints = (
        binary(bench, "checkpoints", label, Who::Binary(Readers::Checkpointing)),
        Target::new(text, "checkpoints", SYNC_RATE).at_most(105.0),
    );
    steady(bench, events(bench, 100, 1, 25), Some(checkpoints))
}

pub fn sparse(bench: &Bench) -> Outcome<Table> {
    steady(bench, events(bench, 100, 1, 100), None)
}

pub fn busy(bench: &Bench) -> Outcome<Table> {
    steady(bench, events(bench, 100, 20, 100), None)
}

/// Each shard gets an event of `records` at every so many ms.
fn events(bench: &Bench, shards: u64, records: u64, every: u64) -> Load {
    let shards = bench.sized(shards, 10);
    let rate = shards * records * 1000 / every;
    Load { burst: records, ..Load::steady(shards, rate, bench.sized(4000, 200)) }
}

fn steady(bench: &Bench, load: Load, more: Option<(Peer<Who>, Target)>) -> Outcome<Table> {
    let Load { shards, burst, rate, .. } = load;
    let every = in_ms(Duration::from_millis(1000 * shards * burst / rate));
    let records = if burst == 1 { "one record".into() } else { format!("{burst} records") };
    let what = format!("{shards} shards with {records} of 1 KiB each {every}");
    let about = format!(
        "{what}. The bare loop is one reader and hands nothing on, so three processors stand for \
         three of it. The handlers' own processes are not counted."
    );
    let text = format!("The binary's CPU on {what}, as a multiple of the floor's");
    let processors =
        "The library's CPU with three processors on that load, as a multiple of the bare loop's";
    let mut table = Table::new(about, &[RECORD_CPU], &[SYNC_RATE, DEVICE_WRITES, RSS, SERVER_BUSY])
        .target(Target::new(text, "binary", RECORD_CPU).over("floor").at_most(1.75))
        .target(Target::new(processors, "processors", RECORD_CPU).over("bare").at_most(1.5));
    for (peer, with) in [("binary", "no cursor"), ("webhooks", "three webhooks")] {
        let text = format!("The binary's device writes a second on that load, with {with}");
        table = table.target(Target::new(text, peer, DEVICE_WRITES).at_most(MOST_WRITES));
    }
    let mut peers = vec![
        bare(),
        Peer::new("floor", "The floor", Who::Rust(Reader::Floor)),
        binary(bench, "binary", "The binary, no cursor", Who::Binary(Readers::None)),
        Peer::new("processors", "The library, three processors", Who::Rust(Reader::processors(3))),
        binary(bench, "webhooks", "The binary, three webhooks", Who::Binary(Readers::Webhooks(3))),
    ];
    if let Some((peer, target)) = more {
        peers.push(peer);
        table = table.target(target);
    }
    let mut stage = Stage::new(bench)?;
    bench.take_turns(table, peers, |who| stage.turn(who, load))
}
