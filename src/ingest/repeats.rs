//! Dropping the records that the log already has.
//!
//! A record is a repeat only if the log has that very number, or the number precedes what the log
//! retains. Being lower than an earlier one is not enough: 10003 after 10004 is kept.

use std::collections::BTreeSet;

use fanlog_storage::{
    Edge, Log, Lookup, Next, Record, Records, SequenceNumber, ShardId, Visibility,
};

use crate::Result;

const READ_LEN: usize = 256 << 10;

/// Whether each record is above all before it, as all are but those that follow a subscription.
pub(super) fn are_all_new(records: &Records, highest: Option<&SequenceNumber>) -> bool {
    let mut rest = records.iter();
    let Some(mut last) = rest.next() else { return true };
    highest.is_none_or(|highest| last.compare(highest).is_gt())
        && rest.all(|record| record.follows(&std::mem::replace(&mut last, record)))
}

#[derive(Debug)]
pub(super) struct Sifted {
    pub kept: Records,
    pub starts_with_repeat: bool,
    pub out_of_order: u64,
    /// The index at which the log should have the stream's next record, if that is a repeat.
    pub expected: u64,
}

/// Sorts `records` into new ones and repeats. A stream that replays mostly does so in the log's
/// order from index `expected`, which saves looking up each number. This blocks.
pub(super) fn sift(
    log: &Log,
    shard: &ShardId,
    tip: &Edge,
    records: &Records,
    expected: u64,
) -> Result<Sifted> {
    let mut follower = Follower { log, shard, tip, index: expected, ahead: Vec::new() };
    let (mut kept, mut numbers) = (Vec::new(), BTreeSet::new());
    let (mut starts_with_repeat, mut out_of_order) = (false, 0);
    for (i, record) in records.iter().enumerate() {
        let number = record.sequence();
        let is_low = tip.highest.as_ref().is_some_and(|highest| number <= *highest);
        if numbers.contains(&number) || (is_low && follower.has(&record, &number)?) {
            starts_with_repeat |= i == 0;
            continue;
        }
        out_of_order += u64::from(is_low || numbers.last().is_some_and(|last| number < *last));
        numbers.insert(number);
        kept.push(record);
    }
    let kept = kept.into_iter().collect();
    Ok(Sifted { kept, starts_with_repeat, out_of_order, expected: follower.index })
}

struct Follower<'a> {
    log: &'a Log,
    shard: &'a ShardId,
    tip: &'a Edge,
    index: u64,
    /// The numbers from `index` on, last first.
    ahead: Vec<SequenceNumber>,
}

impl Follower<'_> {
    fn has(&mut self, record: &Record<'_>, number: &SequenceNumber) -> Result<bool> {
        if self.tip.last.as_ref() == Some(number) {
            return Ok(true);
        }
        if self.ahead.is_empty()
            && let Next::Records(batches) =
                self.log.read(self.shard, self.index, Visibility::Received, READ_LEN)?
        {
            let records = batches.iter().flat_map(|it| (it.index..).zip(it.records.iter()));
            let records = records.filter(|(index, _)| *index >= self.index);
            self.ahead = records.map(|(_, record)| record.sequence()).collect();
            self.ahead.reverse();
        }
        if self.ahead.pop_if(|next| record.compare(next).is_eq()).is_some() {
            self.index += 1;
            return Ok(true);
        }
        Ok(match self.log.find(self.shard, number)? {
            Lookup::Found(index) => {
                (self.index, self.ahead) = (index + 1, Vec::new());
                true
            }
            Lookup::Missing(_) => true,
            Lookup::Absent(_) => false,
        })
    }
}
