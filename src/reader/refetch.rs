//! Reading from Kinesis what the log no longer holds. The records go to one cursor, never to the
//! log. Retention, a repair and a position from before the log's start all lead here.

use std::sync::Arc;
use std::time::Duration;

use fanlog_storage::{
    Hole, HoleEnd, Log, LogPosition, Record, Records, SequenceNumber, ShardId, Timestamp,
};

use super::Group;
use crate::aws::{CallError, Cause, RetryDelays};
use crate::ingest::listing::has_left;
use crate::kinesis::{Api, Event, Poller, Start};
use crate::memory::{MemoryGuard, Use};
use crate::record::Limit;
use crate::{Error, ErrorKind, Result};

/// How far our clock may be from Kinesis's.
pub(crate) const CLOCK_SKEW: Duration = Duration::from_secs(300);
/// A second of a shard's quota, beside which a call's round trip is short.
const MAX_REPLY: usize = 2 << 20;

/// One reader's way through a hole, a reply at a time.
pub(super) struct Refetch {
    group: Arc<Group>,
    log: Arc<Log>,
    api: Arc<Api>,
    shard: ShardId,
    hole: Hole,
    /// The reader's position.
    from: LogPosition,
    poller: Poller,
    /// Set until the iterator has shown where it stands.
    anchor: Option<Anchor>,
    /// Kinesis has refused the anchor's number.
    from_origin: bool,
    is_finished: bool,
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

/// The record that a new iterator should start with.
#[derive(Debug)]
struct Anchor {
    number: SequenceNumber,
    /// Whether the reader still needs some of it.
    needed: bool,
}

impl Refetch {
    pub fn new(group: Arc<Group>, api: Arc<Api>, shard: ShardId, hole: Hole) -> Self {
        Self {
            poller: Poller::new(api.clone(), shard.clone(), group.source.replies.clone()),
            backoff: RetryDelays::new(api.timing.takeover_window),
            log: group.source.log.clone(),
            group,
            api,
            shard,
            hole,
            from: LogPosition::default(),
            anchor: None,
            from_origin: false,
            is_finished: false,
            delay: None,
            expected: 0,
        }
    }

    /// The hole, once its end is reached.
    pub fn finished(&self) -> Option<&Hole> {
        self.is_finished.then_some(&self.hole)
    }

    /// Gets the next records, and the memory that is set aside for them. After the inner error,
    /// which may pass, the step is to be taken again.
    pub async fn step(
        &mut self,
        hole: Hole,
        from: LogPosition,
        limit: Limit,
    ) -> Result<(Result<Found>, MemoryGuard)> {
        (self.hole, self.from) = (hole, from);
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

        let (cause, error) = match self.find(&mut charge).await {
            Ok(found) => return Ok((Ok(found), charge)),
            Err(error) => match error.kind() {
                ErrorKind::Unavailable => (Cause::Transient, error),
                ErrorKind::Credentials => (Cause::Credentials, error),
                ErrorKind::AccessDenied | ErrorKind::InvalidInput => (Cause::Denied, error),
                _ => return Err(error),
            },
        };
        self.delay = Some(self.backoff.after(cause));
        Ok((Err(error), charge))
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
            let exhausted = reply.as_ref().is_none_or(|reply| at_tip(reply) || !reply.goes_on());
            let records = reply.map(|reply| reply.records).unwrap_or_default();
            if exhausted && records.is_empty() && !has_sought {
                self.poller.forget_iterator();
            } else if let Some(found) = self.take(records, exhausted) {
                (self.anchor, self.from_origin, self.expected) = (None, false, size);
                return Ok(found);
            }
        }
    }

    /// Whether Kinesis may have dropped what follows the reader's position.
    fn may_have_expired(&self) -> bool {
        self.from.time + self.log.state(|state| state.retention) < Timestamp::now() + CLOCK_SKEW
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
                (_, Some(time)) if !*from_origin => Start::Time(time),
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
    fn take(&mut self, mut records: Records, exhausted: bool) -> Option<Found> {
        let mut reached_end = false;
        if let Some(Anchor { number, needed }) = &self.anchor {
            let found = records.iter().position(|record| record.compare(number).is_eq());
            let below = records.iter().take_while(|record| record.compare(number).is_lt());
            let skipped = found.map_or(below.count(), |found| found + usize::from(!*needed));
            reached_end = records.iter().take(skipped).any(|record| self.is_last(&record));
            records = records.skip(skipped);
            self.anchor.take_if(|_| found.is_some());
        }
        if records.is_empty() && !exhausted && !reached_end {
            return None;
        }

        let next_arrival = records.iter().next().map(|record| record.arrival());
        let mut inside = 0;
        for record in records.iter() {
            reached_end |= self.is_past(&record);
            if reached_end {
                break;
            }
            (inside, reached_end) = (inside + 1, self.is_last(&record));
        }
        if inside < records.len() {
            records = records.iter().take(inside).collect();
        }

        // Only a hole inside the log is known to have had records.
        let had_records = self.hole.indexes.start != super::shard::PAST_THE_LOG;
        // A record that is done with can age out harmlessly while the shard is quiet.
        let head_is_lost = self.anchor.as_ref().is_some_and(|gone| {
            gone.needed || self.may_have_expired() || (had_records && inside == 0)
        });
        let ran_out = exhausted && !reached_end && inside == 0;
        // Without a record to start at, the hole's may all lie before what is wanted.
        let tail_is_lost = ran_out && had_records && self.anchor().is_some();
        let is_lost = head_is_lost || tail_is_lost || self.starts_blind();
        let lost = is_lost.then(|| self.lost_range(next_arrival));
        self.is_finished = reached_end || ran_out;
        Some(Found { records, lost })
    }

    /// Without a record to start at, only the time shows whether Kinesis still has what follows.
    fn starts_blind(&self) -> bool {
        self.anchor().is_none()
            && self.log.state(|state| {
                let origin = state.stream.created.max(state.stream.start.unwrap_or_default());
                origin.max(self.from.time) < Timestamp::now() - state.retention
            })
    }

    fn lost_range(&self, next_arrival: Option<Timestamp>) -> Lost {
        self.log.state(|state| {
            let trimmed = state.shards.get(&self.shard).map(|shard| &shard.trimmed);
            let trimmed = trimmed.filter(|trimmed| trimmed.index >= self.hole.indexes.end);
            let ends = [next_arrival, trimmed.map(|trimmed| trimmed.latest)];
            let to = ends.into_iter().flatten().min();
            let to = to.unwrap_or(Timestamp::now() - state.retention);
            (self.from.time.min(to), to)
        })
    }

    fn is_last(&self, record: &Record<'_>) -> bool {
        matches!(&self.hole.end, HoleEnd::After { last, .. } if record.compare(last).is_eq())
    }

    fn is_past(&self, record: &Record<'_>) -> bool {
        match &self.hole.end {
            HoleEnd::After { highest, .. } => record.compare(highest).is_gt(),
            HoleEnd::Before(next) => record.compare(next).is_ge(),
        }
    }
}
