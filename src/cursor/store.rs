//! Where cursors' checkpoints are kept: in the log itself, or in a store that several logs share.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;

use fanlog_storage::{CursorName, ShardId, Timestamp};
use futures_util::future::BoxFuture;

use super::assignment::Assignment;
use super::control::{Change, Controls};
use crate::position::{Located, Move, Position, SeekPlan, SeekTo, ShardPosition};
use crate::{Error, Result};

pub(crate) type Answer<'a, T> = BoxFuture<'a, Result<T>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Intent {
    Plan,
    Move,
    Create,
}

#[derive(Debug)]
pub(crate) struct Seek {
    pub cursor: CursorName,
    pub to: SeekTo,
    /// The same, checked.
    pub target: Move,
    pub intent: Intent,
}

/// An open cursor always commits to the log. Another store takes its checkpoints from there.
pub(crate) trait CheckpointStore: Debug + Send + Sync {
    fn assignment(&self) -> Arc<dyn Assignment>;

    fn has<'a>(&'a self, cursor: &'a CursorName) -> Answer<'a, bool>;

    /// Creates a cursor that has just been opened, at the oldest record, unless it exists. Says
    /// whether it is new, given whether it `is_new_to_log`.
    fn register<'a>(&'a self, cursor: &'a CursorName, is_new_to_log: bool) -> Answer<'a, bool>;

    /// `None` if there is no such cursor.
    fn checkpoints<'a>(
        &'a self,
        cursor: &'a CursorName,
    ) -> Answer<'a, Option<BTreeMap<ShardId, ShardPosition>>>;

    fn seek(&self, seek: Seek) -> Answer<'_, SeekPlan>;

    /// Where a cursor starts that is opened after these positions. This blocks.
    fn start_after(&self, _: &CursorName, _: &[Position]) -> Result<BTreeMap<ShardId, Located>>;

    /// The time from which every shard can be read without Kinesis, if there is one. This blocks.
    fn local_since(&self) -> Result<Option<Timestamp>>;

    /// Stores the change, and puts it in force. Says whether there is such a cursor.
    fn control<'a>(&'a self, cursor: &'a CursorName, change: Change) -> Answer<'a, bool>;

    /// As they are stored now, which a fleet's worker may not have seen yet.
    fn controls(&self) -> Answer<'_, Controls>;

    /// Fails if the cursor has a holder anywhere.
    fn check_free<'a>(&'a self, cursor: &'a CursorName) -> Answer<'a, ()>;

    /// Moves a free cursor's checkpoints and its control to a name that no cursor has.
    fn rename<'a>(&'a self, cursor: &'a CursorName, new_name: &'a CursorName) -> Answer<'a, ()>;

    /// Says whether there was such a cursor. Its control goes with it.
    fn delete<'a>(&'a self, cursor: &'a CursorName) -> Answer<'a, bool>;
}

pub(crate) fn exists_already(name: &CursorName) -> Error {
    Error::invalid(format_args!("cursor {name} exists; move it with `fanlog cursor seek`"))
}

pub(crate) fn name_is_taken(name: &CursorName) -> Error {
    Error::invalid(format_args!("cursor {name} exists; choose another name, or delete that one"))
}
