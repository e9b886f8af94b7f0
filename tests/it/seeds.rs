//! Running a random test on a range of seeds.

#![allow(clippy::unwrap_used)]

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;

/// Runs `usual` seeds, or `FANLOG_SEEDS`, of which `at_once` run side by side.
pub fn run_all(usual: u64, at_once: usize, run: fn(u64)) {
    let first = crate::seed::first();
    let seeds =
        first..first + std::env::var("FANLOG_SEEDS").map_or(usual, |it| it.parse().unwrap());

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
        let workers: Vec<_> = (0..at_once).map(|_| scope.spawn(failures)).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });
    assert!(failed.is_empty(), "{failed:?} failed; run one with FANLOG_SEED and FANLOG_SEEDS=1");
}
