//! Batches, which are the only way that records leave a cursor, and what becomes of them.

use std::fmt;
use std::sync::Arc;

use fanlog_storage::LogPosition;

use super::claim::Claim;
use super::feed::Verdict;
use crate::budget::MemoryGuard;
use crate::position::Position;
use crate::record::{Record, Slice};

/// Consecutive records of one shard, never none.
///
/// A batch is owned, so it can move to another task; its shard's next batch comes only after
/// [`ack`](Self::ack), [`ack_first`](Self::ack_first) or [`release`](Self::release), which keeps
/// the shard in order. If it is dropped, it comes again.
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
    pub(crate) claim: Claim,
    pub(crate) slice: Arc<Slice>,
    /// Rises with each batch of the shard.
    pub(crate) number: u64,
    /// How many of the slice's records it has.
    len: usize,
    /// How many of those were counted as delivered.
    counted: usize,
    charge: Option<MemoryGuard>,
    /// What dropping it does.
    verdict: Verdict,
}

impl Batch {
    pub(super) fn new(claim: Claim, slice: Slice, number: u64, charge: MemoryGuard) -> Self {
        let (len, charge, verdict) = (slice.len(), Some(charge), Verdict::Nack);
        Self { claim, slice: slice.into(), number, len, counted: 0, charge, verdict }
    }

    /// The shard that it is from.
    pub fn shard_id(&self) -> &str {
        self.claim.shard.as_str()
    }

    /// How many records it has.
    #[expect(clippy::len_without_is_empty, reason = "a batch is never empty")]
    pub fn len(&self) -> usize {
        self.len
    }

    /// The records, in order.
    pub fn records(
        &self,
    ) -> impl ExactSizeIterator<Item = Record<'_>> + DoubleEndedIterator + Clone + Send {
        self.slice.records().take(self.len)
    }

    /// The record at `index`.
    pub fn get(&self, index: usize) -> Option<Record<'_>> {
        self.records().nth(index)
    }

    /// The position just after the last record.
    pub fn position(&self) -> Position {
        self.slice.record(self.len - 1).position()
    }

    fn end(&self) -> LogPosition {
        self.slice.record(self.len - 1).log_position()
    }

    /// Whether the cursor has been moved, or the shard has gone to another worker, since the batch
    /// was delivered. Acknowledging it then has no effect.
    pub fn is_void(&self) -> bool {
        self.claim.is_void()
    }

    /// Acknowledges the batch. This does not wait; [`Cursor::flush`](super::Cursor::flush) makes it
    /// durable.
    ///
    /// A shard has one checkpoint, so this also acknowledges every batch of the shard that was
    /// [released](Self::release) before it, whatever became of their receipts.
    pub fn ack(mut self) {
        // `Drop` carries out the verdict.
        self.verdict = Verdict::Ack;
    }

    /// Acknowledges the first `count` records. The rest come again.
    pub fn ack_first(mut self, count: usize) {
        if count > 0 {
            self.truncate(count);
            self.ack();
        }
    }

    /// Frees the batch's memory and lets the shard's next batch come, without acknowledging it.
    /// The shard's children wait for the acknowledgement.
    ///
    /// Acknowledging any later batch or receipt of the shard acknowledges this batch too. So release
    /// the later ones as well until this one's records are safe. If they cannot be made safe, drop
    /// the cursor and open it again: all that is not acknowledged then comes again.
    pub fn release(mut self) -> Receipt {
        self.verdict = Verdict::Release;
        self.receipt()
    }

    /// Has the records come again, with no failure counted against them.
    pub(crate) fn put_back(mut self) {
        self.verdict = Verdict::PutBack;
    }

    fn receipt(&self) -> Receipt {
        Receipt { claim: self.claim.clone(), number: self.number, end: self.end() }
    }

    /// Keeps the first `count` records, of at least one, of the shard's last batch. The rest come
    /// again.
    pub(crate) fn truncate(&mut self, count: usize) {
        if count < self.len {
            self.len = count;
            self.claim.update(|feed, _| feed.reader.seek(self.end()));
        }
    }

    /// Counts its records as delivered, and so as returned if they come again.
    pub(crate) fn hand_out(mut self) -> Self {
        self.counted = self.len;
        self.claim.context().delivered.increment(self.len as u64);
        self
    }

    /// Counts what its holder has made of it against the cursor's memory, for as long as it lives.
    pub(crate) fn charge(&mut self, bytes: usize) {
        self.charge.iter_mut().for_each(|charge| charge.set(charge.bytes() + bytes));
    }

    /// The first `count` records are done, and the rest stay in flight. With `ack` they are
    /// committed. Without, the checkpoint stays, and a full log treats them as read.
    pub(crate) fn settle_first(&self, count: usize, ack: bool) {
        let (shard, end) = (&self.claim.shard, self.slice.record(count - 1).log_position());
        self.claim.update(|feed, context| match ack {
            _ if !feed.state.is_in_flight(self.number) => {}
            true => context.commit(shard, end),
            false => context.watch.note_handled(shard, end.index),
        });
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        let kept = if self.verdict.comes_again() { 0 } else { self.len };
        // A shutdown waits for the memory, which is therefore freed after the acknowledgement.
        let charge = self.charge.take();
        self.claim.update(|feed, context| {
            if kept < self.counted && feed.state.is_in_flight(self.number) {
                context.returned.increment((self.counted - kept) as u64);
            }
            feed.conclude(context, self.number, self.verdict, || self.end());
            drop(charge);
        });
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch")
            .field("shard_id", &self.claim.shard)
            .field("len", &self.len())
            .finish()
    }
}

/// The right to acknowledge a batch that was [released](Batch::release).
///
/// Dropping a receipt does not hold the checkpoint back: a later acknowledgement in the same shard
/// passes its records.
pub struct Receipt {
    claim: Claim,
    number: u64,
    end: LogPosition,
}

impl Receipt {
    /// As [`Batch::is_void`].
    pub fn is_void(&self) -> bool {
        self.claim.is_void()
    }

    /// Acknowledges the batch and all before it in the same shard, whatever became of their receipts.
    pub fn ack(self) {
        self.claim.update(|feed, context| feed.ack(context, self.number, || self.end));
    }
}

impl fmt::Debug for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Receipt").field("shard_id", &self.claim.shard).finish_non_exhaustive()
    }
}
