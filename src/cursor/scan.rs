//! Looking through the log without a cursor: nothing is stored, and nothing is refetched.

use std::collections::{BTreeMap, VecDeque};
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use fanlog_storage::{
    Log, LogPosition, Lookup, Next, SequenceNumber, ShardId, Stream, Timestamp, Visibility, Watch,
};

use super::lane::{Lane, Stage};
use super::{Phase, Registry};
use crate::error::blocking;
use crate::record::cut::{self, Rules};
use crate::record::{Aggregates, Chunk};
use crate::{Error, ErrorKind, Gap, Result};

const READ_LEN: usize = 1 << 20;

#[derive(Clone, Debug, Default)]
pub(crate) struct Range {
    /// `None` is every shard.
    pub shard: Option<ShardId>,
    pub from_sequence: Option<SequenceNumber>,
    pub since: Option<Timestamp>,
    /// Whether to wait for more at the log's end.
    pub follow: bool,
    pub aggregates: Aggregates,
}

#[derive(Debug)]
pub(crate) enum Seen {
    Records(Chunk),
    /// Something that the reader should know is not shown.
    Notice(String),
}

/// Gives parents before children, and each shard in order.
#[derive(Debug)]
pub(crate) struct Scan {
    registry: Arc<Registry>,
    stream: Arc<Stream>,
    range: Range,
    watch: Watch,
    /// Each lane, and the index at which it stops.
    lanes: BTreeMap<ShardId, (Lane, u64)>,
    ready: VecDeque<ShardId>,
}

impl Scan {
    pub async fn new(registry: Arc<Registry>, range: Range) -> Result<Self> {
        let log = &registry.log;
        if let Some(id) = &range.shard
            && log.state(|state| !state.shards.contains_key(id))
        {
            let message = format_args!("the log has no shard {id}; `fanlog status` lists them");
            return Err(Error::new(ErrorKind::NotFound, message));
        }
        let stream = Arc::new(log.state(|state| state.stream.clone()));
        let watch = log.watch(Visibility::Received);
        let (lanes, ready) = Default::default();
        let mut scan = Self { registry, stream, range, watch, lanes, ready };
        scan.notice_changes().await?;
        Ok(scan)
    }

    /// Queues the shards that have changed. With nothing else to do, it waits a little for one.
    async fn notice_changes(&mut self) -> Result<()> {
        let mut changed = Vec::new();
        let watch = poll_fn(|cx| {
            self.watch.take(cx.waker(), &mut changed);
            if changed.is_empty() && self.ready.is_empty() {
                Poll::Pending
            } else {
                Poll::Ready(())
            }
        });
        let _ = tokio::time::timeout(Duration::from_millis(250), watch).await;
        changed.retain(|id| self.range.shard.as_ref().is_none_or(|only| only == id));
        for id in changed {
            let shard = self.registry.log.state(|state| state.shards.get(&id).cloned());
            if let Some(shard) = shard.filter(|_| !self.lanes.contains_key(&id)) {
                let (log, range, of) = (self.registry.log.clone(), self.range.clone(), id.clone());
                let oldest = shard.trimmed.index;
                let index = blocking(move || start_of(&log, &of, &range)).await?.unwrap_or(oldest);
                let lane = Lane::new(&shard, LogPosition { index, ..LogPosition::default() }, None);
                let end = if self.range.follow { u64::MAX } else { shard.tip.index };
                self.lanes.insert(id.clone(), (lane, end));
            }
            if !self.ready.contains(&id) {
                self.ready.push_back(id);
            }
        }
        Ok(())
    }

    pub async fn next(&mut self) -> Result<Option<Seen>> {
        loop {
            while let Some(id) = self.ready.front().cloned() {
                match self.advance(&id).await? {
                    Some(seen) => {
                        if self.range.follow {
                            // A busy shard never runs dry, so the shards take turns.
                            self.ready.rotate_left(1);
                            self.notice_changes().await?;
                        }
                        return Ok(Some(seen));
                    }
                    None => self.ready.pop_front(),
                };
            }
            match self.registry.phase() {
                Phase::Running if self.range.follow => {
                    self.watch.note_waiting();
                    self.notice_changes().await?;
                    self.watch.note_served();
                }
                Phase::Failed(error) if self.range.follow => return Err(error),
                Phase::ShutDown if self.range.follow => {
                    return Err(fanlog_storage::Error::Closed.into());
                }
                _ => return Ok(None),
            }
        }
    }

    /// Gives `None` when the shard has nothing more for now.
    async fn advance(&mut self, id: &ShardId) -> Result<Option<Seen>> {
        let is_finished = |id| self.lanes.get(id).is_none_or(|(lane, _)| lane.is_finished());
        match self.lanes.get(id).map(|(lane, _)| &lane.stage) {
            Some(Stage::Waiting(parents)) if parents.iter().all(is_finished) => {}
            _ => return Ok(None),
        }
        while let Some((lane, end)) = self.lanes.get_mut(id) {
            if !lane.ahead.is_empty() {
                let rules = Rules {
                    aggregates: self.range.aggregates,
                    hash_range: lane.hash_range,
                    by_key_until: self.registry.by_key_until(),
                    max_records: 10_000,
                    max_bytes: READ_LEN,
                    refetched: false,
                };
                let cut = cut::cut(&mut lane.ahead, &lane.delivered, rules);
                lane.delivered = cut.end;
                let chunk =
                    Chunk { stream: self.stream.clone(), shard: id.clone(), content: cut.content };
                return Ok(Some(Seen::Records(chunk)));
            }
            let (log, of, index) = (self.registry.log.clone(), id.clone(), lane.delivered.index);
            let next = match index < *end {
                true => {
                    blocking(move || Ok(log.read(&of, index, Visibility::Received, READ_LEN)?))
                        .await
                }
                false => Ok(Next::End),
            };
            let (past, notice) = match next {
                Ok(Next::Records(batches)) => {
                    lane.fill(batches);
                    continue;
                }
                Ok(Next::Gap(gap)) => (index + 1, Gap::from(&gap).to_string()),
                Ok(Next::Missing(hole)) => (
                    hole.indexes.end,
                    format!("the log no longer holds some earlier records of {id}"),
                ),
                Ok(Next::Pending | Next::OnDisk) => return Ok(None),
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                Err(_) => (u64::MAX, format!("{id} has left the log, with any records not shown")),
                Ok(Next::End) => {
                    lane.stage = Stage::Finished;
                    break;
                }
            };
            lane.delivered = LogPosition { index: past, ..LogPosition::default() };
            return Ok(Some(Seen::Notice(notice)));
        }
        let children = self.lanes.iter().filter(|(_, (lane, _))| lane.waits_for(id));
        self.ready.extend(children.map(|(child, _)| child.clone()));
        Ok(None)
    }
}

fn start_of(log: &Log, shard: &ShardId, range: &Range) -> Result<Option<u64>> {
    let by_number = range.from_sequence.as_ref().map(|number| log.find(shard, number));
    let by_time = range.since.map(|time| log.find_time(shard, time));
    let index = |lookup| {
        let (Lookup::Found(index) | Lookup::Absent(index) | Lookup::Missing(index)) = lookup;
        index
    };
    Ok(by_number.transpose()?.map(index).max(by_time.transpose()?.map(index)))
}
