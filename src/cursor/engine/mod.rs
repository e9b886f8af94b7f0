//! Choosing a cursor's next batch.

mod gaps;
mod leases;
mod loads;
mod placing;
mod settling;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use fanlog_storage::{CursorName, LogPosition, Next, ShardId, Watch};
use foldhash::HashMap;
use loads::Loads;
pub(super) use settling::Settlement;

use super::builder::Options;
use super::lane::{Lane, Out, Stage};
use super::{Phase, Registry, Tenure};
use crate::Result;
use crate::position::place::Located;
use crate::record::Aggregates;
use crate::record::cut::{self, Content, Rules};

/// A batch, before it is tied to its cursor.
#[derive(Debug)]
pub(super) struct Delivery {
    pub shard: ShardId,
    pub tenure: Arc<Tenure>,
    pub serial: u64,
    pub content: Content,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Hold {
    Open,
    /// The holder is gone; batches that are out can still be acknowledged.
    Closed,
    /// The name has another holder now.
    Void,
}

#[derive(Debug)]
struct Meters {
    delivered: metrics::Counter,
    returned: metrics::Counter,
    refetched: metrics::Counter,
    strays: metrics::Counter,
}

#[derive(Debug)]
pub(super) struct Engine {
    name: CursorName,
    options: Options,
    registry: Arc<Registry>,
    hold: Hold,
    pub watch: Watch,
    changed: Vec<ShardId>,
    lanes: HashMap<ShardId, Lane>,
    /// The lanes that may have something to deliver, in turn.
    ready: VecDeque<ShardId>,
    /// Positions from outside, for shards that the log does not know yet.
    imported: BTreeMap<ShardId, Located>,
    loads: Loads,
    batches_out: usize,
    /// The memory of the batches that are out, and of the records ahead of the lanes in `lanes`.
    out_size: usize,
    ahead_size: usize,
    pub waker: Option<Waker>,
    meters: Meters,
}

impl Engine {
    pub fn new(name: CursorName, options: Options, registry: Arc<Registry>) -> Self {
        let stream = registry.log.state(|state| state.stream.name().to_owned());
        let labels = [("stream", stream), ("cursor", name.to_string())];
        let meters = Meters {
            delivered: metrics::counter!("fanlog_cursor_delivered_records_total", &labels),
            returned: metrics::counter!("fanlog_cursor_returned_records_total", &labels),
            refetched: metrics::counter!("fanlog_cursor_refetched_records_total", &labels),
            strays: metrics::counter!("fanlog_cursor_out_of_range_records_total", &labels),
        };
        Self {
            watch: registry.log.watch_as(&name, options.visibility),
            name,
            options,
            registry,
            hold: Hold::Open,
            changed: Vec::new(),
            lanes: HashMap::default(),
            ready: VecDeque::new(),
            imported: BTreeMap::new(),
            loads: Loads::default(),
            batches_out: 0,
            out_size: 0,
            ahead_size: 0,
            waker: None,
            meters,
        }
    }

    pub fn is_open(&self) -> bool {
        self.hold == Hold::Open
    }

    pub fn has_batches_out(&self) -> bool {
        self.batches_out > 0
    }

    pub fn close(&mut self) {
        (self.hold, self.loads) = (Hold::Closed, Loads::default());
        self.lanes.values_mut().for_each(Lane::forget_ahead);
        self.ahead_size = 0;
        self.watch.close();
    }

    pub fn void(&mut self) {
        self.hold = Hold::Void;
    }

    /// Two thirds of the cursor's memory are for batches that are out, the rest for reading ahead.
    fn out_limit(&self) -> usize {
        self.registry.cap() / 3 * 2
    }

    pub fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Delivery>>> {
        // This is read first: all that was appended before ingest stopped is then seen below.
        let phase = self.registry.phase();
        if matches!(phase, Phase::ShutDown) {
            return Poll::Ready(Ok(None));
        }
        let mut changed = std::mem::take(&mut self.changed);
        self.watch.take(cx.waker(), &mut changed);
        if self.lanes.is_empty() {
            // A holder that takes one batch each time it opens must not always get the same shard.
            fastrand::shuffle(&mut changed);
        }
        changed.drain(..).try_for_each(|id| self.notice(id))?;
        self.changed = changed;

        loop {
            self.collect_loads(cx)?;
            if self.ready.is_empty() {
                self.offer_free_turns();
            }
            if self.ready.is_empty() || self.out_size >= self.out_limit() {
                break;
            }
            if let Some(delivery) = self.take_turn()? {
                self.watch.note_served();
                return Poll::Ready(Ok(Some(delivery)));
            }
        }
        let drained = self.ready.is_empty() && self.loads.is_idle();
        match phase {
            Phase::Offline if drained && !self.has_batches_out() => Poll::Ready(Ok(None)),
            Phase::Failed(error) if drained && !self.has_batches_out() => Poll::Ready(Err(error)),
            _ => {
                if self.out_size < self.out_limit() {
                    self.watch.note_waiting();
                }
                self.waker = Some(cx.waker().clone());
                Poll::Pending
            }
        }
    }

    /// Looks at a shard that has appeared, grown, ended or gone.
    fn notice(&mut self, id: ShardId) -> Result<()> {
        if let Some(lane) = self.lanes.get_mut(&id).filter(|lane| !lane.is_finished()) {
            if matches!(lane.stage, Stage::Waiting(_)) {
                // After a repair, a listing can put right the lineage that it waits by.
                self.registry.log.state(|state| {
                    if let Some(shard) = state.shards.get(&id) {
                        (lane.stage, lane.hash_range) =
                            (Stage::Waiting(shard.parents.clone()), shard.hash_range);
                    }
                });
            }
            self.enqueue(&id);
            return Ok(());
        }
        self.apply_imported(&id)?;
        let lane = self.new_lane(&id);
        match lane {
            None => drop(self.lanes.remove(&id)),
            Some(lane) => {
                self.lanes.entry(id.clone()).or_insert(lane);
                self.enqueue(&id);
            }
        }
        Ok(())
    }

    fn enqueue(&mut self, id: &ShardId) {
        if let Some(lane) = self.lanes.get_mut(id)
            && !std::mem::replace(&mut lane.is_queued, true)
        {
            self.ready.push_back(id.clone());
        }
    }

    /// Gives a lane that has failed another turn, unless its holder would only spin on the error.
    fn retry(&mut self, id: &ShardId) {
        self.watch.note_failure(id);
        if !self.options.leasing {
            self.enqueue(id);
        }
    }

    /// Takes a lane out of the map to work on it, and keeps the count of memory ahead right.
    fn with_lane<T>(
        &mut self,
        id: &ShardId,
        work: impl FnOnce(&mut Self, &mut Lane) -> T,
    ) -> Option<T> {
        let (key, mut lane) = self.lanes.remove_entry(id)?;
        self.ahead_size -= lane.ahead_size();
        let result = work(self, &mut lane);
        self.ahead_size += lane.ahead_size();
        self.lanes.insert(key, lane);
        Some(result)
    }

    fn take_turn(&mut self) -> Result<Option<Delivery>> {
        let Some(id) = self.ready.pop_front() else { return Ok(None) };
        let result = self.with_lane(&id, |engine, lane| {
            lane.is_queued = false;
            let result = engine.advance(&id, lane);
            // One lane may always keep what it has read, however large.
            let others = engine.ahead_size;
            let is_over = others > 0 && others + lane.ahead_size() > engine.registry.cap() / 3;
            if is_over && !lane.ahead.is_empty() {
                lane.forget_ahead();
            }
            result
        });
        // An error comes again at the lane's next turn, until its cause is gone.
        result.unwrap_or(Ok(None)).inspect_err(|_| self.retry(&id))
    }

    /// Moves a lane on until it has a batch or has to wait.
    fn advance(&mut self, id: &ShardId, lane: &mut Lane) -> Result<Option<Delivery>> {
        let gate = self.registry.gate.as_ref();
        if gate.is_some_and(|gate| !gate.admits(&self.name, id)) {
            return Ok(None);
        }
        // A gate opens only once the parents are finished, wherever they were read.
        let is_finished = |id| gate.is_some() || self.lanes.get(id).is_none_or(Lane::is_finished);
        if matches!(&lane.stage, Stage::Waiting(parents) if parents.iter().all(is_finished)) {
            lane.stage = Stage::Reading;
        }
        while lane.is_free() {
            self.pass_own_gap(lane)?;
            if !lane.ahead.is_empty() {
                if self.options.aggregates == Aggregates::ExpandInRange
                    && self.asks_placement(id, lane)
                {
                    break;
                }
                match self.cut(id, lane) {
                    Some(delivery) => return Ok(Some(delivery)),
                    None => continue,
                }
            }
            let (index, visibility) = (lane.delivered.index, self.options.visibility);
            match self.registry.log.peek(id, index, visibility, self.read_size()) {
                Ok(Next::Records(batches)) => lane.fill(batches),
                Ok(Next::OnDisk) => self.load_from_disk(id, lane),
                Ok(Next::Gap(gap)) => self.pass_gap(id, lane, &gap)?,
                Ok(Next::Missing(hole)) => {
                    if !self.pass_hole(id, lane, &hole)? {
                        self.refetch(id, lane, hole)?;
                    }
                }
                Ok(Next::Pending) => break,
                Ok(Next::End) | Err(fanlog_storage::Error::UnknownShard(_)) if lane.owes_end => {
                    return Ok(Some(self.lease(id, lane, Content::default())));
                }
                Ok(Next::End) if !lane.is_settled() && !lane.is_passed_on => break,
                // A shard is forgotten only once every cursor has acknowledged all of it.
                Ok(Next::End) | Err(fanlog_storage::Error::UnknownShard(_)) => {
                    self.finish(id, lane)
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(None)
    }

    fn finish(&mut self, id: &ShardId, lane: &mut Lane) {
        lane.stage = Stage::Finished;
        tracing::debug!(cursor = %self.name, shard = %id, "finished a shard");
        let children = self.lanes.iter().filter(|(_, lane)| lane.waits_for(id));
        for child in children.map(|(child, _)| child.clone()).collect::<Vec<_>>() {
            self.enqueue(&child);
        }
        if self.registry.log.state(|state| !state.shards.contains_key(id)) {
            self.changed.push(id.clone());
        }
    }

    /// Gives `None` if all that was ahead is passed over.
    fn cut(&mut self, id: &ShardId, lane: &mut Lane) -> Option<Delivery> {
        let rules = Rules {
            aggregates: self.options.aggregates,
            hash_range: lane.hash_range,
            by_key_until: (self.options.aggregates == Aggregates::ExpandInRange)
                .then(|| self.registry.by_key_until())
                .flatten(),
            max_records: self.options.max_records,
            max_bytes: self.options.max_bytes.min(self.out_limit() / 4),
            refetched: lane.refetch.is_some(),
        };
        let cut::Cut { content, end, strays } = cut::cut(&mut lane.ahead, &lane.delivered, rules);
        self.meters.strays.increment(strays);
        if content.slots.is_empty() {
            self.pass(id, lane, end);
            return None;
        }
        let from = std::mem::replace(&mut lane.delivered, end);
        if self.registry.gate.is_some() && from.mark.is_none() && lane.is_settled() {
            // Another worker can then tell for certain whether Kinesis still has the first record.
            content.position_before(from.index).into_iter().for_each(|it| self.commit(id, it));
        }
        if self.options.leasing {
            return Some(self.lease(id, lane, content));
        }
        lane.out = Some(Out { from, records: content.slots.len() });
        Some(self.hand_out(id, lane, content))
    }

    fn hand_out(&mut self, id: &ShardId, lane: &mut Lane, content: Content) -> Delivery {
        lane.last_serial += 1;
        self.batches_out += 1;
        self.out_size += content.size;
        self.meters.delivered.increment(content.slots.len() as u64);
        Delivery {
            shard: id.clone(),
            tenure: lane.tenure.clone(),
            serial: lane.last_serial,
            content,
        }
    }

    /// Moves a lane over something that is not delivered.
    fn pass(&self, id: &ShardId, lane: &mut Lane, to: LogPosition) {
        lane.delivered = to;
        if lane.is_settled() {
            self.commit(id, lane.delivered.clone());
        }
    }

    pub fn commit(&self, id: &ShardId, position: LogPosition) {
        if self.hold != Hold::Void {
            // If the log has stopped, `recv` and `flush` say so, and the records come again.
            let _ = self.registry.log.commit(&self.name, id, position);
        }
    }
}
