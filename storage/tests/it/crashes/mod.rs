//! Kills and power cuts at random, checked against a model.
//!
//! `FANLOG_CRASHES` sets how many crashes to simulate, and `FANLOG_SEED` the first seed. A seed
//! fixes the actions and the faults, but not how the writer's thread falls between them.

mod life;
mod model;
mod repair;

use std::collections::BTreeSet;
use std::path::Path;

use crate::sim::{Sim, Site};
use crate::support::files;

type Checked = Result<(), String>;

macro_rules! ensure {
    ($condition:expr, $($message:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            return Err(format!($($message)*));
        }
    };
}
use ensure;

/// Runs each seed, and gives the syncs that they reached.
fn check(run: fn(&Sim, u64) -> Checked, seeds: std::ops::Range<u64>) -> BTreeSet<Site> {
    let mut sites = BTreeSet::new();
    for seed in seeds {
        let sim = Sim::new(seed);
        run(&sim, seed).unwrap_or_else(|failure| panic!("FANLOG_SEED={seed}: {failure}"));
        sites.append(&mut sim.machine().sites);
    }
    sites
}

/// Enough seeds for the crashes asked for, at `each` crashes a seed.
fn seeds(each: u64) -> std::ops::Range<u64> {
    let setting = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    let first = setting("FANLOG_SEED").unwrap_or_else(|| fastrand::u32(..).into());
    let count = setting("FANLOG_CRASHES").unwrap_or(1000).div_ceil(each);
    println!("FANLOG_SEED={first} FANLOG_CRASHES={}", count * each);
    first..first + count
}

#[test]
fn what_was_promised_survives_any_crash_and_nothing_is_invented() {
    check(life::run, seeds(life::CRASHES));
}

#[test]
fn a_repair_takes_effect_wholly_or_not_at_all() {
    check(repair::run, seeds(repair::CRASHES));
}

/// How many lines of the crate sync, besides the seam and its wrappers, `Segment::sync` and unit tests.
fn syncs_in_the_source() -> usize {
    let mut sources = files(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"));
    sources.retain(|path, _| !path.ends_with("hooked_disk.rs") && !path.ends_with("patient_fs.rs"));
    let texts = sources.into_values().map(|bytes| String::from_utf8(bytes).unwrap());
    let text: String =
        texts.flat_map(|it| it.split("#[cfg(test)]").next().map(String::from)).collect();
    let calls = text.lines().filter(|it| it.contains(".sync()") || it.contains(".sync_dir("));
    calls.filter(|line| !line.contains("self.file.sync()")).count()
}

#[test]
fn the_model_fails_without_any_one_sync() {
    let mut reached = BTreeSet::new();
    for run in [life::run, repair::run] {
        for site in check(run, 0..3).into_iter().filter(|site| reached.insert(*site)) {
            let failure = (0..3000).find_map(|seed| {
                let sim = Sim::new(seed);
                sim.machine().muted = Some(site);
                run(&sim, seed).err().map(|failure| format!("seed {seed}, {failure}"))
            });
            println!("{site}: {}", failure.unwrap_or_else(|| panic!("{site} is not needed")));
        }
    }
    assert_eq!(reached.len(), syncs_in_the_source(), "the model reaches only {reached:#?}");
}
