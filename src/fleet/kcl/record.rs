//! Asking Kinesis about the record that a checkpoint names. KCL keeps neither its time nor whether
//! it is an aggregate.

use std::sync::Arc;
use std::time::{Duration, Instant};

use fanlog_storage::{Mark, Record, Records, SequenceNumber, ShardId, Timestamp};

use crate::aws::{CallError, Cause, RetryDelays};
use crate::budget::Pool;
use crate::kinesis::{Api, Event, Poller, Start, aggregate};
use crate::position::place::{At, ShardPosition};
use crate::{Error, Result, Trouble};

const ATTEMPTS: usize = 6;
const CLOCK_SKEW: Duration = Duration::from_secs(900);
/// This much of a shard is quicker to read than to search.
const NEAR: Duration = Duration::from_secs(2);

/// Repeats a call for as long as that can help, within bounds: someone is waiting.
pub(crate) async fn with_retry<T>(
    api: &Api,
    mut call: impl AsyncFnMut() -> Result<T, CallError>,
) -> Result<T, CallError> {
    let mut backoff = RetryDelays::new(api.timing.takeover_window);
    let (began, mut failures, mut trouble) = (Instant::now(), 0, None);
    loop {
        let failure = match call().await {
            Err(failure) => failure,
            result => return result,
        };
        match failure.cause {
            Cause::Throttled if began.elapsed() < api.timing.start_patience() => {
                if Trouble::note(&mut trouble, failure.to_string()) {
                    tracing::warn!("waiting: {failure}");
                }
            }
            Cause::Transient if failures + 1 < ATTEMPTS => failures += 1,
            _ => return Err(failure),
        }
        tokio::time::sleep(backoff.after(failure.cause)).await;
    }
}

/// The first records from `start` on; none if the shard has none there.
async fn first(
    api: &Arc<Api>,
    memory: &Pool,
    shard: &ShardId,
    start: Start,
) -> Result<Records, CallError> {
    first_until(api, memory, shard, start, Timestamp::now()).await
}

/// As [`first`], but it does not cross a quiet shard beyond `until`.
async fn first_until(
    api: &Arc<Api>,
    memory: &Pool,
    shard: &ShardId,
    start: Start,
    until: Timestamp,
) -> Result<Records, CallError> {
    let mut poller = Poller::new(api.clone(), shard.clone(), memory.clone());
    poller.aim_at(1);
    with_retry(api, async || poller.seek(&start).await).await?;
    loop {
        let page = with_retry(api, async || poller.next().await).await?;
        if !page.records.is_empty() || is_last(&page, until) {
            return Ok(page.records);
        }
    }
}

/// Whether no later page has a record from before `until`.
fn is_last(page: &Event, until: Timestamp) -> bool {
    let is_past =
        |behind: Duration| behind.is_zero() || Timestamp::now() - behind > until + CLOCK_SKEW;
    !page.goes_on() || (page.records.is_empty() && page.behind.is_none_or(is_past))
}

/// The sub-sequence number of a record's last part.
fn last_index(record: &Record<'_>) -> u32 {
    let parts = if record.is_aggregate() { aggregate::expand(record.data()).count() } else { 1 };
    u32::try_from(parts.saturating_sub(1)).unwrap_or(u32::MAX)
}

/// The place at the oldest record that Kinesis holds of a shard. A log that starts later refuses
/// it, whereas it would take the shard's start to mean its own.
pub(super) async fn oldest(
    api: &Arc<Api>,
    memory: &Pool,
    shard: &ShardId,
) -> Result<Option<ShardPosition>> {
    let records = first(api, memory, shard, Start::TrimHorizon).await?;
    Ok(records.iter().next().map(|record| ShardPosition {
        at: At::Record(Mark { sequence: record.sequence(), done: Some(0) }),
        time: record.arrival(),
    }))
}

/// The place after a checkpoint, or `None` if Kinesis holds nothing as old as that.
pub(super) async fn after(
    api: &Arc<Api>,
    memory: &Pool,
    shard: &ShardId,
    (number, sub): (&SequenceNumber, u32),
) -> Result<Option<ShardPosition>> {
    let place = |done, time| ShardPosition {
        at: At::Record(Mark { sequence: number.clone(), done }),
        time,
    };
    // Kinesis answers an expired number with a refusal, or with its oldest record.
    let (records, refusal) = match first(api, memory, shard, Start::At(number.clone())).await {
        Err(failure) if failure.cause == Cause::Invalid => (Records::default(), Some(failure)),
        records => (records?, None),
    };
    if let Some(record) = records.iter().find(|record| record.compare(number).is_eq()) {
        let is_inside = sub < last_index(&record);
        return Ok(Some(place(is_inside.then(|| sub + 1), record.arrival())));
    }
    let oldest = first(api, memory, shard, Start::TrimHorizon).await?;
    match (oldest.iter().next().filter(|record| record.compare(number).is_le()), refusal) {
        (None, _) => Ok(None),
        // An application can checkpoint at a number that lies between two records.
        (Some(oldest), None) => Ok(Some(place(None, oldest.arrival()))),
        (Some(_), Some(refusal)) => Err(Error::invalid(format_args!(
            "Kinesis does not know the checkpoint of {shard}; is the table this stream's? {refusal}"
        ))),
    }
}

/// The sub-sequence number at which a record ends, or `None` if Kinesis holds nothing as old.
pub(super) async fn last_inner(
    api: &Arc<Api>,
    memory: &Pool,
    shard: &ShardId,
    number: &SequenceNumber,
) -> Result<Option<u32>> {
    let records = match first(api, memory, shard, Start::At(number.clone())).await {
        Err(failure) if failure.cause == Cause::Invalid => Records::default(),
        records => records?,
    };
    if let Some(record) = records.iter().find(|record| record.compare(number).is_eq()) {
        return Ok(Some(last_index(&record)));
    }
    // An imported number can lie between two records.
    let oldest = first(api, memory, shard, Start::TrimHorizon).await?;
    Ok(oldest.iter().next().filter(|record| record.compare(number).is_le()).map(|_| 0))
}

/// The records that a cursor has yet to read.
pub(super) enum Wanted {
    /// From this record, which arrived at about this time.
    From(SequenceNumber, Timestamp),
    Since(Timestamp),
}

impl Wanted {
    fn includes(&self, record: &Record<'_>) -> bool {
        match self {
            Self::From(number, _) => record.compare(number).is_ge(),
            Self::Since(time) => record.arrival() >= *time,
        }
    }
}

/// The last record before those that are wanted, and its last sub-sequence number. Kinesis reads
/// only forwards, so this halves the time in between until it is near.
pub(super) async fn last_before(
    api: &Arc<Api>,
    memory: &Pool,
    shard: &ShardId,
    wanted: &Wanted,
) -> Result<Option<(SequenceNumber, u32)>> {
    let (Wanted::From(_, end) | Wanted::Since(end)) = *wanted;
    let last_unwanted = |records: &Records| {
        let last = records.iter().take_while(|record| !wanted.includes(record)).last()?;
        Some((last.sequence(), last_index(&last), last.arrival()))
    };
    let oldest = first_until(api, memory, shard, Start::TrimHorizon, end).await?;
    let Some(mut last) = last_unwanted(&oldest) else { return Ok(None) };
    // On a busy shard the first look finds it.
    let (mut low, mut high, mut middle) = (last.2, end, end - NEAR);
    while high.since(low) > NEAR {
        match last_unwanted(&first_until(api, memory, shard, Start::Time(middle), high).await?) {
            Some(found) => (low, last) = (found.2.max(middle), found),
            None => high = middle,
        }
        middle = low + high.since(low) / 2;
    }

    let mut poller = Poller::new(api.clone(), shard.clone(), memory.clone());
    with_retry(api, async || poller.seek(&Start::At(last.0.clone())).await).await?;
    // Only a time bounds the search: a record is looked for until it is found.
    let until = if matches!(wanted, Wanted::Since(_)) { high } else { Timestamp::now() };
    loop {
        let page = with_retry(api, async || poller.next().await).await?;
        last = last_unwanted(&page.records).unwrap_or(last);
        if page.records.iter().any(|record| wanted.includes(&record)) || is_last(&page, until) {
            return Ok(Some((last.0, last.1)));
        }
    }
}
