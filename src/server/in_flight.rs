//! A batch that a client has, and the ways in which that ends.

use std::time::Duration;

use tokio::time::Instant;

use super::limits::{DEFAULT_ACK_TIME, MAX_ACK_TIME};
use super::open::{InUse, Sharing};
use super::page::Extent;
use super::problem::{ApiError, Reply};
use super::taken::Taken;
use crate::processor::Cause;

#[derive(Debug)]
pub(super) struct InFlight {
    pub batch: Taken,
    pub extent: Extent,
    /// How many of its records the client has acknowledged while it keeps the rest.
    acked: usize,
    sent: Instant,
    /// Its length and its end. A held cursor's batch needs none.
    ack_time: Option<(Duration, Instant)>,
    pub cursor: InUse,
}

impl InFlight {
    pub fn new(cursor: InUse, batch: Taken, extent: Extent, ack_time: Option<Duration>) -> Self {
        let ack_time = ack_time.or((cursor.sharing == Sharing::Shared).then_some(DEFAULT_ACK_TIME));
        let sent = Instant::now();
        Self {
            batch,
            extent,
            acked: 0,
            sent,
            ack_time: ack_time.map(|length| (length, sent + length)),
            cursor,
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.ack_time.map(|(_, end)| end)
    }

    /// Starts its ack deadline again, with a new length if one is given.
    pub fn extend(&mut self, length: Option<Duration>) {
        let length = length.or(self.ack_time.map(|(length, _)| length));
        self.ack_time = length.map(|length| (length, Instant::now() + length));
    }

    /// Acknowledges the first `count` records, and keeps the rest out.
    pub fn ack_and_keep(&mut self, count: usize) {
        if count > self.acked {
            self.acked = count;
            if let Taken::Own(batch, _) = &self.batch
                && !self.cursor.receipts.lock().holds_back(batch)
            {
                batch.settle_first(count, true);
            }
        }
    }

    /// Acknowledges the first `count` records. The rest come again.
    pub fn ack(self, count: usize) {
        self.end(count, Cause::Other("the client did not acknowledge it"));
    }

    pub fn give_back(self, cause: Cause<'_>) {
        self.end(0, cause);
    }

    fn end(self, count: usize, cause: Cause<'_>) {
        self.batch.end(&self.cursor, count.max(self.acked), self.sent.elapsed(), cause);
    }

    /// Lets the shard's next batch come. This one is to be acknowledged later, under `id`. A batch
    /// that was resent stays out instead, with no deadline, and is given back to the caller.
    pub fn release(self, id: &str) -> Option<Self> {
        let Taken::Own(batch, _) = self.batch else { return Some(Self { ack_time: None, ..self }) };
        self.cursor.pulled.note_done(&batch, batch.len(), self.sent.elapsed());
        self.cursor.receipts.lock().release(id.into(), batch);
        None
    }
}

/// The ack deadline that a request asks for.
pub(super) fn ack_time(lease_ms: Option<u64>) -> Reply<Option<Duration>> {
    let ack_time = lease_ms.map(Duration::from_millis);
    if ack_time.is_some_and(|ack_time| ack_time.is_zero() || ack_time > MAX_ACK_TIME) {
        let longest = MAX_ACK_TIME.as_millis();
        return Err(ApiError::invalid(format_args!("lease_ms must be from 1 to {longest}")));
    }
    Ok(ack_time)
}
