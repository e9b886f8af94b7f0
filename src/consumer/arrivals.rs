//! When a cursor's oldest unacknowledged record arrived.
//!
//! A position's time only bounds that: the next record can be hours younger, and a shard that the
//! cursor has not touched has no position. So records are looked at, but only in the shards whose
//! bound leaves room for an older one, and what comes from disk is remembered.

use std::collections::HashMap;
use std::time::Duration;

use fanlog_storage::{Log, Next, ShardId, State, Timestamp, Visibility};
use parking_lot::Mutex;

/// A shard that could change the answer by no more than this is not looked at.
const TOLERANCE: Duration = Duration::from_secs(1);

/// Where records may be looked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reach {
    Memory,
    /// This blocks.
    Disk,
}

/// A cursor's first unacknowledged record in one shard.
#[derive(Debug)]
pub(super) struct Unread<'a> {
    pub shard: &'a ShardId,
    /// The cursor's index, and the record's, which lies past any gaps there.
    pub position: u64,
    pub index: u64,
    /// It arrived no earlier than this, if the cursor has a position.
    pub bound: Option<Timestamp>,
}

/// By shard and position.
#[derive(Debug, Default)]
pub(super) struct Arrivals(Mutex<HashMap<(ShardId, u64), Timestamp>>);

impl Arrivals {
    /// The earliest arrival among `unread`, unless that is out of reach or damaged.
    pub fn earliest(
        &self,
        log: &Log,
        state: &State,
        mut unread: Vec<Unread<'_>>,
        reach: Reach,
    ) -> Option<Timestamp> {
        unread.sort_by_key(|it| it.bound);
        let mut earliest = None::<Timestamp>;
        for record in unread {
            if record.bound.zip(earliest).is_some_and(|(bound, it)| bound + TOLERANCE >= it) {
                break;
            }
            let arrival = self.of(log, state, &record, reach)?;
            earliest = Some(earliest.map_or(arrival, |it| it.min(arrival)));
        }
        earliest
    }

    fn of(&self, log: &Log, state: &State, record: &Unread<'_>, reach: Reach) -> Option<Timestamp> {
        let (shard, index) = (record.shard, record.index);
        let key = (shard.clone(), record.position);
        if let Some(&known) = self.0.lock().get(&key) {
            return Some(known);
        }
        let next = match reach {
            Reach::Memory => log.peek(shard, index, Visibility::Received, 0),
            Reach::Disk => log.read(shard, index, Visibility::Received, 0),
        };
        match next.ok()? {
            Next::Records(batches) => {
                let batch = batches.first()?;
                let skipped = usize::try_from(index.checked_sub(batch.index)?).ok()?;
                let arrival = batch.records.iter().nth(skipped)?.arrival();
                self.0.lock().insert(key, arrival);
                Some(arrival)
            }
            Next::Missing(_) => record.bound.or_else(|| {
                let start = state.stream.start.unwrap_or(state.stream.created);
                Some(start.max(Timestamp::now() - state.retention))
            }),
            _ => None,
        }
    }

    /// Forgets the places that no cursor is at.
    pub fn prune(&self, state: &State) {
        self.0.lock().retain(|(shard, position), _| {
            state.shards.contains_key(shard)
                && state.cursors.values().any(|cursor| cursor.index(shard) == *position)
        });
    }
}
