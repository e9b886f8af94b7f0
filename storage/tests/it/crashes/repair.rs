//! Crashes during a repair, checked against the same repair without them.

use std::path::Path;

use fanlog_storage::*;
use fastrand::Rng;

use super::{Checked, ensure};
use crate::damage::script;
use crate::sim::Sim;
use crate::support::*;

/// How many crashes one seed has.
pub const CRASHES: u64 = 25;

fn lock(sim: &Sim) -> Result<Directory> {
    Directory::lock(Path::new("/data"), Options { segment_size: Some(8 << 10), ..sim.options() })
}

/// The state and every entry of a copy of the log, and the bytes that `report` set aside.
fn outcome(sim: &Sim, report: &Report) -> Result<impl PartialEq + use<>> {
    let copy = sim.copy();
    let log = lock(&copy)?.open()?;
    let entries: Vec<_> = (0..2).map(|n| entries(&log, &shard(n), 0)).collect::<Result<_>>()?;
    let read = |path: &Path| {
        let file = fs::FileSystem::open(&copy, path, fs::Access::Read);
        file.ok().map(|_| copy.machine().file(path).cached.clone())
    };
    let aside: Vec<_> = report.set_aside.iter().map(|path| read(path)).collect();
    Ok((state(&log), entries, aside))
}

pub fn run(sim: &Sim, seed: u64) -> Checked {
    let text = |error: Error| error.to_string();
    let mut rng = Rng::with_seed(seed);
    // Only the repair's own syncs are on trial here.
    let damaged = Sim::new(seed);
    let options = Options { segment_size: Some(8 << 10), ..damaged.options() };
    script::ingest(&create(Path::new("/data"), options, 0), 12);
    for id in [1, 2] {
        let path = segment_path(Path::new("/data"), id);
        damaged.machine().file(&path).corrupt(|bytes| bytes[rng.usize(..3000)] ^= 1);
    }
    let reference = damaged.copy();
    let report = lock(&reference).and_then(|dir| dir.repair(|_, _| {})).map_err(text)?;
    let expected = outcome(&reference, &report).map_err(text)?;

    sim.load(&damaged);
    for _ in 0..CRASHES {
        let calls = if rng.bool() { 40 } else { 8 };
        sim.machine().dies_in = Some(rng.usize(..calls));
        let repaired = lock(sim).and_then(|dir| dir.repair(|_, _| {}));
        ensure!(repaired.is_ok() || sim.machine().dead, "the repair failed: {repaired:?}");
        if rng.u8(..3) > 0 {
            sim.machine().cut_power()
        } else {
            sim.machine().restart()
        }

        let found = lock(sim).and_then(|dir| dir.verify(|_, _| {})).map_err(text)?.damage;
        ensure!(repaired.is_err() || found.is_empty(), "a finished repair is undone: {found:?}");
        if found != report.damage {
            ensure!(outcome(sim, &report).map_err(text)? == expected, "a repair is half done");
        }
        if found.is_empty() {
            sim.load(&damaged);
        }
    }
    Ok(())
}
