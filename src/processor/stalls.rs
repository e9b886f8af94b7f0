//! The lanes that are not moving, as status shows them, and what an operator can ask of them.
//!
//! A lane carries out a command itself, so a record is never set aside while a call has it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fanlog_storage::{CursorName, LogPosition, SequenceNumber, ShardId};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::dead_letters::DeadLetter;
use crate::record::RecordId;
use crate::{Error, ErrorKind, Result, Stall, StallKind};

/// A command whose reply is dropped has found its lane moving again.
pub(super) enum Command {
    Isolate(oneshot::Sender<Stall>),
    SetAside(RecordId, oneshot::Sender<Result<DeadLetter>>),
}

/// It keeps no record's data, which a lane that waits may have to give back.
pub(super) struct Stalled {
    pub stall: Stall,
    /// The records that fail, each with the position from which it can be read again.
    pub records: Vec<(RecordId, LogPosition)>,
    pub commands: mpsc::Sender<Command>,
}

type LaneId = (ShardId, u64);

pub(super) struct Stalls {
    processor: CursorName,
    lanes: Mutex<BTreeMap<LaneId, Arc<Stalled>>>,
    last_lane: AtomicU64,
    gauge: metrics::Gauge,
}

fn not_stuck(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::NotFound, message)
}

impl Stalls {
    pub fn new(processor: CursorName, gauge: metrics::Gauge) -> Self {
        Self { processor, lanes: Mutex::default(), last_lane: AtomicU64::new(0), gauge }
    }

    fn set(&self, lane: &LaneId, stalled: Option<Arc<Stalled>>) {
        let mut lanes = self.lanes.lock();
        match stalled {
            Some(stalled) => lanes.insert(lane.clone(), stalled),
            None => lanes.remove(lane),
        };
        self.gauge.set(lanes.len() as f64);
    }

    pub fn shards(&self) -> Vec<ShardId> {
        self.lanes.lock().keys().map(|(shard, _)| shard.clone()).collect()
    }

    pub fn all(&self) -> Vec<Stall> {
        self.lanes.lock().values().map(|it| it.stall.clone()).collect()
    }

    /// Those that are stuck on records. Fails if there are none.
    fn stuck(&self) -> Result<Vec<Arc<Stalled>>> {
        let stuck =
            Vec::from_iter(self.lanes.lock().values().filter(|it| !it.records.is_empty()).cloned());
        if stuck.is_empty() {
            return Err(not_stuck(format_args!(
                "processor {} is not stuck on a record; `fanlog status` shows what it is doing",
                self.processor
            )));
        }
        Ok(stuck)
    }

    pub async fn isolate(&self) -> Result<Vec<Stall>> {
        let ask = |lane: Arc<Stalled>| async move {
            if lane.records.len() == 1 {
                return Some(lane.stall.clone());
            }
            let (reply, answer) = oneshot::channel();
            lane.commands.send(Command::Isolate(reply)).await.ok()?;
            answer.await.ok()
        };
        let found = futures_util::future::join_all(self.stuck()?.into_iter().map(ask)).await;
        Ok(found.into_iter().flatten().collect())
    }

    pub async fn set_aside(
        &self,
        shard: &ShardId,
        number: &SequenceNumber,
        sub: Option<u32>,
    ) -> Result<DeadLetter> {
        let (name, stuck) = (&self.processor, self.stuck()?);
        let in_shard = || stuck.iter().filter(|lane| lane.stall.shard_id == shard.as_str());
        let mut named = Vec::new();
        for lane in in_shard() {
            let ids = lane.records.iter().map(|(id, _)| id);
            let ids = ids.filter(|id| id.0 == *number && sub.is_none_or(|sub| sub == id.1));
            named.extend(ids.map(|id| (lane, id.clone())));
        }
        if named.len() > 1 {
            return Err(Error::invalid(format_args!(
                "{} of the records that {name} is stuck on are in the aggregate {number}; give a \
                 sub-sequence number, which `fanlog dead-letters isolate` finds",
                named.len()
            )));
        }
        let Some((lane, id)) = named.pop() else {
            let stall = &in_shard().next().unwrap_or(&stuck[0]).stall;
            return Err(not_stuck(format_args!("{name} is not stuck on that record: {stall}")));
        };
        if lane.stall.kind == StallKind::DeadLettering {
            let message =
                format_args!("{name} is making that record a dead letter already: {}", lane.stall);
            return Err(Error::new(ErrorKind::InUse, message));
        }
        let (reply, answer) = oneshot::channel();
        let _ = lane.commands.send(Command::SetAside(id, reply)).await;
        let moved = |_| not_stuck(format_args!("{name} is no longer stuck on that record"));
        answer.await.map_err(moved)?
    }
}

/// One lane's side of [`Stalls`].
pub(super) struct StallReport {
    stalls: Arc<Stalls>,
    lane: LaneId,
    pub current: Option<Arc<Stalled>>,
    commands: (mpsc::Sender<Command>, mpsc::Receiver<Command>),
    /// While the lane isolates, those who wait for the result.
    pub isolating: Option<Vec<oneshot::Sender<Stall>>>,
}

impl StallReport {
    pub fn new(stalls: Arc<Stalls>, shard: &ShardId) -> Self {
        let lane = (shard.clone(), stalls.last_lane.fetch_add(1, Relaxed));
        Self { stalls, lane, current: None, commands: mpsc::channel(1), isolating: None }
    }

    pub fn set(&mut self, mut stall: Stall, records: Vec<(RecordId, LogPosition)>) {
        stall.since = self.current.as_ref().map_or(stall.since, |before| before.stall.since);
        if let ([_], Some(askers)) = (&records[..], &mut self.isolating) {
            askers.drain(..).for_each(|asker| drop(asker.send(stall.clone())));
        }
        self.current =
            Some(Arc::new(Stalled { stall, records, commands: self.commands.0.clone() }));
        self.stalls.set(&self.lane, self.current.clone());
    }

    pub fn clear(&mut self) {
        if self.current.take().is_some() {
            self.stalls.set(&self.lane, None);
        }
    }

    /// Waits for a command that still applies, and gives the stall that it is about. It is
    /// cancel-safe.
    pub async fn command(&mut self) -> (Command, Arc<Stalled>) {
        while let Some(stalled) = &self.current
            && let Some(command) = self.commands.1.recv().await
        {
            let applies = match &command {
                Command::Isolate(_) => !stalled.records.is_empty(),
                Command::SetAside(id, reply) => {
                    !reply.is_closed() && stalled.records.iter().any(|it| it.0 == *id)
                }
            };
            if applies {
                return (command, stalled.clone());
            }
        }
        // One that was sent just before the stall ended gets its answer by being dropped.
        while self.commands.1.recv().await.is_some() {}
        std::future::pending().await
    }
}

impl Drop for StallReport {
    fn drop(&mut self) {
        self.clear();
    }
}
