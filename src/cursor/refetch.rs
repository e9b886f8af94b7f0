//! Reading from Kinesis what the log no longer holds. The records go to one cursor, never to the
//! log. Retention, a repair and a position from before the log's start all lead here.

use std::sync::Arc;
use std::time::Duration;

use fanlog_storage::{
    Hole, HoleEnd, Log, Position, Record, Records, SequenceNumber, ShardId, Timestamp,
};

use crate::kinesis::{Api, Backoff, Cause, Failure, Page, Poller, Start};
use crate::memory::Pool;
use crate::{Error, ErrorKind, Result};

/// Between pages, a lane keeps its way through the hole.
#[derive(Debug)]
pub(super) struct Refetch {
    pub hole: Hole,
    /// `None` once the hole's end is reached.
    pub poller: Option<Box<Poller>>,
}

/// One step through a hole.
#[derive(Debug)]
pub(super) struct Refetched {
    pub refetch: Refetch,
    /// The records after the lane's position; the first may be the aggregate that it is inside.
    pub records: Records,
    pub lost: Option<Lost>,
}

/// Records that arrived between these times may have expired unread.
pub(super) type Lost = (Timestamp, Timestamp);

pub(super) struct Job {
    pub log: Arc<Log>,
    pub api: Arc<Api>,
    pub memory: Pool,
    pub shard: ShardId,
    pub hole: Hole,
    pub from: Position,
}

/// The record that a new iterator should start with.
struct Anchor {
    number: SequenceNumber,
    /// Whether the lane still needs some of it.
    needed: bool,
}

impl Job {
    /// Gets the next records, trying for as long as the failure may pass.
    pub async fn run(self, poller: Option<Box<Poller>>) -> Result<Refetched> {
        let new =
            || Box::new(Poller::new(self.api.clone(), self.shard.clone(), self.memory.clone()));
        let mut poller = poller.unwrap_or_else(new);
        // An iterator that Kinesis's retention has overtaken skips ahead without a word.
        if self.from.time < self.horizon() {
            poller.forget_place();
        }
        let mut backoff = Backoff::new(self.api.timing.takeover_window);
        let (mut anchor, mut from_origin) = (None, false);
        loop {
            if !poller.has_place() {
                anchor = self.anchor();
            }
            let page = match self.next_page(&mut poller, anchor.as_ref(), from_origin).await {
                Ok(page) => page,
                Err(error) if error.kind() == ErrorKind::InvalidInput && !from_origin => {
                    from_origin = true;
                    continue;
                }
                Err(error)
                    if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::WrongStream) =>
                {
                    return Err(error);
                }
                Err(error) => {
                    tracing::warn!("refetching: {error}; retrying");
                    let passing = error.kind() == ErrorKind::Unavailable;
                    let cause = if passing { Cause::Transient } else { Cause::Denied };
                    tokio::time::sleep(backoff.after(cause)).await;
                    continue;
                }
            };
            backoff.reset();
            if let Some((records, done, lost)) = self.take(page.as_ref(), anchor.as_ref()) {
                let refetch = Refetch { hole: self.hole, poller: (!done).then_some(poller) };
                return Ok(Refetched { refetch, records, lost });
            }
        }
    }

    fn horizon(&self) -> Timestamp {
        Timestamp::now() - self.log.state(|state| state.retention)
    }

    fn anchor(&self) -> Option<Anchor> {
        match &self.from.mark {
            Some(mark) => {
                Some(Anchor { number: mark.sequence.clone(), needed: mark.inner.is_some() })
            }
            None => self.log.state(|state| {
                Some(Anchor { number: state.shards.get(&self.shard)?.first.clone()?, needed: true })
            }),
        }
    }

    /// Gives `None` if the shard has left Kinesis.
    async fn next_page(
        &self,
        poller: &mut Poller,
        anchor: Option<&Anchor>,
        from_origin: bool,
    ) -> Result<Option<Page>> {
        if !poller.has_place() {
            let stream = self.log.state(|state| state.stream.clone());
            let start = match anchor {
                Some(anchor) if !from_origin => Start::At(anchor.number.clone()),
                _ => Start::origin(&stream),
            };
            let sought = poller.seek(&start).await;
            // Nothing else ties the iterator to our stream, and the retention may have changed.
            let checked = self.api.describe().await.and_then(|description| {
                description.check(&stream)?;
                Ok(self.log.set_retention(description.retention)?)
            });
            checked.inspect_err(|_| poller.forget_place())?;
            match sought {
                Err(Failure { cause: Cause::NotFound, .. }) => return Ok(None),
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

    /// The part of `page` that lies between the anchor and the hole's end, whether that end is
    /// reached, and what was lost. Gives `None` if the page settles nothing.
    fn take(
        &self,
        page: Option<&Page>,
        anchor: Option<&Anchor>,
    ) -> Option<(Records, bool, Option<Lost>)> {
        let mut records = page.map(|page| page.records.clone()).unwrap_or_default();
        let mut anchor_is_gone = false;
        let mut reached_end = false;
        if let Some(anchor) = anchor {
            let found = records.iter().position(|record| record.compare(&anchor.number).is_eq());
            let below = records.iter().take_while(|record| record.compare(&anchor.number).is_lt());
            let skipped = found.map_or(below.count(), |found| found + usize::from(!anchor.needed));
            reached_end = records.iter().take(skipped).any(|record| self.is_last(&record));
            anchor_is_gone = found.is_none();
            records = records.skip(skipped);
        }
        // The hole's records were all in Kinesis once, so an empty page at the tip is past them.
        let exhausted = page.is_none_or(|page| {
            let at_tip = page.records.is_empty() && page.behind == Some(Duration::ZERO);
            (at_tip && (anchor_is_gone || self.from.time < self.horizon())) || !page.goes_on()
        });
        if records.is_empty() && !exhausted && (anchor.is_none() || anchor_is_gone) {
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
        let head_is_lost = anchor_is_gone
            && (anchor.is_some_and(|it| it.needed)
                || self.from.time < self.horizon()
                || inside == 0);
        let tail_is_lost = exhausted && !reached_end && inside == 0;
        let lost = (head_is_lost || tail_is_lost).then(|| self.lost_range(next_arrival));
        Some((records, reached_end || tail_is_lost, lost))
    }

    fn lost_range(&self, next_arrival: Option<Timestamp>) -> Lost {
        self.log.state(|state| {
            let from = self.from.time.max(state.stream.start.unwrap_or_default());
            let from = if self.from.mark.is_some() { from } else { from.max(state.stream.created) };
            let trimmed = state.shards.get(&self.shard).map(|shard| &shard.trimmed);
            let trimmed = trimmed.filter(|trimmed| trimmed.index >= self.hole.indexes.end);
            let ends = [next_arrival, trimmed.map(|trimmed| trimmed.latest)];
            let to = ends.into_iter().flatten().min();
            let to = to.unwrap_or(Timestamp::now() - state.retention);
            (from.min(to), to)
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
