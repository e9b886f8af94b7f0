//! Who has read what, for status, metrics and the log.
//!
//! The worker that sends a record counts it, also for a client of another worker.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::ReadStatus;

const TOTALS_EVERY: Duration = Duration::from_secs(3600);
/// Further ones are counted under their token alone.
const MAX_TALLIES: usize = 5000;
const OTHERS: &str = "others";

/// Who makes a request.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Client {
    /// Its name.
    pub token: Option<Arc<str>>,
    /// An IP address, or words that say who is on the socket.
    pub address: Arc<str>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Through {
    Cursor(fanlog_storage::CursorName),
    Consumer(String),
    /// With its application's id, or its SDK.
    Poller(String),
    Read,
    Others,
}

impl fmt::Display for Through {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cursor(name) => write!(f, "cursor {name}"),
            Self::Consumer(name) => write!(f, "consumer {name}"),
            Self::Poller(name) => write!(f, "poller {name}"),
            Self::Read => f.write_str("read"),
            Self::Others => f.write_str(OTHERS),
        }
    }
}

/// What one client has been sent in one way.
#[derive(Debug)]
pub(crate) struct Tally {
    records: AtomicU64,
    bytes: AtomicU64,
    /// Both, when the totals were last logged.
    logged: Mutex<(u64, u64)>,
    metrics: [metrics::Counter; 2],
}

impl Tally {
    pub fn add(&self, records: usize, bytes: usize) {
        if records > 0 {
            self.records.fetch_add(records as u64, Relaxed);
            self.bytes.fetch_add(bytes as u64, Relaxed);
            self.metrics[0].increment(records as u64);
            self.metrics[1].increment(bytes as u64);
        }
    }

    fn totals(&self) -> (u64, u64) {
        (self.records.load(Relaxed), self.bytes.load(Relaxed))
    }
}

#[derive(Debug)]
pub(crate) struct Reads {
    stream: String,
    tallies: Mutex<BTreeMap<(Client, Through), Arc<Tally>>>,
}

impl Reads {
    pub(super) fn new(stream: &str) -> Self {
        Self { stream: stream.into(), tallies: Mutex::default() }
    }

    /// A client's first read is logged.
    pub fn tally(&self, client: &Client, through: Through) -> Arc<Tally> {
        let (mut tallies, mut key) = (self.tallies.lock(), (client.clone(), through));
        if tallies.len() >= MAX_TALLIES && !tallies.contains_key(&key) {
            key = (Client { address: OTHERS.into(), ..key.0 }, Through::Others);
        }
        let new = |(Client { token, address }, through): &(Client, Through)| {
            let (stream, token) = (&self.stream, token.as_deref());
            tracing::info!(stream, token, %address, %through, "a client has begun to read");
            let labels = [("stream", stream.clone()), ("token", token.unwrap_or("").to_owned())];
            let metrics = [
                metrics::counter!("fanlog_client_sent_records_total", &labels),
                metrics::counter!("fanlog_client_sent_bytes_total", &labels),
            ];
            Arc::new(Tally {
                records: 0.into(),
                bytes: 0.into(),
                logged: Mutex::default(),
                metrics,
            })
        };
        tallies.entry(key).or_insert_with_key(new).clone()
    }

    /// Logs what each client has been sent since the last time, and forgets those that have left.
    pub fn log_totals(&self) {
        self.tallies.lock().retain(|(Client { token, address }, through), tally| {
            let now = tally.totals();
            let before = std::mem::replace(&mut *tally.logged.lock(), now);
            let (records, bytes) = (now.0 - before.0, now.1 - before.1);
            if records > 0 {
                let (stream, token) = (&self.stream, token.as_deref());
                tracing::info!(stream, token, %address, %through, records, bytes, "a client's totals");
            }
            records > 0 || Arc::strong_count(tally) > 1
        });
    }

    /// It never returns.
    pub async fn log_hourly(&self) {
        loop {
            tokio::time::sleep(TOTALS_EVERY).await;
            self.log_totals();
        }
    }

    pub(super) fn statuses(&self) -> Vec<ReadStatus> {
        let status = |((client, through), tally): (&(Client, Through), &Arc<Tally>)| {
            let (records, bytes) = tally.totals();
            let (token, address) =
                (client.token.as_deref().map(Into::into), client.address.to_string());
            ReadStatus { token, address, through: through.to_string(), records, bytes }
        };
        self.tallies.lock().iter().map(status).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_client_is_forgotten_after_an_hour_without_a_read() {
        let reads = Reads::new("orders");
        let client = Client { token: Some("billing".into()), address: "10.0.0.7".into() };
        reads.tally(&client, Through::Read).add(3, 100);
        reads.tally(&client, Through::Read).add(1, 20);
        let mut logging = std::pin::pin!(reads.log_hourly());
        for shown in [vec![(4, 120)], vec![]] {
            let _ = tokio::time::timeout(TOTALS_EVERY * 11 / 10, &mut logging).await;
            assert_eq!(
                Vec::from_iter(reads.statuses().iter().map(|it| (it.records, it.bytes))),
                shown
            );
        }
    }
}
