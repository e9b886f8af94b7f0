//! Reading a shard from Kinesis for one client, where the log lacks the records. It keeps to the
//! limits that ingest and all cursors share.

use std::time::Duration;

use fanlog_storage::{HashRange, LogPosition, Lookup, SequenceNumber, ShardId, Timestamp};

use super::Endpoint;
use super::bookmark::Bookmark;
use super::fault::Fault;
use crate::Aggregates;
use crate::aws::{CallError, Cause};
use crate::error::blocking;
use crate::ingest::listing::has_left;
use crate::kinesis::{Event, Poller, Start};
use crate::memory::{MemoryGuard, Use};
use crate::reader::CLOCK_SKEW;
use crate::record::{Buffer, Cut, Limit, Slice};

pub(super) enum Fetched {
    /// There are none if the page was empty, and Kinesis has more.
    Records(Slice),
    /// Records between the client's place and the next one have expired. The rest follow.
    Expired,
    /// The log has whatever can still be had, from this index on.
    InLog(u64),
    CaughtUp,
    End,
}

pub(super) struct Upstream {
    poller: Poller,
    /// The index of the next entry that the log holds, if it knows the shard.
    pub resume: Option<u64>,
    buffer: Buffer,
    position: LogPosition,
    charge: MemoryGuard,
    /// What the last page said.
    pub behind: Duration,
    has_ended: bool,
    /// Where the iterator began, and whether it has yet to give its first record.
    sought: Option<Bookmark>,
    is_fresh: bool,
    /// When the last record that Kinesis gave had arrived.
    arrival: Option<Timestamp>,
}

pub(super) fn poller(endpoint: &Endpoint, shard: &ShardId) -> Poller {
    Poller::new(endpoint.api.clone(), shard.clone(), endpoint.readers.source.replies.clone())
}

async fn is_gone(endpoint: &Endpoint, shard: &ShardId, failure: &CallError) -> Result<bool, Fault> {
    Ok(failure.cause == Cause::NotFound
        && has_left(&endpoint.api, &endpoint.readers.source.log, shard).await?)
}

fn not_found(shard: &ShardId) -> Fault {
    Fault::new("ResourceNotFoundException", format_args!("neither Kinesis nor fanlog has {shard}"))
}

/// For a shard that the log does not know.
pub(super) async fn check_exists(endpoint: &Endpoint, shard: &ShardId) -> Result<(), Fault> {
    match poller(endpoint, shard).seek(&Start::TrimHorizon).await {
        Err(failure) if is_gone(endpoint, shard, &failure).await? => Err(not_found(shard)),
        sought => Ok(sought?),
    }
}

/// Whether Kinesis may have dropped a record that arrived then, allowing for the two clocks.
pub(super) fn may_have_expired(endpoint: &Endpoint, arrival: Timestamp) -> bool {
    arrival + endpoint.log().state(|state| state.retention) < Timestamp::now() + CLOCK_SKEW
}

/// Whether records may have expired between the client's place and `first`, which is the first
/// record that Kinesis gives from there. Kinesis goes on at its oldest record without a word.
async fn has_lost_its_start(
    endpoint: &Endpoint,
    shard: &ShardId,
    at: &Bookmark,
    first: &SequenceNumber,
) -> Result<bool, Fault> {
    let stream = endpoint.stream();
    let had_earlier = endpoint.log().state(|state| {
        let first_in_log = state.shards.get(shard).and_then(|known| known.first.as_ref());
        first_in_log.filter(|&it| it < first || stream.start.is_none()).map(|it| it < first)
    });
    if !had_earlier.unwrap_or_else(|| may_have_expired(endpoint, stream.created)) {
        return Ok(false);
    }
    match at {
        Bookmark::Horizon => Ok(false),
        Bookmark::Time(time) => {
            Ok(*time + endpoint.log().state(|it| it.retention) < Timestamp::now())
        }
        Bookmark::At(number) | Bookmark::After(number) if first <= number => Ok(false),
        // The number can be a heartbeat's, and name no record. Then an older one is still there.
        Bookmark::At(_) | Bookmark::After(_) => {
            let oldest = poller(endpoint, shard).first_from(&Start::TrimHorizon).await?;
            Ok(oldest.is_none_or(|(oldest, _)| oldest >= *first))
        }
    }
}

impl Upstream {
    pub fn new(endpoint: &Endpoint, shard: &ShardId, resume: Option<u64>) -> Box<Self> {
        let (poller, charge) =
            (poller(endpoint, shard), endpoint.readers.memory.charge(Use::ReadAhead, 0));
        Box::new(Self {
            poller,
            resume,
            buffer: Buffer::default(),
            position: LogPosition::default(),
            charge,
            behind: Duration::ZERO,
            has_ended: false,
            sought: None,
            is_fresh: false,
            arrival: None,
        })
    }

    pub fn has_records(&self) -> bool {
        !self.buffer.is_empty()
    }

    /// Frees what it has read ahead.
    pub fn forget(&mut self) {
        if self.has_records() {
            (self.buffer, self.has_ended) = Default::default();
            self.poller.forget_iterator();
            self.charge.set(0);
        }
    }

    /// It takes at most one page from Kinesis. If it is cancelled or fails, it is of no more use.
    pub async fn next(
        &mut self,
        endpoint: &Endpoint,
        shard: &ShardId,
        at: &Bookmark,
        limit: Limit,
    ) -> Result<Fetched, Fault> {
        if !self.has_records() && !self.has_ended {
            let page = match self.fetch(endpoint, at, limit).await {
                Err(failure) if is_gone(endpoint, shard, &failure).await? => {
                    return self.resume.map(Fetched::InLog).ok_or_else(|| not_found(shard));
                }
                page => page?,
            };
            self.behind = page.behind.unwrap_or(Duration::from_millis(1));
            self.has_ended = !page.goes_on();
            let first = page.records.iter().next().map(|it| (it.sequence(), it.arrival()));
            let last = page.records.iter().last().map(|record| record.arrival());
            self.arrival = last.or(self.arrival);
            endpoint.fetched.increment(page.records.len() as u64);
            self.buffer.push(page.records);
            self.charge.set(self.buffer.size());
            // Kinesis may be asked again below, which waits for this memory.
            drop(page.reservation);
            let is_in_log = match (first.clone(), self.resume) {
                (None, _) if self.has_ended || !self.behind.is_zero() => false,
                (None, None) => return Ok(Fetched::CaughtUp),
                (None, Some(_)) => true,
                (Some((_, arrival)), _) if Some(arrival) < endpoint.stream().start => false,
                // The log can reach further back than Kinesis, and then has records before this one.
                (Some((number, _)), Some(resume)) => {
                    let (log, shard) = (endpoint.log().clone(), shard.clone());
                    let found = blocking(move || Ok(log.find(&shard, &number)?)).await?;
                    let (Lookup::Found(index) | Lookup::Absent(index) | Lookup::Missing(index)) =
                        found;
                    index >= resume
                }
                (Some(_), None) => false,
            };
            if let Some(resume) = self.resume.filter(|_| is_in_log) {
                return Ok(Fetched::InLog(resume));
            }
            if let Some((first, _)) = first
                && std::mem::take(&mut self.is_fresh)
                && has_lost_its_start(endpoint, shard, at, &first).await?
            {
                return Ok(Fetched::Expired);
            }
        }
        if !self.has_records() && self.has_ended {
            return Ok(self.resume.map_or(Fetched::End, Fetched::InLog));
        }
        let (aggregates, hash_range) = (Aggregates::Raw, HashRange::ALL);
        let cut = Cut {
            limit,
            aggregates,
            hash_range,
            in_range_until: None,
            is_in_log: false,
            splits: false,
        };
        let mut slice = Slice::new(endpoint.readers.source.stream.clone(), shard.clone());
        self.buffer.cut(cut, &mut self.position, &mut slice);
        self.charge.set(self.buffer.size());
        Ok(Fetched::Records(slice))
    }

    async fn fetch(
        &mut self,
        endpoint: &Endpoint,
        at: &Bookmark,
        limit: Limit,
    ) -> Result<Event, CallError> {
        // An iterator that Kinesis's retention has overtaken skips ahead without a word.
        let has_moved = self.sought.as_ref() != Some(at);
        if has_moved && self.arrival.is_some_and(|arrival| may_have_expired(endpoint, arrival)) {
            self.poller.forget_iterator();
        }
        // What a client does not take now is kept for its next call, if there is room.
        if !endpoint.readers.memory.has_room(Use::ReadAhead) {
            self.poller.aim_at(limit.bytes);
        }
        match self.fetch_from(at.in_kinesis(), at).await {
            // Kinesis refuses some numbers that have expired. What lies before the client's place
            // is passed as the records are cut.
            Err(failure) if failure.cause == Cause::Invalid => {
                self.fetch_from(Start::TrimHorizon, at).await
            }
            page => page,
        }
    }

    async fn fetch_from(&mut self, start: Start, at: &Bookmark) -> Result<Event, CallError> {
        if !self.poller.has_iterator() {
            self.position = at.seeking_from(0);
            (self.sought, self.is_fresh) = (Some(at.clone()), true);
            self.poller.seek(&start).await?;
        }
        self.poller.next().await
    }
}
