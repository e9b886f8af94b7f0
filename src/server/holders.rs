//! The cursors that clients have open, and the batches that they have out.
//!
//! Each request that uses a cursor, and each of its batches that is out, has a clone of its `Arc`.
//! First clones are made under the table's lock, so a count of one there means that it is idle.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use axum::http::StatusCode;
use fanlog_storage::{CursorName, Timestamp};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::in_flight::InFlight;
use super::limits::LINGER;
use super::open::{Holder, Open};
use super::owners;
use super::problem::{ApiError, Reply};
use super::receipts::Acked;
use super::wire::{NOT_OUT, Options};
use crate::processor::Cause;
use crate::reader::Phase;
use crate::{Consumer, Error, ErrorKind, text};

/// How often ack deadlines are looked at, while any cursor is open.
const TICK: Duration = Duration::from_millis(50);

#[derive(Debug)]
pub(super) struct Holders {
    pub consumer: Consumer,
    /// Starts every batch id, so that an id from before a restart names no batch.
    epoch: String,
    serial: AtomicU64,
    /// Held to open or delete a cursor, so that first fetches that come together share it.
    changing: tokio::sync::Mutex<()>,
    opened: Notify,
    table: Mutex<Table>,
}

#[derive(Debug, Default)]
struct Table {
    batches: HashMap<String, InFlight>,
    /// Each cursor, and when it was last seen in use.
    cursors: HashMap<CursorName, (Arc<Open>, Instant)>,
    is_closed: bool,
}

pub(super) fn not_out(id: &str) -> ApiError {
    let message = format!(
        "batch {} is not out: it is settled, or its lease or connection has ended; what was not \
         acknowledged comes again",
        text::printable(id)
    );
    ApiError::new(StatusCode::CONFLICT, NOT_OUT, message)
}

fn void(id: &str) -> ApiError {
    let message = format_args!(
        "batch {id} is void: its cursor was moved, or this worker no longer holds its shard; it is \
         not acknowledged, and may come again"
    );
    ApiError::new(StatusCode::CONFLICT, NOT_OUT, message)
}

fn is_idle(open: &Arc<Open>) -> bool {
    Arc::strong_count(open) == 1 && open.receipts.lock().is_empty()
}

impl Table {
    /// A batch that is out, and whose ack deadline has not ended.
    fn batch(&mut self, id: &str) -> Reply<&mut InFlight> {
        self.batches
            .get_mut(id)
            .filter(|out| !out.is_late(Instant::now()))
            .ok_or_else(|| not_out(id))
    }

    /// As [`batch`](Self::batch), but one that is void is taken back and refused.
    fn valid_batch(&mut self, id: &str) -> Reply<&mut InFlight> {
        if !self.batch(id)?.batch.is_void() {
            return self.batch(id);
        }
        self.batches.remove(id);
        Err(void(id))
    }

    /// The cursor of a batch that is released, and not yet acknowledged.
    fn released_by(&self, id: &str) -> Option<&Arc<Open>> {
        if self.batches.contains_key(id) {
            return None;
        }
        self.cursors.values().map(|(open, _)| open).find(|open| open.receipts.lock().awaits(id))
    }

    fn expire(&mut self, now: Instant) {
        for (_, out) in self.batches.extract_if(|_, out| out.is_late(now)) {
            let (cursor, shard) = (&out.cursor.name, out.batch.shard_id());
            tracing::warn!(%cursor, %shard, "a batch's lease ended, so it comes again");
            out.give_back(Cause::Other("its lease ended with no answer"));
        }
        self.cursors.retain(|_, (open, used)| {
            if open.holder != Holder::Anyone || !is_idle(open) {
                *used = now;
            }
            now < *used + LINGER
        });
    }
}

impl Holders {
    pub fn new(consumer: Consumer) -> Arc<Self> {
        // The clock can be set back, so the system's randomness goes with it.
        let (time, random) = (Timestamp::now().as_millis(), RandomState::new().hash_one(()));
        let epoch = format!("{time:x}{random:016x}");
        let (serial, changing, opened, table) = Default::default();
        Arc::new(Self { consumer, epoch, serial, changing, opened, table })
    }

    pub fn session(self: &Arc<Self>) -> Session {
        let holder = Holder::Connection(self.serial.fetch_add(1, Relaxed));
        Session { consumer: self.consumer.clone(), holders: self.clone(), holder }
    }

    pub fn find(&self, name: &CursorName) -> Option<Arc<Open>> {
        let mut table = self.table.lock();
        let (open, used) = table.cursors.get_mut(name)?;
        *used = Instant::now();
        Some(open.clone())
    }

    /// The caller holds `changing`.
    async fn open(&self, name: CursorName, holder: Holder, options: Options) -> Reply<Arc<Open>> {
        if matches!(self.consumer.registry().phase(), Phase::ShutDown) {
            return Err(ApiError::shutting_down());
        }
        owners::check_stored(&self.consumer, &name).await?;
        let open = Arc::new(Open::new(&self.consumer, name.clone(), holder, options).await?);
        self.table.lock().cursors.insert(name, (open.clone(), Instant::now()));
        self.opened.notify_one();
        Ok(open)
    }

    /// Closes the cursor if it only lingers, and keeps clients from opening any while the result
    /// lives. Whatever needs a cursor to be free calls this first.
    pub async fn close_if_idle(&self, name: &CursorName) -> tokio::sync::MutexGuard<'_, ()> {
        let changing = self.changing.lock().await;
        let mut table = self.table.lock();
        table.expire(Instant::now());
        let lingers = |(open, _): &(Arc<Open>, _)| open.holder == Holder::Anyone && is_idle(open);
        if table.cursors.get(name).is_some_and(lingers) {
            table.cursors.remove(name);
        }
        changing
    }

    /// Keeps a batch for the client that it is being sent to, and gives its id.
    pub fn lend(&self, out: InFlight) -> Reply<String> {
        let id = format!("{}-{}", self.epoch, self.serial.fetch_add(1, Relaxed));
        let mut table = self.table.lock();
        if table.is_closed {
            return Err(ApiError::shutting_down());
        }
        table.batches.insert(id.clone(), out);
        Ok(id)
    }

    /// Acknowledges the first `count` records that were sent, or all, and gives their cursor. With
    /// `keep` any others stay out, and without it they come again.
    pub fn ack(&self, id: &str, count: Option<usize>, keep: bool) -> Reply<Arc<Open>> {
        let mut table = self.table.lock();
        if let Some(cursor) = table.released_by(id) {
            if count.is_some() {
                return Err(ApiError::invalid("a batch that was released is acknowledged whole"));
            }
            return match cursor.receipts.lock().ack_released(id) {
                Some(Acked::Done) => Ok(cursor.clone()),
                Some(Acked::Void) | None => Err(void(id)),
            };
        }
        let out = table.valid_batch(id)?;
        let (count, cursor) = (out.extent.covered_by(count)?, out.cursor.clone());
        if keep && count < out.batch.len() {
            out.ack_and_keep(count);
        } else if let Some(out) = table.batches.remove(id) {
            out.ack(count);
        }
        Ok(cursor)
    }

    /// Frees a held cursor's batch, and keeps the right to acknowledge it.
    pub fn release(&self, id: &str) -> Reply<()> {
        let mut table = self.table.lock();
        let cursor = &table.valid_batch(id)?.cursor;
        if cursor.holder == Holder::Anyone {
            return Err(ApiError::invalid("only a held cursor's batch can be released"));
        }
        cursor.receipts.lock().check_room()?;
        if let Some((id, out)) = table.batches.remove_entry(id) {
            out.release(id);
        }
        Ok(())
    }

    /// The cursor of a batch that is out or released.
    pub fn cursor_of(&self, id: &str) -> Option<CursorName> {
        let table = self.table.lock();
        let cursor = table.batches.get(id).map(|out| &out.cursor);
        Some(cursor.or_else(|| table.released_by(id))?.name.clone())
    }

    pub fn give_back(&self, id: &str, error: Option<&str>) -> Reply<()> {
        let mut table = self.table.lock();
        table.batch(id)?;
        if let Some(out) = table.batches.remove(id) {
            out.give_back(error.map_or(Cause::Other("the client gave it back"), Cause::Failed));
        }
        Ok(())
    }

    /// Runs `work` on a batch that is out, and is not void.
    pub fn with_batch<T>(&self, id: &str, work: impl FnOnce(&mut InFlight) -> T) -> Reply<T> {
        self.table.lock().valid_batch(id).map(work)
    }

    /// Ends ack deadlines, rests and lingering as their times come. It never returns.
    pub async fn keep_time(&self) {
        loop {
            if self.table.lock().cursors.is_empty() {
                self.opened.notified().await;
            }
            sleep(TICK).await;
            self.table.lock().expire(Instant::now());
        }
    }

    /// Waits until no batch is out and no request is using a cursor.
    pub async fn drained(&self) {
        while !self.table.lock().cursors.values().all(|(open, _)| is_idle(open)) {
            sleep(TICK / 5).await;
        }
    }

    /// Takes back every batch, for good.
    pub fn close(&self) {
        *self.table.lock() = Table { is_closed: true, ..Table::default() };
    }
}

/// One connection's view of the server. Dropping it frees the cursors that the connection holds.
#[derive(Debug)]
pub(super) struct Session {
    pub consumer: Consumer,
    pub holders: Arc<Holders>,
    holder: Holder,
}

impl Session {
    /// Opens a cursor for this connection alone.
    pub async fn hold(&self, name: CursorName, options: Options) -> Reply<()> {
        owners::check_known(&self.consumer, &name)?;
        let _changing = self.holders.close_if_idle(&name).await;
        self.holders.open(name, self.holder, options).await.map(drop)
    }

    /// The cursor to fetch from: this connection's own, or else one that all clients share.
    pub async fn cursor(&self, name: CursorName, options: Option<Options>) -> Reply<Arc<Open>> {
        owners::check_known(&self.consumer, &name)?;
        let holders = &self.holders;
        let open = match holders.find(&name) {
            Some(open) => open,
            None => {
                let _changing = holders.changing.lock().await;
                match holders.find(&name) {
                    Some(open) => open,
                    None => holders.open(name, Holder::Anyone, options.unwrap_or_default()).await?,
                }
            }
        };
        if ![Holder::Anyone, self.holder].contains(&open.holder) {
            let remedy = "stop its holder, or use another name";
            let message = format!("cursor {} is in use; {remedy}", open.name);
            return Err(Error::new(ErrorKind::InUse, message).into());
        }
        open.check(options)?;
        Ok(open)
    }

    pub fn held_cursors(&self) -> Vec<CursorName> {
        let table = self.holders.table.lock();
        let held = table.cursors.iter().filter(|(_, (open, _))| open.holder == self.holder);
        held.map(|(name, _)| name.clone()).collect()
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let mut table = self.holders.table.lock();
        for (_, out) in table.batches.extract_if(|_, out| out.cursor.holder == self.holder) {
            out.give_back(Cause::Other("the client's connection closed with no answer"));
        }
        table.cursors.retain(|_, (open, _)| open.holder != self.holder);
    }
}
