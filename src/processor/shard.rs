//! One shard of a processor: its records queued by lane, and the ledger of which are finished.
//!
//! A record stays at the front of its lane's queue until it is finished, so a retry needs no
//! record put back.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, RandomState};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::builder::Rules;
use super::call::Item;
use super::plan::Plan;
use crate::cursor::{Lease, Reins};

/// What a queued record costs beyond its lease.
const QUEUED_SIZE: usize = size_of::<Queued>() + 32;

pub(super) enum Work {
    Records(Vec<Item>),
    /// The shard has ended, and all its records are finished.
    End,
    /// There have been no records for a while.
    Idle,
    /// Another lane sees to the end.
    Nothing,
}

struct Queued {
    item: Item,
    lease: u64,
    key: Option<u64>,
    since: Instant,
}

impl Queued {
    fn place(&self) -> (u64, usize) {
        (self.lease, self.item.slot)
    }
}

struct Entry {
    lease: Lease,
    finished: Vec<bool>,
    /// How many from the start are finished.
    prefix: usize,
}

#[derive(Default)]
struct State {
    queues: Vec<VecDeque<Queued>>,
    /// The lane of each key that has records queued, and how many.
    keys: HashMap<u64, (usize, usize)>,
    ledger: VecDeque<Entry>,
    size: usize,
    /// How many shards share the cursor's memory.
    shards: usize,
    /// Whether the cursor waits to be asked for more.
    is_held: bool,
    end: Option<Lease>,
    is_finished: bool,
    void_up_to: u64,
    /// The lease and the slot of the furthest record that has been in a call.
    furthest: Option<(u64, usize)>,
}

pub(super) struct Shard {
    pub reins: Reins,
    /// The processor is stopping, or the shard is going to another worker.
    pub stopping: CancellationToken,
    rules: Rules,
    hasher: RandomState,
    state: Mutex<State>,
    changed: Vec<Notify>,
}

impl Shard {
    pub fn new(reins: Reins, rules: Rules, stopping: CancellationToken) -> Self {
        let lanes = 0..rules.parallelism;
        let queues = lanes.clone().map(|_| VecDeque::new()).collect();
        let state = Mutex::new(State { queues, ..State::default() });
        Self {
            reins,
            stopping,
            rules,
            hasher: RandomState::new(),
            state,
            changed: lanes.map(|_| Notify::new()).collect(),
        }
    }

    /// Queues a lease's records. The processor has `shards` that share its memory.
    pub fn push(&self, lease: Lease, shards: usize) {
        let state = &mut *self.state.lock();
        if lease.serial <= state.void_up_to {
            return;
        }
        state.shards = shards;
        if lease.len() == 0 {
            state.end = Some(lease);
        } else {
            let since = Instant::now();
            for (slot, record) in lease.chunk.records().enumerate() {
                let key = (self.rules.parallelism > 1).then(|| record.partition_key());
                let key = key.flatten().map(|key| self.hasher.hash_one(key));
                let (lane, item) = (state.lane_for(key), Item { chunk: lease.chunk.clone(), slot });
                state.queues[lane].push_back(Queued { item, lease: lease.serial, key, since });
            }
            state.size += lease.size() + lease.len() * QUEUED_SIZE;
            state.ledger.push_back(Entry { finished: vec![false; lease.len()], prefix: 0, lease });
            state.is_held = true;
            self.read_ahead(state);
        }
        self.wake_all();
    }

    fn wake_all(&self) {
        self.changed.iter().for_each(Notify::notify_one);
    }

    /// Asks for more if a lane will soon be without a full call, and there is room.
    fn read_ahead(&self, state: &mut State) {
        let is_short = |queue: &VecDeque<_>| queue.len() < 2 * self.rules.max_batch_records;
        if state.is_held && state.queues.iter().any(is_short) && !self.is_full(state) {
            state.is_held = false;
            self.reins.more();
        }
    }

    /// Reading ahead takes only half of the memory, so that stuck shards leave each of the others
    /// room for a lease.
    fn is_full(&self, state: &State) -> bool {
        state.size > 0 && {
            let (used, limit) = self.reins.memory();
            used >= limit / 2 || state.size >= limit / 2 / state.shards.max(1)
        }
    }

    /// Waits for a lane's next call. It is cancel-safe.
    pub async fn next(&self, lane: usize, plan: &Plan) -> Work {
        loop {
            match self.try_next(lane, plan) {
                Ok(work) => return work,
                Err(None) => self.changed[lane].notified().await,
                Err(Some(due)) => tokio::select! {
                    () = self.changed[lane].notified() => {}
                    () = sleep_until(due) => {}
                },
            }
        }
    }

    /// If there is no work yet, gives the time at which there will be.
    fn try_next(&self, lane: usize, plan: &Plan) -> Result<Work, Option<Instant>> {
        let (state, is_stopping) = (self.state.lock(), self.stopping.is_cancelled());
        let queue = &state.queues[lane];
        let Some(first) = queue.front() else {
            return match lane {
                0 if state.end.is_some() && state.ledger.is_empty() => Ok(Work::End),
                1.. if state.end.is_some() || state.is_finished => Ok(Work::Nothing),
                _ => Err(None),
            };
        };
        let planned = plan.len_at(&first.item);
        let (most, mut bytes) = (planned.unwrap_or(self.rules.max_batch_records), 0);
        let fits = |(i, queued): &(usize, &Queued)| {
            bytes += queued.item.record().data().len();
            *i == 0 || (bytes <= self.rules.max_batch_bytes && plan.len_at(&queued.item).is_none())
        };
        let is_due = |it: &&Queued| !is_stopping || Some(it.place()) <= state.furthest;
        let len = queue.iter().take(most).take_while(is_due).enumerate().take_while(fits).count();
        if len == 0 {
            return Err(None);
        }
        let is_full = len == most || len < queue.len() || planned.is_some() || is_stopping;
        let due = first.since + self.rules.batch_window;
        if !is_full && state.end.is_none() && Instant::now() < due && !self.is_full(&state) {
            return Err(Some(due));
        }
        Ok(Work::Records(queue.iter().take(len).map(|queued| queued.item.clone()).collect()))
    }

    /// Notes a call with a lane's first `count` records, unless it is too late for them.
    pub fn begin(&self, lane: usize, count: usize) -> bool {
        let mut state = self.state.lock();
        let last = count.checked_sub(1).and_then(|last| state.queues[lane].get(last));
        let furthest = state.furthest.max(last.map(Queued::place));
        let may_begin = furthest == state.furthest || !self.stopping.is_cancelled();
        state.furthest = if may_begin { furthest } else { state.furthest };
        may_begin
    }

    /// A lane's next call once the shard is stopping: records that other lanes have overtaken.
    /// Without them the cursor could not pass what those lanes have finished, and it would repeat.
    pub fn overtaken(&self, lane: usize, plan: &Plan) -> Option<Vec<Item>> {
        match self.try_next(lane, plan) {
            Ok(Work::Records(items)) => Some(items),
            _ => None,
        }
    }

    /// Finishes a lane's first `count` records. With `ack`, acknowledges what is then finished
    /// without holes; without, only tells the log that it has been handled.
    pub fn finish(&self, lane: usize, count: usize, ack: bool) {
        let state = &mut *self.state.lock();
        let State { queues, keys, ledger, .. } = state;
        let count = count.min(queues[lane].len());
        for Queued { item, lease, key, .. } in queues[lane].drain(..count) {
            let entry = ledger.partition_point(|entry| entry.lease.serial < lease);
            ledger[entry].finished[item.slot] = true;
            if let Some(key) = key
                && let Some((_, queued)) = keys.get_mut(&key)
            {
                *queued -= 1;
                if *queued == 0 {
                    keys.remove(&key);
                }
            }
        }
        // They are dropped last: an offline cursor with no lease out and none asked for has ended.
        let mut spent = Vec::new();
        while let Some(Entry { lease, finished, prefix }) = state.ledger.front_mut() {
            let more = finished[*prefix..].iter().take_while(|&&finished| finished).count();
            *prefix += more;
            match more {
                0 => {}
                _ if ack => lease.ack(*prefix),
                _ => self.reins.note_handled(lease.chunk.record(*prefix - 1).log_position().index),
            }
            if *prefix < lease.len() {
                break;
            }
            state.size -= lease.size() + lease.len() * QUEUED_SIZE;
            spent.extend(state.ledger.pop_front());
        }
        self.read_ahead(state);
        if state.end.is_some() && state.ledger.is_empty() {
            self.wake_all();
        }
    }

    /// Drops all that is queued, and goes back to the acknowledged position.
    pub fn rewind(&self) {
        let mut state = self.state.lock();
        let queues = state.queues.iter().map(|_| VecDeque::new()).collect();
        *state = State { queues, void_up_to: self.reins.rewind(), ..State::default() };
    }

    /// Acknowledges the shard's end, which lets its children start.
    pub fn finish_shard(&self) {
        let mut state = self.state.lock();
        if let Some(end) = state.end.take() {
            state.is_finished = true;
            end.ack(0);
            self.reins.more();
        }
    }

    /// Whether it will take no more leases.
    pub fn is_over(&self) -> bool {
        self.reins.tenure.is_ending() || self.state.lock().is_finished
    }
}

impl State {
    /// A key keeps its lane while it has records queued, and otherwise takes the shortest. That
    /// evens lanes out better than a hash does, and leads new keys past a lane that is stuck.
    fn lane_for(&mut self, key: Option<u64>) -> usize {
        let lanes = self.queues.iter().enumerate();
        let shortest = || lanes.min_by_key(|(_, queue)| queue.len()).map_or(0, |(lane, _)| lane);
        let Some(key) = key else { return shortest() };
        let (lane, queued) = self.keys.entry(key).or_insert_with(|| (shortest(), 0));
        *queued += 1;
        *lane
    }
}
