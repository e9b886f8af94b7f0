//! The records that are sent. They depend only on their numbers, so each peer gets the same ones.

use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Record `n` has key `n % KEYS` and lies on shard `n % shards`, so `shards` must divide this.
pub const KEYS: u64 = 1000;

/// The records of one turn, numbered from 0.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Load {
    /// Of all streams together.
    pub shards: u64,
    /// It divides `shards`.
    pub streams: u64,
    /// Of each record, in bytes; at least 24.
    pub size: usize,
    /// Whether records are orders as JSON, of at least 400 bytes, in place of random bytes.
    pub is_json: bool,
    /// How many records the stream holds at the start.
    pub backlog: u64,
    /// How many of those go into each KPL aggregate, if they are aggregated.
    pub aggregated: Option<u64>,
    /// How many follow, each at its time whether or not earlier ones have arrived.
    pub live: u64,
    /// Live records a second.
    pub rate: u64,
    /// How many of a shard's live records are put at the same moment.
    pub burst: u64,
}

impl Load {
    pub fn backlog(shards: u64, records: u64, size: usize) -> Self {
        Self {
            shards,
            streams: 1,
            size,
            is_json: false,
            backlog: records,
            aggregated: None,
            live: 0,
            rate: 0,
            burst: 1,
        }
    }

    /// Records of 1 KiB at `rate` a second, for `millis`.
    pub fn steady(shards: u64, rate: u64, millis: u64) -> Self {
        Self { live: rate * millis / 1000, rate, ..Self::backlog(shards, 0, 1024) }
    }

    pub fn total(self) -> u64 {
        self.backlog + self.live
    }

    /// The first record whose latency counts. A tenth of the live ones warm things up.
    pub fn timed_from(self) -> u64 {
        self.backlog + self.live / 10
    }

    /// How many records the figures are about: the timed ones, or else the backlog.
    pub fn measured(self) -> u64 {
        if self.live > 0 { self.total() - self.timed_from() } else { self.backlog }
    }

    /// Each burst's records, and the time at which they are meant to be sent.
    pub fn schedule(self, start: Duration) -> impl Iterator<Item = (Vec<u64>, Duration)> {
        let after = move |bursts| Duration::from_secs(bursts * self.burst) / self.rate as u32;
        self.runs(self.backlog..self.total(), self.burst)
            .zip((0..).map(move |it| start + after(it)))
    }

    /// Cuts `numbers` into runs of up to `len` consecutive records of one shard.
    pub fn runs(self, numbers: Range<u64>, len: u64) -> impl Iterator<Item = Vec<u64>> {
        let (Range { start, end }, shards) = (numbers, self.shards);
        (start..end).step_by((len * shards) as usize).flat_map(move |from| {
            let to = end.min(from + len * shards);
            (from..to.min(from + shards)).map(move |it| (it..to).step_by(shards as usize).collect())
        })
    }

    pub fn shard_of(self, number: u64) -> String {
        format!("shardId-{:012}", number % self.shards / self.streams)
    }

    pub fn stream_of(self, number: u64) -> usize {
        (number % self.streams) as usize
    }

    /// The record's number, its intended time, random bytes, and the number's complement.
    pub fn record(self, number: u64, intended: Duration) -> Vec<u8> {
        if self.is_json {
            return order(number, self.size);
        }
        let mut data = vec![0; self.size];
        fastrand::Rng::with_seed(number).fill(&mut data);
        data[..8].copy_from_slice(&number.to_le_bytes());
        data[8..16].copy_from_slice(&(intended.as_nanos() as u64).to_le_bytes());
        data[self.size - 8..].copy_from_slice(&(!number).to_le_bytes());
        data
    }

    /// The number and intended time of a record that has its length and both its ends.
    pub fn identify(self, data: &[u8]) -> Option<(u64, Duration)> {
        if self.is_json {
            let digits =
                str::from_utf8(data.strip_prefix(ORDER_START.as_bytes())?.get(..20)?).ok()?;
            let is_whole = data.len() == self.size && data.ends_with(b"}");
            return Some((digits.parse().ok()?, Duration::ZERO)).filter(|_| is_whole);
        }
        let (number, rest) = data.split_first_chunk()?;
        let [number, intended, last] =
            [number, rest.first_chunk()?, rest.last_chunk()?].map(|it| u64::from_le_bytes(*it));
        (data.len() == self.size && last == !number)
            .then(|| (number, Duration::from_nanos(intended)))
    }
}

const ORDER_START: &str = r#"{"id":""#;

/// Many short fields, which cost a parser the most. Its `type` and `total`, below 100, come last.
fn order(number: u64, size: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(number);
    let mut json = format!(r#"{ORDER_START}{number:020}","items":["#);
    while json.len() + 250 < size {
        let (sku, count, cents) = (random.u32(..), random.u8(1..9), random.u16(..9999));
        json += &format!(
            r#"{{"sku":"{sku:08x}","name":"A thing to buy","count":{count},"price":{},"gift":false}},"#,
            f64::from(cents) / 100.0
        );
    }
    json.pop();
    let end = format!(r#"","type":"order","total":{}}}"#, random.u8(..100));
    json += r#"],"note":""#;
    json += &".".repeat(size - json.len() - end.len());
    (json + &end).into()
}

pub fn key_of(number: u64) -> String {
    format!("key-{}", number % KEYS)
}
