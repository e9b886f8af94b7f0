//! Reading through a worker of a fleet that does not hold the shard.

use super::stage::{SHARDS, Stage, Via, Who, bare};
use super::turns::Peer;
use super::{Bench, latency};
use crate::external::Moto;
use crate::figures::{BOTH_CPU, CPU, LONGEST, P50, P99, RATE, SAMPLES, SERVER_LATE};
use crate::load::Load;
use crate::outcome::Outcome;
use crate::peers::Reader;
use crate::report::{Table, Target, grouped};

const CLIENTS: [(&str, Reader); 2] = [("subscriber", Reader::Bare), ("pull", Reader::Pull)];

fn client(bench: &Bench, (name, reader): (&str, Reader), via: Via) -> Peer<Who> {
    let who = if name == "pull" { "A pull client" } else { "A subscriber" };
    let (name, label) = match via {
        Via::Owner => (name.into(), format!("{who}, on the shard's worker")),
        Via::Other => (format!("{name}-forwarded"), format!("{who}, on the other worker")),
        Via::Survivor => (name.into(), who.into()),
    };
    let found = crate::binary::find(&bench.fanlog).and_then(|()| Moto::find(&bench.installed));
    Peer::external(&name, &label, found.map(|()| label.clone()), Who::Fleet(reader, via))
}

fn both_ways(bench: &Bench) -> Vec<Peer<Who>> {
    CLIENTS
        .into_iter()
        .flat_map(|it| [Via::Owner, Via::Other].map(|via| client(bench, it, via)))
        .collect()
}

pub fn forwarding(bench: &Bench) -> Outcome<Table> {
    let load = Load::steady(1, 200, bench.sized(6000, 200));
    let about =
        format!("From put to a client of a fleet of two workers, at {}.", latency::describe(load));
    let target = |(name, _): (&str, Reader)| {
        let text = format!("What forwarding adds to the p50 of a {name} client, in ms");
        Target::new(text, &format!("{name}-forwarded"), P50).less(name).below(0.3)
    };
    let table = Table::new(about, &[P50], &[P99, SAMPLES, SERVER_LATE]);
    let table = CLIENTS.map(target).into_iter().fold(table, Table::target);
    let mut stage = Stage::new(bench)?;
    bench.take_turns(table, both_ways(bench), |who| stage.turn(who, load))
}

pub fn forwarded_backlog(bench: &Bench) -> Outcome<Table> {
    let load = Load::backlog(1, bench.sized(400_000, 1000), 1024);
    let about = format!(
        "One shard with {} records of 1 KiB, in the log of one of two workers, without TLS. The CPU \
         is that of the worker which the client talks to.",
        grouped(load.backlog)
    );
    let target = |(name, _): (&str, Reader)| {
        let text = format!(
            "A worker's CPU to forward a GB to a {name} client, as a multiple of the bare loop's to read one"
        );
        Target::new(text, &format!("{name}-forwarded"), CPU).over("bare").at_most(0.5)
    };
    let table = Table::new(about, &[CPU], &[BOTH_CPU, RATE]);
    let table = CLIENTS.map(target).into_iter().fold(table, Table::target);
    let peers = Vec::from_iter([bare()].into_iter().chain(both_ways(bench)));
    let mut stage = Stage::new(bench)?;
    bench.take_turns(table, peers, |who| stage.turn(who, load))
}

pub fn handover(bench: &Bench) -> Outcome<Table> {
    let load = Load::steady(SHARDS, 200, bench.sized(8000, 1000));
    let about = format!(
        "From put to a client of one of two workers, at {}. The other gets SIGTERM after about a \
         quarter of the records. Every record comes once.",
        latency::describe(load)
    );
    let target = |(name, _): (&str, Reader)| {
        let text = format!("The longest that a handover holds up a {name} client's record, in ms");
        Target::new(text, name, LONGEST).below(2000.0)
    };
    let table = Table::new(about, &[LONGEST], &[P50, SAMPLES]);
    let table = CLIENTS.map(target).into_iter().fold(table, Table::target);
    let peers = CLIENTS.map(|it| client(bench, it, Via::Survivor));
    let mut stage = Stage::new(bench)?;
    bench.take_turns(table, peers, |who| stage.turn(who, load))
}
