//! Records that a processor has given up on, kept apart from the log and its retention.

mod files;
mod letter;
mod store;

use std::sync::Arc;

use fanlog_storage::CursorName;
pub(crate) use files::is_id;
pub use letter::DeadLetter;
pub(super) use letter::is_of_shard;
pub(super) use store::Store;
pub(crate) use store::{DeadLetterStore, DeadLetterTable, Tally};

use super::Processors;
use super::call::Failure;
use super::workers::Workers;
use crate::cursor::KeepAlive;
use crate::{Error, ErrorKind, Result, Stall};

/// One cursor's dead letters. They can be listed, redriven and purged while its processor runs.
/// They are files in the data directory or, in a fleet, rows in the lease table. There, isolating,
/// setting aside and redriving are done by the worker that has the shard.
///
/// ```
/// # #[cfg(feature = "sim")]
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let kinesis = fanlog::sim::Simulator::builder().start().await?;
/// # kinesis.create_stream("orders", 1)?.put("user-7", "2 apples")?;
/// # let (config, dir) = (kinesis.sdk_config(), tempfile::tempdir()?);
/// # let consumer = fanlog::Consumer::builder("orders", dir.path()).aws_config(&config).start().await?;
/// # use fanlog::processor::{Call, OnExhausted};
/// # let billing = consumer.processor("billing").max_attempts(1).on_exhausted(OnExhausted::DeadLetter);
/// # tokio::spawn(billing.open().await?.run(|call: Call| async move {
/// #     if call.attempt() == 1 { Err("not yet".into()) } else { Ok(()) }
/// # }));
/// let letters = consumer.dead_letters("billing")?;
/// # while letters.ids().await?.is_empty() { tokio::task::yield_now().await }
/// for id in letters.ids().await? {
///     if let Err(failure) = letters.redrive(&id).await? {
///         eprintln!("{id} still fails: {failure}");
///     }
/// }
/// # assert!(letters.ids().await?.is_empty());
/// # Ok(()) }
/// # #[cfg(not(feature = "sim"))] fn main() {}
/// ```
#[derive(Debug)]
pub struct DeadLetters {
    processors: Arc<Processors>,
    store: Store,
    _consumer: KeepAlive,
}

impl DeadLetters {
    pub(crate) fn new(
        processors: Arc<Processors>,
        cursor: CursorName,
        consumer: KeepAlive,
    ) -> Self {
        Self { store: processors.dead_letters.store(cursor), processors, _consumer: consumer }
    }

    /// Their ids, in order of the records' arrival.
    ///
    /// # Errors
    ///
    /// There is neither such a cursor nor a dead letter of one, or the disk cannot be read.
    pub async fn ids(&self) -> Result<Vec<String>> {
        let ids = self.store.ids().await?;
        if ids.is_empty() {
            // A stopped worker cannot see those in the lease table.
            self.processors.registry.store()?;
            if !self.processors.registry.has(&self.store.cursor) {
                return Err(self.processors.registry.no_such_cursor(&self.store.cursor));
            }
        }
        Ok(ids)
    }

    /// Reads one.
    ///
    /// # Errors
    ///
    /// There is no such letter, or its file cannot be read.
    pub async fn get(&self, id: &str) -> Result<DeadLetter> {
        self.store.get(id).await
    }

    /// Deletes one for good.
    ///
    /// # Errors
    ///
    /// There is no such letter, or its file cannot be deleted.
    pub async fn purge(&self, id: &str) -> Result<()> {
        self.store.remove(id).await?;
        tracing::info!(cursor = %self.store.cursor, id, "purged a dead letter");
        Ok(())
    }

    /// Finds the records that the running processor is stuck on. Each call that fails is split, as
    /// with [`bisect`](super::ProcessorBuilder::bisect), until one record fails alone; the records
    /// before that one are handled on the way. Gives a stall for each lane that is then still stuck.
    ///
    /// # Errors
    ///
    /// The processor is not running, or is not stuck on any record.
    pub async fn isolate(&self) -> Result<Vec<Stall>> {
        if let Some(workers) = self.workers() {
            return workers.isolate().await;
        }
        self.processors.isolate(&self.store.cursor).await
    }

    /// Makes a dead letter of one record that the running processor retries or has stopped on,
    /// whatever its rules say. The processor goes on with the other records of that call, and a
    /// retry that is under way is cut short.
    ///
    /// A [`Stall`] names the record. The sub-sequence number is needed only if several of the
    /// records that fail share the sequence number.
    ///
    /// # Errors
    ///
    /// The processor is not running or is not stuck on that record, or the letter cannot be stored
    /// or forwarded. The record then stays where it is.
    pub async fn set_aside(
        &self,
        shard_id: &str,
        sequence_number: &str,
        sub_sequence_number: Option<u32>,
    ) -> Result<DeadLetter> {
        let (shard, number) = (shard_id.parse()?, sequence_number.parse()?);
        if let Some(workers) = self.workers() {
            return self.get(&workers.set_aside(shard, number, sub_sequence_number).await?).await;
        }
        self.processors.set_aside(&self.store.cursor, &shard, &number, sub_sequence_number).await
    }

    /// Gives one to the running processor's handler, or to a pull client, outside its key's order.
    /// If that succeeds the letter is deleted; if not, it stays with the new error, which is returned.
    ///
    /// # Errors
    ///
    /// The processor is not running, there is no such letter, or the disk fails.
    pub async fn redrive(&self, id: &str) -> Result<Result<(), Failure>> {
        self.redrive_all(&[id.into()])
            .await?
            .pop()
            .ok_or_else(|| Error::new(ErrorKind::Internal, "no redrive was made"))
    }

    /// As [`redrive`](Self::redrive), for one after another.
    pub(crate) async fn redrive_all(&self, ids: &[String]) -> Result<Vec<Result<(), Failure>>> {
        if let Some(workers) = self.workers() {
            return workers.redrive(ids).await;
        }
        self.processors.redrive(&self.store.cursor, ids).await
    }

    /// `None` outside a fleet.
    fn workers(&self) -> Option<Workers<'_>> {
        let peers = self.processors.peers.get()?.upgrade()?;
        Some(Workers { peers, here: &self.processors, cursor: &self.store.cursor })
    }
}
