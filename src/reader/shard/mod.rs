//! Reading one shard. Records in memory come at once. Others are loaded by a task beside the reader,
//! so that a shard which is behind delays none that is at the tip.

mod crossing;

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use fanlog_storage::{
    Gap, HashRange, Hole, LogPosition, Next, Records, ShardId, Stored, Timestamp,
};
use tokio::sync::OwnedMutexGuard;
use tokio_util::task::AbortOnDropHandle;
use tokio_util::task::task_tracker::TaskTrackerToken;
use tracing::Instrument;

use super::damage;
use super::filter_stage::{self, FilterStage, Tally};
use super::group::{Group, ReadOptions};
use super::hole::{Missing, OnHole, PAST_THE_LOG, SETTLED, UNKNOWN_SHARD};
use super::refetch::{Ending, Found, Lost, Refetch};
use crate::budget::{MemoryGuard, Use};
use crate::error::blocking;
use crate::position::place::seeks_past;
use crate::position::{At, ShardPosition};
use crate::record::{Aggregates, Buffer, Cut, Limit, Slice};
use crate::transform::Selection;
use crate::{Error, Result, Trouble};

/// The most that is read from the log at once.
const MAX_READ: usize = 1 << 20;

#[derive(Debug)]
pub(crate) enum Read {
    /// The position is now past them. There are none if all that was read is passed over.
    Records(Slice),
    /// This comes again until [`ShardReader::pass_gap`].
    Gap(Gap),
    /// The reader has moved past a hole, as its [`OnHole`] says. The records arrived in this time.
    Skipped(Lost),
    /// A step of a refetch has failed. The next read tries again, after a delay.
    Retrying(Error),
    /// A refetch has found that records which arrived in this time may have expired. The rest follow.
    Expired(Lost),
    /// The log has no more for now. Its `Watch` tells when it has.
    CaughtUp,
    End,
}

enum Loaded {
    Disk(Vec<Stored>, MemoryGuard),
    /// The disk's copy of these records is damaged.
    Damaged(Hole),
    Refetched(Box<Refetch>, Result<Found>, MemoryGuard),
    Placement,
    /// The next shard's turn at filtering begins when this is taken.
    Evaluated(Box<FilterStage>, Tally, OwnedMutexGuard<()>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Origin {
    Memory,
    Disk,
    Kinesis,
}

pub(crate) struct ShardReader {
    group: Arc<Group>,
    shard: ShardId,
    pub hash_range: HashRange,
    position: LogPosition,
    /// The records from `position` on that have been read already, and where from.
    buffer: Buffer,
    origin: Origin,
    /// With a selection: those that have left the buffer, and come before what is still in it.
    filter_stage: Option<Box<FilterStage>>,
    tally: Tally,
    charge: MemoryGuard,
    load: Option<AbortOnDropHandle<Result<Loaded>>>,
    behind: Option<TaskTrackerToken>,
    refetch: Option<Box<Refetch>>,
    /// What the last step of a refetch has to tell, ahead of any records.
    news: Option<Read>,
    /// The id of the last gap that was passed inside the hole that the reader is in.
    passed_gap: Option<u64>,
    /// Records that it has found damaged on disk, and so takes for a hole.
    damaged: Option<Hole>,
    /// The log had nothing after the buffer when it last looked.
    has_newest: bool,
    /// The buffer stops at the group's end in time.
    has_reached_end: bool,
    /// The latest arrival for which the stream has been asked how it places records.
    asked_until: Option<Timestamp>,
    /// It was asked for the oldest record there is, and has found none before the log's start.
    wants_oldest: bool,
    /// Why the last step of a refetch failed.
    pub trouble: Option<Trouble>,
}

impl ShardReader {
    pub fn new(group: Arc<Group>, shard: ShardId, hash_range: HashRange, at: LogPosition) -> Self {
        Self {
            charge: group.memory.charge(Use::ReadAhead, 0),
            group,
            shard,
            hash_range,
            position: at,
            buffer: Buffer::default(),
            origin: Origin::Memory,
            filter_stage: None,
            tally: Tally::default(),
            load: None,
            behind: None,
            refetch: None,
            news: None,
            passed_gap: None,
            damaged: None,
            has_newest: false,
            has_reached_end: false,
            asked_until: None,
            wants_oldest: false,
            trouble: None,
        }
    }

    /// Reads from Kinesis alone. It is caught up at the shard's tip there, and fails with
    /// [`NotFound`](crate::ErrorKind::NotFound) once the shard [has left](Self::has_left_kinesis).
    pub fn of_unknown_shard(group: Arc<Group>, shard: ShardId, at: &ShardPosition) -> Self {
        let mark = if let At::Record(mark) = &at.at { Some(mark.clone()) } else { None };
        let position = LogPosition { index: UNKNOWN_SHARD, mark, time: at.time, seeking: true };
        Self::new(group, shard, HashRange::ALL, position)
    }

    pub fn is_of_unknown_shard(&self) -> bool {
        self.position.index == UNKNOWN_SHARD
    }

    pub fn has_left_kinesis(&self) -> bool {
        matches!(self.refetch.as_ref().and_then(|it| it.finished()), Some((_, Ending::Left)))
    }

    /// Whether its last records came from the log, or it has come to the log since.
    pub fn is_in_log(&self) -> bool {
        self.origin != Origin::Kinesis
    }

    pub fn is_before_log(&self) -> bool {
        matches!(self.missing_outside_log(), Some(Missing::BeforeLog { .. }))
            || (self.position.index == 0
                && (self.filter_stage.is_some() || !self.buffer.is_empty()))
    }

    pub fn position(&self) -> &LogPosition {
        &self.position
    }

    pub fn seek(&mut self, to: LogPosition) {
        self.position = to;
        self.trouble = None;
        self.passed_gap = None;
        self.damaged = None;
        self.forget();
    }

    /// Frees what it has read ahead, which can always be read again.
    pub fn forget(&mut self) {
        self.buffer = Buffer::default();
        self.filter_stage = None;
        self.load = None;
        self.behind = None;
        self.refetch = None;
        self.news = None;
        (self.has_newest, self.has_reached_end) = (false, false);
        self.charge.set(0);
    }

    /// As [`Self::forget`] if it holds any records. Otherwise it keeps its place in line for the disk,
    /// or its iterator in Kinesis.
    pub fn shed(&mut self) {
        let loaded = self.poll_load(&mut Context::from_waker(Waker::noop()));
        if self.buffered() > 0 || matches!(loaded, Poll::Ready(Err(_))) {
            self.forget();
        }
    }

    /// Whether its group has read further ahead than it may keep for long.
    pub fn is_short_of_memory(&self) -> bool {
        self.group.memory.used(Use::ReadAhead) >= self.group.memory.floor(Use::ReadAhead)
    }

    /// The memory that it has read ahead.
    pub fn buffered(&self) -> usize {
        self.charge.bytes()
    }

    /// Whether reading that again would cost next to nothing.
    pub fn is_at_tip(&self) -> bool {
        self.origin == Origin::Memory && self.load.is_none()
    }

    pub fn is_loading(&self) -> bool {
        self.load.is_some()
    }

    /// Whether it has given all that the log had, when it last looked there.
    pub fn is_caught_up(&self) -> bool {
        self.has_newest && self.is_idle()
    }

    /// The shard may have changed since it last looked.
    pub fn note_news(&mut self) {
        self.has_newest = false;
    }

    /// Whether all that it knows is its position.
    pub fn is_idle(&self) -> bool {
        self.buffer.is_empty()
            && self.filter_stage.is_none()
            && self.load.is_none()
            && self.refetch.is_none()
            && self.news.is_none()
            && self.passed_gap.is_none()
    }

    /// It is pending only while records are being loaded.
    pub fn poll_next(&mut self, cx: &mut Context<'_>, limit: Limit) -> Poll<Result<Read>> {
        let input = if self.group.selection().is_some() { filter_stage::INPUT } else { limit };
        loop {
            ready!(self.poll_load(cx))?;
            if let Some(news) = self.news.take() {
                return Poll::Ready(Ok(news));
            }
            if self.filter_stage.is_some() || !self.buffer.is_empty() {
                match self.next_slice(input, limit) {
                    Some(slice) => return Poll::Ready(Ok(Read::Records(slice))),
                    None => continue,
                }
            }
            let read = match self.missing_outside_log() {
                Some(missing) => self.cross(missing, limit)?,
                None => self.look_in_log(input, limit)?,
            };
            if let Some(read) = read {
                return Poll::Ready(Ok(read));
            }
        }
    }

    fn missing_outside_log(&self) -> Option<Missing> {
        let source = &self.group.source;
        match self.position.index {
            _ if self.has_reached_end => None,
            PAST_THE_LOG => Some(Missing::PastLog),
            UNKNOWN_SHARD => Some(Missing::UnknownShard),
            0 if self.position.may_precede(&source.stream) => {
                source.log.state(|state| Missing::before_log(state, &self.shard, &self.position))
            }
            _ => None,
        }
    }

    /// Gives `None` if it has got records or begun a load, and so is to be polled again.
    fn look_in_log(&mut self, input: Limit, limit: Limit) -> Result<Option<Read>> {
        let ReadOptions { visibility, until, goes_by_fleet, .. } = self.group.options;
        let next = match self.has_reached_end || self.position.index == u64::MAX {
            true => Next::End,
            false => {
                let size = input.bytes.min(MAX_READ);
                self.group.source.log.peek(&self.shard, self.position.index, visibility, size)?
            }
        };
        self.has_newest = false;
        self.behind.take_if(|_| !matches!(next, Next::OnDisk | Next::Missing(_)));
        match next {
            Next::Records(stored) => self.fill(stored, Origin::Memory),
            Next::Newest(stored) => {
                self.has_newest = until.is_none();
                self.fill(stored, Origin::Memory);
            }
            Next::OnDisk => match self.damaged.clone() {
                Some(hole) if hole.indexes.contains(&self.position.index) => {
                    return self.cross(Missing::InLog(hole), limit);
                }
                _ => self.read_disk(input),
            },
            Next::Missing(hole) => return self.cross(Missing::InLog(hole), limit),
            Next::Gap(gap) if until.is_some_and(|it| gap.from >= it) => self.has_reached_end = true,
            Next::Gap(gap) if seeks_past(&self.position, &gap) => {
                self.pass_gap(&gap);
                return Ok(Some(self.no_records()));
            }
            Next::Gap(gap) => return Ok(Some(Read::Gap(gap))),
            Next::Pending if until.is_some() || goes_by_fleet => self.leave_the_log(),
            Next::Pending => {
                self.has_newest = true;
                return Ok(Some(Read::CaughtUp));
            }
            Next::End => return Ok(Some(Read::End)),
        }
        Ok(None)
    }

    /// Says that the position has moved.
    fn no_records(&self) -> Read {
        Read::Records(Slice::new(self.group.source.stream.clone(), self.shard.clone()))
    }

    /// At the log's last record: ends the shard if nothing more can come before the group's end, and
    /// otherwise goes on in Kinesis. A worker's log cannot vouch for what other workers have read.
    fn leave_the_log(&mut self) {
        let whole_until = self.group.source.log.state(|state| {
            let shard = state.shards.get(&self.shard)?;
            let has_all = self.position.index >= shard.tip.index && state.has_whole_stream();
            has_all.then(|| state.whole_until(shard))
        });
        self.has_reached_end =
            whole_until.is_some_and(|it| Some(it - SETTLED) >= self.group.options.until);
        if !self.has_reached_end {
            self.position.index = PAST_THE_LOG;
        }
        if let Some(time) = whole_until.filter(|_| !self.position.seeking) {
            self.position.time =
                self.position.time.max(time.min(self.group.options.until.unwrap_or(time)));
        }
    }

    pub async fn next(&mut self, limit: Limit) -> Result<Read> {
        std::future::poll_fn(|cx| self.poll_next(cx, limit)).await
    }

    /// Takes what has been loaded. Filtered records that are left lying keep other shards waiting.
    pub fn poll_load(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        while let Some(load) = &mut self.load {
            let loaded = ready!(Pin::new(load).poll(cx));
            self.load = None;
            match loaded.map_err(Error::task).flatten()? {
                Loaded::Disk(stored, _charge) => self.fill(stored, Origin::Disk),
                Loaded::Damaged(hole) => self.damaged = Some(hole),
                Loaded::Refetched(refetch, found, _charge) => self.take_refetched(refetch, found),
                Loaded::Placement => {}
                Loaded::Evaluated(filter_stage, tally, _turn) => {
                    self.take_evaluated(filter_stage, tally)
                }
            }
        }
        Poll::Ready(Ok(()))
    }

    /// Gives `None` while records are being filtered.
    fn next_slice(&mut self, input: Limit, limit: Limit) -> Option<Slice> {
        let Some(selection) = self.group.selection().cloned() else { return Some(self.cut(input)) };
        let Some(mut filter_stage) = self.filter_stage.take() else {
            let from = self.position.clone();
            let slice = self.cut(input);
            if slice.len() == 0 {
                return Some(slice);
            }
            let end = std::mem::replace(&mut self.position, from);
            self.evaluate(FilterStage::new(slice, &self.position, end).into(), selection);
            return None;
        };
        if filter_stage.is_due() {
            self.evaluate(filter_stage, selection);
            return None;
        }
        let slice;
        (slice, self.position) = filter_stage.take(limit);
        self.filter_stage = Some(filter_stage).filter(|it| !it.is_finished());
        self.charge.set(self.buffer.size() + self.filter_stage.as_ref().map_or(0, |it| it.size()));
        Some(slice)
    }

    fn evaluate(&mut self, mut filter_stage: Box<FilterStage>, selection: Arc<Selection>) {
        let mut tally = self.tally.clone();
        if filter_stage.is_light(&selection) {
            filter_stage.evaluate(&selection, &mut tally);
            return self.take_evaluated(filter_stage, tally);
        }
        self.charge.set(self.buffer.size() + filter_stage.size());
        let filtering = self.group.filtering.clone();
        self.spawn(async move {
            let turn = filtering.lock_owned().await;
            blocking(move || {
                filter_stage.evaluate(&selection, &mut tally);
                Ok(Loaded::Evaluated(filter_stage, tally, turn))
            })
            .await
        });
    }

    fn take_evaluated(&mut self, filter_stage: Box<FilterStage>, mut tally: Tally) {
        self.group.count_filtered(std::mem::take(&mut tally.new));
        self.charge.set(self.buffer.size() + filter_stage.size());
        (self.filter_stage, self.tally) = (Some(filter_stage), tally);
    }

    fn cut(&mut self, limit: Limit) -> Slice {
        let Group { source, options, strays, .. } = &*self.group;
        // Log events take the sub-sequence numbers, and CloudWatch Logs makes no aggregates.
        let splits = self.group.splits();
        let aggregates = if splits { Aggregates::Raw } else { options.aggregates };
        let api = source.api.as_ref().filter(|_| aggregates == Aggregates::ExpandInRange);
        let cut = Cut {
            limit,
            aggregates,
            hash_range: self.hash_range,
            in_range_until: api.and_then(|api| api.by_key_until()),
            is_in_log: self.origin != Origin::Kinesis,
            splits,
        };
        let mut slice = Slice::new(source.stream.clone(), self.shard.clone());
        strays.increment(self.buffer.cut(cut, &mut self.position, &mut slice));
        self.charge.set(self.buffer.size());
        slice
    }

    /// The first of `stored` holds the position, and may start before it.
    fn fill(&mut self, stored: Vec<Stored>, origin: Origin) {
        for Stored { index, records } in stored {
            self.push(match self.position.index.saturating_sub(index) {
                0 => records,
                behind => records.skip(behind as usize),
            });
        }
        (self.origin, self.refetch) = (origin, None);
        // What comes from memory is cut at once, and most often leaves nothing to count.
        if origin != Origin::Memory {
            self.charge.set(self.buffer.size());
        }
        self.ask_placement();
    }

    fn push(&mut self, mut records: Records) {
        if let Some(until) = self.group.options.until {
            let inside = records
                .iter()
                .take_while(|it| !self.has_reached_end && it.arrival() < until)
                .count();
            if inside < records.len() {
                (records, self.has_reached_end) = (records.iter().take(inside).collect(), true);
            }
        }
        self.buffer.push(records);
    }

    fn spawn(&mut self, load: impl Future<Output = Result<Loaded>> + Send + 'static) {
        self.behind.get_or_insert_with(|| self.group.behind.token());
        self.load = Some(AbortOnDropHandle::new(tokio::spawn(
            load.instrument(self.group.source.log.span().clone()),
        )));
    }

    fn read_disk(&mut self, limit: Limit) {
        let (group, shard, index) = (self.group.clone(), self.shard.clone(), self.position.index);
        // Kinesis can be asked only from a record, from a time or from the shard's start.
        let has_place = self.position.mark.is_some() || self.position.seeking || index == 0;
        let can_refetch = has_place
            && group.source.api.is_some()
            && !matches!(group.options.on_hole, OnHole::Report);
        self.origin = Origin::Disk;
        self.spawn(async move {
            let turn = group.disk.clone().lock_owned().await;
            group.memory.until(|| !group.memory.is_spent()).await;
            let size = group.read_size(limit, MAX_READ);
            blocking(move || {
                // The read goes on even if this task is aborted, and is not counted until it ends.
                let _turn = turn;
                let stored =
                    match group.source.log.read(&shard, index, group.options.visibility, size) {
                        Ok(Next::Records(stored)) => stored,
                        // Anything else is seen again at the next look.
                        Ok(_) => Vec::new(),
                        Err(error) if can_refetch => {
                            return damage::as_hole(&group.source, &shard, index, error)
                                .map(Loaded::Damaged);
                        }
                        Err(error) => return Err(error.into()),
                    };
                let bytes = stored.iter().map(|batch| batch.records.footprint()).sum();
                Ok(Loaded::Disk(stored, group.memory.charge(Use::ReadAhead, bytes)))
            })
            .await
        });
    }

    /// Before records are left out for their keys, asks whether the stream still placed records by
    /// key when they arrived.
    fn ask_placement(&mut self) {
        let api = self.group.source.api.as_ref();
        let Some(api) = api.filter(|_| self.group.options.aggregates == Aggregates::ExpandInRange)
        else {
            return;
        };
        let is_unknown = |time| Some(time) > self.asked_until && api.is_placement_unknown(time);
        let Some(arrival) = self.buffer.last_stray(&self.hash_range, is_unknown) else { return };
        let api = api.clone();
        self.asked_until = Some(arrival);
        self.charge.set(self.buffer.size());
        self.spawn(async move {
            api.learn_placement(arrival).await;
            Ok(Loaded::Placement)
        });
    }

    pub fn pass_gap(&mut self, gap: &Gap) {
        // A gap further inside a hole is told as the reader leaves that, which is what moves it.
        if gap.index.is_some_and(|index| index > self.position.index) {
            self.passed_gap = Some(gap.id);
            return;
        }
        let position = &mut self.position;
        position.time = position.sought_time().unwrap_or(position.time.max(gap.to));
        position.index += 1;
    }
}

/// Up to `records` from `position` on, as `like` reads them and as far as they are still to be had.
pub(crate) async fn read_again(
    like: &Group,
    shard: &ShardId,
    position: LogPosition,
    mut records: usize,
) -> Result<Vec<Slice>> {
    let mut slices = Vec::new();
    let hash_range = like.source.log.state(|state| Some(state.shards.get(shard)?.hash_range));
    let Some(hash_range) = hash_range else { return Ok(slices) };
    let mut reader = ShardReader::new(like.alike(None).into(), shard.clone(), hash_range, position);
    while records > 0
        && let Read::Records(slice) = reader.next(Limit { records, bytes: MAX_READ }).await?
    {
        records = records.saturating_sub(slice.len());
        slices.push(slice);
    }
    Ok(slices)
}
