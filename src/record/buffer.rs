//! Records that have been read and not yet delivered, and cutting them into slices. Aggregates are
//! expanded here.

use std::collections::VecDeque;

use fanlog_storage as storage;
use fanlog_storage::{HashRange, LogPosition, Mark, Records, Timestamp};

use super::aggregates::Aggregates;
use super::entry::{ByteRange, Entry};
use super::slice::{Limit, Slice};
use crate::kinesis::aggregate::{self, Inner, Keys, Rest};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Cut {
    pub limit: Limit,
    pub aggregates: Aggregates,
    pub hash_range: HashRange,
    /// Inner records whose keys are outside the range are left out, if they arrived by this time.
    pub in_range_until: Option<Timestamp>,
    pub is_in_log: bool,
    /// Records will be split into log events.
    pub splits: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Buffer {
    records: VecDeque<Records>,
    footprint: usize,
    /// The first record's keys and what is left of it, if the last slice ended in that aggregate.
    keys: Keys,
    rest: Option<Rest>,
}

fn is_stray(inner: &Inner<'_>, range: &HashRange) -> bool {
    inner.hash().is_some_and(|hash| !range.contains(hash))
}

impl Buffer {
    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    /// The memory that it keeps alive.
    pub fn size(&self) -> usize {
        self.footprint + self.rest.map_or(0, |_| self.keys.size())
    }

    pub fn push(&mut self, records: Records) {
        if !records.is_empty() {
            self.footprint += records.footprint();
            self.records.push_back(records);
        }
    }

    /// The last arrival, of those that `counts`, of an aggregate with a key outside `range`.
    pub fn last_stray(
        &self,
        range: &HashRange,
        counts: impl Fn(Timestamp) -> bool,
    ) -> Option<Timestamp> {
        let records = self.records.iter().flat_map(Records::iter);
        let aggregates = records.filter(|it| it.is_aggregate() && counts(it.arrival()));
        let strays =
            aggregates.filter(|it| aggregate::expand(it.data()).any(|it| is_stray(&it, range)));
        strays.map(|it| it.arrival()).max()
    }

    /// Moves records into `slice`, and `position`, which is that of the first, past them. The
    /// slice stays empty if all are passed over. Gives how many were left out for their keys.
    pub fn cut(&mut self, cut: Cut, position: &mut LogPosition, slice: &mut Slice) -> u64 {
        let Self { keys, rest, .. } = self;
        let mut cutter = Cutter { cut, slice, keys, rest, bytes: 0, digits: 0, strays: 0 };
        while let Some(records) = self.records.pop_front() {
            let taken = cutter.take_from(&records, position);
            if taken < records.len() {
                self.records.push_front(records.skip(taken));
                break;
            }
            self.footprint -= records.footprint();
        }
        let (len, strays) = (cutter.bytes + cutter.digits, cutter.strays);
        slice.compact(len);
        if self.records.is_empty() {
            self.keys = Keys::default();
        }
        strays
    }
}

struct Cutter<'a> {
    cut: Cut,
    slice: &'a mut Slice,
    keys: &'a mut Keys,
    rest: &'a mut Option<Rest>,
    /// What the slice's data and keys take, and its sequence numbers.
    bytes: usize,
    digits: usize,
    strays: u64,
}

impl Cutter<'_> {
    /// Takes what fits, moves `position` past it, and says how many records are used up.
    fn take_from(&mut self, records: &Records, position: &mut LogPosition) -> usize {
        let len_before = self.slice.len();
        self.slice.entries.reserve(records.len().min(self.cut.limit.records - len_before));
        let step = u64::from(self.cut.is_in_log);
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
                self.take_record(records.bytes(), &record, first, position.index)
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
        if self.slice.len() > len_before {
            self.slice.buffers.push(records.bytes().clone());
            self.slice.footprint += records.footprint();
        }
        taken
    }

    /// Takes a record from its inner record `first` on. If the slice fills up, gives the
    /// sub-sequence number that did not fit.
    #[inline]
    fn take_record(
        &mut self,
        buffer: &[u8],
        record: &storage::Record<'_>,
        first: u32,
        index: u64,
    ) -> Option<u32> {
        let range = |part| ByteRange::of(part, buffer);
        let whole = Entry {
            buffer: self.slice.buffers.len() as u32,
            data: range(record.data()),
            key: record.key().map(range),
            hash_key: None,
            digits: range(record.digits()),
            arrival: record.arrival(),
            sub_sequence: 0,
            partial: false,
            is_log_event: false,
            is_in_log: self.cut.is_in_log,
            index,
        };
        if !record.is_aggregate() {
            // KCL names a plain record by sub-sequence number 0, so at 1 it is done. Log events are
            // numbered from 1, so further on it is half done, and whoever does not split it repeats it.
            let is_done = first == 1 && !self.cut.splits;
            return (!is_done && !self.push(whole)).then_some(first);
        }
        if self.cut.aggregates == Aggregates::Raw {
            return (!self.push(whole)).then_some(first);
        }
        let mut rest = self.rest.take().unwrap_or_else(|| {
            let mut rest = self.keys.read(record.data());
            (0..first).map_while(|_| rest.next(self.keys, record.data())).for_each(drop);
            rest
        });
        let filters = Some(record.arrival()) <= self.cut.in_range_until;
        for sub_sequence in first..u32::MAX {
            let before = rest;
            let inner = rest.next(self.keys, record.data())?;
            let entry = Entry {
                data: range(inner.data),
                key: Some(range(inner.key)),
                hash_key: inner.hash_key.map(range),
                sub_sequence,
                partial: rest.records > 0,
                ..whole
            };
            if filters && is_stray(&inner, &self.cut.hash_range) {
                self.strays += 1;
            } else if !self.push(entry) {
                *self.rest = Some(before);
                return Some(sub_sequence);
            }
        }
        None
    }

    /// Says whether the record fits. The first always does.
    #[inline]
    fn push(&mut self, entry: Entry) -> bool {
        let (entries, bytes) = (&mut self.slice.entries, self.bytes + entry.size());
        let Limit { records, bytes: max_bytes } = self.cut.limit;
        if !entries.is_empty() && (entries.len() >= records || bytes > max_bytes) {
            return false;
        }
        (self.bytes, self.digits) = (bytes, self.digits + entry.digits.len as usize);
        entries.push(entry);
        true
    }
}
