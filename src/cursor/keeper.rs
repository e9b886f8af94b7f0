//! What cursors need of a fleet, which keeps their positions away from the log.

use std::collections::BTreeMap;
use std::fmt::Debug;

use fanlog_storage::{CursorName, ShardId};
use futures_util::future::BoxFuture;

use super::seek::Move;
use crate::position::Place;
use crate::{FleetStatus, Result};

type Answer<'a, T> = BoxFuture<'a, Result<T>>;

pub(crate) trait Keeper: Debug + Send + Sync {
    fn status(&self) -> Option<FleetStatus>;

    fn has<'a>(&'a self, cursor: &'a CursorName) -> Answer<'a, bool>;

    /// Creates the cursor at the oldest record, unless it exists. Says whether it did.
    fn enrol<'a>(&'a self, cursor: &'a CursorName) -> Answer<'a, bool>;

    /// Its last checkpoints, if it exists.
    fn places<'a>(&'a self, cursor: &'a CursorName)
    -> Answer<'a, Option<BTreeMap<ShardId, Place>>>;

    /// Moves it on every worker, or with `creates` makes it there.
    fn seek<'a>(&'a self, cursor: &'a CursorName, to: Move, creates: bool) -> Answer<'a, ()>;

    /// Says whether there was such a cursor.
    fn delete<'a>(&'a self, cursor: &'a CursorName) -> Answer<'a, bool>;
}
