//! One shard's records: appending, finding a start, reading and trimming.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use super::outline::{Closure, Outline};
use super::quota::PollQuota;
use super::record::{Draft, Record, Stored};
use super::sequence::Numbering;
use crate::sim::clock::{self, Millis};
use crate::sim::error::{Result, SimError};
use crate::sim::options::{Continuation, Options, TrimmedStart};
use crate::sim::push::Subscribers;

/// What the shards of one stream have in common.
#[derive(Clone)]
pub(super) struct Common {
    pub options: Arc<Options>,
    pub numbering: Arc<Numbering>,
    pub memory: Arc<AtomicU64>,
}

pub(in crate::sim) struct Shard {
    pub outline: Outline,
    /// Wakes this shard's subscriptions when it gains a record or closes.
    pub changed: Notify,
    pub subscribers: Subscribers,
    pub quota: Mutex<PollQuota>,
    common: Common,
    log: Mutex<Log>,
}

#[derive(Default)]
struct Log {
    records: VecDeque<Record>,
    /// How many records have left the front.
    trimmed: u64,
    highest_trimmed: Option<u64>,
    highest: u64,
    closure: Option<Closure>,
    children: Vec<Outline>,
}

pub(in crate::sim) enum Start<'a> {
    TrimHorizon,
    Latest,
    At(&'a str),
    After(&'a str),
    Timestamp(Millis),
}

/// A reader's place in a shard.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(in crate::sim) struct Position {
    /// Counts trimmed records too.
    next: u64,
    /// Set until a record this late has been found.
    not_before: Option<Millis>,
}

pub(in crate::sim) struct Batch {
    pub records: Vec<Bytes>,
    /// Data plus partition keys.
    pub size: usize,
    pub millis_behind: u64,
    /// The shard's children, once nothing is left to read.
    pub end: Option<Vec<Outline>>,
    pub continuation: u64,
}

impl Batch {
    pub fn json_len(&self) -> usize {
        self.records.iter().map(|record| record.len() + 1).sum()
    }

    /// Writes the members that events and `GetRecords` replies have in common.
    pub fn write_members(&self, hide_children: bool, out: &mut Vec<u8>) {
        out.extend_from_slice(br#""Records":["#);
        for (index, record) in self.records.iter().enumerate() {
            if index > 0 {
                out.push(b',');
            }
            out.extend_from_slice(record);
        }
        out.extend_from_slice(br#"],"MillisBehindLatest":"#);
        out.extend_from_slice(self.millis_behind.to_string().as_bytes());
        if let Some(children) = &self.end {
            let shown = children.iter().filter(|_| !hide_children);
            let children: serde_json::Value = shown.map(Outline::to_child_json).collect();
            out.extend_from_slice(format!(r#","ChildShards":{children}"#).as_bytes());
        }
    }
}

impl Shard {
    pub(super) fn new(outline: Outline, common: Common) -> Self {
        Self {
            outline,
            changed: Notify::new(),
            subscribers: Subscribers::default(),
            quota: Mutex::default(),
            common,
            log: Mutex::default(),
        }
    }

    pub fn sequence_number(&self, serial: u64) -> String {
        self.common.numbering.format(self.outline.index, serial)
    }

    pub fn serial(&self, sequence_number: &str) -> Result<u64> {
        self.common.numbering.parse(self.outline.index, sequence_number)
    }

    pub(super) fn append(&self, draft: Draft) -> Result<Stored> {
        let shard_id = self.outline.id();
        let mut log = self.log.lock();
        if log.closure.is_some() {
            return Err(SimError::invalid(format!("Shard {shard_id} is closed.")));
        }
        let serial = draft.serial.unwrap_or_else(|| self.common.numbering.next());
        let arrival = draft.arrival.unwrap_or_else(clock::now);
        let sequence_number = self.sequence_number(serial);
        let size = draft.size;
        let json = draft.finish(&sequence_number, arrival, self.common.options.exponent_timestamps);
        log.highest = log.highest.max(serial);
        let record = Record { json, size, serial, highest: log.highest, arrival };
        self.common.memory.fetch_add(record.memory(), Ordering::Relaxed);
        log.records.push_back(record);
        drop(log);
        self.changed.notify_waiters();
        Ok(Stored { shard_id, sequence_number, arrival })
    }

    pub fn seek(&self, start: &Start<'_>) -> Result<Position> {
        let log = self.log.lock();
        let (skipped, not_before) = match *start {
            Start::TrimHorizon => (0, None),
            Start::Latest => (log.records.len(), None),
            Start::Timestamp(time) => {
                let now = clock::now();
                if time > now {
                    return Err(SimError::invalid(format!(
                        "The timestampInMillis parameter cannot be greater than the \
                         currentTimestampInMillis. timestampInMillis: {time}, \
                         currentTimestampInMillis: {now}"
                    )));
                }
                (0, Some(time))
            }
            Start::At(number) | Start::After(number) => {
                let serial = self.serial(number)?;
                if log.highest_trimmed >= Some(serial)
                    && self.common.options.trimmed_start != TrimmedStart::TrimHorizon
                {
                    return Err(SimError::invalid(format!(
                        "StartingSequenceNumber {number} has been trimmed from shard {}.",
                        self.outline.id()
                    )));
                }
                let least = serial + u64::from(matches!(start, Start::After(_)));
                let lower = log.records.partition_point(|record| record.highest < least);
                // `highest` may stem from a trimmed record, so the search only gives a bound.
                let rest = log.records.range(lower..).take_while(|record| record.serial < least);
                (lower + rest.count(), None)
            }
        };
        Ok(Position { next: log.trimmed + skipped as u64, not_before })
    }

    /// Takes records up to both limits, except that the first may be of any size. A position that
    /// trimming has overtaken moves on to the oldest record.
    pub fn read(&self, position: &mut Position, max_records: usize, max_size: usize) -> Batch {
        let options = &self.common.options;
        let log = self.log.lock();
        let stored = log.records.len();
        let mut next = position.next.saturating_sub(log.trimmed).min(stored as u64) as usize;
        if let Some(time) = position.not_before {
            next += log.records.range(next..).take_while(|record| record.arrival < time).count();
            position.not_before = (next == stored).then_some(time);
        }

        let mut records = Vec::with_capacity((stored - next).min(max_records));
        let (mut size, mut continuation) = (0, None);
        for record in log.records.range(next..).take(max_records) {
            if size + record.size > max_size && !records.is_empty() {
                break;
            }
            size += record.size;
            records.push(record.json.clone());
            continuation = Some(match options.continuation {
                Continuation::AtLastRecord => record.serial,
                Continuation::PastLastRecord => record.highest + 1,
            });
        }
        next += records.len();
        position.next = log.trimmed + next as u64;

        let unread = log.records.get(next);
        let ended = unread.is_none()
            && log.closure.is_some()
            && (records.is_empty() || options.end_with_records);
        Batch {
            records,
            size,
            millis_behind: unread.map_or(0, |one| clock::now().saturating_sub(one.arrival).max(1)),
            end: ended.then(|| log.children.clone()),
            // Drawn under the lock, so that every later record has a higher number.
            continuation: continuation.unwrap_or_else(|| self.common.numbering.next()),
        }
    }

    pub(super) fn close(&self, children: Vec<Outline>) {
        let mut log = self.log.lock();
        log.closure = Some(Closure { serial: self.common.numbering.next(), at: clock::now() });
        log.children = children;
        drop(log);
        self.changed.notify_waiters();
    }

    pub(super) fn closure(&self) -> Option<Closure> {
        self.log.lock().closure
    }

    /// Orders shards by the age of their first record.
    pub(super) fn oldest(&self) -> Option<(Millis, u64)> {
        self.log.lock().records.front().map(|record| (record.arrival, record.serial))
    }

    /// Removes records from the front for as long as `goes` agrees.
    pub(super) fn trim(&self, mut goes: impl FnMut(&Record) -> bool) {
        let mut log = self.log.lock();
        while let Some(record) = log.records.pop_front_if(|record| goes(record)) {
            log.trimmed += 1;
            log.highest_trimmed = Some(record.highest);
            self.common.memory.fetch_sub(record.memory(), Ordering::Relaxed);
        }
    }

    pub(super) fn age(&self, by: Millis) {
        let mut log = self.log.lock();
        for record in &mut log.records {
            let before = record.memory();
            record.age(by, self.common.options.exponent_timestamps);
            self.common.memory.fetch_sub(before.saturating_sub(record.memory()), Ordering::Relaxed);
        }
        if let Some(closure) = &mut log.closure {
            closure.at = closure.at.saturating_sub(by);
        }
    }
}
