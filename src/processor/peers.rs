//! What the workers of a fleet ask each other about a cursor.

use fanlog_storage::{CursorName, SequenceNumber, ShardId};
use serde::{Deserialize, Serialize};

use crate::cursor::Answer;
use crate::{Error, ErrorKind, FleetStatus, Stall, WorkerStatus, text};

/// The other workers of a fleet.
pub(crate) trait Peers: Send + Sync {
    /// The fleet as it was last seen.
    fn status(&self) -> FleetStatus;

    /// Its workers, without this one.
    fn others(&self) -> Vec<WorkerStatus>;

    /// Gives the worker's answer, or `None` if it has not taken the request and never will.
    fn ask<'a>(
        &'a self,
        worker: &'a str,
        request: &'a CursorRequest,
    ) -> Answer<'a, Option<CursorAnswer>>;
}

pub(crate) fn no_answer(worker: &str) -> Error {
    let message =
        format_args!("worker {} did not answer; run this command there", text::printable(worker));
    Error::new(ErrorKind::Unavailable, message)
}

/// What one worker asks of another about a cursor. Workers of other releases read its JSON.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct CursorRequest(pub(super) CursorName, pub(super) Command);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Command {
    Isolate,
    SetAside(ShardId, SequenceNumber, Option<u32>),
    Redrive(Vec<String>),
}

/// Workers of other releases read its JSON.
#[derive(Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum CursorAnswer {
    Isolated(Vec<Stall>),
    /// The dead letter's id.
    SetAside(String),
    /// For each letter, of which there is at least one, the error if it failed again.
    Redriven(Vec<Option<String>>),
}
