//! The records that are sent, and the check that each arrived once.

use std::time::Duration;

use hdrhistogram::Histogram;

use crate::Outcome;

/// A record's number and the time at which it was meant to be sent, then random bytes.
pub fn make(number: u64, intended: Duration, size: usize) -> Vec<u8> {
    let mut data = vec![0; size.max(16)];
    data[..8].copy_from_slice(&number.to_le_bytes());
    data[8..16].copy_from_slice(&(intended.as_nanos() as u64).to_le_bytes());
    fastrand::fill(&mut data[16..]);
    data
}

/// What a peer has received.
#[derive(Debug)]
pub struct Tally {
    seen: Vec<bool>,
    left: u64,
    /// Records numbered below this warm things up, and are not timed.
    timed_from: u64,
    pub bytes: u64,
    /// In nanoseconds.
    pub latencies: Histogram<u64>,
}

impl Tally {
    pub fn new(records: u64, timed_from: u64) -> Outcome<Self> {
        let latencies = Histogram::new_with_max(600_000_000_000, 3)?;
        Ok(Self {
            seen: vec![false; records as usize],
            left: records,
            timed_from,
            bytes: 0,
            latencies,
        })
    }

    /// Notes records that were received at `now`.
    pub fn note<'a>(&mut self, records: impl Iterator<Item = &'a [u8]>, now: Duration) -> Outcome {
        for data in records {
            let (number, rest) = data.split_first_chunk().ok_or("a record is too short")?;
            let intended = rest.first_chunk().ok_or("a record is too short")?;
            let number = u64::from_le_bytes(*number);
            let seen = self.seen.get_mut(number as usize).ok_or("a record was never sent")?;
            if std::mem::replace(seen, true) {
                return Err(format!("record {number} came twice").into());
            }
            self.left -= 1;
            self.bytes += data.len() as u64;
            if number >= self.timed_from {
                let latency =
                    now.saturating_sub(Duration::from_nanos(u64::from_le_bytes(*intended)));
                self.latencies.saturating_record(latency.as_nanos() as u64);
            }
        }
        Ok(())
    }

    pub fn is_complete(&self) -> bool {
        self.left == 0
    }
}
