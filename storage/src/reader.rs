//! What a full log needs to know of those who read it. None of this is stored.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use foldhash::{HashMap, HashSet};

use crate::{CursorName, SequenceNumber, ShardId, Timestamp};

/// In a fleet, what the lease table says of each cursor.
pub type Assignments = BTreeMap<CursorName, Assignment>;

/// What one cursor may read on this worker of a fleet.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Assignment {
    /// The shards that it may read here and now.
    pub due: HashSet<ShardId>,
    /// The shards whose parents it has not finished, here or on another worker.
    pub after_parents: HashSet<ShardId>,
}

/// When a reader last asked for records. It is set without the log's lock.
#[derive(Clone, Debug, Default)]
pub(crate) struct Asked(Arc<AtomicU64>);

impl Asked {
    const STILL: u64 = u64::MAX;

    pub fn at(&self, time: Timestamp) {
        self.0.store(time.as_millis(), Relaxed);
    }

    pub fn still(&self) {
        self.0.store(Self::STILL, Relaxed);
    }

    pub fn since(&self, time: Timestamp) -> bool {
        self.0.load(Relaxed) >= time.as_millis()
    }
}

/// An open cursor, or a reader that follows the log without one.
#[derive(Debug, Default)]
pub(crate) struct Reader {
    pub cursor: Option<CursorName>,
    pub asked: Asked,
    /// A log with no cursor moves on for it.
    pub serves_clients: bool,
    /// The index below which it has handled a shard's entries, and will acknowledge them later.
    pub handled: HashMap<ShardId, u64>,
    paces: HashMap<ShardId, Pace>,
}

/// An index and the last record before it. A refetch moves only the record.
pub(crate) type Place = (u64, Option<SequenceNumber>);

/// How a reader moves through one shard. Its place is sampled only while the log is full.
#[derive(Debug, Default)]
struct Pace {
    /// Its furthest place, and when it was first seen there. A replay up to there is no progress.
    seen: Option<(Place, Timestamp)>,
    has_failed: bool,
}

impl Reader {
    pub fn new(cursor: Option<CursorName>) -> Self {
        Self { cursor, ..Self::default() }
    }

    pub fn note_failure(&mut self, shard: &ShardId) {
        self.paces.entry(shard.clone()).or_default().has_failed = true;
    }

    /// Whether it has come to `place` within `patience`. One call can take that long, but one that
    /// has failed there gets only the time for a few quick retries.
    pub fn is_advancing(
        &mut self,
        shard: &ShardId,
        place: Place,
        now: Timestamp,
        patience: Duration,
    ) -> bool {
        let pace = self.paces.entry(shard.clone()).or_default();
        match &pace.seen {
            Some((seen, since)) if *seen >= place => {
                now.since(*since) < if pace.has_failed { patience / 12 } else { patience }
            }
            seen => {
                *pace = Pace {
                    has_failed: pace.has_failed && seen.is_none(),
                    seen: Some((place, now)),
                };
                true
            }
        }
    }

    /// The shard is gone, or the reader has been moved in it.
    pub fn forget(&mut self, shard: &ShardId) {
        self.handled.remove(shard);
        self.paces.remove(shard);
    }
}
