//! GetShardIterator and GetRecords.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

use super::backend::Backend;
use super::call::Call;
use super::fault::Fault;
use super::page::{Message, Page};
use super::parked::Parked;
use super::reading::{Reading, Stop};
use super::request::{Choice, Request};
use super::{checks, position};
use crate::consumer::clients::ClientName;
use crate::consumer::reads::Through;
use crate::record::Limit;

/// Kinesis's.
const PAGE: Limit = Limit { records: 10_000, bytes: 10 << 20 };
/// A call that has waited this long for records gets an empty page, and the wait goes on for the next.
const CALL_TIME: Duration = Duration::from_secs(5);
/// Spark asks again without a pause for as long as replies are empty and behind.
const HOLD: Duration = Duration::from_secs(1);

pub(super) async fn get_shard_iterator(
    backend: &Backend,
    request: Request,
) -> Result<Value, Fault> {
    let choice = Choice {
        r#type: request.shard_iterator_type.unwrap_or_default(),
        sequence_number: request.starting_sequence_number,
        timestamp: request.timestamp,
        shard_id: None,
    };
    let (shard, at) = checks::start(backend, request.shard_id.as_deref(), &choice).await?;
    Ok(json!({ "ShardIterator": position::to_iterator(backend.stream(), &shard, &at) }))
}

pub(super) async fn get_records(
    backend: &Backend,
    parked: &Parked,
    request: Request,
    call: &Call<'_>,
) -> Result<Message, Fault> {
    let (who, app, encoding) = (&call.caller.client, &call.form.app, call.form.encoding());
    // A poller has no consumer, so it goes by its address and its application's id or its SDK.
    let client = ClientName { name: format!("{app}@{}", who.address), token: who.token.clone() };
    let most = Limit { records: request.limit(PAGE.records).map_err(Fault::invalid)?, ..PAGE };
    let iterator =
        request.shard_iterator.ok_or_else(|| Fault::invalid("ShardIterator is missing"))?;
    let (shard, at) = position::of_iterator(&iterator, backend.stream())?;
    let mut reading = match parked.take(&client, &shard, &at).filter(|it| !it.is_stranded(backend))
    {
        Some(reading) => reading,
        None => {
            checks::check_exists(backend, &shard).await?;
            Reading::new(shard, at, client, backend.reads.tally(who, Through::Poller(app.clone())))
        }
    };

    let (mut page, deadline) = (Page::new(&backend.readers), Instant::now() + CALL_TIME);
    let changes = backend.wakes.subscribe(&reading.shard);
    let changed = changes.notified();
    let mut stop = reading.fill(backend, &mut page, most, deadline).await?;
    if stop == Stop::CaughtUp && page.records == 0 && !reading.behind().is_zero() {
        let _ = timeout(HOLD, changed).await;
        stop = reading.fill(backend, &mut page, most, deadline).await?;
    }
    if stop == Stop::End && page.records == 0 {
        return Ok(page.into_reply(&backend.ending(&reading.shard).await?, encoding));
    }
    let next = position::to_iterator(backend.stream(), &reading.shard, &reading.position);
    let behind = reading.behind().as_millis() as u64;
    parked.put(reading);
    let rest = json!({ "NextShardIterator": next, "MillisBehindLatest": behind });
    Ok(page.into_reply(&rest, encoding))
}
