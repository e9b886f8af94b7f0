//! Which of the batches that went into a pipe may be acknowledged.
//!
//! A pipe tells what its reader has taken, and not what it has finished. So a batch waits until the
//! reader has taken more after it than a program's buffers hold, or until a slow reader would have
//! finished it.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// More than `cat`, a second pipe and a program's own buffer hold together.
const BUFFERED_BYTES: u64 = 256 << 10;
/// What Node's `readline` queues.
const BUFFERED_RECORDS: u64 = 1024;
/// What a slow reader takes to start, and for a record.
const START_TIME: Duration = Duration::from_secs(5);
pub(super) const RECORD_TIME: Duration = Duration::from_millis(1500);
/// At a second a record, full buffers are finished within this.
const MAX_WAIT: Duration = Duration::from_secs(30 * 60);

/// How much had been written, up to some point.
#[derive(Clone, Copy, Debug, Default)]
struct Written {
    bytes: u64,
    records: u64,
}

#[derive(Debug, Default)]
pub(super) struct Trail {
    /// Batches that the reader has wholly taken, each with its end and when it is due.
    taken: VecDeque<(String, Written, Instant)>,
    untaken: VecDeque<(String, Written)>,
    taken_end: Written,
    end: Written,
}

impl Trail {
    pub fn is_empty(&self) -> bool {
        self.taken.is_empty() && self.untaken.is_empty()
    }

    pub fn push(&mut self, batch: String, bytes: usize, records: usize) {
        self.end.bytes += bytes as u64;
        self.end.records += records as u64;
        self.untaken.push_back((batch, self.end));
    }

    /// Takes out the batches that are due, in order. The pipe holds `in_pipe` bytes, and may hold
    /// `unseen` more that it does not tell of.
    pub fn due(&mut self, in_pipe: u64, unseen: u64, now: Instant) -> Vec<String> {
        let taken = self.end.bytes.saturating_sub(in_pipe);
        while let Some((batch, end)) = self.untaken.pop_front_if(|(_, end)| end.bytes <= taken) {
            let records = end.records - std::mem::replace(&mut self.taken_end, end).records;
            let start = self.taken.back().map_or(now, |(.., due)| *due).max(now + START_TIME);
            let due = start + RECORD_TIME * records.try_into().unwrap_or(u32::MAX);
            self.taken.push_back((batch, end, due.min(now + MAX_WAIT)));
        }
        let Written { bytes, records } = self.taken_end;
        let is_due = |(_, end, due): &mut (String, Written, Instant)| {
            let is_through = bytes - end.bytes >= BUFFERED_BYTES + unseen
                && records - end.records >= BUFFERED_RECORDS;
            is_through || *due <= now
        };
        std::iter::from_fn(|| self.taken.pop_front_if(is_due)).map(|(batch, ..)| batch).collect()
    }

    pub fn take_all(&mut self) -> Vec<String> {
        let taken = self.taken.drain(..).map(|(batch, ..)| batch);
        taken.chain(self.untaken.drain(..).map(|(batch, _)| batch)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_is_due_once_both_enough_bytes_and_enough_records_are_taken_after_it() {
        for (bytes, records) in [(256 << 10, 100_000), (100 << 20, 1024)] {
            let (mut trail, now) = (Trail::default(), Instant::now());
            trail.push("a".into(), 100, 1);
            trail.push("b".into(), bytes - 1, records - 1);
            trail.push("c".into(), 1, 1);
            assert_eq!(trail.due(1, 0, now), [""; 0]);
            assert_eq!(trail.due(0, 0, now), ["a"]);
            assert_eq!(trail.take_all(), ["b", "c"]);
        }
    }

    #[test]
    fn on_a_quiet_stream_a_batch_is_due_once_a_slow_reader_would_have_finished_it() {
        let (mut trail, start) = (Trail::default(), Instant::now());
        trail.push("a".into(), 2000, 10);
        trail.push("b".into(), 2000, 10);
        let mut due =
            |in_pipe, seconds| trail.due(in_pipe, 0, start + Duration::from_secs(seconds));
        // The time counts from when the reader has taken it.
        assert!([due(4000, 0), due(0, 100), due(0, 119)].concat().is_empty());
        assert_eq!([due(0, 120), due(0, 134), due(0, 135)], [&["a"][..], &[], &["b"]]);
    }
}
