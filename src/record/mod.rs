//! Records as users see them: views into a batch's shared buffers.

mod buffer;
pub(crate) mod json;
mod slice;

use std::fmt;
use std::time::SystemTime;

pub(crate) use buffer::{Buffer, Cut, Limit};
use bytes::Bytes;
use fanlog_storage::{LogPosition, Mark, SequenceNumber, ShardId};
use slice::{ByteRange, Entry};
pub(crate) use slice::{Envelope, Slice};

use crate::position::Position;

/// A record's sequence number and sub-sequence number.
pub(crate) type RecordId = (SequenceNumber, u32);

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
    slice: &'a Slice,
    entry: &'a Entry,
}

impl<'a> Record<'a> {
    fn buffer(&self) -> &'a Bytes {
        &self.slice.buffers[self.entry.buffer as usize]
    }

    /// Keys and numbers were checked when they were received.
    fn text(&self, range: ByteRange) -> &'a str {
        str::from_utf8(range.within(self.buffer())).unwrap_or_default()
    }

    /// The payload.
    pub fn data(&self) -> &'a [u8] {
        self.entry.data.within(self.buffer())
    }

    /// The payload, owned, without a copy. It keeps the buffer that it shares with neighbouring
    /// records alive, outside the memory limit; copy what you keep for long.
    pub fn data_bytes(&self) -> Bytes {
        self.buffer().slice_ref(self.data())
    }

    /// The partition key. Streams that place records by themselves need none.
    pub fn partition_key(&self) -> Option<&'a str> {
        self.entry.key.map(|range| self.text(range))
    }

    /// The explicit hash key, which only an aggregate's inner records keep.
    pub fn explicit_hash_key(&self) -> Option<&'a str> {
        self.entry.hash_key.map(|range| self.text(range))
    }

    /// The shard that it is from.
    pub fn shard_id(&self) -> &'a str {
        self.slice.shard.as_str()
    }

    /// The sequence number, of up to 129 digits. An aggregate's inner records share it.
    pub fn sequence_number(&self) -> &'a str {
        self.text(self.entry.digits)
    }

    /// Its place within its aggregate, from 0; 0 for a record that was not aggregated. Log events
    /// are numbered from 1.
    pub fn sub_sequence_number(&self) -> u32 {
        self.entry.sub_sequence
    }

    /// When Kinesis received it or, if Kinesis did not say, when fanlog did.
    pub fn arrival_time(&self) -> SystemTime {
        self.entry.arrival.into()
    }

    #[cfg(feature = "server")]
    pub(crate) fn arrival(&self) -> fanlog_storage::Timestamp {
        self.entry.arrival
    }

    /// The sequence number, without the check that makes it text.
    #[cfg(feature = "server")]
    pub(crate) fn digits(&self) -> &'a [u8] {
        self.entry.digits.within(self.buffer())
    }

    /// The position just after it.
    pub fn position(&self) -> Position {
        Position::new(&self.slice.stream, &self.slice.shard, self.log_position().into())
    }

    /// Its position in the log, once it is acknowledged.
    pub(crate) fn log_position(&self) -> LogPosition {
        let Entry { partial, sub_sequence, index, is_in_log, arrival: time, .. } = *self.entry;
        let done = partial.then_some(sub_sequence.saturating_add(1));
        let (index, mark) =
            (index + u64::from(is_in_log && !partial), Mark { sequence: self.id().0, done });
        LogPosition { index, mark: Some(mark), time, seeking: false }
    }

    /// The position from which it is read first.
    pub(crate) fn log_position_before(&self) -> LogPosition {
        let Entry { sub_sequence, is_log_event, index, arrival: time, .. } = *self.entry;
        let done = Some(if is_log_event && sub_sequence == 1 { 0 } else { sub_sequence });
        let mark = Some(Mark { sequence: self.id().0, done });
        LogPosition { index, mark, time, seeking: true }
    }

    pub(crate) fn id(&self) -> RecordId {
        (SequenceNumber::from_checked(self.sequence_number()), self.entry.sub_sequence)
    }

    pub(crate) fn is(&self, (number, sub_sequence): &RecordId) -> bool {
        self.entry.sub_sequence == *sub_sequence && self.sequence_number() == number.as_str()
    }

    pub(crate) fn is_log_event(&self) -> bool {
        self.entry.is_log_event
    }

    pub(crate) fn shard(&self) -> &'a ShardId {
        &self.slice.shard
    }

    /// The bytes of its data and keys, which limits count.
    pub(crate) fn size(&self) -> usize {
        self.entry.size()
    }

    /// A slice for copies of this record and its neighbours.
    pub(crate) fn empty_slice(&self) -> Slice {
        Slice::new(self.slice.stream.clone(), self.slice.shard.clone())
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
