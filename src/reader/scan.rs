//! Looking through the log without a cursor: nothing is stored.

use std::collections::{BTreeMap, VecDeque};
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use fanlog_storage::{
    Log, LogPosition, Lookup, SequenceNumber, ShardId, State, Timestamp, Visibility, Watch,
};

use super::{Group, OnHole, Phase, Read, ReadOptions, ShardReader, Source};
use crate::error::blocking;
use crate::lineage::ParentsFirst;
use crate::position::ShardPosition;
use crate::record::{Aggregates, Limit, Slice};
use crate::transform::Selection;
use crate::{Error, ErrorKind, Gap, Result, text};

const LIMIT: Limit = Limit { records: 10_000, bytes: 1 << 20 };

const POLL_EVERY: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, Default)]
pub(crate) struct Range {
    /// `None` is every shard.
    pub shard: Option<ShardId>,
    pub from_sequence: Option<SequenceNumber>,
    pub since: Option<Timestamp>,
    /// Whether to wait for more at the log's end.
    pub follow: bool,
    /// Whether what the log lacks is read from Kinesis.
    pub refetches: bool,
    /// The time from which Kinesis need not be read. A worker's scan that refetches must have one,
    /// or follow.
    pub until: Option<Timestamp>,
    pub aggregates: Aggregates,
    pub selection: Arc<Selection>,
}

impl Range {
    /// Whether it starts among records that the log lacks. Otherwise it is read to the log's end,
    /// where a record can still have arrived before `until`.
    fn needs_kinesis(&self, state: &State) -> bool {
        let lacks = |since: Timestamp| {
            let trimmed = state.shards.values().map(|shard| shard.trimmed.latest).max();
            Some(since) < state.stream.start || Some(since) <= trimmed
        };
        self.refetches && (!state.has_whole_stream() || self.since.is_some_and(lacks))
    }
}

#[derive(Debug)]
pub(crate) enum Seen {
    Records(Slice),
    /// Something that the reader should know is not shown.
    Notice(String),
    /// A step that has nothing to show.
    Nothing,
}

/// Gives parents before children, and each shard in order.
pub(crate) struct Scan {
    group: Arc<Group>,
    range: Range,
    watch: Watch,
    /// `None` for a shard that is finished.
    shards: BTreeMap<ShardId, Option<Unfinished>>,
    ready: VecDeque<ShardId>,
    order: ParentsFirst,
    /// When all shards were last given a turn.
    polled: Instant,
}

struct Unfinished {
    reader: ShardReader,
    parents: Vec<ShardId>,
    /// The index at which the scan stops.
    end: u64,
}

impl Scan {
    pub async fn new(source: Arc<Source>, range: Range) -> Result<Self> {
        if let Some(id) = &range.shard
            && source.log.state(|state| !state.shards.contains_key(id))
        {
            let message = format_args!("the log has no shard {id}; `fanlog status` lists them");
            return Err(Error::new(ErrorKind::NotFound, message));
        }
        let watch = source.log.watch(Visibility::Received);
        let options = ReadOptions {
            visibility: Visibility::Received,
            aggregates: range.aggregates,
            on_hole: if range.refetches { OnHole::Refetch } else { OnHole::Report },
            until: range.until.filter(|_| source.log.state(|state| range.needs_kinesis(state))),
            goes_by_fleet: range.refetches && !source.log.state(State::has_whole_stream),
            decodes: false,
        };
        let group = Group::new(source, options);
        group.selection.get_or_init(|| range.selection.clone());
        let mut scan = Self {
            group: group.into(),
            range,
            watch,
            shards: BTreeMap::new(),
            ready: VecDeque::new(),
            order: ParentsFirst::default(),
            polled: Instant::now(),
        };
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
        if self.group.options.goes_by_fleet && self.polled.elapsed() >= POLL_EVERY {
            // Nothing tells of news in other workers' logs.
            self.polled = Instant::now();
            changed.extend(
                self.shards.iter().filter(|(_, it)| it.is_some()).map(|(id, _)| id.clone()),
            );
        }
        changed.retain(|id| self.range.shard.as_ref().is_none_or(|only| only == id));
        let log = &self.group.source.log;
        for id in changed {
            if !self.shards.contains_key(&id)
                && let Some(shard) = log.state(|state| state.shards.get(&id).cloned())
            {
                let (log, range, of) = (log.clone(), self.range.clone(), id.clone());
                let at = blocking(move || start_of(&log, &of, &range))
                    .await?
                    .unwrap_or(LogPosition::at(&shard.trimmed));
                let reader = ShardReader::new(self.group.clone(), id.clone(), shard.hash_range, at);
                let end = if self.range.follow || self.group.options.goes_by_fleet {
                    u64::MAX
                } else {
                    shard.tip.index
                };
                self.shards
                    .insert(id.clone(), Some(Unfinished { reader, parents: shard.parents, end }));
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
                        // A busy shard never runs dry, so the shards take turns. A turn can end by
                        // dropping what was read, so it lasts until some of that has been given.
                        let has_untouched = !matches!(seen, Seen::Records(_))
                            && self.shards[&id].as_ref().is_some_and(|it| it.reader.buffered() > 0);
                        if self.range.follow && !has_untouched {
                            self.end_turn(&id);
                            self.notice_changes().await?;
                        }
                        return Ok(Some(seen));
                    }
                    None => self.ready.pop_front(),
                };
            }
            match self.group.source.phase() {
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

    /// A shard that waits for its next turn keeps nothing that another may need the memory for.
    fn end_turn(&mut self, id: &ShardId) {
        self.ready.rotate_left(1);
        if let Some(Some(shard)) = self.shards.get_mut(id)
            && shard.reader.is_short_of_memory()
        {
            shard.reader.shed();
        }
    }

    /// Gives `None` when the shard has nothing more for now.
    async fn advance(&mut self, id: &ShardId) -> Result<Option<Seen>> {
        let Some(Some(shard)) = self.shards.get(id) else { return Ok(None) };
        let is_finished = |id: &ShardId| self.shards.get(id).is_none_or(Option::is_none);
        if !self.order.may_start(id, &shard.parents, is_finished) {
            return Ok(None);
        }
        let Some(Some(Unfinished { reader, end, .. })) = self.shards.get_mut(id) else {
            return Ok(None);
        };
        let from = reader.position().clone();
        let goes_on = from.index < *end || reader.is_before_log();
        let read = if goes_on { reader.next(LIMIT).await } else { Ok(Read::End) };
        let notice = match read {
            Ok(Read::Records(slice)) => return Ok(Some(Seen::Records(slice))),
            Ok(Read::Gap(gap)) => {
                reader.pass_gap(&gap);
                Some(Gap::from(&gap).to_string())
            }
            Ok(Read::Retrying(_)) => {
                let trouble = reader.trouble.as_ref().filter(|it| it.attempts.is_power_of_two());
                trouble.map(|trouble| format!("{}; retrying", trouble.reason))
            }
            // A scan from the start, or from any number, wants whatever is still there.
            Ok(Read::Expired(_)) if from.mark.is_some() == from.seeking => None,
            Ok(Read::Expired((from, to))) => {
                let (from, to) = (text::time(from), text::time(to));
                Some(format!("records that reached {id} from {from} to {to} have left Kinesis"))
            }
            Ok(Read::Skipped(_)) => {
                Some(format!("the log no longer holds some earlier records of {id}"))
            }
            Ok(Read::CaughtUp) => return Ok(None),
            Ok(Read::End) => {
                self.shards.insert(id.clone(), None);
                self.ready.extend(self.order.finish(id));
                return Ok(None);
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {
                reader.seek(at(u64::MAX));
                Some(format!("{id} has left the log, with any records not shown"))
            }
            Err(error) => return Err(error),
        };
        Ok(Some(notice.map_or(Seen::Nothing, Seen::Notice)))
    }
}

fn at(index: u64) -> LogPosition {
    LogPosition { index, ..LogPosition::default() }
}

/// `None` stands for the log's oldest record.
fn start_of(log: &Log, shard: &ShardId, range: &Range) -> Result<Option<LogPosition>> {
    if range.refetches {
        let has_whole_stream = log.state(State::has_whole_stream);
        let place = match (range.from_sequence.clone(), range.since) {
            (Some(sequence), _) if has_whole_stream => {
                ShardPosition::at_record(sequence, Timestamp::EPOCH)
            }
            (Some(sequence), _) => ShardPosition::at_record(sequence, Timestamp::now()),
            (None, Some(time)) => ShardPosition::at_time(time),
            (None, None) => return Ok((!has_whole_stream).then(|| at(0))),
        };
        return Ok(Some(place.locate(log, shard)?.position));
    }
    let by_number = range.from_sequence.as_ref().map(|number| log.find(shard, number));
    let by_time = range.since.map(|time| log.find_time(shard, time));
    let index = |lookup| {
        let (Lookup::Found(index) | Lookup::Absent(index) | Lookup::Missing(index)) = lookup;
        index
    };
    Ok(by_number.transpose()?.map(index).max(by_time.transpose()?.map(index)).map(at))
}
