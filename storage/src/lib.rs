//! The write-ahead log under fanlog: one sequence of segment files that all shards share.
//!
//! **This crate's API promises nothing.** It is published only because `fanlog` needs it, at one
//! exact version, and any release may change any of it. Applications use the `fanlog` crate. The
//! exceptions are [`GapReason`] and [`WhenFull`], which `fanlog` re-exports and so keeps working,
//! and the files, whose format `docs/internals/storage.md` gives. It knows nothing of AWS or the network.
//!
//! Invariants:
//!
//! 1. The segments are the only truth. Each starts with a snapshot of the [`State`], and every
//!    later change is a checksummed frame, so recovery reads one segment.
//! 2. A shard's entries, records and gaps, are numbered from 0 in order of arrival. That number,
//!    the index, is the exact place that a [`LogPosition`] names.
//! 3. A commit is written after the records that it covers, so it is never durable before them.
//! 4. A segment is deleted only after a later snapshot and the frame that frees it are synced.
//! 5. After a failed sync nothing more is written, and every waiter fails.

mod condition;
mod directory;
mod error;
mod format;
pub mod fs;
mod hooked_disk;
mod inspect;
mod log;
mod names;
mod opening;
mod options;
mod patient_fs;
mod read;
mod reader;
mod records;
mod recovery;
mod repair;
mod segment;
mod sequence;
mod shared;
mod state;
mod time;
mod tip;
mod usage;
mod watch;
mod watchers;
mod write;

pub use condition::Condition;
pub use directory::Directory;
pub use error::{Affected, Damage, Error, Result};
pub use format::FORMAT_VERSION;
pub use hooked_disk::HookedDisk;
pub use log::{Durable, Log};
pub use names::{CursorName, InvalidName, ShardId};
pub use options::{Limits, Options};
pub use read::{Lookup, Next};
pub use reader::{Assignment, Assignments};
pub use records::{Iter, Record, Records, RecordsBuilder, Stored};
pub use repair::Report;
pub use sequence::SequenceNumber;
pub use state::{
    Counts, Cursor, Edge, Gap, GapReason, HashRange, Hole, HoleEnd, LogPosition, MAX_CURSORS, Mark,
    Progress, Shard, State, Stream, WhenFull,
};
pub use time::Timestamp;
pub use usage::Usage;
pub use watch::Watch;
pub use watchers::Visibility;
pub use write::{Pause, Reason};
