//! A record, kept as the JSON that readers get, so that serving it is one copy.

use std::time::SystemTime;

use bytes::Bytes;
use md5::{Digest, Md5};

use crate::sim::clock::{self, Millis};
use crate::sim::error::{Result, SimError};

pub(in crate::sim) const MAX_RECORD: usize = 10 << 20;

/// Where and when a record was stored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stored {
    pub(super) shard_id: String,
    pub(super) sequence_number: String,
    pub(super) arrival: Millis,
}

impl Stored {
    /// The shard that holds the record.
    pub fn shard_id(&self) -> &str {
        &self.shard_id
    }

    /// The record's sequence number.
    pub fn sequence_number(&self) -> &str {
        &self.sequence_number
    }

    /// The record's `ApproximateArrivalTimestamp`, in whole milliseconds.
    pub fn arrival_time(&self) -> SystemTime {
        clock::to_system(self.arrival)
    }
}

pub(in crate::sim) fn hash_key(partition_key: &str) -> u128 {
    u128::from_be_bytes(Md5::digest(partition_key).into())
}

/// A checked record with its data encoded, which is the part worth doing outside any lock.
pub(in crate::sim) struct Draft {
    json: Vec<u8>,
    /// Data plus partition key: what limits count.
    pub size: usize,
    pub serial: Option<u64>,
    pub arrival: Option<Millis>,
}

impl Draft {
    pub fn new(key: Option<&str>, data: &[u8], limit: usize) -> Result<Self> {
        if key.is_some_and(|key| !(1..=256).contains(&key.chars().count())) {
            return Err(SimError::validation("a partition key has 1 to 256 characters"));
        }
        let size = data.len() + key.map_or(0, str::len);
        if size > limit {
            return Err(SimError::validation(format!(
                "the record's data and partition key take {size} bytes; the limit is {limit}"
            )));
        }
        let mut json = Vec::with_capacity(size.div_ceil(3) * 4 + 168);
        json.extend_from_slice(br#"{"Data":""#);
        base64_simd::STANDARD.encode_append(data, &mut json);
        json.push(b'"');
        if let Some(key) = key {
            json.extend_from_slice(br#","PartitionKey":"#);
            serde_json::to_writer(&mut json, key)
                .map_err(|error| SimError::new("InternalFailure", error.to_string()))?;
        }
        Ok(Self { json, size, serial: None, arrival: None })
    }

    pub(super) fn finish(mut self, number: &str, arrival: Millis, exponent: bool) -> Bytes {
        self.json.extend_from_slice(br#","SequenceNumber":""#);
        self.json.extend_from_slice(number.as_bytes());
        self.json.extend_from_slice(br#"","ApproximateArrivalTimestamp":"#);
        close_with_time(self.json, arrival, exponent)
    }
}

pub(super) struct Record {
    pub json: Bytes,
    pub size: usize,
    pub serial: u64,
    /// The highest serial stored up to here. It never falls, so it can be searched.
    pub highest: u64,
    pub arrival: Millis,
}

impl Record {
    pub fn memory(&self) -> u64 {
        (self.json.len() + size_of::<Self>()) as u64
    }

    pub fn age(&mut self, by: Millis, exponent: bool) {
        self.arrival = self.arrival.saturating_sub(by);
        // The time is the last member.
        let mut head = self.json.to_vec();
        head.truncate(head.iter().rposition(|&byte| byte == b':').map_or(0, |colon| colon + 1));
        self.json = close_with_time(head, self.arrival, exponent);
    }
}

fn close_with_time(mut json: Vec<u8>, time: Millis, exponent: bool) -> Bytes {
    let digits = format!("{time:04}");
    let seconds = digits.len() - 3;
    let (whole, fraction) = digits.split_at(if exponent { 1 } else { seconds });
    json.extend_from_slice(whole.as_bytes());
    json.push(b'.');
    json.extend_from_slice(fraction.as_bytes());
    if exponent {
        json.extend_from_slice(format!("E{}", seconds - 1).as_bytes());
    }
    json.push(b'}');
    json.into()
}
