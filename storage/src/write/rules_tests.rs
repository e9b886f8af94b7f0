//! The rules, on a clock that the tests move.

use super::*;
use crate::{Assignment, Cursor, Edge, HashRange, LogPosition, Shard, Stream};

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);
/// Each shard has had this many records, of which the oldest segment has the first ten.
const TIP: u64 = 100;

/// A full log of the shards `a` and `b`.
struct Full {
    now: Timestamp,
    state: State,
    oldest: Summary,
    readers: Vec<Reader>,
    assignments: Assignments,
}

fn id(name: &str) -> ShardId {
    name.parse().unwrap()
}

fn name(name: &str) -> CursorName {
    name.parse().unwrap()
}

impl Full {
    /// The oldest records have the first age, and the newest the second.
    fn aged(oldest: Duration, newest: Duration) -> Self {
        let now = Timestamp::from(1 << 40);
        let (arn, consumer_name, created) = Default::default();
        let mut state = State::new(Stream { arn, created, consumer_name, start: None }, 24 * HOUR);
        let edge = |index| Edge { index, ..Edge::default() };
        let tip = Edge { latest: now - newest, ..edge(TIP) };
        let shard = Shard { tip, ..Shard::new(Vec::new(), HashRange::ALL, now - newest) };
        let span = Span { from: edge(0), to: edge(10), earliest: now - oldest, batches: (0, 0) };
        state.shards = ["a", "b"].map(|it| (id(it), shard.clone())).into();
        let oldest =
            Summary { sealed: now, spans: ["a", "b"].map(|it| (id(it), span.clone())).into() };
        Self { now, state, oldest, readers: Vec::new(), assignments: Assignments::new() }
    }

    /// Puts a cursor at these indexes of `a` and `b`.
    fn closed(&mut self, cursor: &str, when_full: WhenFull, indexes: [u64; 2]) {
        let at = |index| LogPosition { index, ..LogPosition::default() };
        let positions = [id("a"), id("b")].into_iter().zip(indexes.map(at)).collect();
        self.state.cursors.insert(name(cursor), Cursor { when_full, positions });
    }

    fn open(&mut self, cursor: &str, when_full: WhenFull, indexes: [u64; 2]) -> &mut Reader {
        self.closed(cursor, when_full, indexes);
        self.follow(Some(name(cursor)))
    }

    fn follow(&mut self, cursor: Option<CursorName>) -> &mut Reader {
        let reader = self.readers.push_mut(Reader::new(cursor));
        reader.asked.still();
        reader
    }

    fn shard(&mut self, name: &str) -> &mut Shard {
        self.state.shards.get_mut(&id(name)).unwrap()
    }

    fn verdict(&mut self) -> Verdict {
        let Self { now, state, oldest, assignments, .. } = self;
        let recent = &[(id("a"), TIP - 10), (id("b"), TIP - 10)].into_iter().collect();
        let (now, patience, written, head) = (*now, MINUTE, &*state, &*state);
        Rules { now, patience, written, head, oldest, recent, assignments }.judge(&mut self.readers)
    }

    /// Why the log waits, if it does.
    fn waits(&mut self) -> Option<Reason> {
        match self.verdict() {
            Verdict::Delete(_) => None,
            Verdict::Wait(pause) => Some(pause.reason),
        }
    }
}

#[test]
fn a_forgotten_cursor_holds_the_log_only_while_nobody_waits_however_many_days_pass() {
    let mut log = Full::aged(HOUR, Duration::ZERO);
    log.closed("forgotten", WhenFull::Refetch, [1, 0]);
    for hours in 1..72 {
        log.readers.clear();
        log.closed("billing", WhenFull::Refetch, [TIP, TIP]);
        assert_eq!(log.waits(), Some(Reason::NobodyWaits));
        log.open("billing", WhenFull::Refetch, [TIP, TIP]);
        let time_left = (24 * HOUR).saturating_sub(hours * HOUR);
        let passed = Passed { cursor: name("forgotten"), shard: id("a"), time_left };
        assert_eq!(log.verdict(), Verdict::Delete(vec![passed]));
        log.now = log.now + HOUR;
    }
}

#[test]
fn waiting_is_judged_for_each_shard_and_allows_for_a_batch_in_hand() {
    for (indexes, waits) in [([0, 50], true), ([0, TIP - 5], false), ([0, TIP], false)] {
        let mut log = Full::aged(HOUR, Duration::ZERO);
        log.open("c", WhenFull::Refetch, indexes);
        assert_eq!(log.waits(), waits.then_some(Reason::NobodyWaits), "{indexes:?}");
    }
}

#[test]
fn a_quiet_shard_needs_no_room_until_its_heartbeats_stop() {
    let mut log = Full::aged(HOUR, MINUTE);
    log.open("c", WhenFull::Refetch, [0, TIP]);
    log.shard("b").progress.time = log.now;
    assert_eq!(log.waits(), Some(Reason::NobodyWaits));
    log.now = log.now + HEARTBEAT_LASTS;
    assert_eq!(log.waits(), None);
}

#[test]
fn a_cursor_waits_neither_in_a_finished_shard_nor_in_a_child_that_it_may_not_read() {
    let mut log = Full::aged(HOUR, Duration::ZERO);
    log.open("c", WhenFull::Refetch, [0, TIP]);
    log.shard("b").ended = true;
    assert_eq!(log.waits(), Some(Reason::NobodyWaits));

    let empty = |parent| Shard::new(vec![id(parent)], HashRange::ALL, Timestamp::default());
    log.shard("a").ended = true;
    log.state.shards.insert(id("child"), Shard { ended: true, ..empty("a") });
    log.state.shards.insert(id("grandchild"), empty("child"));
    assert_eq!(log.waits(), Some(Reason::NobodyWaits));
    log.state.shards.insert(id("other"), empty("b"));
    assert_eq!(log.waits(), None);
}

#[test]
fn a_cursor_waits_for_the_last_records_of_a_shard_whose_end_is_known() {
    let mut log = Full::aged(HOUR, Duration::ZERO);
    log.open("c", WhenFull::Refetch, [0, TIP - 1]);
    log.shard("b").ended = true;
    assert_eq!(log.waits(), None);
}

#[test]
fn a_reader_that_has_stopped_asking_is_not_waiting() {
    let mut log = Full::aged(HOUR, Duration::ZERO);
    let now = log.now;
    log.open("c", WhenFull::Refetch, [0, TIP]).asked.at(now);
    assert_eq!(log.waits(), None);
    log.now = now + 2 * MINUTE;
    assert_eq!(log.waits(), Some(Reason::NobodyWaits));
}

#[test]
fn a_follower_moves_the_log_past_a_cursor_but_not_past_what_is_kept_for_the_first() {
    let mut log = Full::aged(HOUR, Duration::ZERO);
    log.follow(None);
    assert_eq!(log.waits(), Some(Reason::NobodyWaits));
    log.closed("c", WhenFull::Refetch, [0, 0]);
    assert_eq!(log.waits(), None);
}

#[test]
fn what_is_handled_counts_as_read_whatever_its_age_and_for_block_once_the_cursor_needs_more() {
    let cases = [
        (WhenFull::Refetch, 10, None),
        (WhenFull::Block, 10, Some(Reason::Blocked)),
        (WhenFull::Block, TIP, None),
    ];
    for (when_full, handled, waits) in cases {
        let mut log = Full::aged(30 * HOUR, 20 * HOUR);
        log.open("c", when_full, [0, 0]).handled.extend([(id("a"), 10), (id("b"), handled)]);
        assert_eq!(log.waits(), waits);
    }
}

#[test]
fn a_cursor_that_blocks_holds_the_log_though_it_is_closed_and_others_wait() {
    let mut log = Full::aged(HOUR, Duration::ZERO);
    log.closed("audit", WhenFull::Block, [9, TIP]);
    log.open("billing", WhenFull::Refetch, [0, TIP]);
    let pause = Pause { reason: Reason::Blocked, cursors: vec![name("audit")], disk_full: false };
    assert_eq!(log.verdict(), Verdict::Wait(pause));
}

#[test]
fn in_a_fleet_a_child_keeps_no_parent_out_not_even_another_cursors() {
    let mut log = Full::aged(HOUR, Duration::ZERO);
    log.state.lease_table = Some("leases".into());
    log.closed("audit", WhenFull::Block, [TIP, 0]);
    log.open("billing", WhenFull::Block, [TIP, TIP]);
    let only = |shard| [id(shard)].into_iter().collect();
    log.assignments = [
        (name("audit"), Assignment { after_parents: only("b"), ..Assignment::default() }),
        (name("billing"), Assignment { due: only("a"), ..Assignment::default() }),
    ]
    .into();
    assert_eq!(log.waits(), Some(Reason::Blocked));
    log.state.shards.insert(id("child"), Shard::new(vec![id("a")], HashRange::ALL, log.now));
    assert_eq!(log.waits(), None);
}

fn old_backlog() -> Full {
    let mut log = Full::aged(HOUR * 47 / 2, 23 * HOUR);
    log.open("slow", WhenFull::Refetch, [0, 10]);
    log.open("quick", WhenFull::Refetch, [TIP, TIP]);
    log
}

#[test]
fn an_old_backlog_waits_for_a_cursor_for_as_long_as_it_advances() {
    let mut log = old_backlog();
    for index in 0..9 {
        log.now = log.now + MINUTE * 3 / 4;
        log.closed("slow", WhenFull::Refetch, [index / 2, 10]);
        assert_eq!(log.waits(), Some(Reason::OldBacklog));
    }
    // Progress in another shard does not count.
    log.closed("slow", WhenFull::Refetch, [4, 50]);
    log.now = log.now + MINUTE;
    assert_eq!(log.waits(), None);
}

#[test]
fn an_old_backlog_waits_only_seconds_for_a_cursor_that_fails() {
    let mut log = old_backlog();
    log.readers[0].note_failure(&id("a"));
    // It replays from its last checkpoint, again and again.
    for handled in [5, 0, 5, 0, 3] {
        log.readers[0].handled.insert(id("a"), handled);
        assert_eq!(log.waits(), Some(Reason::OldBacklog));
        log.now = log.now + Duration::from_secs(1);
    }
    assert_eq!(log.waits(), None);
}

#[test]
fn an_old_backlog_does_not_wait_where_that_saves_nothing_or_costs_records() {
    let changes: [fn(&mut Full); 5] = [
        |log| drop(log.readers.remove(0)),
        |log| log.closed("slow", WhenFull::Skip, [0, 10]),
        |log| log.state.retention = 25 * HOUR,
        |log| ["a", "b"].iter().for_each(|it| log.shard(it).progress.time = log.now - MINUTE),
        |log| log.now = log.now + (HOUR - MINUTE / 2),
    ];
    for (number, change) in changes.into_iter().enumerate() {
        let mut log = old_backlog();
        change(&mut log);
        assert_eq!(log.waits(), None, "change {number}");
    }
}
