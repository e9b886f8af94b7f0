//! Random traffic, reshards, faults and restarts, checked against a model of what each cursor is
//! owed. A seed fixes the choices but not the timing, so a failure may take a few runs to repeat.
//!
//! `FANLOG_SEEDS` is how many seeds to run, and `FANLOG_SEED` the first of them.

mod model;
mod pressure;
mod users;
mod world;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;

/// A run mostly waits, so several share a core.
const AT_ONCE: usize = 8;

#[test]
fn nothing_wrong_is_delivered_whatever_happens() {
    run_seeds(world::run);
}

#[test]
fn every_healthy_shard_of_every_healthy_cursor_gets_all_its_records() {
    run_seeds(pressure::run);
}

fn run_seeds(run: fn(u64)) {
    let first = crate::seed::first();
    let seeds = first..first + std::env::var("FANLOG_SEEDS").map_or(16, |it| it.parse().unwrap());

    let next = AtomicU64::new(first);
    let failures = || {
        let mine = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
        let fails = |&seed: &u64| {
            let thread = thread::Builder::new().name(format!("seed {seed}"));
            thread.spawn(move || run(seed)).unwrap().join().is_err()
        };
        mine.take_while(|seed| seeds.contains(seed)).filter(fails).collect::<Vec<_>>()
    };
    let failed: Vec<_> = thread::scope(|scope| {
        let workers: Vec<_> = (0..AT_ONCE).map(|_| scope.spawn(failures)).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });
    assert!(failed.is_empty(), "{failed:?} failed; run one with FANLOG_SEED and FANLOG_SEEDS=1");
}
