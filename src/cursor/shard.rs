//! A cursor's state in one shard: whether it may deliver, and what is not yet acknowledged. This
//! touches neither the log nor the clock.
//!
//! Batches are numbered from 1, and no number is used twice. So a batch that has been taken back
//! can never be mistaken for a later one.

use std::collections::VecDeque;

use fanlog_storage::LogPosition;

#[derive(Debug)]
pub(super) enum ShardCursor {
    Reading(Batches),
    /// Its holder has given everything back, and will say when to go on. `issued` is the last number.
    Paused {
        issued: u64,
    },
    /// Its holder has been told of the shard's end, and has yet to finish it.
    Ending(Batches),
    /// Its children may start.
    Finished(Batches),
}

#[derive(Debug, Default)]
pub(super) struct Batches {
    in_flight: VecDeque<InFlight>,
    /// What those hold together.
    records: usize,
    bytes: usize,
    /// The last number that was used, the last batch that was not taken back, and the last that
    /// was acknowledged.
    issued: u64,
    delivered: u64,
    acked: u64,
}

#[derive(Debug)]
struct InFlight {
    number: u64,
    /// The batch before it, and the position between the two.
    follows: u64,
    from: LogPosition,
    records: usize,
    bytes: usize,
}

/// How much may be in flight before a shard gets no further batch. One batch always may.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Window {
    /// Beyond the oldest batch, which may be nearly done.
    pub records: usize,
    pub bytes: usize,
}

/// What to do at the shard's end.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum AtEnd {
    /// Tell the holder, under this number.
    Announce(u64),
    /// Wait for acknowledgements.
    Wait,
    Finished,
}

impl Default for ShardCursor {
    fn default() -> Self {
        Self::Reading(Batches::default())
    }
}

impl ShardCursor {
    fn batches(&self) -> Option<&Batches> {
        match self {
            Self::Reading(batches) | Self::Ending(batches) | Self::Finished(batches) => {
                Some(batches)
            }
            Self::Paused { .. } => None,
        }
    }

    fn batches_mut(&mut self) -> Option<&mut Batches> {
        match self {
            Self::Reading(batches) | Self::Ending(batches) | Self::Finished(batches) => {
                Some(batches)
            }
            Self::Paused { .. } => None,
        }
    }

    pub fn has_room(&self, window: Window) -> bool {
        let Self::Reading(Batches { in_flight, records, bytes, .. }) = self else { return false };
        in_flight
            .front()
            .is_none_or(|it| records - it.records < window.records && *bytes < window.bytes)
    }

    /// Whether all that was delivered is acknowledged.
    pub fn is_acked(&self) -> bool {
        self.batches().is_some_and(|it| it.acked == it.delivered)
    }

    /// Notes a batch that starts at `from`, and gives its number.
    pub fn deliver(&mut self, from: LogPosition, records: usize, bytes: usize) -> u64 {
        let Some(it) = self.batches_mut() else { return 0 };
        let (number, follows) = (it.issued + 1, it.delivered);
        it.in_flight.push_back(InFlight { number, follows, from, records, bytes });
        (it.issued, it.delivered) = (number, number);
        (it.records, it.bytes) = (it.records + records, it.bytes + bytes);
        number
    }

    pub fn is_last(&self, number: u64) -> bool {
        self.batches().is_some_and(|it| it.delivered == number)
    }

    /// The last batch, unless any is still in flight.
    pub fn last_released(&self) -> Option<u64> {
        self.batches().filter(|it| it.in_flight.is_empty()).map(|it| it.delivered)
    }

    pub fn is_in_flight(&self, number: u64) -> bool {
        self.batches().is_some_and(|it| it.in_flight.iter().any(|it| it.number == number))
    }

    /// Ends a batch's flight with no acknowledgement. Says whether it was in flight.
    pub fn release(&mut self, number: u64) -> bool {
        self.batches_mut().is_some_and(|it| it.remove(number).is_some())
    }

    /// Acknowledges a released batch, which ends at `end`, and all before it. Gives the position to
    /// store, which takes in what the reader, now at `read`, passed over after that batch.
    pub fn ack(
        &mut self,
        number: u64,
        end: impl FnOnce() -> LogPosition,
        read: &LogPosition,
    ) -> Option<LogPosition> {
        let it = self.batches_mut().filter(|it| number > it.acked)?;
        it.acked = number;
        Some(match it.in_flight.iter().find(|next| next.follows == number) {
            Some(next) => next.from.clone(),
            None if number == it.delivered => read.clone(),
            None => end(),
        })
    }

    /// Takes a batch back, with any after it. Gives the position to read from again.
    pub fn nack(&mut self, number: u64) -> Option<LogPosition> {
        let it = self.batches_mut()?;
        let batch = it.remove(number)?;
        while let Some(later) = it.in_flight.back().map(|it| it.number).filter(|&it| it > number) {
            it.remove(later);
        }
        it.delivered = batch.follows;
        *self = Self::Reading(std::mem::take(it));
        Some(batch.from)
    }

    /// Takes back all that is not acknowledged, and gives the last number that was used.
    pub fn pause(&mut self) -> u64 {
        if let Self::Reading(it) | Self::Ending(it) = self {
            *self = Self::Paused { issued: it.issued };
        }
        if let Self::Paused { issued } = self { *issued } else { 0 }
    }

    pub fn resume(&mut self) {
        if let Self::Paused { issued } = *self {
            *self = Self::Reading(Batches {
                issued,
                delivered: issued,
                acked: issued,
                ..Batches::default()
            });
        }
    }

    /// The holder is done with the end that it was told of. Says whether it was told.
    pub fn finish(&mut self) -> bool {
        let Self::Ending(it) = self else { return false };
        *self = Self::Finished(Batches { acked: it.issued, ..Batches::default() });
        true
    }

    /// The reader is at the shard's end. With `announces`, a holder that has had records is told.
    pub fn reach_end(&mut self, announces: bool) -> AtEnd {
        match self {
            Self::Reading(it) if announces && it.issued > 0 => {
                let batches = Batches { issued: it.issued + 1, ..std::mem::take(it) };
                let number = batches.issued;
                *self = Self::Ending(batches);
                AtEnd::Announce(number)
            }
            Self::Reading(it) if it.acked == it.delivered => {
                *self = Self::Finished(std::mem::take(it));
                AtEnd::Finished
            }
            _ => AtEnd::Wait,
        }
    }
}

impl Batches {
    fn remove(&mut self, number: u64) -> Option<InFlight> {
        let batch =
            self.in_flight.remove(self.in_flight.iter().position(|it| it.number == number)?)?;
        (self.records, self.bytes) = (self.records - batch.records, self.bytes - batch.bytes);
        Some(batch)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ONE: Window = Window { records: 0, bytes: 0 };

    fn at(index: u64) -> LogPosition {
        LogPosition { index, ..LogPosition::default() }
    }

    /// With batches of ten records and 100 bytes in flight, from these indexes.
    fn delivering(starts: &[u64]) -> ShardCursor {
        let mut cursor = ShardCursor::default();
        starts.iter().for_each(|&from| _ = cursor.deliver(at(from), 10, 100));
        cursor
    }

    #[test]
    fn the_window_counts_bytes_and_the_records_beyond_the_oldest_batch() {
        assert!(delivering(&[]).has_room(ONE) && !delivering(&[0]).has_room(ONE));
        let window = Window { records: 10, bytes: 1000 };
        assert!(delivering(&[0]).has_room(window) && !delivering(&[0, 10]).has_room(window));
        assert!(!delivering(&[0]).has_room(Window { bytes: 100, ..window }));
    }

    #[test]
    fn an_ack_takes_in_what_was_passed_over_and_never_goes_back() {
        let mut cursor = delivering(&[0, 12, 25]);
        assert!(cursor.release(1) && cursor.release(2));
        assert_eq!(cursor.ack(2, || at(22), &at(40)), Some(at(25)));
        assert_eq!(cursor.ack(1, || at(10), &at(40)), None);
        assert!(!cursor.is_acked() && cursor.release(3));
        assert_eq!(cursor.ack(3, || at(35), &at(40)), Some(at(40)));
        assert!(cursor.is_acked());
    }

    #[test]
    fn a_nack_takes_later_batches_along_and_their_numbers_stay_stale() {
        let mut cursor = delivering(&[0, 10, 20]);
        assert_eq!(cursor.nack(2), Some(at(10)));
        assert_eq!(cursor.deliver(at(10), 10, 100), 4);
        assert!(!cursor.release(3) && cursor.nack(2).is_none() && cursor.is_in_flight(1));
        assert_eq!(cursor.pause(), 4);
        assert!(!cursor.has_room(ONE) && !cursor.is_acked());
        cursor.resume();
        assert!(!cursor.release(1) && cursor.is_acked());
        assert_eq!(cursor.deliver(at(0), 10, 100), 5);
    }

    #[test]
    fn children_wait_for_a_released_batch_to_be_acknowledged() {
        let mut cursor = delivering(&[0]);
        cursor.release(1);
        assert_eq!(cursor.reach_end(false), AtEnd::Wait);
        assert_eq!(cursor.ack(1, || at(10), &at(10)), Some(at(10)));
        assert_eq!(cursor.reach_end(false), AtEnd::Finished);
    }

    #[test]
    fn an_end_is_announced_once_to_a_holder_that_has_had_records_and_again_after_a_pause() {
        assert_eq!(delivering(&[]).reach_end(true), AtEnd::Finished);
        let mut cursor = delivering(&[0]);
        assert_eq!([(); 2].map(|()| cursor.reach_end(true)), [AtEnd::Announce(2), AtEnd::Wait]);
        assert_eq!(cursor.pause(), 2);
        cursor.resume();
        assert_eq!(cursor.reach_end(true), AtEnd::Announce(3));
    }
}
