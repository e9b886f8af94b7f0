//! Records as users see them: views into a batch's shared buffers.

pub(crate) mod cut;
pub(crate) mod json;
mod owned;

use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use fanlog_storage::{self as storage, ShardId, Stream};
pub(crate) use owned::Envelope;

use crate::position::{Place, Position};
use cut::{ByteRange, Content, Entry};

/// What a cursor does with records that the Kinesis Producer Library has aggregated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Aggregates {
    /// Delivers every inner record.
    #[default]
    Expand,
    /// Delivers the inner records whose hash key is in the shard's range. After a reshard KPL
    /// sends the others again, so this avoids duplicates; with any other aggregator it loses them.
    /// Nothing is left out unless the stream is known to place records by key.
    ExpandInRange,
    /// Delivers each aggregate as one record, as it came.
    Raw,
}

/// Consecutive records of one shard.
#[derive(Debug)]
pub(crate) struct Chunk {
    pub(crate) stream: Arc<Stream>,
    pub(crate) shard: ShardId,
    pub(crate) content: Content,
}

impl Chunk {
    pub fn records(&self) -> Records<'_> {
        Records { chunk: self, slots: self.content.slots.iter() }
    }

    /// `index` is below the number of records.
    pub fn record(&self, index: usize) -> Record<'_> {
        Record { chunk: self, slot: &self.content.slots[index] }
    }

    pub(crate) fn export(&self, position: storage::LogPosition) -> Position {
        Position::new(&self.stream, &self.shard, Place::from(position))
    }
}

/// A named type, because a closure here would keep a handler's future from being `Send`.
#[derive(Clone)]
pub(crate) struct Records<'a> {
    chunk: &'a Chunk,
    slots: std::slice::Iter<'a, Entry>,
}

impl<'a> Iterator for Records<'a> {
    type Item = Record<'a>;

    fn next(&mut self) -> Option<Record<'a>> {
        Some(Record { chunk: self.chunk, slot: self.slots.next()? })
    }

    fn nth(&mut self, n: usize) -> Option<Record<'a>> {
        Some(Record { chunk: self.chunk, slot: self.slots.nth(n)? })
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.slots.size_hint()
    }
}

impl<'a> DoubleEndedIterator for Records<'a> {
    fn next_back(&mut self) -> Option<Record<'a>> {
        Some(Record { chunk: self.chunk, slot: self.slots.next_back()? })
    }
}

impl ExactSizeIterator for Records<'_> {}

/// One record of a [`Batch`](crate::Batch), or one inner record of an aggregate.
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
/// for record in batch.records() {
///     assert_eq!(record.partition_key(), Some("user-7"));
///     assert_eq!(record.data(), b"2 apples");
/// }
/// # Ok(()) }
/// # #[cfg(not(feature = "sim"))] fn main() {}
/// ```
#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub(crate) chunk: &'a Chunk,
    pub(crate) slot: &'a Entry,
}

impl<'a> Record<'a> {
    fn buffer(&self) -> &'a Bytes {
        &self.chunk.content.buffers[self.slot.buffer as usize]
    }

    /// Keys and numbers were checked when they were received.
    fn text(&self, span: ByteRange) -> &'a str {
        str::from_utf8(span.within(self.buffer())).unwrap_or_default()
    }

    /// The payload.
    pub fn data(&self) -> &'a [u8] {
        self.slot.data.within(self.buffer())
    }

    /// The payload, owned, without a copy. It keeps the buffer that it shares with neighbouring
    /// records alive, outside the memory limit; copy what you keep for long.
    pub fn data_bytes(&self) -> Bytes {
        self.buffer().slice_ref(self.data())
    }

    /// The partition key. Streams that place records by themselves need none.
    pub fn partition_key(&self) -> Option<&'a str> {
        self.slot.key.map(|span| self.text(span))
    }

    /// The explicit hash key, which only an aggregate's inner records keep.
    pub fn explicit_hash_key(&self) -> Option<&'a str> {
        self.slot.hash_key.map(|span| self.text(span))
    }

    /// The shard that it is from.
    pub fn shard_id(&self) -> &'a str {
        self.chunk.shard.as_str()
    }

    /// The sequence number, of up to 129 digits. An aggregate's inner records share it.
    pub fn sequence_number(&self) -> &'a str {
        self.text(self.slot.digits)
    }

    /// Its place within its aggregate, from 0; 0 for a record that was not aggregated.
    pub fn sub_sequence_number(&self) -> u32 {
        self.slot.sub_sequence
    }

    /// When Kinesis received it or, if Kinesis did not say, when fanlog did.
    pub fn arrival_time(&self) -> SystemTime {
        self.slot.arrival.into()
    }

    #[cfg(feature = "server")]
    pub(crate) fn arrival(&self) -> storage::Timestamp {
        self.slot.arrival
    }

    /// The sequence number, without the check that makes it text.
    #[cfg(feature = "server")]
    pub(crate) fn digits(&self) -> &'a [u8] {
        self.slot.digits.within(self.buffer())
    }

    /// The position just after it.
    pub fn position(&self) -> Position {
        self.chunk.export(self.chunk.content.position_after(self.slot))
    }
}

impl fmt::Debug for Record<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Record")
            .field("shard_id", &self.shard_id())
            .field("sequence_number", &self.sequence_number())
            .field("sub_sequence_number", &self.sub_sequence_number())
            .field("len", &self.data().len())
            .finish()
    }
}
