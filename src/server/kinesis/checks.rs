//! Checking where a client asks to start: that the shard exists, and that a sequence number is from
//! that shard. Taken as a position there, another shard's number would pass every record below it.
//!
//! Numbers are opaque, so only Kinesis can say where one is from, unless the log has it.

use std::time::Duration;

use fanlog_storage::{Lookup, SequenceNumber, ShardId, Timestamp};

use super::backend::Backend;
use super::fault::Fault;
use super::position::{self, tip_number};
use super::request::Choice;
use crate::aws::{CallError, Cause, retry};
use crate::cursor::arrival;
use crate::error::blocking;
use crate::ingest::listing::has_left;
use crate::kinesis::Start;
use crate::position::ShardPosition;

/// How long a client waits for Kinesis's answer in an outage, when the log could serve it.
const PATIENCE: Duration = Duration::from_secs(2);
/// Three heartbeats.
const SILENCE: Duration = Duration::from_secs(15);

/// The shard, and the position in it, that a request asks to start at.
pub(super) async fn start(
    backend: &Backend,
    shard: Option<&str>,
    choice: &Choice,
) -> Result<(ShardId, ShardPosition), Fault> {
    let shard = shard.ok_or_else(|| Fault::invalid("ShardId is missing"))?;
    let shard: ShardId = shard.parse().or(Err(Fault::invalid("ShardId is not valid")))?;
    let known = backend.in_log(&shard, Clone::clone);
    let position = position::of_request(choice, known.as_ref(), &backend.api)?;
    check_exists(backend, &shard).await?;
    if let Some(number) = position.sequence_number() {
        check_number(backend, &shard, number).await?;
    }
    Ok((shard, position))
}

pub(super) async fn check_exists(backend: &Backend, shard: &ShardId) -> Result<(), Fault> {
    if backend.log().state(|state| state.shards.contains_key(shard))
        || backend.listings.has(shard).await
    {
        return Ok(());
    }
    backend.searches.wait().await;
    check_in_kinesis(backend, shard, &Start::TrimHorizon).await
}

async fn check_in_kinesis(backend: &Backend, shard: &ShardId, start: &Start) -> Result<(), Fault> {
    let Err(failure) = backend.poller(shard).seek(start).await else { return Ok(()) };
    Err(match (failure.cause, start) {
        (Cause::Invalid, Start::At(number)) => foreign(shard, number),
        (Cause::NotFound, _) if has_left(&backend.api, backend.log(), shard).await? => {
            Fault::no_shard(shard)
        }
        _ => failure.into(),
    })
}

async fn check_number(
    backend: &Backend,
    shard: &ShardId,
    number: &SequenceNumber,
) -> Result<(), Fault> {
    let Some(known) = backend.in_log(shard, Clone::clone) else {
        return check_in_kinesis(backend, shard, &Start::At(number.clone())).await;
    };
    // The endpoint gives out this one itself.
    let tip = tip_number(&known);
    if tip.as_ref() == Some(number) {
        return Ok(());
    }
    let (log, id, sought) = (backend.log().clone(), shard.clone(), number.clone());
    let looking = blocking(move || {
        let found = log.find(&id, &sought)?;
        let before = match found {
            Lookup::Absent(index @ 1..) => arrival(&log, &id, index - 1)?,
            _ => None,
        };
        Ok((found, before))
    });
    let (found, arrival_before) = looking.await?;
    if matches!(found, Lookup::Found(_)) {
        return Ok(());
    }

    let is_past_the_log = Some(number) > tip.as_ref().max(known.tip.highest.as_ref());
    let start = Start::At(number.clone());
    let asking = patiently(|| async { backend.poller(shard).seek(&start).await });
    // The call can have to wait for its turn on the shard.
    let patience = if is_in_touch(backend) { SILENCE + PATIENCE } else { PATIENCE };
    match tokio::time::timeout(patience, asking).await {
        Ok(Ok(())) => Ok(()),
        // Kinesis can also refuse the shard's own numbers once they have expired.
        Ok(Err(refusal)) if refusal.cause == Cause::Invalid => {
            let earliest = arrival_before.unwrap_or(backend.stream().created);
            let may_be_own = match found {
                _ if is_past_the_log => backend.source().may_have_expired(known.progress.time),
                Lookup::Missing(_) if known.first.as_ref() <= Some(number) => true,
                _ => backend.source().may_have_expired(earliest),
            };
            if !may_be_own {
                return Err(foreign(shard, number));
            }
            // It cannot have expired if Kinesis still has a record below it. On a shard that has long
            // been quiet, looking for the oldest can take longer than a client waits.
            let oldest = patiently(|| backend.poller(shard).first_from(&Start::TrimHorizon));
            match tokio::time::timeout(SILENCE, oldest).await {
                Ok(Ok(Some((oldest, _)))) if oldest <= *number => Err(foreign(shard, number)),
                Ok(Err(failure)) => Err(failure.into()),
                _ => Ok(()),
            }
        }
        Ok(Err(failure)) if failure.cause == Cause::NotFound && known.ended => Ok(()),
        // Clients try these again.
        Ok(Err(failure)) if is_past_the_log => Err(failure.into()),
        Err(_) if is_past_the_log || is_in_touch(backend) => {
            Err(Fault::unavailable("fanlog is waiting for Kinesis"))
        }
        // The log is served through an outage.
        _ => {
            tracing::warn!(%shard, %number, "Kinesis cannot say whether a client's sequence number is this shard's; going on from it");
            Ok(())
        }
    }
}

/// Calls again for as long as Kinesis throttles, which says nothing of the number.
async fn patiently<T, F: Future<Output = Result<T, CallError>>>(
    call: impl FnMut() -> F,
) -> Result<T, CallError> {
    retry(call, |failure| (failure.cause == Cause::Throttled).then_some(PATIENCE / 4)).await
}

/// Whether Kinesis has lately sent anything on any shard, so that it is slow and not down.
fn is_in_touch(backend: &Backend) -> bool {
    let latest =
        backend.log().state(|state| state.shards.values().map(|it| it.progress.time).max());
    latest.is_some_and(|time| Timestamp::now().since(time) < SILENCE)
}

fn foreign(shard: &ShardId, number: &SequenceNumber) -> Fault {
    Fault::invalid(format_args!(
        "sequence number {number} did not come from {shard} of this stream"
    ))
}
