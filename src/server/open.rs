//! A cursor that the server has open, which several requests can use at once.

use std::ops::Deref;
use std::sync::Arc;

use axum::http::StatusCode;
use fanlog_storage::CursorName;
use tokio::sync::{Mutex, Semaphore, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;
use tokio_util::time::delay_queue::Key;

use super::gatherer::{Forwarded, Gatherer};
use super::limits::{BATCH_BYTES, LINGER, WAITING_FETCHES};
use super::link::Links;
use super::problem::{ApiError, Reply};
use super::receipts::Receipts;
use super::taken::Taken;
use super::window::{Gathering, Window};
use super::wire::{Attach, Options};
use crate::cursor::control::InForce;
use crate::cursor::{Holder, HolderState};
use crate::processor::{Pulled, Resending};
use crate::reader::Group;
use crate::transform::Selection;
use crate::{Batch, Consumer, Cursor, Flusher, Result, WhenFull};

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
    /// The policy that it was opened with, which may be none.
    asked_when_full: Option<WhenFull>,
    /// Fetches wait here in turn.
    cursor: Mutex<(Cursor, Gathering)>,
    /// A batch that was taken to see whether there is one. The next fetch gets it.
    ahead: parking_lot::Mutex<Option<Batch>>,
    /// Counts the fetches that wait for `cursor`.
    takers: TaskTracker,
    /// The fetches of this worker's own clients each have a permit.
    pub waiting: Semaphore,
    flusher: Flusher,
    control: watch::Receiver<InForce>,
    readers: Arc<Group>,
    pub pulled: Pulled,
    resending: Arc<Resending>,
    pub receipts: parking_lot::Mutex<Receipts>,
    /// Counts the requests that are using it, and its batches that are out or released.
    pub users: TaskTracker,
    last_used: parking_lot::Mutex<Instant>,
    /// The timer that keeps a shared cursor open.
    pub linger_timer: parking_lot::Mutex<Option<Key>>,
    /// When a client of this worker last used it.
    last_own_use: parking_lot::Mutex<Option<Instant>>,
    /// In a fleet, set while it has clients on this worker.
    gatherer: parking_lot::Mutex<Option<Arc<Gatherer>>>,
    /// Counts the other workers that keep it open.
    pub attachments: TaskTracker,
    /// Tells them to let go. It then takes no more clients.
    pub recalled: CancellationToken,
}

impl OpenCursor {
    pub async fn new(
        consumer: &Consumer,
        name: CursorName,
        sharing: Sharing,
        mut options: Options,
        recalled: CancellationToken,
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
            resending: consumer.processors().resend_to(&name, &cursor),
            name,
            sharing,
            options,
            asked_when_full: when_full,
            ahead: None.into(),
            takers: TaskTracker::new(),
            last_own_use: None.into(),
            gatherer: None.into(),
            attachments: TaskTracker::new(),
            recalled,
            waiting: Semaphore::new(WAITING_FETCHES),
            flusher: cursor.flusher(),
            control: cursor.control(),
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

    pub fn note_own_use(&self) {
        *self.last_own_use.lock() = Some(Instant::now());
    }

    /// Whether it is open only for other workers' clients.
    pub fn is_borrowed(&self) -> bool {
        !self.attachments.is_empty()
            && self.waiting.available_permits() == WAITING_FETCHES
            && self.last_own_use.lock().is_none_or(|time| time.elapsed() >= LINGER)
    }

    /// The first fetch attaches the cursor on the other workers.
    pub fn gatherer(&self, links: &Arc<Links>, fetch: &Forwarded<'_>) -> Arc<Gatherer> {
        let new = || {
            let request = Attach {
                options: Options { when_full: self.asked_when_full, ..self.options },
                held: self.sharing != Sharing::Shared,
                fetch: String::from_utf8_lossy(&fetch.body).into(),
            };
            Gatherer::new(links.clone(), self.name.clone(), fetch.caller.clone(), request).into()
        };
        self.gatherer.lock().get_or_insert_with(new).clone()
    }

    /// When it was last known to be in use on another worker.
    pub fn busy_elsewhere_at(&self) -> Option<Instant> {
        self.gatherer.lock().as_ref().map(|gatherer| gatherer.busy_at())
    }

    /// Two workers would otherwise keep each other's cursor open for ever.
    pub fn stop_gathering(&self) {
        *self.gatherer.lock() = None;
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
    pub fn select(&self, asked: &Arc<Selection>) -> Reply<()> {
        match self.readers.selection.get_or_init(|| asked.clone()) == asked {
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

    /// The next batch, not yet counted as delivered. It is cancel-safe.
    pub async fn take(&self, window: Window) -> Result<Option<Taken>> {
        // The choice is random, so neither a replay nor a backlog keeps the other waiting.
        tokio::select! {
            own = self.take_own(window) => own,
            resent = self.resending.next() => Ok(Some(Taken::Resent(resent))),
        }
    }

    async fn take_own(&self, window: Window) -> Result<Option<Taken>> {
        let _counted = self.takers.token();
        let (cursor, gathering) = &mut *self.cursor.lock().await;
        loop {
            let batch = match self.take_ahead() {
                None => gathering.next(cursor, window, &self.pulled).await?,
                ahead => ahead,
            };
            let Some(batch) = batch else { return Ok(None) };
            if let Some((batch, attempt)) = self.pulled.prepare(batch, |aside| self.ack(aside)) {
                return Ok(Some(Taken::Own(batch, attempt)));
            }
        }
    }

    /// Waits until [`take`](Self::take) would give something that no fetch is waiting for already.
    /// It is cancel-safe.
    pub async fn until_ready(&self, window: Window) {
        tokio::select! {
            () = self.until_own_is_ready(window) => {}
            () = self.resending.until_any() => {}
        }
    }

    async fn until_own_is_ready(&self, window: Window) {
        loop {
            let (cursor, gathering) = &mut *self.cursor.lock().await;
            if self.ahead.lock().is_none() {
                match gathering.next(cursor, window, &self.pulled).await {
                    Ok(Some(batch)) => *self.ahead.lock() = Some(batch),
                    // A shard that has stopped says so again at its next turn.
                    Err(_) => return,
                    Ok(None) => break,
                }
            }
            if self.takers.is_empty() {
                return;
            }
            tokio::task::coop::consume_budget().await;
        }
        std::future::pending().await
    }

    /// The batch that lies ahead, unless it may no longer be delivered.
    fn take_ahead(&self) -> Option<Batch> {
        let batch = self.ahead.lock().take()?;
        if batch.claim.may_deliver()
            && !batch.claim.is_draining()
            && !self.control.borrow().control.paused
        {
            return Some(batch);
        }
        batch.put_back();
        None
    }

    /// Returns after putting the batch that lies ahead back, once that would hold up a handover.
    pub async fn until_ahead_is_stale(&self) {
        let generation = self.ahead.lock().as_ref().map(|batch| batch.claim.generation.clone());
        let Some(generation) = generation else { return std::future::pending().await };
        generation.draining.wait().await;
        self.put_back_ahead();
    }

    pub fn put_back_ahead(&self) {
        let ahead = self.ahead.lock().take();
        ahead.into_iter().for_each(Batch::put_back);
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
