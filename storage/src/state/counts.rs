//! Counting the records in ranges of a shard's entries.

use std::collections::HashMap;
use std::ops::Range;

use super::State;
use crate::ShardId;

/// A [`State`] with its gaps sorted by shard, so that no count looks through all of them.
#[derive(Debug)]
pub struct Counts<'a> {
    state: &'a State,
    gaps: HashMap<&'a ShardId, Vec<u64>>,
}

impl State {
    /// Prepares to count records.
    pub fn counts(&self) -> Counts<'_> {
        let mut gaps = HashMap::<_, Vec<_>>::new();
        for gap in self.gaps.values() {
            gaps.entry(&gap.shard).or_default().extend(gap.index);
        }
        gaps.values_mut().for_each(|indexes| indexes.sort_unstable());
        Counts { state: self, gaps }
    }
}

impl Counts<'_> {
    /// The indexes that gaps take up in a shard, in order.
    pub fn gaps_in(&self, id: &ShardId) -> &[u64] {
        self.gaps.get(id).map_or(&[], Vec::as_slice)
    }

    /// How many of a shard's entries in `indexes` are not gaps. A skip counts as one.
    pub fn records_in(&self, id: &ShardId, indexes: Range<u64>) -> u64 {
        let gaps = self.gaps_in(id);
        let below = |end: u64| end.saturating_sub(gaps.partition_point(|&it| it < end) as u64);
        below(indexes.end).saturating_sub(below(indexes.start))
    }

    /// How many of those the log does not hold.
    pub fn missing_in(&self, id: &ShardId, indexes: Range<u64>) -> u64 {
        let Some(shard) = self.state.shards.get(id) else { return 0 };
        let start = shard.trimmed.index;
        let holes = shard.holes.iter().map(|it| it.indexes.start.max(start)..it.indexes.end);
        let within = |it: Range<u64>| it.start.max(indexes.start)..it.end.min(indexes.end);
        holes.chain(std::iter::once(0..start)).map(|it| self.records_in(id, within(it))).sum()
    }
}
