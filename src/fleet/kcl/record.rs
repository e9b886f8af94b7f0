//! Asking Kinesis about the record that a checkpoint names. KCL keeps neither its time nor whether
//! it is an aggregate.

use std::sync::Arc;
use std::time::Duration;

use fanlog_storage::{Mark, Records, SequenceNumber, ShardId};

use crate::cursor::place::{At, Place};
use crate::kinesis::{Api, Backoff, Cause, Failure, Poller, Start, aggregate};
use crate::memory::Pool;
use crate::{Error, Result};

const ATTEMPTS: usize = 6;

/// Repeats a call for as long as that can help, within bounds: someone is waiting.
pub(super) async fn patiently<T>(
    api: &Api,
    mut call: impl AsyncFnMut() -> Result<T, Failure>,
) -> Result<T, Failure> {
    let mut backoff = Backoff::new(api.timing.takeover_window);
    for _ in 1..ATTEMPTS {
        match call().await {
            Err(Failure { cause: cause @ (Cause::Transient | Cause::Throttled), .. }) => {
                tokio::time::sleep(backoff.after(cause)).await;
            }
            result => return result,
        }
    }
    call().await
}

/// The first records from `start` on; none if the shard has none there.
async fn first(
    api: &Arc<Api>,
    memory: &Pool,
    shard: &ShardId,
    start: Start,
) -> Result<Records, Failure> {
    let mut poller = Poller::new(api.clone(), shard.clone(), memory.clone());
    poller.aim_at(1);
    patiently(api, async || poller.seek(&start).await).await?;
    loop {
        let page = patiently(api, async || poller.next().await).await?;
        if !page.records.is_empty()
            || !page.goes_on()
            || page.behind.is_none_or(|it| it == Duration::ZERO)
        {
            return Ok(page.records);
        }
    }
}

/// The place at the oldest record that Kinesis holds of a shard. A log that starts later refuses
/// it, whereas it would take the shard's start to mean its own.
pub(super) async fn oldest(
    api: &Arc<Api>,
    memory: &Pool,
    shard: &ShardId,
) -> Result<Option<Place>> {
    let records = first(api, memory, shard, Start::TrimHorizon).await?;
    Ok(records.iter().next().map(|record| Place {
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
) -> Result<Option<Place>> {
    let place =
        |done, time| Place { at: At::Record(Mark { sequence: number.clone(), done }), time };
    // Kinesis answers an expired number with a refusal, or with its oldest record.
    let (records, refusal) = match first(api, memory, shard, Start::At(number.clone())).await {
        Err(failure) if failure.cause == Cause::Invalid => (Records::default(), Some(failure)),
        records => (records?, None),
    };
    if let Some(record) = records.iter().find(|record| record.compare(number).is_eq()) {
        let inner = || aggregate::expand(record.data()).count();
        let is_inside = record.is_aggregate() && (sub as usize) + 1 < inner();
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
