//! Named readers of the log, each with its own checkpoints: Kafka's consumer group, KCL's application.
//!
//! 1. In each shard a cursor has a position that it has read to, and one that is acknowledged. Only
//!    the second is stored.
//! 2. A shard starts once all of each parent is acknowledged.
//! 3. A shard that is moved or revoked starts a new generation, and the batches of the old are void.

mod assignment;
mod batch;
mod builder;
mod claim;
mod context;
pub(crate) mod control;
pub(crate) mod failures;
mod feed;
mod feeds;
mod holder;
mod log_store;
mod meters;
mod own_gaps;
mod registry;
mod replay;
mod replay_positions;
mod scheduler;
mod shard;
mod shard_failures;
mod store;
mod table;
mod target;

use std::fmt;
use std::future::poll_fn;
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

pub(crate) use assignment::Assignment;
pub use batch::{Batch, Receipt};
pub use builder::CursorBuilder;
pub(crate) use claim::Claim;
pub use context::OnGap;
use control::InForce;
use fanlog_storage::{CursorName, Log, Timestamp};
use feed::Output;
pub(crate) use holder::{Holder, HolderState};
pub(crate) use meters::Meters;
pub(crate) use registry::Registry;
pub(crate) use replay::{Progress, Template};
use scheduler::{Next, Scheduler};
pub(crate) use shard_failures::{FailuresByShard, Returned, ShardFailures};
pub(crate) use store::{Answer, CheckpointStore, Intent, Seek, exists_already, name_is_taken};
pub(crate) use table::CursorTable;
pub(crate) use target::arrival;
use tokio::sync::watch;

use crate::Result;
use crate::position::{self, At, Position, place};
use crate::reader::Group;

/// Keeps the consumer running.
pub(crate) type KeepAlive = Arc<dyn fmt::Debug + Send + Sync>;

/// What a cursor has for its holder. Only one with a window gets more than batches.
pub(crate) enum Delivery {
    Batch(Batch),
    /// A shard that has given records has ended. Its children wait for [`Claim::finish`]. The number
    /// is in the series of the shard's batches.
    End(Claim, u64),
    /// Shards have to wait until batches in flight are given back.
    Starved,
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
    scheduler: Arc<Scheduler>,
    _consumer: KeepAlive,
}

impl Cursor {
    /// A cursor on the records that arrived in `range`, which stores nothing and ends with them. It
    /// reads as `like` says, and has every shard.
    pub(crate) async fn replay(
        registry: &Registry,
        like: &Template,
        range: Range<Timestamp>,
    ) -> Result<(Self, Progress)> {
        let scheduler = replay::open(registry, like, range).await?;
        Ok((Self { scheduler: scheduler.clone(), _consumer: Arc::new(()) }, Progress(scheduler)))
    }

    pub(crate) fn template(&self) -> Template {
        let context::Context { name, options, readers, .. } = &self.scheduler.context;
        Template {
            name: name.clone(),
            options: *options,
            readers: readers.clone(),
            control: self.control(),
        }
    }

    /// The cursor's name.
    pub fn name(&self) -> &str {
        self.scheduler.context.name.as_str()
    }

    /// Waits for the next batch, from any shard that has no batch in flight.
    ///
    /// While the cursor is [paused](crate::Consumer::pause_cursor), this waits.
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
        Ok(self.take(usize::MAX).await?.map(Batch::hand_out))
    }

    /// As [`recv`](Self::recv), for a batch of at most `max_records`, and at least one.
    ///
    /// # Errors
    ///
    /// As for `recv`.
    pub async fn recv_at_most(&mut self, max_records: usize) -> Result<Option<Batch>> {
        Ok(self.take(max_records.max(1)).await?.map(Batch::hand_out))
    }

    /// The next batch, which is not yet counted as delivered.
    pub(crate) async fn take(&mut self, max_records: usize) -> Result<Option<Batch>> {
        poll_fn(|cx| self.poll_batch(cx, max_records)).await
    }

    /// For a cursor with a window. It is cancel-safe.
    pub(crate) async fn next_delivery(&mut self) -> Result<Option<Delivery>> {
        poll_fn(|cx| self.poll_delivery(cx, usize::MAX)).await
    }

    /// Lets a next holder open the cursor, and have each shard as soon as this one has no claim on it.
    pub(crate) fn make_way(&self) {
        self.scheduler.close_and_finish();
    }

    /// For a holder that has let go of its claims on some shards, whose memory can then be freed.
    pub(crate) fn rest_idle_shards(&self) {
        self.scheduler.rest_idle_shards();
    }

    pub(crate) fn readers(&self) -> &Arc<Group> {
        &self.scheduler.context.readers
    }

    pub(crate) fn control(&self) -> watch::Receiver<InForce> {
        self.scheduler.context.control.clone()
    }

    fn poll_batch(&self, cx: &mut Context<'_>, max_records: usize) -> Poll<Result<Option<Batch>>> {
        let delivery = ready!(self.poll_delivery(cx, max_records))?;
        Poll::Ready(Ok(if let Some(Delivery::Batch(batch)) = delivery {
            Some(batch)
        } else {
            None
        }))
    }

    fn poll_delivery(
        &self,
        cx: &mut Context<'_>,
        max_records: usize,
    ) -> Poll<Result<Option<Delivery>>> {
        // On a backlog a batch is always ready, and other tasks need their turn.
        let budget = ready!(tokio::task::coop::poll_proceed(cx));
        let next = ready!(self.scheduler.poll(cx, max_records));
        budget.made_progress();
        Poll::Ready(Ok(next?.map(|next| {
            let Next::Output(shard, generation, _counted, output, charge) = next else {
                return Delivery::Starved;
            };
            let claim = Claim { scheduler: self.scheduler.clone(), shard, generation, _counted };
            match output {
                Output::Records(slice, number) => {
                    Delivery::Batch(Batch::new(claim, slice, number, charge))
                }
                Output::End(number) => Delivery::End(claim, number),
            }
        })))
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
        self.flusher().flush().await
    }

    /// A handle with which one task flushes while another waits in [`recv`](Self::recv).
    pub fn flusher(&self) -> Flusher {
        let context = &self.scheduler.context;
        Flusher { log: context.log().clone(), name: context.name.clone() }
    }

    /// What has been acknowledged, for each shard that the cursor has started. In a fleet these
    /// are this worker's shards; [`Consumer::positions`](crate::Consumer::positions) gives all.
    pub fn positions(&self) -> Vec<Position> {
        let context::Context { name, readers, assignment, .. } = &self.scheduler.context;
        let mut places = readers.source.log.state(|state| place::all_of(state, name));
        places.retain(|id, place| place.at != At::Start && assignment.includes(name, id));
        position::export(&readers.source.stream, places)
    }
}

impl futures_core::Stream for Cursor {
    type Item = Result<Batch>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Batch>>> {
        self.poll_batch(cx, usize::MAX).map(Result::transpose).map_ok(Batch::hand_out)
    }
}

impl Drop for Cursor {
    fn drop(&mut self) {
        self.scheduler.close();
    }
}

impl fmt::Debug for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Cursor").field(&self.name()).finish()
    }
}

/// Flushes a cursor from another task; see [`Cursor::flusher`].
#[derive(Clone, Debug)]
pub struct Flusher {
    log: Arc<Log>,
    name: CursorName,
}

impl Flusher {
    /// As [`Cursor::flush`].
    ///
    /// # Errors
    ///
    /// The log has failed or is closed.
    pub async fn flush(&self) -> Result<()> {
        Ok(self.log.sync_cursor(&self.name).await?)
    }
}
