//! The same shards in one stream and in many.

use super::Bench;
use super::stage::{Stage, Who, binary};
use crate::binary::Readers;
use crate::figures::{DEVICE_WRITES, P50, RECORD_CPU, RSS, SERVER_BUSY, SYNC_RATE};
use crate::load::Load;
use crate::outcome::Outcome;
use crate::report::{Table, Target};

const WHO: Who = Who::Binary(Readers::Webhooks(1));

pub fn streams(bench: &Bench) -> Outcome<Table> {
    let (shards, [some, many]) = bench.sized((100, [20, 50]), (10, [2, 5]));
    let load = Load::steady(shards, 40 * shards, bench.sized(12_000, 200));
    let about = format!(
        "The binary with one webhook for all its streams, on {shards} shards with 40 records of 1 KiB \
         a second each."
    );
    let mut table =
        Table::new(about, &[RECORD_CPU], &[RSS, DEVICE_WRITES, SYNC_RATE, P50, SERVER_BUSY]);
    for (what, figure) in [("CPU", RECORD_CPU), ("memory", RSS), ("device writes", DEVICE_WRITES)] {
        let text = format!(
            "The {what} of {some} streams, as a multiple of one stream's with all their shards"
        );
        table = table.target(Target::new(text, "some", figure).over("one").at_most(1.2));
    }
    let text = format!("Device writes a second with {many} streams");
    table = table.target(Target::new(text, "many", DEVICE_WRITES).below(300.0));
    let peer = |(name, streams)| {
        let label = format!("streams: {streams}, shards in each: {}", shards / streams);
        binary(bench, name, &label, WHO).map(|_| Load { streams, ..load })
    };
    let mut stage = Stage::new(bench)?;
    let peers = [("one", 1), ("some", some), ("many", many)].map(peer);
    bench.take_turns(table, peers, |load| stage.turn(WHO, load))
}

pub fn idle_streams(bench: &Bench) -> Outcome<Table> {
    let [few, many] = bench.sized([10, 50], [2, 5]);
    let about = "The binary with one webhook for all its streams, each of which has one shard and a \
                 record every two seconds.";
    let further = many - few;
    let text = format!("What {further} further streams add to the peak RSS, in MiB");
    let target = Target::new(text, "many", RSS).less("few").below(2.0 * further as f64);
    let peer = |(name, streams)| {
        let load = Load::steady(streams, bench.sized(streams / 2, 100), bench.sized(6000, 200));
        binary(bench, name, &format!("{streams} streams"), WHO).map(|_| Load { streams, ..load })
    };
    let table = Table::new(about.into(), &[RSS], &[DEVICE_WRITES]).target(target);
    let mut stage = Stage::new(bench)?;
    bench.take_turns(table, [("few", few), ("many", many)].map(peer), |load| stage.turn(WHO, load))
}
