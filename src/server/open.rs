//! A cursor that the server has open, which several requests can use at once.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::Poll;

use axum::http::StatusCode;
use fanlog_storage::CursorName;
use futures_core::Stream;
use tokio::sync::{Mutex, RwLock};
use tokio::time::Instant;

use super::limits::{BATCH_BYTES, LINGER, REST};
use super::problem::{Refusal, Reply};
use super::wire::Options;
use crate::{Batch, Consumer, Cursor, Result};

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
    /// Batches that start with a record that did not decode, and when each is tried again.
    resting: parking_lot::Mutex<Vec<(Instant, Batch)>>,
    /// A cursor wakes only whoever polled it last, so fetches wait here in turn.
    turn: Mutex<()>,
    cursor: RwLock<Cursor>,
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
        let cursor = RwLock::new(builder.open().await?);
        options.when_full = consumer.registry().when_full(&name);
        Ok(Self {
            name,
            holder,
            options,
            resting: Default::default(),
            turn: Mutex::new(()),
            cursor,
        })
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
        let (name, options) = (&self.name, serde_json::json!(self.options));
        let remedy = match self.holder {
            Holder::Anyone => format!("send those, or leave it unused for {LINGER:?}"),
            Holder::Connection(_) => "send those, or hold it on a new connection".into(),
        };
        let message = format_args!("cursor {name} is open with the options {options}; {remedy}");
        Err(Refusal::new(StatusCode::CONFLICT, "options_differ", message))
    }

    /// As [`Cursor::recv`], and as safe to cancel.
    pub async fn recv(&self) -> Result<Option<Batch>> {
        let _turn = self.turn.lock().await;
        loop {
            let mut cursor = self.cursor.write().await;
            let polled = poll_fn(|cx| Poll::Ready(Pin::new(&mut *cursor).poll_next(cx))).await;
            if let Poll::Ready(next) = polled {
                return next.transpose();
            }
            // The cursor has this task's waker. The wait is outside the lock, which `flush` needs.
            drop(cursor);
            let mut is_woken = false;
            poll_fn(|_| match std::mem::replace(&mut is_woken, true) {
                true => Poll::Ready(()),
                false => Poll::Pending,
            })
            .await;
        }
    }

    pub async fn flush(&self) -> Result<()> {
        self.cursor.read().await.flush().await
    }

    /// Keeps a batch's shard out of turn for a while, so that the others go on at full speed.
    pub fn rest(&self, batch: Batch) {
        self.resting.lock().push((Instant::now() + REST, batch));
    }

    pub fn end_rests(&self, now: Instant) {
        self.resting.lock().retain(|(until, _)| now < *until);
    }
}
