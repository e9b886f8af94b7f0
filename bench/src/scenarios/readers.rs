//! What several applications cost together on one stream, which is what fanlog is chosen for.

use super::Bench;
use super::stage::{Stage, Who, binary, kcl, kcl_rs};
use super::turns::Peer;
use crate::binary::Readers;
use crate::figures::{RECORD_CPU, RSS, SERVER_BUSY};
use crate::load::Load;
use crate::outcome::Outcome;
use crate::peers::Reader;
use crate::report::{Table, Target};
use crate::server::Settings;

pub fn readers(bench: &Bench) -> Outcome<Table> {
    let (count, shards) = bench.sized((8, 50), (2, 10));
    let load = Load::steady(shards, 10 * shards, bench.sized(8000, 200));
    let about = format!(
        "{count} applications each read {shards} shards, with 10 records of 1 KiB a second on each. \
         The CPU is for a record to reach all of them, and the memory is that of all their processes. \
         Both include the handlers, which only check the records. The simulator allows 100 \
         subscriptions on a connection here, since kcl-rs opens only one."
    );
    let mut table = Table::new(about, &[RECORD_CPU], &[RSS, SERVER_BUSY]);
    for (name, ours) in
        [("webhooks", "webhooks on the binary"), ("processors", "library processors")]
    {
        for (peer, theirs) in [("kcl", "KCL"), ("kcl-rs", "kcl-rs")] {
            let text =
                format!("The CPU of {count} {ours}, as a multiple of {count} {theirs} workers'");
            table = table.target(Target::new(text, name, RECORD_CPU).over(peer).at_most(0.5));
        }
    }
    let several = |who| if let Who::Kcl(flavour, _) = who { Who::Kcl(flavour, count) } else { who };
    let peers = [
        binary(
            bench,
            "webhooks",
            "The binary, with webhooks",
            Who::Binary(Readers::Applications(count)),
        ),
        Peer::new(
            "processors",
            "The library, with processors",
            Who::Rust(Reader::processors(count)),
        ),
        kcl(bench).map(several),
        kcl_rs(bench).map(several),
    ];
    // kcl-rs has one connection, and would never subscribe to a sixth shard.
    let mut stage = Stage::with(bench, Settings { wide_connections: true, ..Settings::default() })?;
    bench.take_turns(table, peers, |who| stage.turn(who, load))
}
