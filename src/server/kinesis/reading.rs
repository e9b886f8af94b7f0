//! One client's way through one shard. All that matters of it is its position, so it can be dropped
//! at any time.

use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use fanlog_storage::{Gap, HashRange, SequenceNumber, ShardId, Timestamp};
use tokio::time::{Instant, timeout_at};

use super::backend::Backend;
use super::fault::Fault;
use super::position::{own_lag, tip_number};
use super::reply::Page;
use crate::budget::Use;
use crate::error::blocking;
use crate::position::{At, ShardPosition};
use crate::reader::{Read, ShardReader};
use crate::record::Limit;
use crate::{ErrorKind, Result};

/// Why a page has no more records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stop {
    /// More can be asked for at once.
    ForNow,
    CaughtUp,
    End,
}

pub(super) struct Reading {
    pub shard: ShardId,
    pub position: ShardPosition,
    /// What status and the log call its client.
    pub client: String,
    reader: Option<Box<ShardReader>>,
    last_stop: Stop,
}

impl Reading {
    pub fn new(shard: ShardId, position: ShardPosition, client: String) -> Self {
        Self { shard, position, client, reader: None, last_stop: Stop::ForNow }
    }

    /// Adds the next records to an empty page. It waits for Kinesis only for the first, and only
    /// until `deadline`. If this is cancelled or fails, the reading and the page are of no more use.
    pub async fn fill(
        &mut self,
        backend: &Backend,
        page: &mut Page,
        most: Limit,
        deadline: Instant,
    ) -> Result<Stop, Fault> {
        self.last_stop = loop {
            let limit = Limit {
                records: most.records - page.records,
                bytes: most.bytes.saturating_sub(page.len()),
            };
            if limit.records == 0 || limit.bytes < most.bytes / 2 {
                break Stop::ForNow;
            }
            if let Some(stop) = self.step(backend, page, limit, deadline).await? {
                break stop;
            }
        };
        let memory = &backend.readers.memory;
        let is_short = memory.used(Use::ReadAhead) >= memory.floor(Use::ReadAhead);
        if let Some(reader) = self.reader.as_mut().filter(|reader| {
            is_short && (reader.buffered() > 0 || page.records > 0 && reader.is_refetching())
        }) {
            reader.forget();
        }
        let behind = self.behind(backend);
        backend.clients.note(&self.client, &self.shard, self.index(), behind, page.records);
        Ok(self.last_stop)
    }

    /// Its index, while it is reading from the log.
    fn index(&self) -> Option<u64> {
        let reader = self.reader.as_ref().filter(|reader| reader.is_in_log())?;
        Some(reader.position().index)
    }

    /// Gives `None` if the page can go on.
    async fn step(
        &mut self,
        backend: &Backend,
        page: &mut Page,
        limit: Limit,
        deadline: Instant,
    ) -> Result<Option<Stop>, Fault> {
        let is_known = || backend.log().state(|state| state.shards.contains_key(&self.shard));
        let reader = match &mut self.reader {
            Some(reader) if !(reader.is_of_unknown_shard() && is_known()) => reader,
            reader => reader.insert(open(backend, &self.shard, &self.position).await?),
        };
        let Some(read) = next(reader, limit, (page.records == 0).then_some(deadline)).await else {
            return Ok(Some(Stop::ForNow));
        };
        match read {
            Ok(Read::Records(slice)) if slice.len() == 0 => {}
            // Only one long record goes past the limit, and a reply has room for that alone.
            Ok(Read::Records(slice))
                if page.records > 0 && slice.record(0).size() > limit.bytes =>
            {
                reader.seek(slice.record(0).log_position_before());
                return Ok(Some(Stop::ForNow));
            }
            Ok(Read::Records(slice)) => {
                let last = slice.record(slice.len() - 1);
                self.position = ShardPosition::after(last.id().0, last.arrival());
                page.extend(slice.records());
            }
            Ok(Read::Gap(gap)) => {
                reader.pass_gap(&gap);
                self.note_gap(backend, Some(&gap));
            }
            Ok(Read::Expired(_) | Read::Skipped(_)) => self.note_gap(backend, None),
            Ok(Read::Retrying(_)) if page.records > 0 => return Ok(Some(Stop::ForNow)),
            Ok(Read::Retrying(error)) if error.is_busy() => return Err(Fault::throttled(error)),
            Ok(Read::Retrying(error)) => return Err(error.into()),
            Ok(Read::CaughtUp) => {
                backend.wakes.note_caught_up();
                return Ok(Some(Stop::CaughtUp));
            }
            Ok(Read::End) => return Ok(Some(Stop::End)),
            // The log has forgotten the shard.
            Err(error) if error.kind() == ErrorKind::NotFound && !reader.is_of_unknown_shard() => {
                match is_known() {
                    true => return Err(error.into()),
                    false => self.reader = None,
                }
            }
            Err(error) if error.kind() == ErrorKind::NotFound && reader.has_left_kinesis() => {
                return Err(Fault::no_shard(&self.shard));
            }
            Err(error) => return Err(error.into()),
        }
        Ok(None)
    }

    fn note_gap(&self, backend: &Backend, gap: Option<&Gap>) {
        // Whoever asks for the oldest record expects none before it.
        if self.position != ShardPosition::TRIM_HORIZON {
            let what = gap.map_or("records that have left both the log and Kinesis".into(), |it| {
                crate::Gap::from(it).to_string()
            });
            tracing::warn!(client = self.client, shard = %self.shard, "a Kinesis client has passed {what}");
            backend.gaps.increment(1);
        }
    }

    /// How far the client is behind Kinesis, which is never less than the log is.
    pub fn behind(&self, backend: &Backend) -> Duration {
        let time = Some(self.position.time).filter(|&time| time != Timestamp::default());
        let age = time.map(|time| Timestamp::now().since(time)).unwrap_or_default();
        backend.log().state(|state| match state.shards.get(&self.shard) {
            Some(shard) if self.index() >= Some(shard.tip.index) => {
                own_lag(shard).min(state.retention)
            }
            None if self.last_stop == Stop::CaughtUp => Duration::ZERO,
            _ => age.max(Duration::from_millis(1)),
        })
    }

    /// A number after which the client can go on, if there is any.
    pub fn continuation(&self, backend: &Backend) -> Option<SequenceNumber> {
        let at_tip = backend.log().state(|state| {
            let shard = state.shards.get(&self.shard)?;
            tip_number(shard).filter(|_| self.index() >= Some(shard.tip.index))
        });
        match &self.position.at {
            At::Record(mark) if mark.done.is_none() => at_tip.max(Some(mark.sequence.clone())),
            At::Record(mark) => at_tip.filter(|tip| *tip >= mark.sequence),
            // A client that has no number starts anew after each subscription, and at LATEST would
            // miss what came in between. Before a shard's first record, 0 stands for its start.
            _ => {
                let is_at_start = self.position == ShardPosition::TRIM_HORIZON
                    || (self.index() == Some(0) && backend.stream().start.is_none());
                at_tip.or_else(|| "0".parse().ok().filter(|_| is_at_start))
            }
        }
    }
}

async fn open(backend: &Backend, shard: &ShardId, at: &ShardPosition) -> Result<Box<ShardReader>> {
    let readers = backend.readers.clone();
    let tip = backend
        .log()
        .state(|state| state.shards.get(shard).map(|it| (tip_number(it), it.progress.time)));
    let Some((tip, tip_time)) = tip else {
        return Ok(ShardReader::of_unknown_shard(readers, shard.clone(), at).into());
    };
    // With its time, the log's own number is known not to lie before the log's start.
    let is_at_tip = tip.is_some_and(|tip| at.at == ShardPosition::after(tip, at.time).at);
    let at = ShardPosition { time: if is_at_tip { tip_time } else { at.time }, ..at.clone() };
    let (log, id) = (backend.log().clone(), shard.clone());
    let located = blocking(move || at.locate(&log, &id)).await?;
    Ok(ShardReader::new(readers, shard.clone(), HashRange::ALL, located.position).into())
}

/// Gives `None` if the reader is still waiting for Kinesis at `deadline`, or at all if there is none.
/// That load goes on. One from the disk is always awaited, since it keeps other shards from the disk
/// until it is taken.
async fn next(
    reader: &mut ShardReader,
    limit: Limit,
    deadline: Option<Instant>,
) -> Option<Result<Read>> {
    let mut until_refetching_is = async |wanted: bool| {
        poll_fn(|cx| match reader.poll_next(cx, limit) {
            Poll::Pending if reader.is_refetching() == wanted => Poll::Ready(None),
            polled => polled.map(Some),
        })
        .await
    };
    loop {
        if let Some(read) = until_refetching_is(true).await {
            return Some(read);
        }
        if let Some(read) = timeout_at(deadline?, until_refetching_is(false)).await.ok()? {
            return Some(read);
        }
    }
}
