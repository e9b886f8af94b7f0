//! A batch that a client has, and the ways in which that ends.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::limits::DEFAULT_ACK_TIME;
use super::open::{Holder, Open};
use super::page::Extent;
use crate::processor::Cause;
use crate::{Batch, Receipt};

#[derive(Debug)]
pub(super) struct InFlight {
    pub batch: Batch,
    pub extent: Extent,
    pub attempt: u32,
    sent: Instant,
    /// Its length and its end. A held cursor's batch needs none.
    ack_time: Option<(Duration, Instant)>,
    pub cursor: Arc<Open>,
}

impl InFlight {
    pub fn new(
        cursor: Arc<Open>,
        batch: Batch,
        attempt: u32,
        extent: Extent,
        ack_time: Option<Duration>,
    ) -> Self {
        let (ack_time, sent) = (
            ack_time.or((cursor.holder == Holder::Anyone).then_some(DEFAULT_ACK_TIME)),
            Instant::now(),
        );
        Self {
            batch,
            extent,
            attempt,
            sent,
            ack_time: ack_time.map(|length| (length, sent + length)),
            cursor,
        }
    }

    pub fn is_late(&self, now: Instant) -> bool {
        self.ack_time.is_some_and(|(_, end)| end <= now)
    }

    /// Starts its ack deadline again, with a new length if one is given.
    pub fn extend(&mut self, length: Option<Duration>) {
        let length = length.or(self.ack_time.map(|(length, _)| length));
        self.ack_time = length.map(|length| (length, Instant::now() + length));
    }

    /// Acknowledges the first `count` records. The rest come again.
    pub fn ack(self, count: usize) {
        let Self { batch, cursor, attempt, sent, .. } = self;
        cursor.pulled.note_done(&batch, count, sent.elapsed());
        let attempts = if count == 0 { attempt } else { 1 };
        cursor.pulled.note_returned(
            &batch,
            count,
            attempts,
            Cause::Other("the client did not acknowledge it"),
        );
        batch.ack_first(count);
    }

    pub fn release(self) -> Receipt {
        self.cursor.pulled.note_done(&self.batch, self.batch.len(), self.sent.elapsed());
        self.batch.pass_on()
    }

    pub fn give_back(self, cause: Cause<'_>) {
        self.cursor.pulled.note_done(&self.batch, 0, self.sent.elapsed());
        self.cursor.pulled.note_returned(&self.batch, 0, self.attempt, cause);
    }
}
