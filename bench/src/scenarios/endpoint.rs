//! Kinesis's read API, served from the log.

use super::stage::{SHARDS, Stage, Who, bare, binary};
use super::{Bench, latency};
use crate::figures::{CPU, P50, P99, RATE, RSS, SAMPLES, SUBSCRIPTIONS};
use crate::load::Load;
use crate::outcome::Outcome;
use crate::peers::Reader;
use crate::report::{Table, Target, grouped};

pub fn serving(bench: &Bench) -> Outcome<Table> {
    let load = Load::backlog(1, bench.sized(400_000, 1000), 1024);
    let about = format!(
        "One shard with {} records of 1 KiB. The bare loop reads it from the simulator, and then \
         from the binary's log, without TLS; there the CPU and the memory are the binary's.",
        grouped(load.backlog)
    );
    let cpu = "The binary's CPU to serve a GB, as a multiple of the bare loop's to read one";
    let table = Table::new(about, &[CPU], &[RATE, RSS])
        .target(Target::new(cpu, "served", CPU).over("bare").below(1.0))
        // 100 times 2 MiB, in MB.
        .target(
            Target::new("MB/s of one shard through the endpoint", "served", RATE).at_least(210.0),
        );
    let peers =
        [bare(), binary(bench, "served", "The binary, to that loop", Who::Served(Reader::Bare))];
    let mut stage = Stage::new(bench)?;
    bench.take_turns(table, peers, |who| stage.turn(who, load))
}

pub fn subscribers(bench: &Bench) -> Outcome<Table> {
    let (load, many) = (Load::steady(SHARDS, 100, bench.sized(6000, 200)), bench.sized(50, 3));
    let about = format!(
        "From put to a bare loop, at {}: straight from the simulator, and through the binary's \
         endpoint. Subscriptions are those that the simulator got.",
        latency::describe(load)
    );
    let calls =
        format!("Upstream subscriptions with {many} subscribers, as a multiple of one bare loop's");
    let table = Table::new(about, &[P50], &[P99, SUBSCRIPTIONS, SAMPLES, RSS])
        .target(
            Target::new("What the endpoint adds to one subscriber's p50, in ms", "one", P50)
                .less("bare")
                .below(0.5),
        )
        .target(Target::new(calls, "many", SUBSCRIPTIONS).over("bare").at_most(1.0));
    let peers = [
        bare(),
        binary(bench, "one", "One subscriber", Who::Served(Reader::Bare)),
        binary(
            bench,
            "many",
            &format!("{many} subscribers"),
            Who::Served(Reader::Subscribers(many)),
        ),
    ];
    let mut stage = Stage::new(bench)?;
    bench.take_turns(table, peers, |who| stage.turn(who, load))
}
