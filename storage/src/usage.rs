//! How full a log is.

use std::time::Duration;

use crate::write::Pause;

/// How full the log is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// What the segments take on disk, with the room reserved for new frames.
    pub bytes: u64,
    /// How much more of the limit is kept free, for the cursors' positions.
    pub kept_free: u64,
    /// How many segments there are.
    pub segments: u64,
    /// Why records are not being written, if they are not.
    pub paused: Option<Pause>,
    /// How many records it has taken and not yet synced.
    pub unsynced_records: u64,
    /// How long the oldest record or commit has waited for the disk. A wait for room, or for a
    /// file descriptor, does not count.
    pub unsynced_for: Duration,
    /// How many groups it has synced since it was opened.
    pub syncs: u64,
}
