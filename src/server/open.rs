//! A cursor that the server has open, which several requests can use at once.

use std::sync::Arc;

use axum::http::StatusCode;
use fanlog_storage::CursorName;
use tokio::sync::{Mutex, Semaphore};

use super::limits::{BATCH_BYTES, LINGER, WAITING_FETCHES};
use super::problem::{ApiError, Reply};
use super::receipts::Receipts;
use super::window::{Gathering, Window};
use super::wire::Options;
use crate::processor::Pulled;
use crate::reader::Group;
use crate::transform::Selection;
use crate::{Batch, Consumer, Cursor, Flusher, Result};

/// Who may fetch from a cursor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Holder {
    /// Any client: the cursor is pulled.
    Anyone,
    Connection(u64),
}

#[derive(Debug)]
pub(super) struct Open {
    pub name: CursorName,
    pub holder: Holder,
    options: Options,
    /// Fetches wait here in turn.
    cursor: Mutex<(Cursor, Gathering)>,
    pub waiting: Semaphore,
    flusher: Flusher,
    readers: Arc<Group>,
    pub pulled: Arc<Pulled>,
    pub receipts: parking_lot::Mutex<Receipts>,
}

impl Open {
    pub async fn new(
        consumer: &Consumer,
        name: CursorName,
        holder: Holder,
        mut options: Options,
    ) -> Result<Self> {
        let Options { aggregates, on_gap, when_full, unsynced } = options;
        let mut builder = consumer.cursor(name.as_str()).max_batch_bytes(BATCH_BYTES);
        builder = builder.aggregates(aggregates).on_gap(on_gap).unsynced(unsynced);
        if let Some(when_full) = when_full {
            builder = builder.when_full(when_full);
        }
        let cursor = builder.open().await?;
        options.when_full = consumer.registry().when_full(&name);
        let (flusher, readers) = (cursor.flusher(), cursor.readers().clone());
        let pulled = consumer.processors().pulled(&name);
        let waiting = Semaphore::new(WAITING_FETCHES);
        let cursor = Mutex::new((cursor, Gathering::default()));
        let receipts = Receipts::default().into();
        Ok(Self { name, holder, options, cursor, waiting, flusher, readers, pulled, receipts })
    }

    /// Refuses options other than the cursor's. None at all stands for those of the connection's
    /// `hold`, or else the defaults: nobody passes a gap because another client would.
    pub fn check(&self, asked: Option<Options>) -> Reply<()> {
        let implied = if self.holder == Holder::Anyone { Options::default() } else { self.options };
        let mut asked = asked.unwrap_or(implied);
        asked.when_full = asked.when_full.or(self.options.when_full);
        if asked == self.options {
            return Ok(());
        }
        Err(self.differs(format_args!("the options {}", serde_json::json!(self.options))))
    }

    /// The first fetch sets the selection. Clients with different ones would each move the cursor
    /// past the other's records.
    pub fn select(&self, asked: Selection) -> Reply<()> {
        let asked = Arc::new(asked);
        match *self.readers.selection.get_or_init(|| asked.clone()) == asked {
            true => Ok(()),
            false => Err(self.differs(format_args!("other filters, or another decode"))),
        }
    }

    fn differs(&self, what: std::fmt::Arguments<'_>) -> ApiError {
        let remedy = match self.holder {
            Holder::Anyone => format!("send those, or leave it unused for {LINGER:?}"),
            Holder::Connection(_) => "send those, or hold it on a new connection".into(),
        };
        let message = format_args!("cursor {} is open with {what}; {remedy}", self.name);
        ApiError::new(StatusCode::CONFLICT, "options_differ", message)
    }

    /// The next batch, not yet counted as delivered, and its attempt. It is cancel-safe.
    pub async fn take(&self, window: Window) -> Result<Option<(Batch, u32)>> {
        let (cursor, gathering) = &mut *self.cursor.lock().await;
        while let Some(batch) = cursor.take(window.records).await? {
            let Some(batch) = gathering.admit(batch, window) else { continue };
            if let Some(prepared) = self.pulled.prepare(batch, |aside| self.ack(aside)) {
                return Ok(Some(prepared));
            }
        }
        Ok(None)
    }

    /// Says whether the checkpoint has moved past the batch, or waits for a released one.
    pub fn ack(&self, batch: Batch) -> bool {
        self.receipts.lock().ack(batch)
    }

    pub async fn flush(&self) -> Result<()> {
        self.flusher.flush().await
    }
}
