//! The fleet as processors see it.

use futures_util::FutureExt;

use super::Fleet;
use crate::cursor::Answer;
use crate::processor::{CursorAnswer, CursorRequest, Peers};
use crate::{FleetStatus, WorkerStatus};

impl Peers for Fleet {
    fn status(&self) -> FleetStatus {
        self.status()
    }

    fn others(&self) -> Vec<WorkerStatus> {
        self.others()
    }

    fn ask<'a>(
        &'a self,
        worker: &'a str,
        request: &'a CursorRequest,
    ) -> Answer<'a, Option<CursorAnswer>> {
        self.rpc.ask(worker, request).boxed()
    }
}
