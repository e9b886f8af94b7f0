//! What a batch is made of: buffers that are shared with the log, and where each record lies in them.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use fanlog_storage::{LogPosition, Mark, SequenceNumber, ShardId, Stream, Timestamp};

use super::entry::{ByteRange, Entry};
use crate::position::Position;

/// All of a record but its shard and its data.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Envelope<'a> {
    pub sequence: &'a str,
    pub sub_sequence: u32,
    pub key: Option<&'a str>,
    pub hash_key: Option<&'a str>,
    pub arrival: Timestamp,
    pub is_log_event: bool,
}

/// Records of one shard, in order.
#[derive(Debug)]
pub(crate) struct Slice {
    pub(super) stream: Arc<Stream>,
    pub(super) shard: ShardId,
    pub(super) buffers: Vec<Bytes>,
    pub(super) entries: Vec<Entry>,
    /// The memory that the buffers keep alive.
    pub(super) footprint: usize,
}

impl Slice {
    pub fn new(stream: Arc<Stream>, shard: ShardId) -> Self {
        Self { stream, shard, buffers: Vec::new(), entries: Vec::new(), footprint: 0 }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// The memory that it keeps alive.
    pub fn size(&self) -> usize {
        self.footprint + self.entries.capacity() * size_of::<Entry>()
    }

    pub fn records(&self) -> Records<'_> {
        Records { slice: self, entries: self.entries.iter() }
    }

    /// `index` is below the number of records.
    pub fn record(&self, index: usize) -> Record<'_> {
        Record { slice: self, entry: &self.entries[index] }
    }

    /// Adds a record that does not lie in the log, such as a dead letter.
    pub fn push(&mut self, envelope: Envelope<'_>, mut buffer: Vec<u8>) {
        let Envelope { sequence, sub_sequence, key, hash_key, arrival, is_log_event } = envelope;
        let data = ByteRange::of(&buffer, &buffer);
        buffer.reserve_exact(
            [Some(sequence), key, hash_key].into_iter().flatten().map(str::len).sum(),
        );
        let mut add = |text: &str| ByteRange::append(&mut buffer, text.as_bytes());
        self.entries.push(Entry {
            buffer: self.buffers.len() as u32,
            data,
            key: key.map(&mut add),
            hash_key: hash_key.map(&mut add),
            digits: add(sequence),
            arrival,
            sub_sequence,
            // Whether more of an aggregate follows is not known, and this is right either way.
            partial: true,
            is_log_event,
            is_in_log: false,
            index: 0,
        });
        self.footprint += buffer.len();
        self.buffers.push(buffer.into_boxed_slice().into());
    }

    /// Adds `record` with other data.
    pub fn push_copy(&mut self, record: &Record<'_>, data: Vec<u8>) {
        let Entry { sub_sequence, arrival, partial, is_log_event, is_in_log, index, .. } =
            *record.entry;
        let (key, hash_key) = (record.partition_key(), record.explicit_hash_key());
        let sequence = record.sequence_number();
        self.push(Envelope { sequence, sub_sequence, key, hash_key, arrival, is_log_event }, data);
        if let Some(entry) = self.entries.last_mut() {
            *entry = Entry { partial, is_in_log, index, ..*entry };
        }
    }

    /// One with the same buffers, and no records yet.
    pub fn sharing(&self) -> Self {
        let (buffers, footprint) = (self.buffers.clone(), self.footprint);
        Self { buffers, footprint, ..Self::new(self.stream.clone(), self.shard.clone()) }
    }

    /// Adds a record of the slice whose buffers it [shares](Self::sharing).
    pub fn push_shared(&mut self, record: &Record<'_>) {
        self.entries.push(*record.entry);
    }

    /// Adds some of the `count` log events of `envelope`: each one's number, and its part of `buffer`.
    pub fn push_log_events(
        &mut self,
        envelope: &Record<'_>,
        buffer: Vec<u8>,
        events: Vec<(u32, Range<usize>)>,
        count: u32,
    ) {
        if events.is_empty() {
            return;
        }
        self.push_copy(envelope, buffer);
        let Some(whole) = self.entries.pop() else { return };
        self.entries.extend(events.into_iter().map(|(number, part)| Entry {
            data: ByteRange { start: part.start as u32, len: part.len() as u32 },
            sub_sequence: number,
            partial: number < count,
            is_log_event: true,
            ..whole
        }));
    }

    /// Its records from `start` on, as far as they fit.
    pub fn part(&self, start: usize, limit: Limit) -> Self {
        let (mut part, mut bytes) = (self.sharing(), 0);
        let entries = self.entries[start..].iter().take(limit.records).enumerate();
        let fitting = entries.take_while(|(index, entry)| {
            bytes += entry.size();
            *index == 0 || bytes <= limit.bytes
        });
        part.entries = fitting.map(|(_, entry)| *entry).collect();
        part.compact(part.entries.iter().map(|it| it.size() + it.digits.len as usize).sum());
        part
    }

    /// Copies the records, of `len` bytes, to a buffer of their own if they would keep a much larger
    /// one alive.
    pub(super) fn compact(&mut self, len: usize) {
        if len >= self.footprint / 2 {
            return;
        }
        let mut own = Vec::with_capacity(len);
        for Entry { buffer, data, key, hash_key, digits, .. } in &mut self.entries {
            let buffer = &self.buffers[std::mem::take(buffer) as usize];
            for range in [Some(data), Some(digits), key.as_mut(), hash_key.as_mut()] {
                range
                    .into_iter()
                    .for_each(|it| *it = ByteRange::append(&mut own, it.within(buffer)));
            }
        }
        (self.footprint, self.buffers) = (own.capacity(), vec![own.into()]);
    }
}

/// A named type, because a closure here would keep a handler's future from being `Send`.
#[derive(Clone)]
pub(crate) struct Records<'a> {
    slice: &'a Slice,
    entries: std::slice::Iter<'a, Entry>,
}

impl<'a> Iterator for Records<'a> {
    type Item = Record<'a>;

    fn next(&mut self) -> Option<Record<'a>> {
        Some(Record { slice: self.slice, entry: self.entries.next()? })
    }

    fn nth(&mut self, n: usize) -> Option<Record<'a>> {
        Some(Record { slice: self.slice, entry: self.entries.nth(n)? })
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.entries.size_hint()
    }
}

impl<'a> DoubleEndedIterator for Records<'a> {
    fn next_back(&mut self) -> Option<Record<'a>> {
        Some(Record { slice: self.slice, entry: self.entries.next_back()? })
    }
}

impl ExactSizeIterator for Records<'_> {}

/// The most that a slice has, unless it is one record. Bytes are of data and keys.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limit {
    pub records: usize,
    pub bytes: usize,
}

/// A record's sequence number and sub-sequence number.
pub(crate) type RecordId = (SequenceNumber, u32);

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
