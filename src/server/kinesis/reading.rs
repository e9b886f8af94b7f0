//! One client's way through one shard: from the log where that has the records, and otherwise from
//! Kinesis. All that matters of it is its bookmark, so it can be dropped at any time.

use std::time::Duration;

use fanlog_storage::{Gap, HashRange, HoleEnd, LogPosition, SequenceNumber, ShardId, Timestamp};

use super::Endpoint;
use super::bookmark::{Bookmark, own_lag, tip_number};
use super::fault::Fault;
use super::reply::Page;
use super::upstream::{Fetched, Upstream};
use crate::ErrorKind;
use crate::error::blocking;
use crate::memory::Use;
use crate::position::place::seeks_past;
use crate::reader::{Read, ShardReader};
use crate::record::{Limit, Slice};

enum Source {
    Log(Box<ShardReader>),
    Kinesis(Box<Upstream>),
}

/// Why a page has no more records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stop {
    /// More can be asked for at once.
    ForNow,
    CaughtUp,
    End,
}

enum Step {
    Records(Slice),
    /// It has only changed its source or its place, and is to be taken again.
    Again,
    Stop(Stop),
}

pub(super) struct Reading {
    pub shard: ShardId,
    pub at: Bookmark,
    /// What status and the log call its client.
    pub client: String,
    source: Option<Source>,
    /// When the last record that it gave arrived.
    arrival: Option<Timestamp>,
}

impl Reading {
    pub fn new(shard: ShardId, at: Bookmark, client: String) -> Self {
        Self { shard, at, client, source: None, arrival: None }
    }

    /// Adds the next records to an empty page. If this is cancelled or fails, the reading and the
    /// page are of no more use.
    pub async fn fill(
        &mut self,
        endpoint: &Endpoint,
        page: &mut Page,
        most: Limit,
    ) -> Result<Stop, Fault> {
        let bytes = most.bytes;
        let stop = loop {
            let limit = Limit {
                records: most.records - page.records,
                bytes: bytes.saturating_sub(page.len()),
            };
            let needs_call = matches!(&self.source, Some(Source::Kinesis(it)) if !it.has_records());
            if limit.records == 0 || limit.bytes < bytes / 2 || (needs_call && page.records > 0) {
                break Stop::ForNow;
            }
            match self.step(endpoint, limit).await? {
                Step::Again => {}
                // Only one long record goes past the limit, and a reply has room for that alone.
                Step::Records(slice)
                    if page.records > 0 && slice.record(0).size() > limit.bytes =>
                {
                    self.source = None;
                    break Stop::ForNow;
                }
                Step::Records(slice) => {
                    let last = slice.record(slice.len() - 1);
                    (self.at, self.arrival) = (Bookmark::After(last.id().0), Some(last.arrival()));
                    page.extend(slice.records());
                }
                Step::Stop(stop) => break stop,
            }
        };
        let memory = &endpoint.readers.memory;
        match &mut self.source {
            _ if memory.used(Use::ReadAhead) < memory.limit(Use::ReadAhead) / 2 => {}
            Some(Source::Log(reader)) => reader.forget(),
            Some(Source::Kinesis(upstream)) => upstream.forget(),
            None => {}
        }
        let index = self.reader().map(|it| it.position().index);
        endpoint.clients.note(
            &self.client,
            &self.shard,
            index,
            self.behind(endpoint),
            page.records,
        );
        Ok(stop)
    }

    fn reader(&self) -> Option<&ShardReader> {
        if let Some(Source::Log(reader)) = &self.source { Some(reader) } else { None }
    }

    async fn step(&mut self, endpoint: &Endpoint, limit: Limit) -> Result<Step, Fault> {
        let from_kinesis = |shard, resume| Source::Kinesis(Upstream::new(endpoint, shard, resume));
        let is_known = || endpoint.log().state(|state| state.shards.contains_key(&self.shard));
        let next = match &mut self.source {
            None => self.locate(endpoint).await?,
            Some(Source::Kinesis(it)) if it.resume.is_none() && is_known() => {
                self.locate(endpoint).await?
            }
            Some(Source::Kinesis(upstream)) => {
                match upstream.next(endpoint, &self.shard, &self.at, limit).await? {
                    Fetched::Records(slice) if slice.len() == 0 => {
                        return Ok(Step::Stop(Stop::ForNow));
                    }
                    Fetched::Records(slice) => return Ok(Step::Records(slice)),
                    Fetched::Expired => {
                        self.note_gap(endpoint, None);
                        return Ok(Step::Again);
                    }
                    Fetched::CaughtUp => return Ok(Step::Stop(Stop::CaughtUp)),
                    Fetched::End => return Ok(Step::Stop(Stop::End)),
                    Fetched::InLog(index) => {
                        self.check_hole_is_read(endpoint, index);
                        Source::Log(self.open(endpoint, self.at.seeking_from(index)))
                    }
                }
            }
            Some(Source::Log(reader)) => match reader.next(limit).await {
                Ok(Read::Records(slice)) if slice.len() == 0 => return Ok(Step::Again),
                Ok(Read::Records(slice)) => return Ok(Step::Records(slice)),
                Ok(Read::CaughtUp | Read::Expired(_)) => {
                    endpoint.wakes.note_caught_up();
                    return Ok(Step::Stop(Stop::CaughtUp));
                }
                Ok(Read::End) => return Ok(Step::Stop(Stop::End)),
                Ok(Read::Gap(gap)) => {
                    let is_passed = !seeks_past(reader.position(), &gap);
                    reader.pass_gap(&gap);
                    is_passed.then(|| self.note_gap(endpoint, Some(&gap)));
                    return Ok(Step::Again);
                }
                Ok(Read::Hole(hole)) => match reader.after(&hole) {
                    (after, true) => {
                        reader.seek(after);
                        return Ok(Step::Again);
                    }
                    _ => from_kinesis(&self.shard, Some(hole.indexes.end)),
                },
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    from_kinesis(&self.shard, None)
                }
                Err(error) => return Err(error.into()),
            },
        };
        self.source = Some(next);
        Ok(Step::Again)
    }

    fn open(&self, endpoint: &Endpoint, position: LogPosition) -> Box<ShardReader> {
        ShardReader::new(endpoint.readers.clone(), self.shard.clone(), HashRange::ALL, position)
            .into()
    }

    async fn locate(&self, endpoint: &Endpoint) -> Result<Source, Fault> {
        let (log, shard, place) = (endpoint.log().clone(), self.shard.clone(), self.at.place());
        let Some(first) = log.state(|state| Some(state.shards.get(&shard)?.first.clone())) else {
            return Ok(Source::Kinesis(Upstream::new(endpoint, &shard, None)));
        };
        let is_before_first = match &self.at {
            Bookmark::At(number) | Bookmark::After(number) => {
                first.is_none_or(|first| *number < first)
            }
            _ => true,
        };
        // A log that started at the trim horizon has had all that Kinesis still holds.
        if is_before_first && Some(place.time) < endpoint.stream().start {
            let hole = log.state(|state| state.shards.get(&shard)?.hole_at(0));
            return Ok(Source::Kinesis(Upstream::new(
                endpoint,
                &shard,
                Some(hole.map_or(0, |it| it.indexes.end)),
            )));
        }
        let located = blocking(move || place.locate(&log, &shard)).await?;
        Ok(Source::Log(self.open(endpoint, located.position)))
    }

    /// The client is back in the log at `index`. If it has not had the record before that, Kinesis
    /// no longer has it either.
    fn check_hole_is_read(&self, endpoint: &Endpoint, index: u64) {
        let hole = endpoint
            .log()
            .state(|state| state.shards.get(&self.shard)?.hole_at(index.checked_sub(1)?));
        let is_unread = match (hole.map(|it| it.end), &self.at) {
            (Some(HoleEnd::After { last, .. }), Bookmark::After(number)) => *number < last,
            (Some(HoleEnd::After { last, .. }), Bookmark::At(number)) => *number <= last,
            (Some(HoleEnd::After { last, .. }), Bookmark::Time(time)) => {
                endpoint.log().state(|state| {
                    let trimmed = state.shards.get(&self.shard).map(|shard| &shard.trimmed);
                    trimmed.is_some_and(|it| it.last == Some(last) && it.latest >= *time)
                })
            }
            _ => false,
        };
        is_unread.then(|| self.note_gap(endpoint, None));
    }

    fn note_gap(&self, endpoint: &Endpoint, gap: Option<&Gap>) {
        // Whoever asks for the oldest record expects none before it.
        if self.at != Bookmark::Horizon {
            let what = gap.map_or("records that have left both the log and Kinesis".into(), |it| {
                crate::Gap::from(it).to_string()
            });
            tracing::warn!(client = self.client, shard = %self.shard, "a Kinesis client has passed {what}");
            endpoint.gaps.increment(1);
        }
    }

    /// How far the client is behind Kinesis, which is never less than the log is.
    pub fn behind(&self, endpoint: &Endpoint) -> Duration {
        let age = self.arrival.map(|it| Timestamp::now().since(it)).unwrap_or_default();
        let more = age.max(Duration::from_millis(1));
        endpoint.log().state(|state| match (&self.source, state.shards.get(&self.shard)) {
            (Some(Source::Log(reader)), Some(shard))
                if reader.position().index >= shard.tip.index =>
            {
                own_lag(shard).min(state.retention)
            }
            (Some(Source::Kinesis(it)), _) if !it.has_records() => it.behind,
            _ => more,
        })
    }

    /// A number after which the client can go on, if there is any.
    pub fn continuation(&self, endpoint: &Endpoint) -> Option<SequenceNumber> {
        let position = self.reader().map(ShardReader::position);
        let at_tip = endpoint.log().state(|state| {
            let shard = state.shards.get(&self.shard)?;
            tip_number(shard).filter(|_| position.is_some_and(|it| it.index >= shard.tip.index))
        });
        match &self.at {
            Bookmark::After(number) => Some(at_tip.into_iter().fold(number.clone(), Ord::max)),
            Bookmark::At(number) => at_tip.filter(|tip| tip >= number),
            // A client that has no number starts anew after each subscription, and at LATEST would
            // miss what came in between. Before a shard's first record, 0 stands for its start.
            Bookmark::Horizon => at_tip.or_else(|| "0".parse().ok()),
            Bookmark::Time(_) => {
                let is_empty =
                    position.is_some_and(|it| it.index == 0) && endpoint.stream().start.is_none();
                at_tip.or_else(|| "0".parse().ok().filter(|_| is_empty))
            }
        }
    }
}
