//! Where random tests start.

#![allow(clippy::unwrap_used)]

/// `FANLOG_SEED`, which `scripts/test` fixes, or else a new one. It is printed for a rerun.
pub fn first() -> u64 {
    let given = std::env::var("FANLOG_SEED").ok().map(|text| text.parse().unwrap());
    let seed = given.unwrap_or_else(|| fastrand::u64(..1 << 40));
    println!("FANLOG_SEED={seed}");
    seed
}
