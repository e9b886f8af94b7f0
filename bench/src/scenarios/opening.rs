//! Opening a log, which should cost the same whatever its size.

use super::Bench;
use crate::Outcome;
use crate::child::Child;
use crate::peers::{RSS, TIME, Task, log};
use crate::report::Table;
use crate::server::Load;

pub fn open(bench: &Bench) -> Outcome<Table> {
    let scratch = tempfile::tempdir_in(&bench.dir)?;
    let fill = |gib: u64| {
        let load = Load { shards: 100, records: bench.scaled(gib << 20), size: 1024, rate: None };
        let dir = scratch.path().join(gib.to_string());
        log::fill(&dir, load).map(|records| (dir, records))
    };
    let (small, large) = (fill(1)?, fill(10)?);
    let peers = [("1 GiB", &small), ("1 GiB, again", &small), ("10 GiB", &large)];
    let title = "Opening a log of 100 shards that is in the page cache".into();
    bench.take_turns(Table::new(title, &[TIME, RSS], &[]), &peers, |(dir, records)| {
        Child::start("peer", &[])?.ask(&Task::Open { dir: dir.clone(), records: *records })
    })
}
