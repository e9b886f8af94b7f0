//! The lanes that are not moving, as status shows them, and what an operator can ask of them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fanlog_storage::{CursorName, LogPosition, SequenceNumber, ShardId};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::call::Item;
use super::dead_letters::DeadLetter;
use crate::cursor::Claim;
use crate::cursor::failures::Span;
use crate::reader::read_again;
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

impl Stalled {
    pub fn has(&self, id: &RecordId) -> bool {
        self.records.iter().any(|(record, _)| record == id)
    }

    /// It must be stuck on records.
    pub fn span(&self) -> Span {
        Span::new(self.records.len(), |index| self.records[index].0.clone())
    }

    pub async fn read_again(&self, id: &RecordId, claim: &Claim) -> Result<Item> {
        let (_, position) = self.records.iter().find(|it| it.0 == *id).ok_or_else(unreadable)?;
        let slices = read_again(claim.readers(), &claim.shard, position.clone(), 1).await?;
        slices
            .into_iter()
            .flat_map(|it| Item::all_of(it.into()))
            .find(|it| it.record().is(id))
            .ok_or_else(unreadable)
    }
}

pub(super) type LaneId = (ShardId, u64);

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

    pub fn add_lane(&self, shard: &ShardId) -> LaneId {
        (shard.clone(), self.last_lane.fetch_add(1, Relaxed))
    }

    pub fn set(&self, lane: &LaneId, stalled: Option<Arc<Stalled>>) {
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
            return Err(not_stuck_at_all(&self.processor));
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
        let ids = in_shard().flat_map(|lane| &lane.records).map(|(id, _)| id.clone());
        let Some(id) = named(ids, number, sub)? else {
            return Err(not_stuck_on(name, &in_shard().next().unwrap_or(&stuck[0]).stall));
        };
        let mut result = Err(not_stuck(format_args!("{name} is no longer stuck on that record")));
        // A replay can be stuck on the same record as the live lane.
        for lane in in_shard().filter(|lane| lane.has(&id)) {
            if lane.stall.kind == StallKind::DeadLettering {
                let message = format_args!(
                    "{name} is making that record a dead letter already: {}",
                    lane.stall
                );
                return result.or(Err(Error::new(ErrorKind::InUse, message)));
            }
            let (reply, answer) = oneshot::channel();
            let _ = lane.commands.send(Command::SetAside(id.clone(), reply)).await;
            result = answer.await.unwrap_or(result);
        }
        result
    }
}

/// The one of `ids` that a user means.
pub(super) fn named(
    ids: impl Iterator<Item = RecordId>,
    number: &SequenceNumber,
    sub: Option<u32>,
) -> Result<Option<RecordId>> {
    let mut ids: BTreeSet<_> =
        ids.filter(|id| id.0 == *number && sub.is_none_or(|sub| sub == id.1)).collect();
    match ids.len() {
        0 | 1 => Ok(ids.pop_first()),
        count => Err(Error::invalid(format_args!(
            "{count} of those records are in the aggregate {number}; give a sub-sequence number too"
        ))),
    }
}

pub(super) fn not_stuck_at_all(name: &CursorName) -> Error {
    not_stuck(format_args!(
        "{name} is not stuck on a record; `fanlog status` shows what it is doing"
    ))
}

pub(super) fn not_stuck_on(name: &CursorName, instead: &Stall) -> Error {
    not_stuck(format_args!("{name} is not stuck on that record: {instead}"))
}

pub(super) fn unreadable() -> Error {
    Error::new(ErrorKind::Unavailable, "the record cannot be read again just now")
}
