//! When a cursor's oldest unacknowledged record arrived.
//!
//! A position's time only bounds that: the next record can be hours younger, and a shard that the
//! cursor has not touched has no position. So records are looked at, but only in the shards whose
//! bound leaves room for an older one, and what comes from disk is remembered.

use std::time::Duration;

use fanlog_storage::{Log, Next, ShardId, State, Timestamp, Visibility};
use foldhash::{HashMap, HashSet};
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
    pub fn search<'a>(&'a self, log: &'a Log, state: &'a State, reach: Reach) -> Search<'a> {
        Search { known: self, log, state, reach, places: HashSet::default() }
    }
}

/// One pass over all cursors.
pub(super) struct Search<'a> {
    known: &'a Arrivals,
    log: &'a Log,
    state: &'a State,
    reach: Reach,
    /// Where cursors are.
    places: HashSet<(&'a ShardId, u64)>,
}

impl<'a> Search<'a> {
    /// The earliest arrival among `unread` and its shard, unless that is out of reach or damaged.
    pub fn earliest(&mut self, mut unread: Vec<Unread<'a>>) -> Option<(Timestamp, &'a ShardId)> {
        self.places.extend(unread.iter().map(|it| (it.shard, it.position)));
        unread.sort_by_key(|it| it.bound);
        let mut earliest = None;
        for record in unread {
            if record.bound.zip(earliest).is_some_and(|(bound, (it, _))| bound + TOLERANCE >= it) {
                break;
            }
            let arrival = (self.arrival(&record)?, record.shard);
            earliest = Some(earliest.map_or(arrival, |it| arrival.min(it)));
        }
        earliest
    }

    fn arrival(&self, record: &Unread<'_>) -> Option<Timestamp> {
        let (shard, index) = (record.shard, record.index);
        let key = (shard.clone(), record.position);
        if let Some(&known) = self.known.0.lock().get(&key) {
            return Some(known);
        }
        let next = match self.reach {
            Reach::Memory => self.log.peek(shard, index, Visibility::Received, 0),
            Reach::Disk => self.log.read(shard, index, Visibility::Received, 0),
        };
        let arrival = match next.ok()? {
            Next::Records(batches) | Next::Newest(batches) => {
                let batch = batches.first()?;
                let skipped = usize::try_from(index.checked_sub(batch.index)?).ok()?;
                batch.records.iter().nth(skipped)?.arrival()
            }
            // A refetch moves the bound on, so this is not remembered.
            Next::Missing(_) => {
                let State { stream, retention, .. } = self.state;
                let start = stream.start.unwrap_or(stream.created);
                return record.bound.or(Some(start.max(Timestamp::now() - *retention)));
            }
            _ => return None,
        };
        self.known.0.lock().insert(key, arrival);
        Some(arrival)
    }

    /// Forgets the places that no cursor is at.
    pub fn finish(self) {
        self.known
            .0
            .lock()
            .retain(|(shard, position), _| self.places.contains(&(shard, *position)));
    }
}
