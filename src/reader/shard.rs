//! Reading one shard. Records in memory come at once. Others are loaded by a task beside the reader,
//! so that a shard which is behind delays none that is at the tip.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use fanlog_storage::{
    Gap, HashRange, Hole, HoleEnd, LogPosition, Mark, Next, Records, ShardId, Stored, Timestamp,
};
use tokio::sync::OwnedMutexGuard;
use tokio_util::task::AbortOnDropHandle;
use tokio_util::task::task_tracker::TaskTrackerToken;
use tracing::Instrument;

use super::Group;
use super::filter_stage::{self, FilterStage, Tally};
use super::refetch::{Found, Lost, Refetch};
use crate::error::blocking;
use crate::memory::{MemoryGuard, Use};
use crate::position::place::above_all;
use crate::record::{Aggregates, Buffer, Cut, Limit, Slice};
use crate::transform::Selection;
use crate::{Error, ErrorKind, Result, Trouble};

/// The most that is read from the log at once.
const MAX_READ: usize = 1 << 20;
/// The index of all that Kinesis has past the log's last record, for a reader with an end in time.
pub(super) const PAST_THE_LOG: u64 = u64::MAX - 1;
/// The log is taken to have all records up to a time once it has been whole for this much longer.
const SETTLED: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(crate) enum Read {
    /// The position is now past them. There are none if all that was read is passed over.
    Records(Slice),
    /// This comes again until [`ShardReader::pass_gap`].
    Gap(Gap),
    /// The log no longer holds the next records. This comes again until they are refetched, or the
    /// reader seeks past them.
    Hole(Hole),
    /// A refetch has found that records which arrived in this time may have expired. The rest follow.
    Expired(Lost),
    /// The log has no more for now. Its `Watch` tells when it has.
    CaughtUp,
    End,
}

enum Loaded {
    /// The next shard's turn at the disk begins when these are taken.
    Disk(Vec<Stored>, OwnedMutexGuard<()>),
    Refetched(Box<Refetch>, Result<Found>, MemoryGuard),
    Placement,
    /// The next shard's turn at judging begins when this is taken.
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
    lost: Option<Lost>,
    /// The buffer stops at the group's end in time.
    has_reached_end: bool,
    /// The latest arrival for which the stream has been asked how it places records.
    asked_until: Option<Timestamp>,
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
            lost: None,
            has_reached_end: false,
            asked_until: None,
            trouble: None,
        }
    }

    pub fn position(&self) -> &LogPosition {
        &self.position
    }

    pub fn seek(&mut self, to: LogPosition) {
        (self.position, self.trouble) = (to, None);
        self.forget();
    }

    /// Frees what it has read ahead, which can always be read again.
    pub fn forget(&mut self) {
        (self.buffer, self.load, self.behind, self.refetch, self.lost, self.filter_stage) =
            Default::default();
        self.has_reached_end = false;
        self.charge.set(0);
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

    /// It is pending only while records are being loaded.
    pub fn poll_next(&mut self, cx: &mut Context<'_>, limit: Limit) -> Poll<Result<Read>> {
        let input = if self.group.selection().is_some() { filter_stage::INPUT } else { limit };
        loop {
            ready!(self.poll_load(cx))?;
            if let Some(lost) = self.lost.take() {
                return Poll::Ready(Ok(Read::Expired(lost)));
            }
            if self.filter_stage.is_some() || !self.buffer.is_empty() {
                match self.next_slice(input, limit) {
                    Some(slice) => return Poll::Ready(Ok(Read::Records(slice))),
                    None => continue,
                }
            }
            let Group { source, visibility, until, .. } = &*self.group;
            let next = match self.position.index {
                _ if self.has_reached_end => Next::End,
                u64::MAX => Next::End,
                PAST_THE_LOG => Next::Missing(Hole {
                    indexes: PAST_THE_LOG..u64::MAX,
                    end: HoleEnd::Before(above_all()?),
                }),
                index => {
                    source.log.peek(&self.shard, index, *visibility, input.bytes.min(MAX_READ))?
                }
            };
            self.behind.take_if(|_| !matches!(next, Next::OnDisk | Next::Missing(_)));
            match next {
                Next::Records(stored) => self.fill(stored, Origin::Memory),
                Next::OnDisk => self.read_disk(input),
                Next::Gap(gap) if until.is_some_and(|it| gap.from >= it) => {
                    self.has_reached_end = true
                }
                Next::Pending if until.is_some() => self.leave_the_log(),
                Next::Gap(gap) => return Poll::Ready(Ok(Read::Gap(gap))),
                Next::Missing(hole) => return Poll::Ready(Ok(Read::Hole(hole))),
                Next::Pending => return Poll::Ready(Ok(Read::CaughtUp)),
                Next::End => return Poll::Ready(Ok(Read::End)),
            }
        }
    }

    /// At the log's last record: ends the shard if nothing more can come before the group's end, and
    /// otherwise goes on in Kinesis. A worker's log cannot vouch for what other workers have read.
    fn leave_the_log(&mut self) {
        let whole_until = self.group.source.log.state(|state| {
            let shard = state.shards.get(&self.shard)?;
            let has_all = self.position.index >= shard.tip.index && state.has_whole_stream();
            has_all.then(|| state.whole_until(shard))
        });
        self.has_reached_end = whole_until.is_some_and(|it| Some(it - SETTLED) >= self.group.until);
        if !self.has_reached_end {
            self.position.index = PAST_THE_LOG;
        }
        if let Some(time) = whole_until.filter(|_| !self.position.seeking) {
            self.position.time = self.position.time.max(time.min(self.group.until.unwrap_or(time)));
        }
    }

    pub async fn next(&mut self, limit: Limit) -> Result<Read> {
        std::future::poll_fn(|cx| self.poll_next(cx, limit)).await
    }

    /// Takes what has been loaded. A load that is left lying keeps other shards from the disk.
    pub fn poll_load(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        while let Some(load) = &mut self.load {
            let loaded = ready!(Pin::new(load).poll(cx));
            self.load = None;
            match loaded.map_err(Error::task).flatten()? {
                Loaded::Disk(stored, _turn) => self.fill(stored, Origin::Disk),
                Loaded::Refetched(refetch, found, _charge) => self.take_refetched(refetch, found),
                Loaded::Placement => {}
                Loaded::Evaluated(filter_stage, tally, _turn) => {
                    self.take_evaluated(filter_stage, tally)
                }
            }
        }
        Poll::Ready(Ok(()))
    }

    /// Gives `None` while records are being judged.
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
        let judging = self.group.judging.clone();
        self.spawn(async move {
            let turn = judging.lock_owned().await;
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
        let Group { source, aggregates, strays, .. } = &*self.group;
        // Log events take the sub-sequence numbers, and CloudWatch Logs makes no aggregates.
        let splits = self.group.splits();
        let aggregates = if splits { Aggregates::Raw } else { *aggregates };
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
        if let Some(until) = self.group.until {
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
        self.load = Some(AbortOnDropHandle::new(tokio::spawn(load)));
    }

    fn read_disk(&mut self, limit: Limit) {
        let (group, shard, index) = (self.group.clone(), self.shard.clone(), self.position.index);
        self.spawn(async move {
            let turn = group.disk.clone().lock_owned().await;
            group.memory.until(|| !group.memory.is_spent()).await;
            let size = group.read_size(limit, MAX_READ);
            let read = move || Ok(group.source.log.read(&shard, index, group.visibility, size)?);
            Ok(match blocking(read).await? {
                Next::Records(stored) => Loaded::Disk(stored, turn),
                // Anything else is seen again at the next look.
                _ => Loaded::Disk(Vec::new(), turn),
            })
        });
    }

    /// Before records are left out for their keys, asks whether the stream still placed records by
    /// key when they arrived.
    fn ask_placement(&mut self) {
        let api = self.group.source.api.as_ref();
        let Some(api) = api.filter(|_| self.group.aggregates == Aggregates::ExpandInRange) else {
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
        let position = &mut self.position;
        position.time = position.sought_time().unwrap_or(position.time.max(gap.to));
        position.index += 1;
    }

    /// The position after `hole`, and whether nothing in the hole is left to read.
    pub fn after(&self, hole: &Hole) -> (LogPosition, bool) {
        // The hole may have grown since the refetch that has finished began.
        let refetched = self.refetch.as_ref().and_then(|it| it.finished());
        let (hole, from) = (refetched.unwrap_or(hole), &self.position);
        let sought = from.mark.as_ref().filter(|_| from.seeking).map(|mark| &mark.sequence);
        let (last, is_beyond) = match &hole.end {
            HoleEnd::After { last, highest } => {
                (Some(Mark { sequence: last.clone(), done: None }), sought > Some(highest))
            }
            HoleEnd::Before(next) => (None, sought >= Some(next)),
        };
        let is_at_last = last.is_some() && from.mark == last;
        let seeking = from.seeking && !is_at_last;
        let mark = if seeking { from.mark.clone() } else { last.or(from.mark.clone()) };
        let after = LogPosition { index: hole.indexes.end, mark, time: from.time, seeking };
        (after, refetched.is_some() || is_beyond || is_at_last)
    }

    /// Begins to read the next part of `hole` from Kinesis. No wanted record came before `since`.
    pub fn refetch(&mut self, hole: Hole, since: Timestamp, limit: Limit) -> Result<()> {
        let (group, shard) = (self.group.clone(), self.shard.clone());
        let Some(api) = group.source.api.clone() else {
            let message = format_args!(
                "it needs records of {shard} that the log no longer holds; start `fanlog run`, \
                 which fetches them again from Kinesis"
            );
            return Err(Error::new(ErrorKind::Unavailable, message));
        };
        let from = LogPosition { time: self.position.time.max(since), ..self.position.clone() };
        let span = tracing::info_span!("refetch", %shard);
        let new = || Box::new(Refetch::new(group, api, shard, hole.clone()));
        let mut refetch = self.refetch.take().unwrap_or_else(new);
        let step = async move {
            let (found, charge) = refetch.step(hole, from, limit).await?;
            Ok(Loaded::Refetched(refetch, found, charge))
        };
        self.spawn(step.instrument(span));
        Ok(())
    }

    fn take_refetched(&mut self, refetch: Box<Refetch>, found: Result<Found>) {
        (self.refetch, self.origin) = (Some(refetch), Origin::Kinesis);
        match found {
            Ok(Found { records, lost }) => {
                self.group.refetched.increment(records.len() as u64);
                let is_wanted =
                    |(from, _): &Lost| self.group.until.is_none_or(|until| *from < until);
                (self.lost, self.trouble) = (lost.filter(is_wanted), None);
                self.push(records);
                self.charge.set(self.buffer.size());
                self.ask_placement();
            }
            Err(error) => {
                let reason = format!("refetching {}: {error}", self.shard);
                if Trouble::note(&mut self.trouble, reason.clone()) {
                    tracing::warn!("{reason}; retrying");
                }
            }
        }
    }
}
