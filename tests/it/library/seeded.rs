//! Random traffic, reshards, faults and restarts, on one stream or several, checked against a model of
//! what each cursor is owed. A seed fixes the choices but not the timing, so a failure may take a few
//! runs to repeat.
//!
//! `FANLOG_SEEDS` is how many seeds to run, and `FANLOG_SEED` the first of them.

mod model;
mod pressure;
mod users;
mod world;

/// A run mostly waits, so several share a core.
const AT_ONCE: usize = 8;

#[test]
fn nothing_wrong_is_delivered_whatever_happens() {
    crate::seeds::run_all(16, AT_ONCE, world::run);
}

#[test]
fn every_healthy_shard_of_every_healthy_cursor_gets_all_its_records() {
    crate::seeds::run_all(16, AT_ONCE, pressure::run);
}
