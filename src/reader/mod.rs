//! The one way out of the log: a shard's records from memory, from disk, from another worker's log
//! or again from Kinesis.
//!
//! A cursor, a replay, `read` and a client of the Kinesis endpoint all read through a
//! [`ShardReader`]. They differ in who keeps the position, and in their [`OnHole`].
//!
//! 1. A reader stores nothing. All that matters of it is its position, so it can be dropped at any
//!    time.
//! 2. It passes no record in silence. It tells of each gap, of what has expired, and of a hole that
//!    it skips.
//! 3. What it reads ahead counts against its [`Group`]'s budget.

mod damage;
mod filter_stage;
mod fleet_logs;
mod group;
mod hole;
mod refetch;
#[cfg(feature = "server")]
pub(crate) mod scan;
mod shard;
mod source;

#[cfg(feature = "server")]
pub(crate) use fleet_logs::{FleetLogs, LogPage};
pub(crate) use group::{Group, ReadOptions};
pub(crate) use hole::OnHole;
pub(crate) use shard::{Read, ShardReader, read_again};
pub(crate) use source::{Phase, Source};
