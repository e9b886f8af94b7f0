//! Getting records that are not in memory: from disk, or again from Kinesis. This runs beside the
//! cursor, so that a lane that is behind delays none that is at the tip.

use std::collections::VecDeque;
use std::task::{Context, Poll};

use fanlog_storage::{Hole, Next, ShardId};
use tokio::task::JoinSet;
use tracing::Instrument;

use super::Engine;
use crate::cursor::lane::Lane;
use crate::cursor::refetch::{Found, Job, Refetched};
use crate::record::cut;
use crate::{Error, ErrorKind, Result, Trouble};

/// What a GetRecords reply can hold, with room to spare.
const MAX_PAGE: usize = 16 << 20;

#[derive(Debug, Default)]
pub(super) struct Loads {
    disk: Queue<Next>,
    kinesis: Queue<Refetched>,
    /// The waits after refetches that failed, and for the stream's placement.
    rests: Queue<()>,
}

#[derive(Debug)]
struct Queue<T> {
    running: JoinSet<(ShardId, Result<T>)>,
    /// The lanes that wait for a turn.
    waiting: VecDeque<ShardId>,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self { running: JoinSet::new(), waiting: VecDeque::new() }
    }
}

impl<T: 'static> Queue<T> {
    fn next_done(&mut self, cx: &mut Context<'_>) -> Result<Option<(ShardId, Result<T>)>> {
        match self.running.poll_join_next(cx) {
            Poll::Ready(Some(done)) => done.map(Some).map_err(Error::task),
            _ => Ok(None),
        }
    }

    /// Says whether the lane may start now. If not, it waits as if it had.
    fn admit(&mut self, id: &ShardId, lane: &mut Lane, most: usize) -> bool {
        lane.is_loading = true;
        let admitted = self.running.len() < most;
        if !admitted {
            self.waiting.push_back(id.clone());
        }
        admitted
    }
}

impl Loads {
    pub fn is_idle(&self) -> bool {
        self.disk.running.is_empty()
            && self.kinesis.running.is_empty()
            && self.rests.running.is_empty()
    }
}

impl Engine {
    /// How much to read at once: a batch's worth, within the memory for reading ahead.
    pub(super) fn read_size(&self) -> usize {
        let share = self.registry.cap() / 3 / self.lanes.len().max(1);
        share.clamp(64 << 10, 1 << 20)
    }

    pub(super) fn load_from_disk(&mut self, id: &ShardId, lane: &mut Lane) {
        if self.loads.disk.admit(id, lane, 1) {
            let (log, id, index) = (self.registry.log.clone(), id.clone(), lane.delivered.index);
            let (visibility, size) = (self.options.visibility, self.read_size());
            self.loads.disk.running.spawn_blocking(move || {
                let next = log.read(&id, index, visibility, size);
                (id, next.map_err(Error::from))
            });
        }
    }

    pub(super) fn refetch(&mut self, id: &ShardId, lane: &mut Lane, hole: Hole) -> Result<()> {
        let Some(api) = self.registry.api.clone() else {
            let message = format!(
                "cursor {} needs records of {id} that the log no longer holds; start `fanlog run`, \
                 which fetches them again from Kinesis",
                self.name
            );
            return Err(Error::new(ErrorKind::Unavailable, message));
        };
        if let Some(rest) = lane.refetch.as_mut().and_then(|refetch| refetch.rest.take()) {
            lane.is_loading = true;
            let id = id.clone();
            self.loads.rests.running.spawn(async move {
                tokio::time::sleep(rest).await;
                (id, Ok(()))
            });
            return Ok(());
        }
        if !self.loads.kinesis.admit(id, lane, 1 + self.registry.cap() / MAX_PAGE) {
            return Ok(());
        }
        let log = self.registry.log.clone();
        let mut from = lane.delivered.clone();
        // Heartbeats move the stored position's time on, and not the lane's.
        let stored = log.state(|state| state.cursors.get(&self.name)?.positions.get(id).cloned());
        if let Some(stored) =
            stored.filter(|it| it.mark == from.mark && from.sought_time().is_none())
        {
            from.time = from.time.max(stored.time);
        }
        let memory = self.registry.shares.refetch.clone();
        let job = Job { log, api, memory, shard: id.clone(), hole, from, size: self.read_size() };
        let (id, route) = (id.clone(), lane.refetch.take().and_then(|refetch| refetch.route));
        let span = tracing::info_span!("refetch", cursor = %self.name, shard = %id);
        self.loads.kinesis.running.spawn(async { (id, job.run(route).await) }.instrument(span));
        Ok(())
    }

    /// Before records are left out for their keys, asks whether the stream still placed records by
    /// key when they arrived. Says whether the lane waits for the answer.
    pub(super) fn asks_placement(&mut self, id: &ShardId, lane: &mut Lane) -> bool {
        let Some(api) = self.registry.api.clone() else { return false };
        let records = lane.ahead.iter().flat_map(|records| records.iter());
        let unknown = records.filter(|it| {
            Some(it.arrival()) > lane.asked_until && api.is_placement_unknown(it.arrival())
        });
        let strays = unknown.filter(|record| cut::has_strays(record, &lane.hash_range));
        let Some(arrival) = strays.map(|record| record.arrival()).max() else { return false };
        (lane.asked_until, lane.is_loading) = (Some(arrival), true);
        let id = id.clone();
        self.loads.rests.running.spawn(async move {
            api.learn_placement(arrival).await;
            (id, Ok(()))
        });
        true
    }

    /// Hands what has been loaded to its lanes.
    pub(super) fn collect_loads(&mut self, cx: &mut Context<'_>) -> Result<()> {
        while let Some((id, next)) = self.loads.disk.next_done(cx)? {
            let waiting = self.loads.disk.waiting.pop_front();
            self.finish_load(&id, waiting, |_, lane| {
                // Anything else is seen again, and dealt with, at the lane's turn.
                if let Next::Records(batches) = next? {
                    lane.fill(batches);
                }
                Ok(())
            })?;
        }
        while let Some((id, refetched)) = self.loads.kinesis.next_done(cx)? {
            let waiting = self.loads.kinesis.waiting.pop_front();
            self.finish_load(&id, waiting, |engine, lane| {
                engine.take_refetched(&id, lane, refetched)
            })?;
        }
        while let Some((id, _)) = self.loads.rests.next_done(cx)? {
            self.finish_load(&id, None, |_, _| Ok(()))?;
        }
        Ok(())
    }

    fn take_refetched(&self, id: &ShardId, lane: &mut Lane, step: Result<Refetched>) -> Result<()> {
        let Refetched { refetch, found } = step?;
        match found {
            Ok(Found { records, lost, .. }) => {
                if let Some(times) = lost {
                    lane.gap =
                        Some(self.own_gaps().note_expired(id, &lane.delivered, times, true)?);
                }
                self.meters.refetched.increment(records.len() as u64);
                lane.ahead.extend((!records.is_empty()).then_some(records));
                lane.trouble = None;
            }
            Err(error) => {
                let reason = format!("refetching {id}: {error}");
                if Trouble::note(&mut lane.trouble, reason.clone()) {
                    tracing::warn!(cursor = %self.name, "{reason}; retrying");
                }
            }
        }
        lane.refetch = Some(refetch);
        Ok(())
    }

    /// The longest-standing failure of a refetch.
    pub fn trouble(&self) -> Option<Trouble> {
        let troubles = self.lanes.values().filter_map(|lane| lane.trouble.as_ref());
        troubles.min_by_key(|trouble| trouble.since).filter(|_| self.is_open()).cloned()
    }

    fn finish_load(
        &mut self,
        id: &ShardId,
        waiting: Option<ShardId>,
        take: impl FnOnce(&mut Self, &mut Lane) -> Result<()>,
    ) -> Result<()> {
        let result = self.with_lane(id, |engine, lane| match lane.load_is_stale {
            true => Ok(()),
            false => take(engine, lane),
        });
        // The next load starts first, so that it runs while this one's batch is handled.
        if let Some(waiting) = &waiting {
            self.stop_loading(waiting);
            self.enqueue(waiting);
        }
        self.stop_loading(id);
        result.unwrap_or(Ok(())).inspect_err(|_| self.retry(id)).inspect(|()| self.enqueue(id))
    }

    /// A lane that was given a turn to load may no longer need it, so free turns are offered to
    /// those that wait whenever nothing else is left to do.
    pub(super) fn offer_free_turns(&mut self) {
        let Loads { disk, kinesis, .. } = &mut self.loads;
        let disk = disk.waiting.pop_front_if(|_| disk.running.is_empty());
        let kinesis = kinesis.waiting.pop_front_if(|_| kinesis.running.is_empty());
        for id in disk.iter().chain(&kinesis) {
            self.stop_loading(id);
            self.enqueue(id);
        }
    }

    fn stop_loading(&mut self, id: &ShardId) {
        if let Some(lane) = self.lanes.get_mut(id) {
            (lane.is_loading, lane.load_is_stale) = (false, false);
        }
    }
}
