//! What a batch is made of: buffers that are shared with the log, and where each record lies in them.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use fanlog_storage::{ShardId, Stream, Timestamp};

use super::{Limit, Record};

/// A part of one buffer, whose length fits a u32.
#[derive(Clone, Copy, Debug)]
pub(super) struct ByteRange {
    start: u32,
    pub len: u32,
}

impl ByteRange {
    /// `part` is a slice of `buffer`.
    pub fn of(part: &[u8], buffer: &[u8]) -> Self {
        let start = part.as_ptr().addr().wrapping_sub(buffer.as_ptr().addr());
        Self { start: start as u32, len: part.len() as u32 }
    }

    fn append(buffer: &mut Vec<u8>, part: &[u8]) -> Self {
        buffer.extend_from_slice(part);
        Self::of(&buffer[buffer.len() - part.len()..], buffer)
    }

    pub fn within(self, buffer: &[u8]) -> &[u8] {
        &buffer[self.start as usize..][..self.len as usize]
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Entry {
    pub buffer: u32,
    pub data: ByteRange,
    pub key: Option<ByteRange>,
    pub hash_key: Option<ByteRange>,
    pub digits: ByteRange,
    pub arrival: Timestamp,
    pub sub_sequence: u32,
    /// Whether more of the same aggregate, or envelope of log events, follows.
    pub partial: bool,
    pub is_log_event: bool,
    /// A refetched record has no index of its own, so a reader's stays where it is.
    pub is_in_log: bool,
    pub index: u64,
}

impl Entry {
    /// What limits count. An aggregate has a key once, and each of its records is sent with it.
    pub fn size(&self) -> usize {
        let len = |range: Option<ByteRange>| range.map_or(0, |it| it.len as usize);
        self.data.len as usize + len(self.key) + len(self.hash_key)
    }
}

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
