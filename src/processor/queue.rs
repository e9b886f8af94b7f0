//! One shard's records in a processor: dealt to lanes, and acknowledged as they are finished.
//!
//! A record stays at the front of its lane until it is finished, so a retry needs none put back.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::call::Item;
use super::options::ProcessorOptions;
use crate::cursor::failures::{Action, Failures};
use crate::cursor::{Batch, Claim};
use crate::record::{Record, RecordId};

/// What a queued record costs beyond its batch.
const QUEUED_SIZE: usize = size_of::<Queued>() + 32;

pub(super) enum Work {
    Records(Arc<[Item]>, Action),
    /// The shard has ended, and all its records are finished.
    End,
    /// Another lane sees to the end.
    Nothing,
}

struct Queued {
    item: Item,
    batch: u64,
    /// The hash of its key, if there are several lanes.
    key: Option<u64>,
    since: Instant,
}

impl Queued {
    fn order(&self) -> (u64, usize) {
        (self.batch, self.item.index)
    }
}

struct InFlight {
    batch: Batch,
    finished: Vec<bool>,
    /// How many from the start are finished.
    prefix: usize,
}

/// A key that has unfinished records.
struct Key {
    lane: usize,
    queued: usize,
    /// Those that were given back, and have yet to be read again.
    to_come: usize,
}

#[derive(Default)]
struct LaneQueue {
    records: VecDeque<Queued>,
    /// It waits to retry, and has no use for its records until it next asks for work.
    is_waiting: bool,
}

#[derive(Default)]
struct State {
    lanes: Vec<LaneQueue>,
    keys: HashMap<u64, Key>,
    batches: VecDeque<InFlight>,
    has_ended: bool,
    is_finished: bool,
    /// No batch has come since [`ShardQueue::stop_if_quiet`] last looked.
    is_quiet: bool,
    /// Records that were given back have yet to come again.
    is_rewound: bool,
    /// The furthest record that has been in a call.
    furthest: Option<(u64, usize)>,
    /// After a rewind: the last batch that no longer counts, whether the cursor is still paused,
    /// and the records that will come again though they are finished.
    stale_through: u64,
    is_paused: bool,
    finished: BTreeSet<RecordId>,
}

pub(super) struct ShardQueue {
    pub claim: Claim,
    /// The processor is stopping, or the shard is going to another worker.
    pub stopping: CancellationToken,
    options: ProcessorOptions,
    hasher: RandomState,
    state: Mutex<State>,
    changed: Vec<Notify>,
}

impl ShardQueue {
    pub fn new(claim: Claim, options: ProcessorOptions, stopping: CancellationToken) -> Self {
        let (lanes, changed) =
            (0..options.parallelism).map(|_| Default::default()).unzip::<LaneQueue, Notify, _, _>();
        let state = Mutex::new(State { lanes, ..State::default() });
        Self { claim, stopping, options, hasher: RandomState::new(), state, changed }
    }

    /// Deals a batch's records to the lanes.
    pub fn push(&self, mut batch: Batch) {
        let state = &mut *self.state.lock();
        if batch.number <= state.stale_through {
            return;
        }
        let (since, mut finished) = (Instant::now(), vec![false; batch.len()]);
        for item in Item::all_of(batch.slice.clone()) {
            if !state.finished.is_empty() && state.finished.remove(&item.record().id()) {
                finished[item.index] = true;
                continue;
            }
            let key = (state.lanes.len() > 1).then(|| self.hash(&item.record()));
            let lane = key.map_or(0, |key| state.lane_for(key));
            state.lanes[lane].records.push_back(Queued { item, batch: batch.number, key, since });
        }
        batch.charge(batch.len() * QUEUED_SIZE);
        (state.is_quiet, state.is_rewound) = (false, false);
        state.batches.push_back(InFlight { batch, finished, prefix: 0 });
        state.settle(true);
        self.wake_all();
    }

    /// A record with no key has one of its own.
    fn hash(&self, record: &Record<'_>) -> u64 {
        let own = || (record.sequence_number(), Some(record.sub_sequence_number()));
        self.hasher.hash_one(record.partition_key().map_or_else(own, |key| (key, None)))
    }

    pub fn push_end(&self, number: u64) {
        let state = &mut *self.state.lock();
        state.has_ended |= number > state.stale_through;
        self.wake_all();
    }

    fn wake_all(&self) {
        self.changed.iter().for_each(Notify::notify_one);
    }

    /// Waits for a lane's next call, of at most `max_records`. It is cancel-safe.
    pub async fn next(&self, lane: usize, failures: &Failures, max_records: usize) -> Work {
        loop {
            match self.try_next(lane, failures, max_records) {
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
    ///
    /// Once the shard is stopping, it gives only records that other lanes have overtaken. Without
    /// those the cursor could not pass what the other lanes have finished, which would repeat.
    pub fn try_next(
        &self,
        lane: usize,
        failures: &Failures,
        max_records: usize,
    ) -> Result<Work, Option<Instant>> {
        let (state, is_stopping) = (&mut *self.state.lock(), self.stopping.is_cancelled());
        if std::mem::take(&mut state.lanes[lane].is_waiting) && std::mem::take(&mut state.is_paused)
        {
            self.claim.resume();
        }
        let queue = &state.lanes[lane].records;
        let Some(first) = queue.front() else {
            return match lane {
                0 if state.has_ended && state.batches.is_empty() => Ok(Work::End),
                1.. if state.has_ended && state.batches.is_empty() => Ok(Work::Nothing),
                _ => Err(None),
            };
        };
        let most = self.options.max_batch_records.min(max_records);
        let next = failures.next(queue.iter().take(most).map(|queued| queued.item.record().id()));
        let most = most.min(next.max_records);
        let mut bytes = 0;
        let fits = |(index, queued): &(usize, &Queued)| {
            bytes += queued.item.record().size();
            *index == 0 || bytes <= self.options.max_batch_bytes
        };
        let is_due = |it: &&Queued| !is_stopping || Some(it.order()) <= state.furthest;
        let len = queue.iter().take(most).take_while(is_due).enumerate().take_while(fits).count();
        if len == 0 {
            return Err(None);
        }
        let is_full = len == most || len < queue.len() || next.is_retry || is_stopping;
        let due = first.since + self.options.batch_window;
        if !is_full && !state.has_ended && Instant::now() < due && self.claim.has_room() {
            return Err(Some(due));
        }
        let items = queue.iter().take(len).map(|queued| queued.item.clone());
        Ok(Work::Records(items.collect(), next.action))
    }

    /// Notes a call with a lane's first `count` records, unless it is too late for them.
    pub fn begin(&self, lane: usize, count: usize) -> bool {
        let mut state = self.state.lock();
        let furthest =
            state.furthest.max(state.lanes[lane].records.get(count - 1).map(Queued::order));
        let may_begin = furthest == state.furthest || !self.stopping.is_cancelled();
        state.furthest = if may_begin { furthest } else { state.furthest };
        may_begin
    }

    /// Finishes a lane's first `count` records. With `ack`, acknowledges all that is then finished
    /// from the shard's start; without, only tells the log that it has been handled.
    pub fn finish(&self, lane: usize, count: usize, ack: bool) {
        let state = &mut *self.state.lock();
        let State { lanes, keys, batches, .. } = state;
        for Queued { item, batch, key, .. } in lanes[lane].records.drain(..count) {
            let at = batches.partition_point(|it| it.batch.number < batch);
            batches[at].finished[item.index] = true;
            if let Some(Entry::Occupied(mut key)) = key.map(|key| keys.entry(key)) {
                key.get_mut().queued -= 1;
                if key.get().queued + key.get().to_come == 0 {
                    key.remove();
                }
            }
        }
        state.settle(ack);
        self.yield_memory(state);
        if state.has_ended && state.batches.is_empty() {
            self.wake_all();
        }
    }

    pub fn is_first(&self, lane: usize, item: &Item) -> bool {
        let is_it =
            |it: &Queued| Arc::ptr_eq(&it.item.slice, &item.slice) && it.item.index == item.index;
        self.state.lock().lanes[lane].records.front().is_some_and(is_it)
    }

    pub fn find(&self, lane: usize, id: &RecordId) -> Option<Item> {
        let state = self.state.lock();
        state.lanes[lane].records.iter().map(|it| &it.item).find(|it| it.record().is(id)).cloned()
    }

    /// A lane begins to wait for its next try.
    pub fn begin_wait(&self, lane: usize) {
        let state = &mut *self.state.lock();
        state.lanes[lane].is_waiting = true;
        self.yield_memory(state);
    }

    /// A lane's wait is over. Says whether its records were given back meanwhile.
    pub fn end_wait(&self, lane: usize) -> bool {
        let state = &mut *self.state.lock();
        // Reading goes on when a lane that has waited next asks for work.
        state.lanes[lane].is_waiting = state.is_paused;
        state.is_paused
    }

    /// The cursor has run out of memory.
    pub fn starved(&self) {
        self.yield_memory(&mut self.state.lock());
    }

    /// A shard that only waits to retry gives its batches back if others need the memory.
    fn yield_memory(&self, state: &mut State) {
        let is_waiting = |lane: &LaneQueue| lane.is_waiting || lane.records.is_empty();
        if !state.batches.is_empty()
            && state.lanes.iter().all(is_waiting)
            && self.claim.is_starved()
        {
            self.rewind_locked(state);
        }
    }

    /// The only lane has lost what was pending. All that is not acknowledged comes again.
    pub fn rewind(&self) {
        let state = &mut *self.state.lock();
        state.lanes[0].is_waiting = true;
        self.rewind_locked(state);
    }

    /// Reading goes on when a lane's wait is over. Each record then gets the lane that it had, which
    /// knows of its failures.
    fn rewind_locked(&self, state: &mut State) {
        (state.stale_through, state.is_paused) = (self.claim.rewind(), true);
        (state.has_ended, state.furthest, state.is_rewound) = (false, None, true);
        for InFlight { batch, finished, prefix } in state.batches.drain(..) {
            let finished = batch.records().zip(finished).skip(prefix).filter(|(_, is)| *is);
            state.finished.extend(finished.map(|(record, _)| record.id()));
        }
        state.lanes.iter_mut().for_each(|lane| lane.records = VecDeque::new());
        state.keys.values_mut().for_each(|key| key.to_come += std::mem::take(&mut key.queued));
    }

    /// Acknowledges the shard's end, which lets its children start.
    pub fn finish_shard(&self) {
        self.state.lock().is_finished = true;
        self.claim.finish();
    }

    /// Stops its lanes if they have had nothing to do since the last call. Says whether it did.
    pub fn stop_if_quiet(&self) -> bool {
        let state = &mut *self.state.lock();
        let is_idle = state.batches.is_empty()
            && state.finished.is_empty()
            && !state.has_ended
            && !state.is_rewound;
        let stops = std::mem::replace(&mut state.is_quiet, is_idle) && is_idle;
        if stops {
            self.stopping.cancel();
        }
        stops
    }

    /// Whether it will take no more batches.
    pub fn is_over(&self) -> bool {
        self.claim.is_draining() || self.state.lock().is_finished
    }
}

impl State {
    /// A key keeps its lane while it has records queued, and otherwise takes the shortest. That
    /// evens lanes out better than a hash does, and leads new keys past a lane that is stuck.
    fn lane_for(&mut self, key: u64) -> usize {
        let lanes = self.lanes.iter().enumerate();
        let shortest = || {
            lanes
                .min_by_key(|(_, it)| (it.is_waiting, it.records.len()))
                .map_or(0, |(lane, _)| lane)
        };
        let key =
            self.keys.entry(key).or_insert_with(|| Key { lane: shortest(), queued: 0, to_come: 0 });
        (key.queued, key.to_come) = (key.queued + 1, key.to_come.saturating_sub(1));
        key.lane
    }

    /// Tells the cursor how far the records are finished without a break.
    fn settle(&mut self, ack: bool) {
        while let Some(InFlight { batch, finished, prefix }) = self.batches.front_mut() {
            let more = finished[*prefix..].iter().take_while(|&&finished| finished).count();
            *prefix += more;
            if *prefix < batch.len() {
                return if more > 0 {
                    batch.settle_first(*prefix, ack)
                };
            }
            if let Some(InFlight { batch, .. }) = self.batches.pop_front() {
                if ack { batch.ack() } else { drop(batch.release()) }
            }
        }
    }
}
