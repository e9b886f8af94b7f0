//! Look-up by sequence number and by time.

use std::ops::ControlFlow;

use super::Key;
use crate::{
    Edge, Error, HoleEnd, Log, Next, Record, Result, SequenceNumber, Shard, ShardId, Timestamp,
    Visibility,
};

const READ_LEN: usize = 1 << 20;

/// Where a number or a time falls in a shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lookup {
    /// The record with that number, or the first from that time on, has this index.
    Found(u64),
    /// The log never had it. This is the index of the first record above it, or the shard's tip.
    Absent(u64),
    /// It falls among records that the log no longer holds, from about this index on.
    Missing(u64),
}

impl Log {
    /// Looks for the record with this very number, among all that were received. This blocks.
    pub fn find(&self, shard: &ShardId, number: &SequenceNumber) -> Result<Lookup> {
        let mut above = None;
        let lookup = self.search(shard, Key::Sequence(number), |index, record, ordered_from| {
            let order = record.compare(number);
            if order.is_eq() {
                return ControlFlow::Break(Lookup::Found(index));
            }
            if order.is_gt() {
                above.get_or_insert(index);
            }
            // Past the last record that came out of order, a lower number cannot follow.
            match above {
                Some(above) if index + 1 >= ordered_from => {
                    ControlFlow::Break(Lookup::Absent(above))
                }
                _ => ControlFlow::Continue(()),
            }
        })?;
        Ok(match lookup {
            Lookup::Absent(tip) => Lookup::Absent(above.unwrap_or(tip)),
            lookup => lookup,
        })
    }

    /// Looks for the first record that arrived at `time` or later. This blocks.
    pub fn find_time(&self, shard: &ShardId, time: Timestamp) -> Result<Lookup> {
        self.search(shard, Key::Time(time), |index, record, _| match record.arrival() >= time {
            true => ControlFlow::Break(Lookup::Found(index)),
            false => ControlFlow::Continue(()),
        })
    }

    /// Shows `judge` each record, with its index and the shard's `ordered_from`, from the start of
    /// the segment in which the shard reaches `key`.
    fn search(
        &self,
        id: &ShardId,
        key: Key<'_>,
        mut judge: impl FnMut(u64, Record<'_>, u64) -> ControlFlow<Lookup>,
    ) -> Result<Lookup> {
        let (shard, active_from, synced, first_segment) = {
            let inner = self.shared.inner.lock();
            let shard = inner.head.shards.get(id).ok_or_else(|| Error::UnknownShard(id.clone()))?;
            let active_from = inner.active.spans.get(id).map(|span| span.from.clone());
            let synced = inner.synced.get(id).copied().unwrap_or(0);
            (shard.clone(), active_from, synced, inner.head.first_segment)
        };
        if !key.is_below(&shard.tip) {
            return Ok(Lookup::Absent(shard.tip.index));
        }
        let trimmed = key.is_below(&shard.trimmed);
        // A record that came out of order can lie after the place where its number belongs.
        if trimmed && (shard.ordered_from <= shard.trimmed.index || matches!(key, Key::Time(_))) {
            return Ok(Lookup::Missing(0));
        }
        let mut index = match active_from {
            _ if trimmed => shard.trimmed.index,
            Some(from) if !key.is_below(&from) => start(&shard, &from),
            _ => match self.shared.locate(id, key) {
                Ok(Some((_, span))) if !key.is_below(&span.from) => start(&shard, &span.from),
                // Retention may have taken the segment away under the look-up.
                _ if self.has_trimmed_since(first_segment) => {
                    return self.search(id, key, judge);
                }
                // No sealed segment reaches it if its records are not written yet.
                Ok(None) if shard.holes.is_empty() => synced,
                located => located.map(|_| shard.trimmed.index)?,
            },
        };

        // The last hole passed, for as long as the place may lie in it.
        let mut missing = trimmed.then_some(0);
        // Whether the search is past the place, and goes on only for a record that came late.
        let mut past = trimmed;
        while index < shard.tip.index {
            let next = match self.read(id, index, Visibility::Received, READ_LEN) {
                // Whoever reads from there meets the damage, and a place beyond it can still be found.
                Err(Error::Damaged(damage)) => {
                    missing = missing.or((!past).then_some(index));
                    let ends = damage.affected.iter().map(|it| it.indexes.end);
                    index = ends.fold(index + 1, u64::max);
                    continue;
                }
                next => next?,
            };
            match next {
                Next::Records(batches) => {
                    let records = batches.iter().flat_map(|it| (it.index..).zip(it.records.iter()));
                    for (at, record) in records.skip_while(|(at, _)| *at < index) {
                        match (judge(at, record, shard.ordered_from), missing) {
                            (ControlFlow::Break(Lookup::Absent(_)), Some(hole)) => {
                                return Ok(Lookup::Missing(hole));
                            }
                            (ControlFlow::Break(_), Some(hole)) if matches!(key, Key::Time(_)) => {
                                return Ok(Lookup::Missing(hole));
                            }
                            (ControlFlow::Break(lookup), _) => return Ok(lookup),
                            (ControlFlow::Continue(()), _) => {
                                past |=
                                    matches!(key, Key::Sequence(it) if record.compare(it).is_gt());
                                missing = missing.filter(|_| past);
                            }
                        }
                    }
                    index = batches.last().map_or(index + 1, |last| last.end());
                }
                Next::Missing(hole) => {
                    missing = missing.or((!past).then_some(index));
                    index = hole.indexes.end;
                }
                _ => index += 1,
            }
        }
        Ok(missing.map_or(Lookup::Absent(shard.tip.index), Lookup::Missing))
    }
}

/// Where to search for a place past `edge`. An edge that a repair made can count lost records
/// without knowing their numbers and times, so the place may be in a hole just before it.
fn start(shard: &Shard, edge: &Edge) -> u64 {
    let unknown = shard.holes.iter().find(|hole| match &hole.end {
        HoleEnd::Before(next) => edge.highest.as_ref() < Some(next),
        HoleEnd::After { .. } => false,
    });
    unknown.map_or(edge.index, |hole| hole.indexes.start.min(edge.index))
}
