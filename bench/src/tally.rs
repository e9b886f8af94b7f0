//! The check that each record arrives once, and in its key's order.

use std::time::Duration;

use crate::clock;
use crate::clock::Usage;
use crate::load::{KEYS, Load};
use crate::outcome::Outcome;

/// What a peer has received.
#[derive(Clone, Debug)]
pub struct Tally {
    pub load: Load,
    /// The record that each key is to have next.
    next: Vec<u64>,
    pub left: u64,
    pub first_at: Option<Duration>,
    pub latencies: Vec<Duration>,
    /// The process's usage at the first timed record, and at the last.
    begun: Option<Usage>,
    ended: Option<Usage>,
}

impl Tally {
    pub fn new(load: Load) -> Self {
        Self::resuming(load, 0)
    }

    /// Expects the records from number `from` on.
    pub fn resuming(load: Load, from: u64) -> Self {
        let mut next: Vec<_> = (from..from + KEYS).collect();
        next.rotate_right((from % KEYS) as usize);
        let (left, latencies) = (load.total() - from, Vec::with_capacity(load.live as usize));
        Self { load, next, left, first_at: None, latencies, begun: None, ended: None }
    }

    /// Notes records that were received at `now`.
    pub fn note<'a>(
        &mut self,
        records: impl IntoIterator<Item = &'a [u8]>,
        now: Duration,
    ) -> Outcome {
        let (total, timed_from) = (self.load.total(), self.load.timed_from());
        for data in records {
            let (number, intended) =
                self.load.identify(data).ok_or("a record is not as it was sent")?;
            let next = &mut self.next[(number % KEYS) as usize];
            if number != *next || number >= total {
                return Err(format!("record {number} came in place of {next}").into());
            }
            *next += KEYS;
            self.left -= 1;
            self.first_at.get_or_insert(now);
            if number >= timed_from {
                self.begun.get_or_insert_with(Usage::now);
                self.latencies.push(now.saturating_sub(intended));
            }
        }
        if self.is_complete() {
            self.ended.get_or_insert_with(Usage::now);
        }
        Ok(())
    }

    /// Notes records that came as base64.
    pub fn note_base64<'a>(&mut self, records: impl IntoIterator<Item = &'a str>) -> Outcome {
        let (now, mut data) = (clock::now(), Vec::new());
        records.into_iter().try_for_each(|text| {
            data.clear();
            base64_simd::STANDARD.decode_append(text, &mut data).or(Err("data is not base64"))?;
            self.note([&data[..]], now)
        })
    }

    pub fn is_complete(&self) -> bool {
        self.left == 0
    }

    pub fn check_complete(&self) -> Outcome {
        if self.is_complete() {
            Ok(())
        } else {
            Err(format!("{} records are missing", self.left).into())
        }
    }

    /// Takes in another cursor's latencies, and widens the timed stretch to hold both.
    pub fn merge(&mut self, mut other: Self) {
        self.latencies.append(&mut other.latencies);
        self.begun = self.begun.into_iter().chain(other.begun).min_by_key(|it| it.wall);
        self.ended = self.ended.into_iter().chain(other.ended).max_by_key(|it| it.wall);
    }

    /// What the process used while the timed records came, if there were any.
    pub fn timed_usage(&self) -> Option<Usage> {
        Some(self.ended? - self.begun?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn receive(from: u64, numbers: impl IntoIterator<Item = u64>) -> Result<(), String> {
        let load = Load::backlog(4, 2500, 32);
        let records: Vec<_> =
            numbers.into_iter().map(|it| load.record(it, Duration::ZERO)).collect();
        let mut tally = Tally::resuming(load, from);
        let noted = tally.note(records.iter().map(Vec::as_slice), Duration::ZERO);
        noted.and_then(|()| tally.check_complete()).map_err(|error| error.to_string())
    }

    #[test]
    fn shards_may_interleave_in_any_way() {
        let runs = Load::backlog(4, 2500, 32).runs(1203..2500, 300);
        assert_eq!(receive(1203, runs.flatten()), Ok(()));
    }

    #[test]
    fn a_loss_a_repeat_and_a_stranger_are_caught() {
        assert_eq!(receive(0, 0..2499), Err("1 records are missing".into()));
        assert_eq!(receive(0, 1..2500), Err("record 1000 came in place of 0".into()));
        assert_eq!(receive(0, [7, 7]), Err("record 7 came in place of 1007".into()));
        assert!(receive(0, 0..2501).is_err());
    }

    #[test]
    fn a_record_that_was_cut_or_spliced_is_caught() {
        let load = Load::backlog(1, 2, 32);
        let [first, second] = [0, 1].map(|it| load.record(it, Duration::ZERO));
        for data in [&first[..31], &[&first[..16], &second[16..]].concat()] {
            assert!(Tally::new(load).note([data], Duration::ZERO).is_err());
        }
    }
}
