//! A cursor that the server has open, which several requests can use at once.

use std::ops::Deref;
use std::sync::Arc;

use axum::http::StatusCode;
use fanlog_storage::CursorName;
use tokio::sync::{Mutex, Semaphore};
use tokio::time::Instant;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;
use tokio_util::time::delay_queue::Key;

use super::limits::{BATCH_BYTES, LINGER, WAITING_FETCHES};
use super::problem::{ApiError, Reply};
use super::receipts::Receipts;
use super::window::{Gathering, Window};
use super::wire::Options;
use crate::cursor::failures::Attempt;
use crate::cursor::{Holder, HolderState};
use crate::processor::Pulled;
use crate::reader::Group;
use crate::transform::Selection;
use crate::{Batch, Consumer, Cursor, Flusher, Result};

/// Who may fetch from a cursor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Sharing {
    /// Any client.
    Shared,
    /// Only the connection with this number.
    Held(u64),
}

/// Dropping it closes the cursor.
#[derive(Debug)]
pub(super) struct OpenCursor {
    pub name: CursorName,
    pub sharing: Sharing,
    options: Options,
    /// Fetches wait here in turn.
    cursor: Mutex<(Cursor, Gathering)>,
    pub waiting: Semaphore,
    flusher: Flusher,
    readers: Arc<Group>,
    pub pulled: Pulled,
    pub receipts: parking_lot::Mutex<Receipts>,
    /// Counts the requests that are using it, and its batches that are out or released.
    pub users: TaskTracker,
    last_used: parking_lot::Mutex<Instant>,
    /// The timer that keeps a shared cursor open.
    pub linger_timer: parking_lot::Mutex<Option<Key>>,
}

impl OpenCursor {
    pub async fn new(
        consumer: &Consumer,
        name: CursorName,
        sharing: Sharing,
        mut options: Options,
    ) -> Result<Self> {
        let Options { aggregates, on_gap, when_full, unsynced } = options;
        let mut builder = consumer.cursor(name.as_str()).max_batch_bytes(BATCH_BYTES);
        builder = builder.aggregates(aggregates).on_gap(on_gap).unsynced(unsynced);
        if let Some(when_full) = when_full {
            builder = builder.when_full(when_full);
        }
        let cursor = builder.held_by(Holder::Http(HolderState::default())).open().await?;
        options.when_full = consumer.registry().when_full(&name);
        let users = TaskTracker::new();
        Ok(Self {
            pulled: consumer.processors().pulled(&name),
            name,
            sharing,
            options,
            waiting: Semaphore::new(WAITING_FETCHES),
            flusher: cursor.flusher(),
            readers: cursor.readers().clone(),
            cursor: Mutex::new((cursor, Gathering::default())),
            receipts: Receipts::new(users.clone()).into(),
            users,
            last_used: Instant::now().into(),
            linger_timer: Default::default(),
        })
    }

    /// `None` while it is in use.
    pub fn idle_since(&self) -> Option<Instant> {
        self.users.is_empty().then(|| *self.last_used.lock())
    }

    /// Refuses options other than the cursor's. None at all stands for those of the connection's
    /// `hold`, or else the defaults: nobody passes a gap because another client would.
    pub fn check(&self, asked: Option<Options>) -> Reply<()> {
        let implied =
            if self.sharing == Sharing::Shared { Options::default() } else { self.options };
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
        let remedy = match self.sharing {
            Sharing::Shared => format!("send those, or leave it unused for {LINGER:?}"),
            Sharing::Held(_) => "send those, or hold it on a new connection".into(),
        };
        let message = format_args!("cursor {} is open with {what}; {remedy}", self.name);
        ApiError::new(StatusCode::CONFLICT, "options_differ", message)
    }

    /// The next batch, not yet counted as delivered, and its attempt. It is cancel-safe.
    pub async fn take(&self, window: Window) -> Result<Option<(Batch, Attempt)>> {
        let (cursor, gathering) = &mut *self.cursor.lock().await;
        while let Some(batch) = cursor.take(window.records).await? {
            let Some(batch) = gathering.admit(batch, window) else { continue };
            if let Some(prepared) = self.pulled.prepare(batch, |aside| self.ack(aside)) {
                return Ok(Some(prepared));
            }
        }
        Ok(None)
    }

    pub fn ack(&self, batch: Batch) {
        self.receipts.lock().ack(batch);
    }

    pub async fn flush(&self) -> Result<()> {
        self.flusher.flush().await
    }
}

/// An open cursor, which is not idle while this lives.
#[derive(Clone, Debug)]
pub(super) struct InUse {
    // The cursor is let go of first, so that one which looks idle can be closed at once.
    cursor: Arc<OpenCursor>,
    _counted: TaskTrackerToken,
}

impl InUse {
    pub fn new(cursor: Arc<OpenCursor>) -> Self {
        Self { _counted: cursor.users.token(), cursor }
    }

    /// Keeps it open without counting as a use.
    pub fn keep_open(&self) -> Arc<OpenCursor> {
        self.cursor.clone()
    }
}

impl Deref for InUse {
    type Target = OpenCursor;

    fn deref(&self) -> &OpenCursor {
        &self.cursor
    }
}

impl Drop for InUse {
    fn drop(&mut self) {
        *self.cursor.last_used.lock() = Instant::now();
    }
}
