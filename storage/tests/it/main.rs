//! The log's behaviour, through its public API.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod catalog;
mod crashes;
mod cursors;
mod damage;
mod directory;
mod disk_errors;
mod hostile;
mod lookup;
mod reading;
mod retention;
mod sim;
mod support;
mod syncing;
mod volume;

/// So many cases of a property test, unless `PROPTEST_CASES` says otherwise.
fn cases(usual: u32) -> proptest::test_runner::Config {
    let cases = std::env::var("PROPTEST_CASES").map_or(usual, |cases| cases.parse().unwrap());
    proptest::test_runner::Config {
        cases,
        max_shrink_iters: 200,
        failure_persistence: None,
        ..Default::default()
    }
}
