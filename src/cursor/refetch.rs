//! Reading from Kinesis what the log no longer holds. The records go to one cursor, never to the
//! log. Retention, a repair and a position from before the log's start all lead here.

use std::sync::Arc;
use std::time::Duration;

use fanlog_storage::{
    Hole, HoleEnd, Log, LogPosition, Record, Records, SequenceNumber, ShardId, Timestamp,
};

use crate::aws::{Backoff, CallError, Cause};
use crate::kinesis::{Api, Event, Poller, Start};
use crate::memory::Pool;
use crate::{Error, ErrorKind, Result};

/// How far our clock may be from Kinesis's.
const CLOCK_SKEW: Duration = Duration::from_secs(300);

/// Between pages, a lane keeps its way through the hole.
#[derive(Debug)]
pub(super) struct Refetch {
    pub hole: Hole,
    /// `None` once the hole's end is reached.
    pub route: Option<Box<Route>>,
    /// How long to wait before the next step, after one that failed.
    pub rest: Option<Duration>,
}

#[derive(Debug)]
pub(super) struct Route {
    poller: Poller,
    /// Set until the iterator has shown where it stands.
    anchor: Option<Anchor>,
    /// Kinesis has refused the anchor's number.
    from_origin: bool,
    backoff: Backoff,
}

/// One step through a hole.
#[derive(Debug)]
pub(super) struct Refetched {
    pub refetch: Refetch,
    /// An error here may pass, and the step is taken again.
    pub found: Result<Found>,
}

#[derive(Debug)]
pub(super) struct Found {
    /// The records after the lane's position; the first may be the aggregate that it is inside.
    pub records: Records,
    pub lost: Option<Lost>,
    is_last: bool,
}

/// Records that arrived between these times may have expired unread.
pub(super) type Lost = (Timestamp, Timestamp);

pub(super) struct Job {
    pub log: Arc<Log>,
    pub api: Arc<Api>,
    pub memory: Pool,
    pub shard: ShardId,
    pub hole: Hole,
    pub from: LogPosition,
    /// About how many bytes to ask for. What does not fit the cursor's memory is fetched twice.
    pub size: usize,
}

/// The record that a new iterator should start with.
#[derive(Debug)]
struct Anchor {
    number: SequenceNumber,
    /// Whether the lane still needs some of it.
    needed: bool,
}

impl Job {
    /// Gets the next records. It comes back after any failure, so that a shard in trouble does not
    /// keep the cursor's other shards from their turns.
    pub async fn run(self, route: Option<Box<Route>>) -> Result<Refetched> {
        let mut route = route.unwrap_or_else(|| {
            let poller = Poller::new(self.api.clone(), self.shard.clone(), self.memory.clone());
            let backoff = Backoff::new(self.api.timing.takeover_window);
            Box::new(Route { poller, anchor: None, from_origin: false, backoff })
        });
        route.poller.aim_at(self.size);
        let found = self.find(&mut route).await;
        let rest = match found.as_ref().map_err(|error| (error, error.kind())) {
            Ok(_) => None,
            Err((_, ErrorKind::Unavailable)) => Some(route.backoff.after(Cause::Transient)),
            Err((_, ErrorKind::Credentials)) => Some(route.backoff.after(Cause::Credentials)),
            Err((_, ErrorKind::AccessDenied | ErrorKind::InvalidInput)) => {
                Some(route.backoff.after(Cause::Denied))
            }
            Err((error, _)) => return Err(error.clone()),
        };
        let route = (!found.as_ref().is_ok_and(|found| found.is_last)).then_some(route);
        Ok(Refetched { refetch: Refetch { hole: self.hole, route, rest }, found })
    }

    async fn find(&self, route: &mut Route) -> Result<Found> {
        // An iterator that Kinesis's retention has overtaken skips ahead without a word.
        if self.may_have_expired() {
            route.poller.forget_iterator();
        }
        let mut has_sought = false;
        loop {
            if !route.poller.has_iterator() {
                (route.anchor, has_sought) = (self.anchor(), true);
            }
            let page = match self.next_page(route).await {
                Err(error) if error.kind() == ErrorKind::InvalidInput && !route.from_origin => {
                    route.from_origin = true;
                    continue;
                }
                page => page?,
            };
            route.backoff.reset();
            // The hole's records were all in Kinesis once, so an empty page at the tip is past
            // them. Only an iterator whose start we have just seen can tell what is gone.
            let at_tip =
                |page: &Event| page.records.is_empty() && page.behind == Some(Duration::ZERO);
            let exhausted = page.as_ref().is_none_or(|page| at_tip(page) || !page.goes_on());
            let records = page.map(|page| page.records).unwrap_or_default();
            if exhausted && records.is_empty() && !has_sought {
                route.poller.forget_iterator();
            } else if let Some(found) = self.take(records, exhausted, &mut route.anchor) {
                (route.anchor, route.from_origin) = (None, false);
                return Ok(found);
            }
        }
    }

    /// Whether Kinesis may have dropped what follows the lane's position.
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
            None if self.log.state(|state| state.lease_table.is_some()) => None,
            None => self.log.state(|state| {
                Some(Anchor { number: state.shards.get(&self.shard)?.first.clone()?, needed: true })
            }),
        }
    }

    /// Gives `None` if the shard has left Kinesis.
    async fn next_page(&self, route: &mut Route) -> Result<Option<Event>> {
        let Route { poller, anchor, from_origin, .. } = route;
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
                    let listing = self.api.list_shards().await?;
                    return match listing.iter().any(|listed| listed.id == self.shard) {
                        true => Err(Error::new(ErrorKind::Unavailable, failure)),
                        false => Ok(None),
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
            page => Ok(Some(page?)),
        }
    }

    /// The part of a page's `records` that lies between the anchor and the hole's end, and what was
    /// lost. Gives `None` if the page settles nothing. `exhausted` says that no page follows.
    fn take(
        &self,
        mut records: Records,
        exhausted: bool,
        anchor: &mut Option<Anchor>,
    ) -> Option<Found> {
        let mut reached_end = false;
        if let Some(Anchor { number, needed }) = anchor {
            let found = records.iter().position(|record| record.compare(number).is_eq());
            let below = records.iter().take_while(|record| record.compare(number).is_lt());
            let skipped = found.map_or(below.count(), |found| found + usize::from(!*needed));
            reached_end = records.iter().take(skipped).any(|record| self.is_last(&record));
            records = records.skip(skipped);
            anchor.take_if(|_| found.is_some());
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

        // A record that is done with can age out harmlessly while the shard is quiet.
        let head_is_lost = anchor
            .as_ref()
            .is_some_and(|gone| gone.needed || self.may_have_expired() || inside == 0);
        let ran_out = exhausted && !reached_end && inside == 0;
        // Without a record to start at, the hole's may all lie before what is wanted.
        let tail_is_lost = ran_out && self.anchor().is_some();
        let is_lost = head_is_lost || tail_is_lost || self.starts_blind();
        let lost = is_lost.then(|| self.lost_range(next_arrival));
        Some(Found { records, lost, is_last: reached_end || ran_out })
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
