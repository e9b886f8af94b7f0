//! Reading what the log lacks: from the worker that holds the shard, or else from Kinesis. The
//! records go to one reader, never to the log.

use std::sync::Arc;
use std::time::Duration;

use fanlog_storage::{
    HoleEnd, Log, LogPosition, Record, Records, SequenceNumber, ShardId, Timestamp,
};

use super::fleet_logs::LogPage;
use super::group::{Group, ReadOptions};
use super::hole::{Missing, SETTLED};
use crate::aws::{CallError, Cause, RetryDelays};
use crate::budget::{MemoryGuard, Use};
use crate::ingest::listing::has_left;
use crate::kinesis::{Api, Event, Poller, Start};
use crate::position::place::lag_at_tip;
use crate::record::Limit;
use crate::{Error, ErrorKind, Result};

/// A second of a shard's quota, beside which a call's round trip is short.
const MAX_REPLY: usize = 2 << 20;

/// One reader's way through a hole, a reply at a time.
pub(super) struct Refetch {
    group: Arc<Group>,
    log: Arc<Log>,
    api: Arc<Api>,
    shard: ShardId,
    missing: Missing,
    /// The reader's position.
    from: LogPosition,
    poller: Poller,
    /// Set until the iterator has shown where it stands.
    anchor: Option<Anchor>,
    /// Kinesis has refused the anchor's number.
    from_origin: bool,
    ending: Option<Ending>,
    backoff: RetryDelays,
    /// How long to wait before the next step, after one that failed.
    delay: Option<Duration>,
    /// The memory to set aside for the next reply, at the least.
    expected: usize,
}

#[derive(Debug, Default)]
pub(super) struct Found {
    /// The records after the reader's position; the first may be the aggregate that it is inside.
    pub records: Records,
    pub lost: Option<Lost>,
}

/// Records that arrived between these times may have expired unread.
pub(crate) type Lost = (Timestamp, Timestamp);

/// Why a refetch has no more records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ending {
    /// It has come to the records that the log has.
    Log,
    /// Kinesis has no more for now.
    Tip,
    Closed,
    /// Kinesis no longer has the shard.
    Left,
}

/// The record that a new iterator should start with.
#[derive(Debug)]
struct Anchor {
    number: SequenceNumber,
    /// Whether the reader still needs some of it.
    needed: bool,
}

impl Refetch {
    pub fn new(group: Arc<Group>, api: Arc<Api>, shard: ShardId, missing: Missing) -> Self {
        Self {
            poller: group.source.poller(&api, &shard),
            backoff: RetryDelays::new(api.timing.takeover_window),
            log: group.source.log.clone(),
            group,
            api,
            shard,
            missing,
            from: LogPosition::default(),
            anchor: None,
            from_origin: false,
            ending: None,
            delay: None,
            expected: 0,
        }
    }

    /// What it has read and why that is all, once there is no more.
    pub fn finished(&self) -> Option<(&Missing, Ending)> {
        Some((&self.missing, self.ending?))
    }

    /// Has it look for more, after it has come to the tip.
    pub fn resume(&mut self) {
        self.ending = None;
    }

    /// Gets the next records, and the memory that is set aside for them. After the inner error,
    /// which may pass, the step is to be taken again.
    pub async fn step(
        &mut self,
        missing: Missing,
        from: LogPosition,
        limit: Limit,
    ) -> Result<(Result<Found>, MemoryGuard)> {
        (self.missing, self.from, self.ending) = (missing, from, None);
        // A shard takes no memory while it waits, which leaves that to the shards that can use it.
        if let Some(delay) = self.delay.take() {
            tokio::time::sleep(delay).await;
        }
        self.poller.ready().await;
        let turn = self.group.memory.turn(Use::ReadAhead).await;
        let size = self.group.read_size(limit, MAX_REPLY);
        let mut charge = self.group.memory.charge(Use::ReadAhead, size.max(self.expected));
        drop(turn);
        self.poller.aim_at(size);
        if let Some(records) = self.find_in_fleet(size).await {
            charge.set(records.footprint());
            return Ok((Ok(Found { records, lost: None }), charge));
        }

        let (cause, error) = match self.find(&mut charge).await {
            Ok(found) => {
                charge.set(found.records.footprint().min(charge.bytes()));
                return Ok((Ok(found), charge));
            }
            Err(error) => match error.kind() {
                ErrorKind::Unavailable => (Cause::Transient, error),
                ErrorKind::Credentials => (Cause::Credentials, error),
                ErrorKind::AccessDenied | ErrorKind::InvalidInput => (Cause::Denied, error),
                _ => return Err(error),
            },
        };
        self.delay = Some(self.backoff.after(cause));
        charge.set(0);
        Ok((Err(error), charge))
    }

    /// Gives `None` if Kinesis has to be asked.
    async fn find_in_fleet(&mut self, size: usize) -> Option<Records> {
        let source = &self.group.source;
        let logs = source.fleet_logs.lock().as_ref()?.upgrade()?;
        let is_past_log = match self.missing {
            Missing::PastLog => true,
            Missing::InLog(_) if !source.fleet_map.is_ingested(&self.shard) => false,
            _ => return None,
        };
        let ReadOptions { until, goes_by_fleet, .. } = self.group.options;
        let is_tip = |whole_until: Timestamp| {
            (goes_by_fleet && lag_at_tip(whole_until).is_zero())
                || until.is_some_and(|until| whole_until - SETTLED >= until)
        };
        let (records, ending) = match logs.page(&self.shard, self.from.clone().into(), size).await?
        {
            LogPage::Records(records) => {
                let (records, reached_end) = self.inside(records);
                (records, reached_end.then_some(Ending::Log))
            }
            LogPage::Tip(time) if is_past_log && is_tip(time) => {
                (Records::default(), Some(Ending::Tip))
            }
            LogPage::End if is_past_log => (Records::default(), Some(Ending::Closed)),
            LogPage::Tip(_) | LogPage::End => return None,
        };
        self.poller.forget_iterator();
        self.ending = ending;
        Some(records)
    }

    async fn find(&mut self, charge: &mut MemoryGuard) -> Result<Found> {
        // An iterator that Kinesis's retention has overtaken skips ahead without a word.
        if self.may_have_expired() {
            self.poller.forget_iterator();
        }
        let mut has_sought = false;
        loop {
            if !self.poller.has_iterator() {
                (self.anchor, has_sought) = (self.anchor(), true);
            }
            let reply = match self.next_reply().await {
                Err(error) if error.kind() == ErrorKind::InvalidInput && !self.from_origin => {
                    self.from_origin = true;
                    continue;
                }
                reply => reply?,
            };
            self.backoff.reset();
            // Records can be far longer than the last. Then the next step waits for room for them.
            let size = reply.as_ref().map_or(0, |reply| reply.records.footprint());
            if !charge.try_set(size.max(charge.bytes())) {
                self.expected = size;
                self.poller.forget_iterator();
                return Ok(Found::default());
            }
            // The hole's records were all in Kinesis once, so an empty reply at the tip is past
            // them. Only an iterator whose start we have just seen can tell what is gone.
            let at_tip = |it: &Event| it.records.is_empty() && it.behind == Some(Duration::ZERO);
            let exhausted = match &reply {
                None => Some(Ending::Left),
                Some(reply) if !reply.goes_on() => Some(Ending::Closed),
                Some(reply) => at_tip(reply).then_some(Ending::Tip),
            };
            let records = reply.map(|reply| reply.records).unwrap_or_default();
            if exhausted.is_some() && records.is_empty() && !has_sought {
                self.poller.forget_iterator();
            } else if let Some(found) = self.take(records, exhausted).await? {
                (self.anchor, self.from_origin, self.expected) = (None, false, size);
                return Ok(found);
            }
        }
    }

    /// Whether Kinesis may have dropped what follows the reader's position.
    fn may_have_expired(&self) -> bool {
        self.group.source.may_have_expired(self.from.time)
    }

    fn anchor(&self) -> Option<Anchor> {
        match &self.from.mark {
            Some(mark) => {
                Some(Anchor { number: mark.sequence.clone(), needed: mark.done.is_some() })
            }
            None if self.from.seeking => None,
            // In a fleet, a shard's start is the oldest record that Kinesis holds.
            None if self.log.state(|state| !state.has_whole_stream()) => None,
            None => self.log.state(|state| {
                Some(Anchor { number: state.shards.get(&self.shard)?.first.clone()?, needed: true })
            }),
        }
    }

    /// Gives `None` if the shard has left Kinesis.
    async fn next_reply(&mut self) -> Result<Option<Event>> {
        let Self { poller, anchor, from_origin, .. } = self;
        if !poller.has_iterator() {
            let stream = self.log.state(|state| state.stream.clone());
            let start = match (anchor, self.from.sought_time()) {
                (Some(anchor), _) if !*from_origin => Start::At(anchor.number.clone()),
                (_, Some(time)) if !*from_origin && time != Timestamp::EPOCH => Start::Time(time),
                _ if self.missing.can_precede_log() => Start::TrimHorizon,
                _ => Start::origin(&stream),
            };
            let sought = poller.seek(&start).await;
            // Nothing else ties the iterator to our stream, and the retention may have changed.
            let checked = self.api.describe_lately().await.and_then(|description| {
                description.check(&stream)?;
                Ok(self.log.set_retention(description.retention)?)
            });
            checked.inspect_err(|_| poller.forget_iterator())?;
            match sought {
                // Records are not given up on the word of one reply.
                Err(failure @ CallError { cause: Cause::NotFound, .. }) => {
                    return match has_left(&self.api, &self.log, &self.shard).await? {
                        true => Ok(None),
                        false => Err(Error::new(ErrorKind::Unavailable, failure)),
                    };
                }
                sought => sought?,
            }
        }
        match poller.next().await {
            // The next seek finds out what is gone.
            Err(failure) if matches!(failure.cause, Cause::NotFound | Cause::ExpiredIterator) => {
                Err(Error::new(ErrorKind::Unavailable, failure))
            }
            reply => Ok(Some(reply?)),
        }
    }

    /// The part of a reply's `records` that lies between the anchor and the hole's end, and what was
    /// lost. Gives `None` if the reply settles nothing. `exhausted` says that no reply follows.
    async fn take(
        &mut self,
        mut records: Records,
        exhausted: Option<Ending>,
    ) -> Result<Option<Found>> {
        let mut reached_end = false;
        if let Some(Anchor { number, needed }) = &self.anchor {
            let found = records.iter().position(|record| record.compare(number).is_eq());
            let below = records.iter().take_while(|record| record.compare(number).is_lt());
            let skipped = found.map_or(below.count(), |found| found + usize::from(!*needed));
            reached_end = records.iter().take(skipped).any(|record| self.is_last(&record));
            records = records.skip(skipped);
            self.anchor.take_if(|_| found.is_some());
        }
        if records.is_empty() && exhausted.is_none() && !reached_end {
            return Ok(None);
        }
        let next = records.iter().next().map(|record| (record.sequence(), record.arrival()));
        let (next_number, next_arrival) = next.unzip();
        (records, reached_end) =
            if reached_end { (Records::default(), true) } else { self.inside(records) };
        let inside = records.len();

        // Only a hole inside the log is known to have had records.
        let had_records = matches!(self.missing, Missing::InLog(_));
        // A record that is done with can age out harmlessly while the shard is quiet.
        let mut head_is_lost = self.anchor.as_ref().is_some_and(|gone| {
            gone.needed || self.may_have_expired() || (had_records && inside == 0)
        });
        if head_is_lost && self.from.seeking && self.from.time == Timestamp::EPOCH {
            let follows_loss = self.follows_loss(next_number).await;
            head_is_lost = follows_loss.inspect_err(|_| self.poller.forget_iterator())?;
        }
        let ran_out = exhausted.filter(|_| !reached_end && inside == 0);
        // Without a record to start at, the hole's may all lie before what is wanted.
        let tail_is_lost = ran_out.is_some() && had_records && self.anchor().is_some();
        let is_lost = head_is_lost || tail_is_lost || self.starts_blind();
        let lost = is_lost.then(|| self.lost_range(next_arrival));
        self.ending = ran_out.or(reached_end.then_some(Ending::Log));
        Ok(Some(Found { records, lost }))
    }

    /// Those of the records that lie before the hole's end, and whether they reach it.
    fn inside(&self, records: Records) -> (Records, bool) {
        let (mut inside, mut reached_end) = (0, false);
        for record in records.iter() {
            reached_end |= self.is_past(&record);
            if reached_end {
                break;
            }
            (inside, reached_end) = (inside + 1, self.is_last(&record));
        }
        let is_whole = inside == records.len();
        (if is_whole { records } else { records.iter().take(inside).collect() }, reached_end)
    }

    /// Whether records may have expired just before `next`, the first that Kinesis has after a number
    /// of unknown age. That number can be a heartbeat's, so it says nothing that no record has it.
    async fn follows_loss(&mut self, next: Option<SequenceNumber>) -> Result<bool> {
        let Some(next) = next else { return Ok(false) };
        let source = &self.group.source;
        let first_in_log = self.log.state(|state| state.shards.get(&self.shard)?.first.clone());
        let had_earlier = match first_in_log {
            Some(first) if first < next => true,
            Some(_) if source.stream.start.is_none() => false,
            _ => source.may_have_expired(source.stream.created),
        };
        if !had_earlier {
            return Ok(false);
        }
        let oldest = source.poller(&self.api, &self.shard).first_from(&Start::TrimHorizon).await?;
        Ok(oldest.is_none_or(|(oldest, _)| oldest >= next))
    }

    /// Without a record to start at, only the time shows whether Kinesis still has what follows.
    fn starts_blind(&self) -> bool {
        self.anchor().is_none()
            && self.log.state(|state| {
                let start = state.stream.start.filter(|_| !self.missing.can_precede_log());
                let origin = state.stream.created.max(start.unwrap_or_default());
                origin.max(self.from.time) < Timestamp::now() - state.retention
            })
    }

    fn lost_range(&self, next_arrival: Option<Timestamp>) -> Lost {
        self.log.state(|state| {
            let trimmed = state.shards.get(&self.shard).map(|shard| &shard.trimmed);
            let trimmed = trimmed.filter(|trimmed| matches!(&self.missing, Missing::InLog(hole) if trimmed.index >= hole.indexes.end));
            let ends = [next_arrival, trimmed.map(|trimmed| trimmed.latest)];
            let to = ends.into_iter().flatten().min();
            let to = to.unwrap_or(Timestamp::now() - state.retention);
            (self.from.time.min(to), to)
        })
    }

    fn is_last(&self, record: &Record<'_>) -> bool {
        let Missing::InLog(hole) = &self.missing else { return false };
        matches!(&hole.end, HoleEnd::After { last, .. } if record.compare(last).is_eq())
    }

    fn is_past(&self, record: &Record<'_>) -> bool {
        match &self.missing {
            Missing::InLog(hole) => match &hole.end {
                HoleEnd::After { highest, .. } => record.compare(highest).is_gt(),
                HoleEnd::Before(next) => record.compare(next).is_ge(),
            },
            Missing::BeforeLog { first: Some(first) } => record.compare(first).is_ge(),
            Missing::BeforeLog { first: None } => {
                Some(record.arrival()) >= self.group.source.stream.start
            }
            Missing::PastLog | Missing::UnknownShard => false,
        }
    }
}
