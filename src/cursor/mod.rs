//! Named readers of the log: order across shards, deaggregation and acknowledgements.
//!
//! 1. A cursor has one lane for each shard, with a delivered and an acknowledged position. Only
//!    the acknowledged one is stored.
//! 2. A lane has at most one batch out, and starts once each parent's lane is wholly acknowledged.
//! 3. A lane passes nothing that it has not delivered, except a recorded gap and what the cursor's
//!    own options leave out.
//! 4. A cursor has no task: its work is done when it is polled, so `recv` can be cancelled freely.
//! 5. A lane that is moved from outside starts a new [`Tenure`], and all that went out in the old
//!    one is void.

mod batch;
mod builder;
#[cfg(feature = "cli")]
mod checkpointing;
mod engine;
mod gate;
mod keeper;
mod lane;
mod lease;
mod own_gaps;
mod refetch;
mod registry;
#[cfg(feature = "server")]
pub(crate) mod scan;
pub(crate) mod seek;
mod tenure;

use std::any::Any;
use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

pub use batch::{Batch, Receipt};
pub use builder::{CursorBuilder, OnGap};
use engine::{Delivery, Engine};
use fanlog_storage::{CursorName, Stream};
pub(crate) use gate::Gate;
pub(crate) use keeper::Keeper;
pub(crate) use lease::{Lease, Reins};
use own_gaps::OwnGaps;
use parking_lot::Mutex;
pub(crate) use registry::{Phase, Registry};
pub use seek::{SeekPlan, SeekTo, ShardSeek};
pub(crate) use tenure::Tenure;

use crate::Result;
use crate::position::{self, At, Position, place};

/// What a cursor and its batches share.
struct Core {
    name: CursorName,
    stream: Arc<Stream>,
    registry: Arc<Registry>,
    engine: Mutex<Engine>,
}

impl Core {
    /// Changes the engine from outside `recv`, and wakes `recv` to look at the result.
    fn update(&self, change: impl FnOnce(&mut Engine)) {
        let waker = {
            let mut engine = self.engine.lock();
            change(&mut engine);
            engine.waker.take()
        };
        if let Some(waker) = waker {
            waker.wake();
        }
    }

    /// Like [`Self::update`], unless `tenure` is void. It is made so only under the same lock.
    fn update_during(&self, tenure: &Tenure, change: impl FnOnce(&mut Engine)) {
        self.update(|engine| {
            if !tenure.is_void() {
                change(engine);
            }
        });
    }
}

/// A named, durable reader of the log. Cursors are independent: a slow one holds up no other.
///
/// A cursor gets every record at least once, each shard in order, and parents before their
/// children. It is also a [`Stream`](futures_core::Stream) of batches. Dropping it frees its name
/// for another holder.
///
/// ```
/// # #[cfg(feature = "sim")]
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let kinesis = fanlog::sim::Simulator::builder().start().await?;
/// # kinesis.create_stream("orders", 1)?.put("user-7", "2 apples")?;
/// # let (config, dir) = (kinesis.sdk_config(), tempfile::tempdir()?);
/// # let consumer = fanlog::Consumer::builder("orders", dir.path()).aws_config(&config).start().await?;
/// # async fn bill(_: &[u8]) -> std::io::Result<()> { Ok(()) }
/// let mut billing = consumer.cursor("billing").open().await?;
/// while let Some(batch) = billing.recv().await? {
///     for record in batch.records() {
///         bill(record.data()).await?;
///     }
///     batch.ack();
/// #   break;
/// }
/// # Ok(()) }
/// # #[cfg(not(feature = "sim"))] fn main() {}
/// ```
pub struct Cursor {
    core: Arc<Core>,
    /// Keeps the consumer running.
    _owner: Arc<dyn Any + Send + Sync>,
}

impl Cursor {
    /// The cursor's name.
    pub fn name(&self) -> &str {
        self.core.name.as_str()
    }

    /// Waits for the next batch, from any shard that has no batch out.
    ///
    /// Gives `None` once the consumer is shut down or, if it was opened offline, at the log's end.
    ///
    /// # Errors
    ///
    /// At a gap or at damage, the error comes each time that it is the shard's turn, and other
    /// shards go on in between. If ingest has failed for good, its error comes once all that is in
    /// the log has been delivered.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses nothing.
    pub async fn recv(&mut self) -> Result<Option<Batch>> {
        poll_fn(|cx| self.poll_recv(cx)).await
    }

    fn poll_recv(&self, cx: &mut Context<'_>) -> Poll<Result<Option<Batch>>> {
        let delivery = ready!(self.poll_delivery(cx))?;
        Poll::Ready(Ok(delivery.map(|delivery| Batch::new(self.core.clone(), delivery))))
    }

    fn poll_delivery(&self, cx: &mut Context<'_>) -> Poll<Result<Option<Delivery>>> {
        // On a backlog a batch is always ready, and other tasks need their turn.
        let budget = ready!(tokio::task::coop::poll_proceed(cx));
        let delivery = ready!(self.core.engine.lock().poll(cx));
        budget.made_progress();
        Poll::Ready(delivery)
    }

    /// Waits until all acknowledgements so far are on disk. Without this they get there within
    /// about 100 ms, and at shutdown. In a fleet they reach the lease table within 5 s more.
    ///
    /// A lone flush syncs at once. While others are flushing too, they share a sync every 10 ms.
    ///
    /// # Errors
    ///
    /// The log has failed or is closed.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses nothing.
    pub async fn flush(&self) -> Result<()> {
        Ok(self.core.registry.log.sync_cursor(&self.core.name).await?)
    }

    /// What has been acknowledged, for each shard that the cursor has started. In a fleet these
    /// are this worker's shards; [`Consumer::positions`](crate::Consumer::positions) gives all.
    pub fn positions(&self) -> Vec<Position> {
        let Core { name, registry, .. } = &*self.core;
        let mut places = registry.log.state(|state| place::all_of(state, name));
        places.retain(|_, place| place.at != At::Start);
        places.retain(|id, _| registry.gate.as_ref().is_none_or(|gate| gate.admits(name, id)));
        position::export(&self.core.stream, places)
    }
}

impl futures_core::Stream for Cursor {
    type Item = Result<Batch>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Batch>>> {
        self.poll_recv(cx).map(Result::transpose)
    }
}

impl Drop for Cursor {
    fn drop(&mut self) {
        self.core.update(Engine::close);
        self.core.registry.note_closed();
    }
}

impl fmt::Debug for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Cursor").field(&self.core.name).finish()
    }
}
