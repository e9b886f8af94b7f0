//! GetShardIterator and GetRecords.

use std::collections::HashMap;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

use super::backend::Backend;
use super::fault::Fault;
use super::reading::{Reading, Stop};
use super::reply::Page;
use super::request::{Choice, Encoding, Request};
use super::{checks, position};
use crate::record::Limit;

const MAX_RECORDS: usize = 10_000;
const MAX_BYTES: usize = 4 << 20;
/// Clients give up on a call after 30 s or more.
const CALL_TIME: Duration = Duration::from_secs(20);
/// A call that has waited this long for Kinesis gets an empty page, and the wait goes on for the next.
const KINESIS_TIME: Duration = Duration::from_secs(5);
/// Spark asks again without a pause for as long as replies are empty and behind.
const HOLD: Duration = Duration::from_secs(1);
/// An upstream iterator lasts five minutes.
const PARKED_TIME: Duration = Duration::from_secs(60);
const MAX_PARKED: usize = 10_000;

#[derive(Default)]
pub(super) struct Polling {
    /// Readings between calls, by their client and the iterator that it was given. They only save work.
    parked: Mutex<HashMap<(String, String), (Reading, Instant)>>,
}

impl Polling {
    /// It never returns.
    pub async fn expire(&self) {
        loop {
            tokio::time::sleep(PARKED_TIME / 4).await;
            self.parked.lock().retain(|_, (_, since)| since.elapsed() < PARKED_TIME);
        }
    }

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
        &self,
        backend: &Backend,
        request: Request,
        encoding: Encoding,
        client: String,
    ) -> Result<Bytes, Fault> {
        let records = request.limit(MAX_RECORDS).map_err(Fault::invalid)?;
        let iterator =
            request.shard_iterator.ok_or_else(|| Fault::invalid("ShardIterator is missing"))?;
        let (shard, at) = position::of_iterator(&iterator, backend.stream())?;
        let parked = self.parked.lock().remove(&(client.clone(), iterator));
        let mut reading = parked.map_or_else(|| Reading::new(shard, at, client.clone()), |it| it.0);
        let mut page = Page::new(encoding, Vec::new());
        let filling = async {
            let room = backend.replies.reserve(MAX_BYTES);
            let most = Limit { records, bytes: room.bytes() };
            let mut changes = backend.wakes.subscribe(&reading.shard);
            let deadline = Instant::now() + KINESIS_TIME;
            let mut stop = reading.fill(backend, &mut page, most, deadline).await?;
            if stop == Stop::CaughtUp && page.records == 0 && !reading.behind(backend).is_zero() {
                let _ = timeout(HOLD, changes.changed()).await;
                stop = reading.fill(backend, &mut page, most, deadline).await?;
            }
            Ok::<_, Fault>((stop, room))
        };
        let late = |_| Fault::unavailable("fanlog is waiting for memory or the disk");
        let (stop, room) = timeout(CALL_TIME, filling).await.map_err(late)??;
        if stop == Stop::End && page.records == 0 {
            return Ok(page.finish(&backend.ending(&reading.shard).await?).into());
        }
        let next = position::to_iterator(backend.stream(), &reading.shard, &reading.position);
        let behind = reading.behind(backend).as_millis() as u64;
        let reply =
            page.finish(&json!({ "NextShardIterator": next, "MillisBehindLatest": behind }));
        let mut parked = self.parked.lock();
        if parked.len() < MAX_PARKED {
            parked.insert((client, next), (reading, Instant::now()));
        }
        Ok(room.hold(reply))
    }
}
