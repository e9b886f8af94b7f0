//! How long records take.

use std::time::Duration;

use super::Bench;
use super::stage::{SHARDS, Stage, Who, bare, binary, kcl, kcl_rs, library};
use super::turns::{Peer, in_ms};
use crate::binary::{RELOAD_EVERY, Readers};
use crate::figures::{
    FIRST, FROM_DISK, P50, P99, P999, REPLAYED, SAMPLES, SERVER_LATE, SUBSCRIPTIONS, SYNC_RATE,
};
use crate::load::Load;
use crate::outcome::Outcome;
use crate::peers::{RENEW_AFTER, Reader, SYNC_DELAY, Task};
use crate::report::{Table, Target, grouped};
use crate::server::{BRIEF_LIFE, Settings};

const PERCENTILES: [(&str, &str); 2] = [("p50", P50), ("p99", P99)];

fn steady(bench: &Bench) -> Load {
    Load::steady(SHARDS, 1000, bench.sized(4000, 100))
}

pub(super) fn describe(load: Load) -> String {
    format!("{} records of 1 KiB a second on {} shards", grouped(load.rate), load.shards)
}

pub fn latency(bench: &Bench) -> Outcome<Table> {
    let load = steady(bench);
    let about = format!(
        "From put to delivery, at {}. The disk's own time is that of a plain write and \
         `fdatasync` for each record, at the same rate.",
        describe(load)
    );
    let mut table = Table::new(about, &[P50, P99], &[SAMPLES, SERVER_LATE]);
    for (name, figure) in PERCENTILES {
        let of = |peer, how, what| {
            let text = format!("Put to the library's cursor{how}, {name}, as a multiple of {what}");
            Target::new(text, peer, figure)
        };
        let budget = of("synced", " with `unsynced(false)`", "the bare loop's plus 1.5 syncs");
        table = table
            .target(of("library", "", "the bare loop's").over("bare").at_most(1.1))
            .target(of("library", "", "KCL's").over("kcl").below(1.0))
            .target(budget.over("bare").plus(1.5, "disk").at_most(1.0));
    }
    let peers = [
        bare().map(Some),
        library().map(Some),
        synced(false).map(Some),
        Peer::new("disk", "The disk's own time", None),
        kcl(bench).map(Some),
        kcl_rs(bench).map(Some),
    ];
    let mut stage = Stage::new(bench)?;
    bench.take_turns(table, peers, |who| match who {
        Some(who) => stage.turn(who, load),
        None => bench.with_scratch(|dir| bench.offline(&Task::Sync(load, dir.join("data")))),
    })
}

fn synced(slow_disk: bool) -> Peer<Who> {
    let reader = Reader::Cursor { synced: true, slow_disk };
    Peer::new("synced", "The library, with unsynced(false)", Who::Rust(reader))
}

pub fn slow_disk(bench: &Bench) -> Outcome<Table> {
    let (load, delay) = (steady(bench), in_ms(SYNC_DELAY));
    let about = format!(
        "From put to delivery, at {}, with {delay} added to each sync, as on a network disk.",
        describe(load)
    );
    let mut table = Table::new(about, &[P50, P99], &[SYNC_RATE, SAMPLES, SERVER_LATE]);
    for (name, figure) in PERCENTILES {
        let text = format!(
            "Put to the library's cursor with {delay} added to each sync, {name}, as a multiple of \
             the bare loop's"
        );
        table = table.target(Target::new(text, "library", figure).over("bare").at_most(1.1));
    }
    let reader = Reader::Cursor { synced: false, slow_disk: true };
    let peers = [bare(), library().map(|_| Who::Rust(reader)), synced(true)];
    let mut stage = Stage::new(bench)?;
    bench.take_turns(table, peers, |who| stage.turn(who, load))
}

pub fn renewal(bench: &Bench) -> Outcome<Table> {
    let load = Load::steady(SHARDS, bench.sized(4000, 100), bench.sized(4000, 800));
    let round_trip = Duration::from_millis(20);
    let [trip, life, age] = [round_trip, BRIEF_LIFE, RENEW_AFTER].map(in_ms);
    let about = format!(
        "From put to delivery, at {}, through a relay that adds a round trip of {trip}. \
         Where subscriptions are renewed, they end after {life}: fanlog replaces one at \
         {age}, and the bare loop when it has ended.",
        describe(load)
    );
    let text = "p99.9 across renewals, as a multiple of the steady p99.9";
    let table = Table::new(about, &[P999], &[P50, SAMPLES, SUBSCRIPTIONS, SERVER_LATE])
        .target(Target::new(text, "renewing", P999).over("steady").at_most(2.0));
    let peers = [
        Peer::new("steady", "The library, steady", (Reader::Cursors(1), false)),
        Peer::new("renewing", "The library, renewing", (Reader::Renewing, true)),
        Peer::new("bare", "Bare SDK loop, renewing", (Reader::Bare, true)),
    ];
    bench.take_turns(table, peers, |(reader, brief_subscriptions)| {
        let mut stage = Stage::with(
            bench,
            Settings { round_trip, brief_subscriptions, ..Settings::default() },
        )?;
        let figures = stage.turn(Who::Rust(reader), load)?;
        if brief_subscriptions && figures.get(SUBSCRIPTIONS) <= Some(SHARDS as f64) {
            return Err("no subscription was renewed".into());
        }
        Ok(figures)
    })
}

pub fn cold(bench: &Bench) -> Outcome<Table> {
    let load = Load { backlog: bench.sized(250_000, 400), ..steady(bench) };
    let about = format!(
        "From put to the library's cursor, at {}. Another cursor reads the {} records before them as \
         fast as it can, again and again; before each pass the sealed segments are dropped from \
         the page cache.",
        describe(load),
        grouped(load.backlog)
    );
    let text = "A live cursor's p99 beside a cold replay, as a multiple of its p99 alone";
    let table = Table::new(about, &[P50, P99], &[REPLAYED, FROM_DISK, SERVER_LATE])
        .target(Target::new(text, "beside", P99).over("alone").at_most(2.0));
    let peers = [Peer::new("alone", "Alone", false), Peer::new("beside", "Beside a replay", true)];
    let mut stage = Stage::new(bench)?;
    bench.take_turns(table, peers, |beside_replay| {
        stage.turn(Who::Rust(Reader::Live { beside_replay }), load)
    })
}

pub fn reload(bench: &Bench) -> Outcome<Table> {
    let load = Load::steady(SHARDS, bench.sized(2000, 200), bench.sized(12_000, 200));
    let about = format!(
        "From put to the first of the binary's two webhooks, at {}. The second has a setting \
         changed and is restarted by `fanlog reload`, every {}. Both get every record once.",
        describe(load),
        in_ms(RELOAD_EVERY)
    );
    let text = "A webhook's p99 while another is reloaded, as a multiple of its steady p99";
    let table = Table::new(about, &[P50, P99], &[P999, SAMPLES, SERVER_LATE])
        .target(Target::new(text, "reloading", P99).over("steady").at_most(2.0));
    let peers = [
        binary(bench, "steady", "Steady", Who::Binary(Readers::Webhooks(2))),
        binary(bench, "reloading", "Across reloads", Who::Binary(Readers::Reloading)),
    ];
    let mut stage = Stage::new(bench)?;
    bench.take_turns(table, peers, |who| stage.turn(who, load))
}

pub fn start(bench: &Bench) -> Outcome<Table> {
    let earlier = bench.sized(50_000, 100);
    let about = format!(
        "From starting a process to its first record from Kinesis, on {SHARDS} shards. The \
         consumer is active and has had no subscription. The library's \
         existing log holds {} acknowledged records of 1 KiB.",
        grouped(earlier)
    );
    let target = |name, log| {
        Target::new(format!("Start to first record in ms, {log}"), name, FIRST).below(1000.0)
    };
    let table = Table::new(about, &[FIRST], &[])
        .target(target("new", "a new log"))
        .target(target("restart", "an existing log"));
    let peers = [
        Peer::new("bare", "Bare SDK loop", (Reader::Bare, 0)),
        Peer::new("new", "The library, a new log", (Reader::Cursors(1), 0)),
        Peer::new("restart", "The library, an existing log", (Reader::Cursors(1), earlier)),
    ];
    let mut stage = Stage::new(bench)?;
    bench.take_turns(table, peers, |(reader, from)| {
        stage.registered_turn(reader, Load::backlog(SHARDS, from + 100, 1024), from)
    })
}
