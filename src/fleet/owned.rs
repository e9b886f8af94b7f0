//! What a worker knows of a shard that it holds.

use std::collections::BTreeMap;
use std::time::Instant;

use fanlog_storage::CursorName;

#[derive(Debug)]
pub(super) struct Owned {
    /// The highest that any write has had, whether or not it arrived.
    pub counter: u64,
    /// The cursors whose positions in the log are the true ones, and the epoch of each.
    pub placed: BTreeMap<CursorName, u64>,
    /// Whether it has been begun for the endpoint's clients, and so needs no cursor to be ingested.
    pub is_followed: bool,
    pub stage: Stage,
    pub checkpointed: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    Serving,
    /// Since then it has waited for what is out.
    Draining(Instant),
    /// The write that gives it up may have happened, so there is no way back.
    Released,
}

impl Owned {
    /// Whether the log has been told where to go on from.
    pub fn has_begun(&self) -> bool {
        self.is_followed || !self.placed.is_empty()
    }

    pub fn is_draining(&self) -> bool {
        self.stage != Stage::Serving
    }
}
