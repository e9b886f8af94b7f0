//! Cutting a batch from the records ahead of a lane, expanding aggregates on the way.

use std::collections::VecDeque;

use bytes::Bytes;
use fanlog_storage::{self as storage, HashRange, LogPosition, Mark, Records, Timestamp};

use super::Aggregates;
use crate::kinesis::aggregate::{self, Inner};

/// A part of one of a batch's buffers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ByteRange {
    start: u32,
    len: u32,
}

impl ByteRange {
    /// A buffer's length fits a u32.
    pub fn new(start: usize, len: usize) -> Self {
        Self { start: start as u32, len: len as u32 }
    }

    /// `part` is a slice of `buffer`.
    fn of(part: &[u8], buffer: &[u8]) -> Self {
        Self::new(part.as_ptr().addr().wrapping_sub(buffer.as_ptr().addr()), part.len())
    }

    pub fn within(self, buffer: &[u8]) -> &[u8] {
        &buffer[self.start as usize..][..self.len as usize]
    }
}

/// Where one delivered record lies.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Entry {
    pub buffer: u32,
    pub data: ByteRange,
    pub key: Option<ByteRange>,
    pub hash_key: Option<ByteRange>,
    pub digits: ByteRange,
    pub arrival: Timestamp,
    pub sub_sequence: u32,
    /// Whether more of the same aggregate follows.
    pub partial: bool,
    /// The lane's index once this record is acknowledged.
    pub next_index: u64,
}

/// A batch's records.
#[derive(Debug, Default)]
pub(crate) struct Content {
    pub buffers: Vec<Bytes>,
    pub slots: Vec<Entry>,
    /// The memory that it keeps alive.
    pub size: usize,
}

impl Content {
    /// The lane's position once `slot` is acknowledged.
    pub fn position_after(&self, slot: &Entry) -> LogPosition {
        let digits = slot.digits.within(&self.buffers[slot.buffer as usize]);
        let sequence = str::from_utf8(digits).ok().and_then(|digits| digits.parse().ok());
        let done = slot.partial.then_some(slot.sub_sequence.saturating_add(1));
        let mark = sequence.map(|sequence| Mark { sequence, done });
        LogPosition { index: slot.next_index, mark, time: slot.arrival, seeking: false }
    }

    /// The position just before the first record.
    pub fn position_before(&self, index: u64) -> Option<LogPosition> {
        let first = self.slots.first()?;
        let mut position = self.position_after(first);
        position.mark.as_mut()?.done = Some(first.sub_sequence);
        Some(LogPosition { index, seeking: true, ..position })
    }

    /// Copies the records to a buffer of their own, so that they keep no larger one alive.
    fn compact(&mut self, used: usize) {
        let mut own = Vec::with_capacity(used);
        for slot in &mut self.slots {
            let buffer = &self.buffers[std::mem::take(&mut slot.buffer) as usize];
            let spans = [Some(&mut slot.data), Some(&mut slot.digits)];
            for span in
                spans.into_iter().chain([slot.key.as_mut(), slot.hash_key.as_mut()]).flatten()
            {
                let bytes = span.within(buffer);
                span.start = own.len() as u32;
                own.extend_from_slice(bytes);
            }
        }
        self.size = own.capacity();
        self.buffers = vec![own.into()];
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Rules {
    pub aggregates: Aggregates,
    pub hash_range: HashRange,
    /// Keys say nothing of where a record belongs unless it arrived by this time.
    pub by_key_until: Option<Timestamp>,
    pub max_records: usize,
    pub max_bytes: usize,
    /// Refetched records have no index of their own, so the lane's stays where it is.
    pub refetched: bool,
}

#[derive(Debug)]
pub(crate) struct Cut {
    /// Empty if all that was ahead is to be passed over.
    pub content: Content,
    /// The position after the batch and anything passed over behind it.
    pub end: LogPosition,
    /// How many inner records were left out as not this shard's.
    pub strays: u64,
}

/// Takes the next batch out of `ahead`, whose first record is the one at `from`.
pub(crate) fn cut(ahead: &mut VecDeque<Records>, from: &LogPosition, rules: Rules) -> Cut {
    let mut cutter = Cutter { rules, content: Content::default(), used: 0, data: 0, strays: 0 };
    let mut end = from.clone();
    while let Some(records) = ahead.pop_front() {
        let taken = cutter.take_from(&records, &mut end);
        if taken < records.len() {
            ahead.push_front(records.skip(taken));
            break;
        }
    }
    let Cutter { mut content, used, strays, .. } = cutter;
    if used < content.size / 2 {
        content.compact(used);
    }
    content.size += content.slots.capacity() * size_of::<Entry>();
    Cut { content, end, strays }
}

fn is_stray(inner: &Inner<'_>, range: &HashRange) -> bool {
    inner.hash().is_some_and(|hash| !range.contains(hash))
}

/// Whether any of an aggregate's records has a key outside `range`.
pub(crate) fn has_strays(record: &storage::Record<'_>, range: &HashRange) -> bool {
    record.is_aggregate() && aggregate::expand(record.data()).any(|inner| is_stray(&inner, range))
}

struct Cutter {
    rules: Rules,
    content: Content,
    /// The bytes that the slots point to, and the data among them.
    used: usize,
    data: usize,
    strays: u64,
}

impl Cutter {
    /// Takes what fits, moves `position` past it, and says how many records are used up.
    fn take_from(&mut self, records: &Records, position: &mut LogPosition) -> usize {
        let slots_before = self.content.slots.len();
        self.content.slots.reserve(records.len().min(self.rules.max_records - slots_before));
        let step = u64::from(!self.rules.refetched);
        // Only the first record that is not passed over can be the one that `position` is inside.
        let mut mark = position.mark.clone().filter(|it| position.seeking || it.done.is_some());
        let mut not_before = position.sought_time();
        let (mut taken, mut last) = (0, None);
        for record in records.iter() {
            let order = mark.as_ref().map(|mark| (record.compare(&mark.sequence), mark.done));
            let is_early = not_before.is_some_and(|time| record.arrival() < time);
            if is_early || (position.seeking && order.is_some_and(|(order, _)| order.is_lt())) {
                (position.index, taken) = (position.index + step, taken + 1);
                continue;
            }
            let first_inner = match order {
                Some((order, done)) if order.is_eq() => done,
                _ => Some(0),
            };
            (mark, not_before) = (None, None);
            let stopped_at = first_inner.and_then(|first| {
                self.take_record(records.bytes(), &record, first, position.index, step)
            });
            if let Some(next_inner) = stopped_at {
                last = (next_inner > 0).then_some((record, Some(next_inner))).or(last);
                break;
            }
            (position.index, taken, last) =
                (position.index + step, taken + 1, Some((record, None)));
        }
        if let Some((record, done)) = last {
            position.mark = Some(Mark { sequence: record.sequence(), done });
            (position.time, position.seeking) = (record.arrival(), false);
        }
        if self.content.slots.len() > slots_before {
            self.content.buffers.push(records.bytes().clone());
            self.content.size += records.footprint();
        }
        taken
    }

    /// Takes a record from its inner record `first` on. If the batch fills up, gives the
    /// sub-sequence number that did not fit.
    #[inline]
    fn take_record(
        &mut self,
        buffer: &[u8],
        record: &storage::Record<'_>,
        first: u32,
        index: u64,
        step: u64,
    ) -> Option<u32> {
        let span = |part| ByteRange::of(part, buffer);
        let whole = Entry {
            buffer: self.content.buffers.len() as u32,
            data: span(record.data()),
            key: record.key().map(span),
            hash_key: None,
            digits: span(record.digits()),
            arrival: record.arrival(),
            sub_sequence: 0,
            partial: false,
            next_index: index + step,
        };
        if !record.is_aggregate() {
            // KCL names a plain record by sub-sequence number 0, so past 0 it is done.
            return (first == 0 && !self.push(whole)).then_some(0);
        }
        if self.rules.aggregates == Aggregates::Raw {
            return (!self.push(whole)).then_some(first);
        }
        let filters = self.rules.aggregates == Aggregates::ExpandInRange
            && Some(record.arrival()) <= self.rules.by_key_until;
        let mut inners =
            (0..).zip(aggregate::expand(record.data())).skip(first as usize).peekable();
        while let Some((sub_sequence, inner)) = inners.next() {
            if filters && is_stray(&inner, &self.rules.hash_range) {
                self.strays += 1;
                continue;
            }
            let partial = inners.peek().is_some();
            let slot = Entry {
                data: span(inner.data),
                key: Some(span(inner.key)),
                hash_key: inner.hash_key.map(span),
                sub_sequence,
                partial,
                next_index: if partial { index } else { whole.next_index },
                ..whole
            };
            if !self.push(slot) {
                return Some(sub_sequence);
            }
        }
        None
    }

    /// Says whether the record fits. The first always does.
    #[inline]
    fn push(&mut self, slot: Entry) -> bool {
        let (slots, data) = (&mut self.content.slots, self.data + slot.data.len as usize);
        if !slots.is_empty()
            && (slots.len() >= self.rules.max_records || data > self.rules.max_bytes)
        {
            return false;
        }
        let len = |span: Option<ByteRange>| span.map_or(0, |span| span.len);
        self.used +=
            (slot.data.len + slot.digits.len + len(slot.key) + len(slot.hash_key)) as usize;
        self.data = data;
        slots.push(slot);
        true
    }
}
