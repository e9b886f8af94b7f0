use std::time::Duration;

use super::Which::{Current, Next};
use super::*;

const SECOND: Duration = Duration::from_secs(1);

fn failure(code: &str) -> Option<CallError> {
    Some(CallError::exception(OPERATION, code, ""))
}

/// A schedule whose first stream has just delivered.
fn live() -> (Schedule, Instant) {
    let now = Instant::now();
    let mut schedule = Schedule::new(Timing::default(), now);
    assert_eq!(schedule.poll(now), Action::Subscribe);
    schedule.accepted(now);
    schedule.delivered(Next, now);
    (schedule, now)
}

/// Lets time pass until the schedule acts. With `heartbeats` the current stream keeps delivering.
fn next_action(schedule: &mut Schedule, now: &mut Instant, heartbeats: bool) -> Action {
    loop {
        if heartbeats {
            schedule.delivered(Current, *now);
        }
        match schedule.poll(*now) {
            Action::Wait(at) => *now = at.expect("nothing is due").min(*now + SECOND),
            action => return action,
        }
    }
}

#[test]
fn it_renews_before_the_five_minutes_end_with_jitter() {
    let ages: Vec<_> = (0..50)
        .map(|_| {
            let (mut schedule, start) = live();
            let mut now = start;
            assert_eq!(next_action(&mut schedule, &mut now, true), Action::Subscribe);
            assert!(schedule.is_live(), "the old stream goes on meanwhile");
            now - start
        })
        .collect();
    assert!(ages.iter().all(|age| (243 * SECOND..=270 * SECOND).contains(age)), "{ages:?}");
    assert!(ages.iter().any(|age| *age != ages[0]));
}

#[test]
fn the_stream_that_we_replaced_is_no_rival() {
    let (mut schedule, mut now) = live();
    next_action(&mut schedule, &mut now, true);
    assert_eq!(schedule.ended(Current, failure("ResourceInUseException"), now), None);

    // Nor is it when our call seemed to fail, and had reached Kinesis all the same.
    let (mut schedule, mut now) = live();
    next_action(&mut schedule, &mut now, true);
    schedule.ended(Next, Some(CallError::transient(OPERATION, "no answer")), now);
    assert_eq!(schedule.ended(Current, failure("ResourceInUseException"), now), None);
}

#[test]
fn a_takeover_that_we_did_not_ask_for_is_a_rival_and_is_left_alone() {
    let (mut schedule, start) = live();
    let mut now = start + 10 * SECOND;
    let reported = schedule.ended(Current, failure("ResourceInUseException"), now);
    assert_eq!(reported.map(|failure| failure.cause), Some(Cause::Rival));
    assert_eq!(next_action(&mut schedule, &mut now, false), Action::Subscribe);
    assert!(now >= start + 25 * SECOND);
}

#[test]
fn a_stream_that_ends_is_opened_again_once_the_takeover_window_has_passed() {
    let (mut schedule, start) = live();
    let mut now = start + SECOND;
    assert_eq!(schedule.ended(Current, None, now), None);
    assert_eq!(next_action(&mut schedule, &mut now, false), Action::Subscribe);
    assert!((5 * SECOND..6 * SECOND).contains(&(now - start)));
}

#[test]
fn silence_ends_a_stream_and_waiting_for_memory_does_not() {
    let (mut schedule, start) = live();
    let mut now = start;
    assert!(matches!(next_action(&mut schedule, &mut now, false), Action::Abandon(Current, _)));
    assert_eq!(now - start, 15 * SECOND);

    let (mut schedule, start) = live();
    schedule.heard(Current, true, start);
    let mut now = start + 29 * SECOND;
    assert!(matches!(schedule.poll(now), Action::Wait(_)));
    schedule.heard(Current, false, now);
    assert!(matches!(next_action(&mut schedule, &mut now, false), Action::Abandon(Current, _)));
    assert_eq!(now - start, 44 * SECOND);
}

#[test]
fn a_long_wait_for_memory_drops_the_stream() {
    let (mut schedule, start) = live();
    schedule.heard(Current, true, start);
    let mut now = start;
    assert_eq!(next_action(&mut schedule, &mut now, false), Action::Pause);
    assert_eq!(now - start, 30 * SECOND);
    assert_eq!(schedule.poll(now), Action::Subscribe);
}

proptest::proptest! {
    #[test]
    fn failed_calls_are_at_least_one_second_and_under_fifteen_apart(
        failures in proptest::collection::vec((0..5usize, 0..10_000u64), 1..40),
    ) {
        let codes = ["InternalFailure", "LimitExceeded", "KMSDisabled", "AccessDenied", "ExpiredToken"];
        let mut now = Instant::now();
        let mut schedule = Schedule::new(Timing::default(), now);
        assert_eq!(schedule.poll(now), Action::Subscribe);
        for (code, millis) in failures {
            // A refusal comes quickly; only a fault of the network or the service takes long.
            let called = now;
            now += Duration::from_millis(if code == 0 { millis } else { millis / 10 });
            schedule.ended(Next, failure(codes[code]), now);
            assert_eq!(next_action(&mut schedule, &mut now, false), Action::Subscribe);
            assert!((SECOND..15 * SECOND).contains(&(now - called)), "{:?}", now - called);
        }
    }
}
