//! Whose a cursor is. This is stored with it, so that it holds while its processor is not running.

use serde::{Deserialize, Serialize};

/// A checksum of what a processor calls, by which the same handler is known under another name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct HandlerId(pub u32);

/// What fanlog last knew of the lease table of the KCL application that a cursor belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(crate) enum KclMark {
    /// The cursor was started with `--from`, and owes nothing to KCL's checkpoints.
    LeftAside,
    /// The same, with a consumer that is not the application's, so as to run beside KCL.
    Trial,
    /// The cursor has gone on from the table as it was then.
    TakenOver(LeasesId),
    /// The table was written from the cursor, so KCL may have been started on it.
    HandedBack(LeasesId),
}

impl KclMark {
    /// Whether KCL's checkpoints, as they are `now`, are others than the cursor has gone on from.
    pub fn is_behind(self, now: Self) -> bool {
        let checkpoints = |mark| match mark {
            Self::TakenOver(id) | Self::HandedBack(id) => Some(id.checkpoints),
            Self::LeftAside | Self::Trial => None,
        };
        checkpoints(self) != checkpoints(now)
    }
}

/// Checksums of a stream's leases in KCL's table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct LeasesId {
    pub checkpoints: u32,
    /// A live worker changes these every few seconds.
    pub counters: u32,
}
