use std::ops::Range;

use fanlog_storage::Mark;
use proptest::prelude::*;

use super::*;

const PULL_CLIENT: RetryPolicy = RetryPolicy::PULL;
const LANE: RetryPolicy = RetryPolicy { max_attempts: Some(100), refills: false, ..PULL_CLIENT };
const BISECTING_LANE: RetryPolicy = RetryPolicy { max_attempts: Some(2), bisect: true, ..LANE };

fn id(index: usize) -> RecordId {
    ((index + 1).to_string().parse().unwrap(), 0)
}

fn span(records: Range<usize>) -> Span {
    Span::new(records.len(), |index| id(records.start + index))
}

/// A reader of `len` records, which fails on any delivery with a poison record.
struct Reader {
    failures: Failures,
    policy: RetryPolicy,
    len: usize,
    poison: Vec<usize>,
    position: usize,
    handled: Vec<usize>,
}

impl Reader {
    fn new(policy: RetryPolicy, len: usize, poison: &[usize]) -> Self {
        let failures = Failures::default();
        Self { failures, policy, len, poison: poison.into(), position: 0, handled: Vec::new() }
    }

    /// Passes what is given up, and makes one delivery. Gives its records and its attempt.
    fn deliver(&mut self) -> Option<(Range<usize>, u32)> {
        while self.position < self.len {
            let next = self.failures.next((self.position..self.len).map(id));
            let records =
                self.position..self.len.min(self.position.saturating_add(next.max_records));
            let Action::Deliver(attempt) = next.action else {
                self.position += 1;
                continue;
            };
            if records.clone().any(|index| self.poison.contains(&index)) {
                self.fail(records.clone(), attempt);
            } else {
                self.failures.succeeded(records.clone().map(id));
                self.handled.extend(records.clone());
                self.position = records.end;
            }
            return Some((records, attempt.number()));
        }
        None
    }

    fn fail(&mut self, records: Range<usize>, attempt: Attempt) {
        let failed = |index| FailedRecord { id: id(index), age: Duration::ZERO };
        let failed = Vec::from_iter(records.map(failed));
        if let Outcome::Counted { exhausted, .. } =
            self.failures.failed(&failed, attempt, self.policy)
        {
            failed[..exhausted].iter().for_each(|record| self.failures.pass(record.id.clone()));
        }
    }

    fn deliveries(&mut self, most: usize) -> Vec<(Range<usize>, u32)> {
        std::iter::from_fn(|| self.deliver()).take(most).collect()
    }
}

#[test]
fn a_delivery_that_fails_comes_again_as_the_next_attempt_and_only_a_pull_clients_is_refilled() {
    for (policy, end) in [(PULL_CLIENT, 9), (LANE, 4)] {
        let mut reader = Reader::new(policy, 4, &[2]);
        assert_eq!(reader.deliver(), Some((0..4, 1)));
        reader.len = 9;
        assert_eq!(reader.deliveries(2), [(0..end, 2), (0..end, 3)]);
    }
}

#[test]
fn isolating_halves_each_part_that_fails_until_one_record_fails_alone() {
    for policy in [PULL_CLIENT, LANE] {
        let mut reader = Reader::new(policy, 8, &[5]);
        reader.deliver();
        reader.failures.isolate(&span(0..8));
        let expected = [(0..4, 1), (4..8, 1), (4..6, 1), (4..5, 1), (5..6, 1), (5..6, 2)];
        assert_eq!(reader.deliveries(6), expected);
    }
}

#[test]
fn isolating_goes_on_when_a_client_takes_only_part_of_the_last_half() {
    let mut reader = Reader::new(PULL_CLIENT, 20, &[7]);
    reader.failures.isolate(&span(0..8));
    reader.failures.succeeded((0..6).map(id));
    reader.position = 6;
    assert!(reader.failures.is_isolating());
    let deliveries = [(); 3].map(|()| reader.deliver().unwrap().0);
    assert_eq!(deliveries, [6..8, 6..7, 7..8]);
}

#[test]
fn isolating_ends_when_all_the_suspects_have_succeeded() {
    for policy in [PULL_CLIENT, LANE] {
        let mut reader = Reader::new(policy, 4, &[1]);
        reader.deliver();
        reader.failures.isolate(&span(0..4));
        (reader.len, reader.poison) = (8, vec![6]);
        assert_eq!(reader.deliveries(4), [(0..2, 1), (2..4, 1), (4..8, 1), (4..8, 2)]);
    }
}

#[test]
fn a_record_that_is_set_aside_is_passed_and_its_neighbours_start_afresh() {
    for policy in [PULL_CLIENT, LANE] {
        let mut reader = Reader::new(policy, 5, &[2]);
        reader.deliveries(3);
        reader.failures.set_aside(&span(0..5), id(2));
        assert_eq!(reader.deliveries(9), [(0..2, 1), (3..5, 1)]);
    }
}

#[test]
fn a_record_that_is_set_aside_during_its_delivery_stays_so_when_that_fails() {
    for (aside, is_isolating) in [(0, false), (0, true), (2, true)] {
        let mut reader = Reader::new(PULL_CLIENT, 4, &[aside]);
        reader.failures.set_aside(&span(0..4), id(aside));
        reader.fail(0..4, Attempt { earlier: 1, is_isolating });
        reader.deliveries(9);
        assert_eq!(reader.handled.len(), 3);
    }
}

#[test]
fn without_bisecting_all_of_a_delivery_is_exhausted_together() {
    let mut reader = Reader::new(RetryPolicy { max_attempts: Some(2), ..LANE }, 3, &[1]);
    assert_eq!(reader.deliveries(9), [(0..3, 1), (0..3, 2)]);
    assert!(reader.handled.is_empty());
}

#[test]
fn only_the_records_that_are_too_old_are_exhausted() {
    let mut failures = Failures::default();
    let policy = RetryPolicy { max_record_age: Some(Duration::from_secs(60)), ..LANE };
    let record = |(index, age)| FailedRecord { id: id(index), age: Duration::from_secs(age) };
    let records = [(0, 61), (1, 60), (2, 59), (3, 58)].map(record);
    let outcome = failures.failed(&records, Attempt::default(), policy);
    assert_eq!(outcome, Outcome::Counted { attempts: 1, exhausted: 2 });
    let next = failures.next((2..9).map(id));
    assert_eq!((next.max_records, next.is_retry), (2, true));
}

#[test]
fn a_successor_inherits_what_was_given_up_and_no_attempts() {
    let mut reader = Reader::new(LANE, 5, &[0]);
    reader.deliver();
    reader.failures.pass(id(3));
    let mut successor = Reader::new(LANE, 5, &[]);
    successor.failures.inherit(&reader.failures);
    assert_eq!(successor.deliveries(9), [(0..3, 1), (4..5, 1)]);
}

#[test]
fn only_what_the_checkpoint_covers_is_forgotten() {
    let inner = |sub_sequence| (id(1).0, sub_sequence);
    let mut failures = Failures::default();
    [id(0), inner(0), inner(1), id(2)].into_iter().for_each(|record| failures.pass(record));
    let at =
        |done| LogPosition { mark: Some(Mark { sequence: id(1).0, done }), ..Default::default() };
    failures.forget(|| at(Some(1)));
    assert_eq!(Vec::from_iter(failures.by_first_record.keys().cloned()), [inner(1), id(2)]);
    failures.forget(|| at(None));
    assert_eq!(Vec::from_iter(failures.by_first_record.keys().cloned()), [id(2)]);
}

proptest! {
    #[test]
    fn bisecting_gives_up_the_poison_alone_and_keeps_the_order(
        len in 1..60_usize,
        poison in prop::collection::vec(0..60_usize, 0..6),
    ) {
        let mut reader = Reader::new(BISECTING_LANE, len, &poison);
        reader.deliveries(1000);
        assert_eq!(reader.handled, Vec::from_iter((0..len).filter(|index| !poison.contains(index))));
    }
}
