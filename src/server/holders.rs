//! The batches that clients have out, and the deadlines that end them.
//!
//! The cursors that clients have open are found through their entries in the cursor table. A held
//! one is owned by its connection's [`Session`](super::session::Session), and a shared one by the
//! timer that closes it and by other workers' attachments.

use std::collections::HashMap;
use std::future::poll_fn;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::Poll;
use std::time::Duration;

use axum::http::StatusCode;
use fanlog_storage::{CursorName, Timestamp};
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::time::DelayQueue;
use tokio_util::time::delay_queue::Key;

use super::in_flight::InFlight;
use super::kinesis::Endpoint;
use super::limits::LINGER;
use super::link::Links;
use super::open::{InUse, OpenCursor, Sharing};
use super::problem::{ApiError, Reply, not_out};
use super::receipts::Acked;
use super::replies::Replies;
use super::wire::{NOT_OUT, Options};
use crate::cursor::{Holder, HolderState};
use crate::processor::Cause;
use crate::reader::Phase;
use crate::{Consumer, text};

#[derive(Debug)]
pub(super) struct Holders {
    pub consumer: Consumer,
    pub replies: Replies,
    pub links: Arc<Links>,
    /// It is made when it is first needed, by a listener or by another worker.
    endpoint: Mutex<Option<Arc<Endpoint>>>,
    /// Ends other workers' attachments.
    pub stopping: CancellationToken,
    /// Closes the stream's socket and its links, once its consumer has shut down.
    pub closed: CancellationToken,
    /// Starts every batch id, so that an id from before a restart names no batch.
    epoch: String,
    serial: AtomicU64,
    /// Held to open or delete a cursor, so that first fetches that come together share it.
    pub changing: tokio::sync::Mutex<()>,
    /// A cursor is looked up and taken into use only under this lock, so that one which is seen to be
    /// idle there can be closed.
    table: Mutex<Table>,
}

#[derive(Debug, Default)]
struct Table {
    /// Each batch by its id, with its timer if it has an ack deadline.
    batches: HashMap<String, (InFlight, Option<Key>)>,
    timers: DelayQueue<Due>,
    is_closed: bool,
}

#[derive(Debug)]
enum Due {
    /// The ack deadline of the batch with this id.
    Ack(String),
    /// A shared cursor may have been unused for long enough to be closed.
    Linger(Arc<OpenCursor>),
}

fn void(id: &str) -> ApiError {
    let message = format_args!(
        "batch {} is void: its cursor was moved, its replay has ended, or this worker no longer \
         holds its shard; it is not acknowledged, and may come again",
        text::printable(id)
    );
    ApiError::new(StatusCode::CONFLICT, NOT_OUT, message)
}

impl Table {
    fn insert(&mut self, id: String, out: InFlight) {
        let timer =
            out.deadline().map(|deadline| self.timers.insert_at(Due::Ack(id.clone()), deadline));
        self.batches.insert(id, (out, timer));
    }

    fn remove(&mut self, id: &str) -> Option<InFlight> {
        let (out, timer) = self.batches.remove(id)?;
        timer.and_then(|timer| self.timers.try_remove(&timer));
        Some(out)
    }

    /// A batch that is out. One that is void is taken back and refused.
    fn valid_batch(&mut self, id: &str) -> Reply<&mut InFlight> {
        if self.batches.get(id).is_some_and(|(out, _)| out.batch.is_void()) {
            self.remove(id);
            return Err(void(id));
        }
        self.batches.get_mut(id).map(|(out, _)| out).ok_or_else(|| not_out(id))
    }

    /// Keeps a shared cursor open until `time` at least.
    fn linger(&mut self, open: Arc<OpenCursor>, time: Instant) {
        let timer = self.timers.insert_at(Due::Linger(open.clone()), time);
        *open.linger_timer.lock() = Some(timer);
    }

    fn stop_lingering(&mut self, open: &OpenCursor) {
        open.linger_timer.lock().take().and_then(|timer| self.timers.try_remove(&timer));
    }

    fn give_back_each(&mut self, is_meant: impl Fn(&OpenCursor) -> bool, why: &'static str) {
        let meant = self.batches.iter().filter(|(_, (out, _))| is_meant(&out.cursor));
        let ids = Vec::from_iter(meant.map(|(id, _)| id.clone()));
        for out in ids.iter().filter_map(|id| self.remove(id)) {
            out.give_back(Cause::Other(why));
        }
    }

    fn expire(&mut self, due: Due) {
        match due {
            Due::Ack(id) => {
                let Some((out, _)) = self.batches.remove(&id) else { return };
                let (cursor, shard) = (&out.cursor.name, out.batch.slice().record(0).shard_id());
                tracing::warn!(%cursor, %shard, "a batch's lease ended, so it comes again");
                out.give_back(Cause::Other("its lease ended with no answer"));
            }
            Due::Linger(open) => {
                *open.linger_timer.lock() = None;
                let now = Instant::now();
                let used = open.idle_since().unwrap_or(now);
                match open.busy_elsewhere_at().map_or(used, |time| time.max(used)) + LINGER {
                    closes_at if closes_at > now => self.linger(open, closes_at),
                    _ => open.stop_gathering(),
                }
            }
        }
    }
}

impl Holders {
    pub fn new(consumer: Consumer) -> Arc<Self> {
        // The clock can be set back, so the system's randomness goes with it.
        let (time, random) = (Timestamp::now().as_millis(), RandomState::new().hash_one(()));
        let source = &consumer.registry().source;
        let links = Links::new(source.clone());
        if consumer.lease_table().is_some() {
            *source.fleet_logs.lock() = Some(Arc::downgrade(&links) as _);
        }
        Arc::new(Self {
            replies: Replies::new(&source.memory),
            links,
            endpoint: Mutex::default(),
            stopping: CancellationToken::new(),
            closed: CancellationToken::new(),
            consumer,
            epoch: format!("{time:x}{random:016x}"),
            serial: AtomicU64::new(0),
            changing: Default::default(),
            table: Mutex::default(),
        })
    }

    pub fn endpoint(&self) -> crate::Result<Arc<Endpoint>> {
        Ok(match &mut *self.endpoint.lock() {
            Some(endpoint) => endpoint,
            none => none.insert(Endpoint::new(&self.consumer, self.links.clone())?),
        }
        .clone())
    }

    /// A number that no other batch or connection has.
    pub fn next_serial(&self) -> u64 {
        self.serial.fetch_add(1, Relaxed)
    }

    fn open_cursor(&self, name: &CursorName) -> Option<Arc<OpenCursor>> {
        self.consumer.registry().table.holder(name).http()
    }

    fn open_cursors(&self) -> impl Iterator<Item = Arc<OpenCursor>> {
        let holders = self.consumer.registry().table.holders();
        holders.into_iter().filter_map(|(_, holder)| holder.http())
    }

    /// The cursor of a batch that is released, and not yet acknowledged.
    fn released_by(&self, table: &Table, id: &str) -> Option<InUse> {
        if table.batches.contains_key(id) {
            return None;
        }
        self.open_cursors().find(|open| open.receipts.lock().awaits(id)).map(InUse::new)
    }

    /// The cursor, if it is open and `admit` does not fail.
    pub fn find(
        &self,
        name: &CursorName,
        admit: impl Fn(&OpenCursor) -> Reply<()>,
    ) -> Reply<Option<InUse>> {
        let open = self.open_cursor(name).filter(|open| !open.recalled.is_cancelled());
        let Some(open) = open else { return Ok(None) };
        admit(&open).map(|()| self.take_into_use(&open))
    }

    /// Gives `None` if it is being closed.
    pub fn take_into_use(&self, open: &Arc<OpenCursor>) -> Option<InUse> {
        let _table = self.table.lock();
        (!open.recalled.is_cancelled()).then(|| InUse::new(open.clone()))
    }

    /// A client of this worker is using the cursor, which then lingers if it is shared.
    pub fn note_own_client(&self, cursor: &InUse) {
        cursor.note_own_use();
        if cursor.sharing == Sharing::Shared && cursor.linger_timer.lock().is_none() {
            let mut table = self.table.lock();
            table.stop_lingering(cursor);
            if !table.is_closed && !cursor.recalled.is_cancelled() {
                table.linger(cursor.keep_open(), Instant::now() + LINGER);
            }
        }
    }

    /// The caller holds `changing`.
    pub async fn open(&self, name: CursorName, sharing: Sharing, options: Options) -> Reply<InUse> {
        let registry = self.consumer.registry();
        if matches!(registry.phase(), Phase::ShutDown) {
            return Err(ApiError::shutting_down());
        }
        let recalled = self.stopping.child_token();
        let open =
            Arc::new(OpenCursor::new(&self.consumer, name, sharing, options, recalled).await?);
        let table = self.table.lock();
        if table.is_closed {
            return Err(ApiError::shutting_down());
        }
        registry.table.set_holder(&open.name, Holder::Http(HolderState::of(&open)));
        Ok(InUse::new(open))
    }

    /// Closes the cursor if it only lingers, and keeps clients from opening any while the result
    /// lives. Whatever needs a cursor to be free calls this first.
    pub async fn close_if_idle(&self, name: &CursorName) -> tokio::sync::MutexGuard<'_, ()> {
        let changing = self.changing.lock().await;
        let is_idle =
            |open: &OpenCursor| open.sharing == Sharing::Shared && open.idle_since().is_some();
        self.let_go_if(name, is_idle).await;
        changing
    }

    /// Closes the cursor if it is open only for other workers' clients, once they have had the time
    /// to settle their batches. Says whether it was.
    pub async fn recall(&self, name: &CursorName) -> bool {
        let is_recalled = self.let_go_if(name, OpenCursor::is_borrowed).await;
        if is_recalled {
            let is_meant = |open: &OpenCursor| open.name == *name && open.recalled.is_cancelled();
            self.table
                .lock()
                .give_back_each(is_meant, "a client beside this worker took the cursor");
        }
        is_recalled
    }

    /// Ends a cursor's lingering and its attachments, and says whether it did.
    async fn let_go_if(&self, name: &CursorName, may_go: impl FnOnce(&OpenCursor) -> bool) -> bool {
        let attachments = {
            let mut table = self.table.lock();
            let Some(open) = self.open_cursor(name).filter(|open| may_go(open)) else {
                return false;
            };
            table.stop_lingering(&open);
            open.recalled.cancel();
            open.attachments.clone()
        };
        attachments.close();
        attachments.wait().await;
        true
    }

    /// In a fleet it starts with the worker's name and a dot.
    pub fn new_batch_id(&self) -> String {
        let worker = self.links.me().map(|me| format!("{me}.")).unwrap_or_default();
        format!("{worker}{}-{}", self.epoch, self.next_serial())
    }

    /// The worker that has given out a batch, unless this process has.
    pub fn worker_of<'a>(&self, id: &'a str) -> Option<&'a str> {
        let (worker, rest) = id.split_once('.')?;
        (!rest.starts_with(&self.epoch)).then_some(worker)
    }

    /// Keeps a batch for the client that it is being sent to.
    pub fn lend(&self, id: String, out: InFlight) -> Reply<()> {
        let mut table = self.table.lock();
        if table.is_closed {
            return Err(ApiError::shutting_down());
        }
        table.insert(id, out);
        Ok(())
    }

    /// Acknowledges the first `count` records that were sent, or all, and gives their cursor. With
    /// `keep` any others stay out, and without it they come again.
    pub fn ack(&self, id: &str, count: Option<usize>, keep: bool) -> Reply<InUse> {
        let mut table = self.table.lock();
        if let Some(cursor) = self.released_by(&table, id) {
            if count.is_some() {
                return Err(ApiError::invalid("a batch that was released is acknowledged whole"));
            }
            let acked = cursor.receipts.lock().ack_released(id);
            return match acked {
                Some(Acked::Done) => Ok(cursor),
                Some(Acked::Void) | None => Err(void(id)),
            };
        }
        let out = table.valid_batch(id)?;
        let count = out.extent.covered_by(count)?;
        let cursor = out.cursor.clone();
        if keep && count < out.batch.len() {
            out.ack_and_keep(count);
        } else if let Some(out) = table.remove(id) {
            out.ack(count);
        }
        Ok(cursor)
    }

    /// Frees a held cursor's batch, and keeps the right to acknowledge it.
    pub fn release(&self, id: &str) -> Reply<()> {
        let mut table = self.table.lock();
        let cursor = &table.valid_batch(id)?.cursor;
        if cursor.sharing == Sharing::Shared {
            return Err(ApiError::invalid("only a held cursor's batch can be released"));
        }
        cursor.receipts.lock().check_room()?;
        if let Some(still_out) = table.remove(id).ok_or_else(|| not_out(id))?.release(id) {
            table.insert(id.into(), still_out);
        }
        Ok(())
    }

    /// The cursor of a batch that is out or released.
    pub fn cursor_of(&self, id: &str) -> Option<CursorName> {
        let table = self.table.lock();
        let out = table.batches.get(id).map(|(out, _)| out.cursor.name.clone());
        out.or_else(|| Some(self.released_by(&table, id)?.name.clone()))
    }

    pub fn give_back(&self, id: &str, error: Option<&str>) -> Reply<()> {
        let mut table = self.table.lock();
        let out = table.remove(id).ok_or_else(|| not_out(id))?;
        out.give_back(error.map_or(Cause::Other("the client gave it back"), Cause::Failed));
        Ok(())
    }

    /// Takes back the batches of the cursors that a connection held, which has closed.
    pub fn give_back_all(&self, connection: Sharing) {
        let why = "the client's connection closed with no answer";
        self.table.lock().give_back_each(|open| open.sharing == connection, why);
    }

    /// Starts a batch's ack deadline again, with a new length if one is given.
    pub fn extend(&self, id: &str, length: Option<Duration>) -> Reply<()> {
        let mut table = self.table.lock();
        table.valid_batch(id)?.extend(length);
        let out = table.remove(id).ok_or_else(|| not_out(id))?;
        table.insert(id.into(), out);
        Ok(())
    }

    /// Runs `work` on a batch that is out, and is not void.
    pub fn with_batch<T>(&self, id: &str, work: impl FnOnce(&mut InFlight) -> T) -> Reply<T> {
        self.table.lock().valid_batch(id).map(work)
    }

    /// Ends ack deadlines and lingering as their times come. It never returns.
    pub async fn keep_time(&self) {
        poll_fn(|cx| {
            let mut table = self.table.lock();
            // An empty queue wakes this too, once it gets a timer.
            while let Poll::Ready(Some(expired)) = table.timers.poll_expired(cx) {
                table.expire(expired.into_inner());
            }
            Poll::Pending
        })
        .await
    }

    /// Waits until no batch is out or released, and no request is using a cursor.
    pub async fn drained(&self) {
        for users in Vec::from_iter(self.open_cursors().map(|open| open.users.clone())) {
            users.close();
            users.wait().await;
        }
    }

    /// Takes back every batch, for good.
    pub fn close(&self) {
        let mut table = self.table.lock();
        *table = Table { is_closed: true, ..Table::default() };
        self.open_cursors().for_each(|open| open.receipts.lock().clear());
    }
}
