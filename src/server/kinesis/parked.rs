//! Readings between a client's calls. They only save work, such as an iterator of Kinesis's.

use std::collections::HashMap;
use std::time::Duration;

use fanlog_storage::ShardId;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::reading::Reading;
use crate::consumer::clients::ClientName;
use crate::position::{At, ShardPosition};

/// An iterator of Kinesis's lasts five minutes.
const PARKED_TIME: Duration = Duration::from_secs(60);
const MAX_PARKED: usize = 10_000;

/// A client, and its place in a shard.
type Key = (ClientName, ShardId, String);

#[derive(Default)]
pub(super) struct Parked(Mutex<HashMap<Key, (Reading, Instant)>>);

fn key(client: &ClientName, shard: &ShardId, position: &ShardPosition) -> Key {
    // A client does not hand back the time of a record.
    let place = match &position.at {
        At::Record(mark) => format!("{mark:?}"),
        _ => position.time.as_millis().to_string(),
    };
    (client.clone(), shard.clone(), place)
}

impl Parked {
    pub fn take(
        &self,
        client: &ClientName,
        shard: &ShardId,
        at: &ShardPosition,
    ) -> Option<Reading> {
        self.0.lock().remove(&key(client, shard, at)).map(|(reading, _)| reading)
    }

    pub fn put(&self, reading: Reading) {
        let key = key(&reading.client, &reading.shard, &reading.position);
        let mut parked = self.0.lock();
        if parked.len() < MAX_PARKED {
            parked.insert(key, (reading, Instant::now()));
        }
    }

    /// Frees the memory of those whose clients have not come back. It never returns.
    pub async fn expire(&self) {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            self.0.lock().retain(|_, (reading, since)| {
                reading.review(since.elapsed());
                since.elapsed() < PARKED_TIME
            });
        }
    }
}
