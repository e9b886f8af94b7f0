//! Records packed into one buffer. The decoder fills it, the log writes it as it is, and cursors
//! share it.
//!
//! Each record is a 16-byte header (data length u32, arrival time u64, key length u16, sequence
//! number length u8, flags u8; little-endian), then its data, key and sequence number.

use std::cmp::Ordering;
use std::fmt;

use bytes::Bytes;

use crate::{SequenceNumber, Timestamp, sequence};

const HEADER_LEN: usize = 16;
const HAS_KEY: u8 = 1;
const AGGREGATE: u8 = 2;

/// Consecutive records of one shard. Cloning and slicing share the buffer.
#[derive(Clone, Default)]
pub struct Records {
    bytes: Bytes,
    count: usize,
    footprint: usize,
}

impl Records {
    /// Checks bytes that came from disk. `footprint` is the size of the buffer that holds them.
    pub(crate) fn parse(bytes: Bytes, footprint: usize) -> Option<Self> {
        let (mut rest, mut count) = (&bytes[..], 0);
        while !rest.is_empty() {
            let record = Record::first_in(rest)?;
            if !SequenceNumber::is_valid(record.digits) {
                return None;
            }
            rest = &rest[record.packed.len()..];
            count += 1;
        }
        Some(Self { bytes, count, footprint })
    }

    /// Takes what [`bytes`](Self::bytes) gave. Gives `None` if that is not what they are.
    pub fn from_bytes(bytes: Bytes) -> Option<Self> {
        let footprint = bytes.len();
        Self::parse(bytes, footprint)
    }

    /// The same records, in another handle on the same bytes.
    pub(crate) fn in_buffer(self, bytes: Bytes) -> Self {
        Self { bytes, ..self }
    }

    /// How many records there are.
    pub fn len(&self) -> usize {
        self.count
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// The packed records.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// The size of the buffer that these records keep alive, which a slice does not reduce.
    pub fn footprint(&self) -> usize {
        self.footprint
    }

    /// The records in order.
    pub fn iter(&self) -> Iter<'_> {
        Iter(&self.bytes)
    }

    /// All but the first `count` records.
    pub fn skip(&self, count: usize) -> Self {
        let skipped: usize = self.iter().take(count).map(|record| record.packed.len()).sum();
        Self {
            bytes: self.bytes.slice(skipped..),
            count: self.count.saturating_sub(count),
            footprint: self.footprint,
        }
    }
}

impl<'a> FromIterator<Record<'a>> for Records {
    fn from_iter<I: IntoIterator<Item = Record<'a>>>(records: I) -> Self {
        // No room is left over, so some of a batch's records never take more memory than all.
        let packed: Vec<_> = records.into_iter().map(|record| record.packed).collect();
        let bytes = Bytes::from(packed.concat());
        Self { footprint: bytes.len(), bytes, count: packed.len() }
    }
}

impl fmt::Debug for Records {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} records in {} bytes", self.count, self.bytes.len())
    }
}

/// Iterates over [`Records`].
#[derive(Clone)]
pub struct Iter<'a>(&'a [u8]);

impl<'a> Iterator for Iter<'a> {
    type Item = Record<'a>;

    #[inline]
    fn next(&mut self) -> Option<Record<'a>> {
        let record = Record::first_in(self.0)?;
        self.0 = &self.0[record.packed.len()..];
        Some(record)
    }
}

impl fmt::Debug for Iter<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Iter({} bytes)", self.0.len())
    }
}

/// One record, as Kinesis sent it.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    packed: &'a [u8],
    data: &'a [u8],
    key: &'a [u8],
    digits: &'a [u8],
    arrival: u64,
    flags: u8,
}

impl<'a> Record<'a> {
    #[inline]
    fn first_in(bytes: &'a [u8]) -> Option<Self> {
        let (data_len, rest) = bytes.split_first_chunk()?;
        let (arrival, rest) = rest.split_first_chunk()?;
        let (key_len, rest) = rest.split_first_chunk()?;
        let (&[digits_len, flags], rest) = rest.split_first_chunk()?;
        let (data, rest) = rest.split_at_checked(u32::from_le_bytes(*data_len) as usize)?;
        let (key, rest) = rest.split_at_checked(u16::from_le_bytes(*key_len).into())?;
        let (digits, rest) = rest.split_at_checked(digits_len.into())?;
        let packed = &bytes[..bytes.len() - rest.len()];
        Some(Self { packed, data, key, digits, arrival: u64::from_le_bytes(*arrival), flags })
    }

    /// The payload.
    pub fn data(&self) -> &'a [u8] {
        self.data
    }

    /// The partition key's UTF-8 bytes, if it has one.
    pub fn key(&self) -> Option<&'a [u8]> {
        (self.flags & HAS_KEY != 0).then_some(self.key)
    }

    /// The sequence number's digits.
    pub fn digits(&self) -> &'a [u8] {
        self.digits
    }

    /// A copy of the sequence number.
    pub fn sequence(&self) -> SequenceNumber {
        SequenceNumber::from_checked(str::from_utf8(self.digits).unwrap_or("0"))
    }

    /// Compares this record's number with another, without copying it.
    pub fn compare(&self, other: &SequenceNumber) -> Ordering {
        sequence::compare(self.digits, other.as_str().as_bytes())
    }

    /// Whether this record's number is above the other's.
    pub fn follows(&self, other: &Record<'_>) -> bool {
        sequence::compare(self.digits, other.digits).is_gt()
    }

    /// When Kinesis received it.
    pub fn arrival(&self) -> Timestamp {
        self.arrival.into()
    }

    /// Whether the data was found to be a valid aggregate when it was received.
    pub fn is_aggregate(&self) -> bool {
        self.flags & AGGREGATE != 0
    }

    /// The record as it lies in its buffer; its data, key and digits are parts of this slice.
    pub fn packed(&self) -> &'a [u8] {
        self.packed
    }
}

impl fmt::Debug for Record<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "record {} of {} bytes", self.sequence(), self.data.len())
    }
}

/// Packs records into one buffer.
#[derive(Default)]
pub struct RecordsBuilder {
    buffer: Vec<u8>,
    count: usize,
}

impl RecordsBuilder {
    /// A builder that does not allocate again until it holds `bytes`.
    pub fn with_capacity(bytes: usize) -> Self {
        Self { buffer: Vec::with_capacity(bytes), count: 0 }
    }

    /// If a record whose data, key and number take `len` bytes does not fit, grows to hold `bytes`
    /// in all. Left to itself, the buffer would double.
    #[inline]
    pub fn make_room(&mut self, len: usize, bytes: usize) {
        let used = self.buffer.len();
        if (self.buffer.capacity() - used).saturating_sub(HEADER_LEN) < len {
            self.buffer.reserve_exact(bytes.saturating_sub(used));
        }
    }

    /// Adds a record. `write_data` appends the payload to the buffer that it is given, and says
    /// whether that payload is an aggregate. After an error the builder is as it was before.
    pub fn push_with(
        &mut self,
        digits: &[u8],
        key: Option<&str>,
        arrival: Timestamp,
        write_data: impl FnOnce(&mut Vec<u8>) -> Result<bool, &'static str>,
    ) -> Result<(), &'static str> {
        if !SequenceNumber::is_valid(digits) {
            return Err("a sequence number is not 1 to 129 digits");
        }
        let key_bytes = key.unwrap_or_default().as_bytes();
        let key_len = u16::try_from(key_bytes.len()).or(Err("a partition key is too long"))?;
        let start = self.buffer.len();
        self.buffer.extend_from_slice(&[0; HEADER_LEN]);
        let (data_len, aggregate) = write_data(&mut self.buffer)
            .and_then(|aggregate| {
                let len = self.buffer.len().checked_sub(start + HEADER_LEN);
                let len = len.and_then(|len| u32::try_from(len).ok());
                Ok((len.ok_or("a record is too long")?, aggregate))
            })
            .inspect_err(|_| self.buffer.truncate(start))?;
        self.buffer.extend_from_slice(key_bytes);
        self.buffer.extend_from_slice(digits);

        let header = &mut self.buffer[start..start + HEADER_LEN];
        header[..4].copy_from_slice(&data_len.to_le_bytes());
        header[4..12].copy_from_slice(&arrival.as_millis().to_le_bytes());
        header[12..14].copy_from_slice(&key_len.to_le_bytes());
        header[14] = digits.len() as u8;
        header[15] = (u8::from(key.is_some()) * HAS_KEY) | (u8::from(aggregate) * AGGREGATE);
        self.count += 1;
        Ok(())
    }

    /// Adds a record that is not an aggregate.
    pub fn push(
        &mut self,
        sequence: &str,
        key: Option<&str>,
        arrival: Timestamp,
        data: &[u8],
    ) -> Result<(), &'static str> {
        self.push_with(sequence.as_bytes(), key, arrival, |buffer| {
            buffer.extend_from_slice(data);
            Ok(false)
        })
    }

    /// The records, in a buffer of about their size.
    pub fn finish(mut self) -> Records {
        // Shrinking can copy, which a little room to spare is not worth.
        if self.buffer.capacity() > self.buffer.len() + self.buffer.len() / 2 {
            self.buffer.shrink_to_fit();
        }
        Records { footprint: self.buffer.capacity(), bytes: self.buffer.into(), count: self.count }
    }
}

impl fmt::Debug for RecordsBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RecordsBuilder({} records)", self.count)
    }
}

/// Records that were appended together.
#[derive(Clone, Debug)]
pub struct Stored {
    /// The first one's index.
    pub index: u64,
    /// The records.
    pub records: Records,
}

impl Stored {
    /// The index after the last record.
    pub fn end(&self) -> u64 {
        self.index + self.records.len() as u64
    }
}
