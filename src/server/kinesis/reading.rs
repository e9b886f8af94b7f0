//! One client's way through one shard. All that matters of it is its position, so it can be dropped
//! at any time.

use std::sync::Arc;
use std::time::Duration;

use fanlog_storage::{Gap, HashRange, SequenceNumber, ShardId, Timestamp};
use futures_util::FutureExt;
use tokio::time::{Instant, timeout_at};

use super::backend::Backend;
use super::fault::Fault;
use super::page::Page;
use super::position::{own_lag, stand_in, tip_number};
use crate::consumer::clients::{ClientName, Seen};
use crate::consumer::reads::Tally;
use crate::error::blocking;
use crate::position::{At, ShardPosition};
use crate::reader::{Read, ShardReader};
use crate::record::Limit;
use crate::server::outlet::IDLE;
use crate::{ErrorKind, Result};

/// How long a page that has records waits for more. The load may need the memory that they hold.
const LOAD_TIME: Duration = Duration::from_millis(100);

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
    pub client: ClientName,
    tally: Arc<Tally>,
    reader: Option<Box<ShardReader>>,
    last_stop: Stop,
    /// As status was last told.
    behind: Duration,
}

impl Reading {
    pub fn new(
        shard: ShardId,
        position: ShardPosition,
        client: ClientName,
        tally: Arc<Tally>,
    ) -> Self {
        Self {
            shard,
            position,
            client,
            tally,
            reader: None,
            last_stop: Stop::ForNow,
            behind: Duration::ZERO,
        }
    }

    /// Adds the next records to an empty page, and waits for the first only until `deadline`. A load
    /// that is not done by then goes on. The position is always past what the page has.
    pub async fn fill(
        &mut self,
        backend: &Backend,
        page: &mut Page,
        most: Limit,
        deadline: Instant,
    ) -> Result<Stop, Fault> {
        self.reader.iter_mut().for_each(|reader| reader.note_news());
        let filled = loop {
            let limit = Limit {
                records: most.records - page.records,
                bytes: most.bytes.saturating_sub(page.bytes),
            };
            if limit.records == 0 || limit.bytes < most.bytes / 8 {
                break Ok(Stop::ForNow);
            }
            if let Some(filled) = self.step(backend, page, limit, deadline).await.transpose() {
                break filled;
            }
        };
        self.last_stop = *filled.as_ref().unwrap_or(&Stop::ForNow);
        self.review(Duration::ZERO);
        let failure = match &filled {
            Err(fault) => Some(fault.message.clone()),
            Ok(_) => self.reader.as_ref().and_then(|it| Some(it.trouble.clone()?.reason)),
        };
        self.show(backend, page.records, failure);
        self.tally.add(page.records, page.bytes);
        filled
    }

    /// Tells status where the client is, after it has been given so many more `records`.
    pub fn show(&mut self, backend: &Backend, records: usize, failure: Option<String>) {
        self.behind = self.measure_lag(backend);
        let seen = Seen { index: self.index(), behind: self.behind, failure };
        backend.clients.note(&self.client, &self.shard, seen, records);
    }

    /// Its client has asked for nothing for `idle`. Frees what it has read ahead if that is long, or
    /// if memory is short and the log has those records. Says whether it may still hold any.
    pub fn review(&mut self, idle: Duration) -> bool {
        let Some(reader) = &mut self.reader else { return false };
        if reader.is_idle() {
            return false;
        }
        if idle >= IDLE || (reader.is_in_log() && reader.is_short_of_memory()) {
            reader.shed();
        }
        reader.buffered() > 0 || reader.is_loading()
    }

    /// Moves its way through Kinesis to another reading, if it is on one.
    pub fn take_if_refetching(&mut self) -> Option<Self> {
        let reader = Some(self.reader.take_if(|reader| !reader.is_in_log())?);
        Some(Self {
            reader,
            ..Self::new(
                self.shard.clone(),
                self.position.clone(),
                self.client.clone(),
                self.tally.clone(),
            )
        })
    }

    /// Whether it reads from Kinesis alone, so that nothing tells it of new records.
    pub fn is_past_log(&self) -> bool {
        self.reader.as_ref().is_some_and(|reader| reader.is_of_unknown_shard())
    }

    /// Whether it has read all that the log has of a shard which is no longer ingested here.
    pub fn is_stranded(&self, backend: &Backend) -> bool {
        backend.is_in_fleet
            && self.last_stop == Stop::CaughtUp
            && !self.is_past_log()
            && !backend.has_in_log(&self.shard)
    }

    /// Its index, while it is reading from the log.
    fn index(&self) -> Option<u64> {
        let reader =
            self.reader.as_ref().filter(|it| it.is_in_log() && !it.is_of_unknown_shard())?;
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
        let is_known = || backend.has_in_log(&self.shard);
        let reader = match &mut self.reader {
            Some(reader) if !(reader.is_of_unknown_shard() && is_known()) => reader,
            reader => reader.insert(open(backend, &self.shard, &self.position).await?),
        };
        // Kinesis is called only for a client that has nothing to go on with.
        if page.records > 0 && !reader.is_in_log() && reader.buffered() == 0 {
            return Ok(Some(Stop::ForNow));
        }
        let read = match reader.next(limit).now_or_never() {
            Some(read) => read,
            None if page.records > 0 && !reader.is_in_log() => return Ok(Some(Stop::ForNow)),
            None => {
                let deadline = match page.records {
                    0 => deadline.max(Instant::now() + LOAD_TIME),
                    _ => Instant::now() + LOAD_TIME,
                };
                match timeout_at(deadline, reader.next(limit)).await {
                    Ok(read) => read,
                    Err(_) => return Ok(Some(Stop::ForNow)),
                }
            }
        };
        match read {
            Ok(Read::Records(slice)) if slice.len() == 0 => {}
            Ok(Read::Records(slice)) => {
                let last = slice.record(slice.len() - 1);
                self.position = ShardPosition::after(last.id().0, last.arrival());
                page.push(slice);
                if reader.is_caught_up() {
                    return Ok(Some(Stop::CaughtUp));
                }
            }
            Ok(Read::Gap(gap)) => {
                reader.pass_gap(&gap);
                self.note_gap(backend, Some(&gap));
            }
            Ok(Read::Expired(_) | Read::Skipped(_)) => self.note_gap(backend, None),
            Ok(Read::Retrying(_)) if page.records > 0 => return Ok(Some(Stop::ForNow)),
            Ok(Read::Retrying(error)) if error.is_busy() => {}
            Ok(Read::Retrying(error)) => return Err(error.into()),
            Ok(Read::CaughtUp) => return Ok(Some(Stop::CaughtUp)),
            // The next call meets the failure again.
            Err(_) if page.records > 0 => return Ok(Some(Stop::ForNow)),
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
            tracing::warn!(client = self.client.name, shard = %self.shard, "a Kinesis client has passed {what}");
            backend.gaps.increment(1);
        }
    }

    /// How far its last page was behind Kinesis, which is never less than the log is.
    pub fn behind(&self) -> Duration {
        self.behind
    }

    fn measure_lag(&self, backend: &Backend) -> Duration {
        let (is_past_log, has_all) = (self.is_past_log(), self.last_stop != Stop::ForNow);
        backend.log().state(|state| {
            let behind = match state.shards.get(&self.shard).filter(|_| !is_past_log) {
                Some(shard) if self.index() >= Some(shard.tip.index) => {
                    return own_lag(shard).min(state.retention);
                }
                None if has_all => return Duration::ZERO,
                _ if self.has_time() => Timestamp::now().since(self.position.time),
                Some(shard) if has_all => own_lag(shard).min(state.retention),
                // A client may take all that is older than its lag for read, so this errs on the long side.
                _ => Timestamp::now().since(state.stream.created).min(state.retention),
            };
            behind.max(Duration::from_millis(1))
        })
    }

    /// Whether its position's time is known. That of a client's own number is not.
    pub fn has_time(&self) -> bool {
        self.position.time != Timestamp::EPOCH
    }

    /// A number after which the client can go on. Without one it would start anew after each
    /// subscription, and at LATEST would miss what came in between.
    pub fn continuation(&self, backend: &Backend, has_records: bool) -> SequenceNumber {
        if let Some(last) = self.position.sequence_number().filter(|_| has_records) {
            return last.clone();
        }
        let at_tip = backend.log().state(|state| {
            let shard = state.shards.get(&self.shard)?;
            // A log that is behind a time has yet to get records from before it.
            let has_reached =
                self.position.at != At::Time || shard.progress.time >= self.position.time;
            tip_number(shard).filter(|_| has_reached && self.index() >= Some(shard.tip.index))
        });
        match &self.position.at {
            At::Record(mark) if mark.done.is_none() => {
                at_tip.filter(|tip| *tip > mark.sequence).unwrap_or_else(|| mark.sequence.clone())
            }
            _ => at_tip
                .filter(|tip| Some(tip) >= self.position.sequence_number())
                .unwrap_or_else(|| stand_in(&self.position)),
        }
    }
}

async fn open(backend: &Backend, shard: &ShardId, at: &ShardPosition) -> Result<Box<ShardReader>> {
    let readers = backend.readers.clone();
    let tip = backend.in_log(shard, |it| (tip_number(it), it.progress.time));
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
