//! Batches, their records, and the ways to settle them.

use std::fmt;
use std::sync::Arc;

use fanlog_storage::{self as storage, ShardId};

use super::engine::{Delivery, Settlement};
use super::{Core, Tenure};
use crate::position::Position;
use crate::record::{Chunk, Record};

/// Consecutive records of one shard, never none.
///
/// A batch is owned, so it can move to another task; its shard's next batch comes only once it is
/// settled, which keeps the shard in order. Settle it with [`ack`](Self::ack),
/// [`ack_first`](Self::ack_first) or [`release`](Self::release). If it is dropped, it comes again.
///
/// ```
/// # #[cfg(feature = "sim")]
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let kinesis = fanlog::sim::Simulator::builder().start().await?;
/// # kinesis.create_stream("orders", 1)?.put("user-7", "2 apples")?;
/// # let (config, dir) = (kinesis.sdk_config(), tempfile::tempdir()?);
/// # let consumer = fanlog::Consumer::builder("orders", dir.path()).aws_config(&config).start().await?;
/// # let mut billing = consumer.cursor("billing").open().await?;
/// # let batch = billing.recv().await?.ok_or("no batch")?;
/// let receipt = batch.release();
/// // ... later, once its records have been written somewhere safe:
/// receipt.ack();
/// billing.flush().await?;
/// # assert_eq!(consumer.status().cursors[0].lag_records, 0);
/// # Ok(()) }
/// # #[cfg(not(feature = "sim"))] fn main() {}
/// ```
#[must_use = "a batch that is dropped comes again"]
pub struct Batch {
    core: Arc<Core>,
    chunk: Chunk,
    tenure: Arc<Tenure>,
    serial: u64,
    /// What dropping it does.
    settlement: Settlement,
}

impl Batch {
    pub(super) fn new(core: Arc<Core>, delivery: Delivery) -> Self {
        let Delivery { shard, tenure, serial, content } = delivery;
        let chunk = Chunk { stream: core.stream.clone(), shard, content };
        Self { core, chunk, tenure, serial, settlement: Settlement::Return }
    }

    /// The shard that it is from.
    pub fn shard_id(&self) -> &str {
        self.chunk.shard.as_str()
    }

    /// How many records it has.
    #[expect(clippy::len_without_is_empty, reason = "a batch is never empty")]
    pub fn len(&self) -> usize {
        self.chunk.content.slots.len()
    }

    /// The records, in order.
    pub fn records(
        &self,
    ) -> impl ExactSizeIterator<Item = Record<'_>> + DoubleEndedIterator + Clone + Send {
        self.chunk.records()
    }

    /// The record at `index`.
    pub fn get(&self, index: usize) -> Option<Record<'_>> {
        self.chunk.records().nth(index)
    }

    /// The position just after the last record.
    pub fn position(&self) -> Position {
        self.chunk.export(self.end())
    }

    fn end(&self) -> storage::LogPosition {
        let last = self.chunk.content.slots.last();
        last.map(|slot| self.chunk.content.position_after(slot)).unwrap_or_default()
    }

    /// Whether the cursor has been moved, or the shard has gone to another worker, since the batch
    /// was delivered. Settling it then has no effect.
    pub fn is_void(&self) -> bool {
        self.tenure.is_void()
    }

    /// Acknowledges the batch, and any that were released before it on the same shard. This does
    /// not wait; [`Cursor::flush`](super::Cursor::flush) makes it durable.
    pub fn ack(mut self) {
        self.settlement = Settlement::Ack;
    }

    /// Acknowledges the first `count` records. The rest come again.
    pub fn ack_first(mut self, count: usize) {
        let content = &self.chunk.content;
        self.settlement = match content.slots.get(..count).and_then(<[_]>::last) {
            _ if count >= self.len() => Settlement::Ack,
            Some(last) => Settlement::AckUpTo(content.position_after(last), count),
            None => Settlement::Return,
        };
    }

    /// Frees the batch's memory and lets the shard's next batch out, without acknowledging it.
    /// Unless the receipt or a later batch is acknowledged, the records come again when the cursor
    /// is next opened, and the shard's children do not start.
    pub fn release(mut self) -> Receipt {
        self.settlement = Settlement::Release;
        self.receipt(self.end())
    }

    /// Releases the first `count` records, of at least one, for a holder that acknowledges in the
    /// order of delivery. The rest come again, and the shard's children do not wait.
    #[cfg(feature = "server")]
    pub(crate) fn pass_on(mut self, count: usize) -> Receipt {
        let content = &self.chunk.content;
        let last = content.slots.get(..count).and_then(<[_]>::last).filter(|_| count < self.len());
        let end = last.map(|last| content.position_after(last));
        self.settlement = Settlement::PassOn(end.clone().map(|end| (end, count)));
        self.receipt(end.unwrap_or_else(|| self.end()))
    }

    fn receipt(&self, end: storage::LogPosition) -> Receipt {
        let (core, shard) = (self.core.clone(), self.chunk.shard.clone());
        Receipt { core, shard, tenure: self.tenure.clone(), serial: self.serial, end }
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        let settlement = std::mem::replace(&mut self.settlement, Settlement::Return);
        self.core.update(|engine| {
            engine.take_back(self.chunk.content.size);
            if !self.tenure.is_void() {
                engine.settle(&self.chunk.shard, settlement);
            }
        });
        self.core.registry.batch_settled.notify_waiters();
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch")
            .field("shard_id", &self.chunk.shard)
            .field("len", &self.len())
            .finish()
    }
}

/// The right to acknowledge a batch that was [released](Batch::release).
pub struct Receipt {
    core: Arc<Core>,
    shard: ShardId,
    tenure: Arc<Tenure>,
    serial: u64,
    end: storage::LogPosition,
}

impl Receipt {
    /// As [`Batch::is_void`].
    pub fn is_void(&self) -> bool {
        self.tenure.is_void()
    }

    /// Acknowledges the batch, and all before it on the same shard.
    pub fn ack(self) {
        let Self { core, shard, tenure, serial, end } = self;
        core.update_during(&tenure, |engine| engine.ack_released(&shard, serial, end));
    }
}

impl fmt::Debug for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Receipt").field("shard_id", &self.shard).finish_non_exhaustive()
    }
}
