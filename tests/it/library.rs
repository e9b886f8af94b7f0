//! The library, through its public API, against the simulator.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod aggregates;
mod cursors;
mod faults;
mod fleet;
mod gaps;
mod hosts;
mod lag;
mod memory;
mod polling;
mod positions;
mod processors;
mod reading;
mod refetch;
mod reshards;
mod retention;
mod rig;
mod seeded;
mod seeking;
mod start;
mod syncing;
