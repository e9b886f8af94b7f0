//! What is deleted, and what pauses the log instead.

use std::time::Duration;

use fanlog_storage::*;
use tempfile::tempdir;

use crate::sim::Sim;
use crate::support::*;

const LIMIT: u64 = 5 * SEGMENT;

fn limited() -> Options {
    Options { max_disk: LIMIT, ..small() }
}

/// The watch makes the quick cursor one that waits for more.
fn with_a_slow_cursor(path: &std::path::Path, policy: WhenFull) -> (Log, Watch) {
    let log = create(path, limited(), 1);
    log.create_cursor(&name("quick"), None).unwrap();
    log.create_cursor(&name("slow"), Some(policy)).unwrap();
    let quick = log.watch_as(&name("quick"), Visibility::Admitted);
    quick.note_waiting();
    (log, quick)
}

/// Lets the quick cursor read all that it can, and waits until only the slow one holds the log.
fn until_only_slow_holds(log: &Log) {
    until(|| {
        drain(log, "quick", 0, 0);
        log.usage().paused.filter(|pause| pause.cursors == [name("slow")] && !pause.disk_full)
    });
}

#[test]
fn the_log_moves_on_past_a_cursor_that_refetches_or_skips() {
    for policy in [WhenFull::Refetch, WhenFull::Skip] {
        let dir = tempdir().unwrap();
        let (log, _quick) = with_a_slow_cursor(dir.path(), policy);
        fill(&log, 0, 0..200);
        assert!(!drain(&log, "quick", 0, 200).contains(&Entry::Missing));
        // Without the limit, nothing more is deleted between the looks below.
        drop(log);
        let log = open(dir.path(), small());
        let Ok(Next::Missing(hole)) = log.read(&shard(0), 0, Visibility::Synced, 1) else {
            panic!("the oldest record is still there");
        };
        let last = number(hole.indexes.end - 1);
        assert_eq!(hole.end, HoleEnd::After { last: last.clone(), highest: last });
        let rest: Vec<_> = (hole.indexes.end..200).map(Entry::Record).collect();
        assert_eq!(entries(&log, &shard(0), hole.indexes.end).unwrap(), rest);

        log.create_cursor(&name("new"), None).unwrap();
        assert_eq!(state(&log).index_of(&name("new"), &shard(0)), hole.indexes.end);
    }
}

#[test]
fn a_cursor_that_blocks_pauses_the_log_until_it_reads() {
    let dir = tempdir().unwrap();
    let (log, _quick) = with_a_slow_cursor(dir.path(), WhenFull::Block);
    fill(&log, 0, 0..200);
    until_only_slow_holds(&log);
    assert!(until_paused(&log).to_string().contains("cursor slow"));
    std::thread::scope(|scope| {
        scope.spawn(|| drain(&log, "quick", 0, 200));
        assert!(!drain(&log, "slow", 0, 200).contains(&Entry::Missing));
    });
    until(|| log.usage().paused.is_none().then_some(()));
}

#[test]
fn a_cursor_keeps_what_kinesis_is_about_to_drop_only_while_it_is_open() {
    let dir = tempdir().unwrap();
    let (log, _quick) = with_a_slow_cursor(dir.path(), WhenFull::Refetch);
    let slow = log.watch_as(&name("slow"), Visibility::Admitted);
    let arrived = Timestamp::now() - (DAY - Duration::from_secs(1800));
    for n in 0..200u64 {
        let mut builder = RecordsBuilder::default();
        builder.push(&n.to_string(), Some("key"), arrived, &[n as u8 | 1; 1000]).unwrap();
        log.append(&shard(0), builder.finish(), None).unwrap();
    }
    until(|| {
        drain(&log, "quick", 0, 0);
        log.usage().paused.filter(|pause| pause.reason == Reason::OldBacklog)
    });
    assert_eq!(shard_state(&log, 0).trimmed.index, 0);
    slow.close();
    drain(&log, "quick", 0, 200);
}

#[test]
fn entries_that_need_no_room_pass_other_shards_records_and_never_their_own() {
    let dir = tempdir().unwrap();
    let log = create(dir.path(), limited(), 2);
    log.create_cursor(&name("a"), Some(WhenFull::Block)).unwrap();
    fill(&log, 0, 0..200);
    until_paused(&log);
    log.end_shard(&shard(0)).unwrap();
    log.add_shard(&shard(2), root()).unwrap();
    log.skip(&shard(1), number(7), Timestamp::now()).unwrap();
    assert!(matches!(log.peek(&shard(1), 0, Visibility::Admitted, 1), Ok(Next::Missing(_))));
    log.commit(&name("a"), &shard(1), at(1)).unwrap();
    log.end_shard(&shard(1)).unwrap();
    log.sync_cursor(&name("a")).wait().unwrap();
    assert!(matches!(log.peek(&shard(1), 0, Visibility::Synced, 1), Ok(Next::Missing(_))));
    drop(log);

    let state = state(&open(dir.path(), small()));
    assert_eq!(Vec::from_iter(state.shards.values().map(|it| it.ended)), [false, true, false]);
    assert_eq!(state.index_of(&name("a"), &shard(1)), 1);
}

#[test]
fn unread_records_stay_while_no_reader_waits_for_more() {
    for cursors in [vec![], vec![name("a")]] {
        let dir = tempdir().unwrap();
        let log = create(dir.path(), limited(), 1);
        cursors.iter().for_each(|it| log.create_cursor(it, Some(WhenFull::Skip)).unwrap());
        fill(&log, 0, 0..200);
        assert_eq!(
            until_paused(&log),
            Pause { reason: Reason::NobodyWaits, disk_full: false, cursors }
        );
        assert_eq!(shard_state(&log, 0).trimmed.index, 0);
    }
}

#[test]
fn a_new_cursor_that_blocks_is_never_stored_behind_what_is_deleted() {
    for calls in 0..16 {
        let (sim, path) = (Sim::new(calls as u64), std::path::Path::new("/data"));
        let log = create(path, Options { max_disk: LIMIT, ..sim.options() }, 1);
        log.create_cursor(&name("old"), None).unwrap();
        fill(&log, 0, 0..100);
        until_paused(&log);
        sim.hold_syncs(true);
        log.commit(&name("old"), &shard(0), at(20)).unwrap();
        drop(log.sync_cursor(&name("old")));
        until(|| sim.machine().held.then_some(()));

        log.create_cursor(&name("new"), Some(WhenFull::Block)).unwrap();
        log.commit(&name("new"), &shard(0), at(20)).unwrap();
        sim.machine().dies_in = Some(calls);
        sim.hold_syncs(false);
        let resumed = || matches!(log.peek(&shard(0), 60, Visibility::Synced, 1), Ok(Next::OnDisk));
        until(|| (log.check().is_err() || resumed()).then_some(()));
        drop(log);
        sim.machine().restart();
        let state = state(&open(path, sim.options()));
        let trimmed = state.shards[&shard(0)].trimmed.index;
        assert!(state.cursors.values().all(|cursor| cursor.index(&shard(0)) >= trimmed));
    }
}

#[test]
fn the_segments_stay_within_the_limit() {
    let dir = tempdir().unwrap();
    let log = create(dir.path(), limited(), 1);
    log.create_cursor(&name("a"), None).unwrap();
    for n in 0..100 {
        fill(&log, 0, [n]);
        drain(&log, "a", 0, n + 1);
        // The writer may be in the middle of a rotation.
        let on_disk = || files(dir.path()).values().map(|bytes| bytes.len() as u64).sum::<u64>();
        let used = until(|| Some(on_disk()).filter(|&used| used == log.usage().bytes));
        assert!(used <= LIMIT, "{used}");
    }
}

#[test]
fn positions_that_outgrow_a_segment_stay_within_the_limit() {
    const SHARDS: usize = 40;
    const LIMIT: u64 = 16 * SEGMENT;
    let (sim, path) = (Sim::new(1), std::path::Path::new("/data"));
    let options = Options { max_disk: LIMIT, sync_interval: DAY, ..sim.options() };
    let log = create(path, options, SHARDS);
    let cursors = Vec::from_iter((0..16).map(|n| name(&format!("cursor-{n}"))));
    cursors.iter().for_each(|cursor| log.create_cursor(cursor, None).unwrap());
    let long_number = |n: u64| format!("4{n:055}").parse().unwrap();
    for round in 0..40 {
        // One group has every position. They get longer once the log is full.
        let mark = (round >= 20).then(|| Mark { sequence: long_number(round), done: None });
        let position = LogPosition { mark, time: arrival(round), ..at(round + 1) };
        for n in 0..SHARDS {
            log.append(&shard(n), records([round], 50), None).unwrap();
        }
        sync(&log);
        for (cursor, n) in cursors.iter().flat_map(|it| (0..SHARDS).map(move |n| (it, n))) {
            log.commit(cursor, &shard(n), position.clone()).unwrap();
        }
        sync(&log);
    }
    assert!(shard_state(&log, 0).trimmed.index > 0);
    // Those who share out a disk take a log for full only if it accounts for half of its limit.
    let usage = log.usage();
    assert!(usage.kept_free > 0 && usage.bytes + usage.kept_free > LIMIT / 2, "{usage:?}");
    let most_used = sim.machine().most_used as u64;
    assert!((LIMIT / 2..=LIMIT).contains(&most_used), "{most_used} of {LIMIT}");
}

#[test]
fn a_record_longer_than_the_limit_still_passes() {
    let dir = tempdir().unwrap();
    let log = create(dir.path(), limited(), 1);
    log.create_cursor(&name("a"), None).unwrap();
    (0..3).for_each(|n| log.append(&shard(0), records([n], 2 * LIMIT as usize), None).unwrap());
    fill(&log, 0, 3..5);
    assert_eq!(drain(&log, "a", 0, 5), (0..5).map(Entry::Record).collect::<Vec<_>>());
}

#[test]
fn age_deletes_only_what_every_cursor_has_read() {
    let dir = tempdir().unwrap();
    let log = create(dir.path(), Options { max_age: Some(Duration::ZERO), ..small() }, 1);
    log.create_cursor(&name("quick"), None).unwrap();
    log.create_cursor(&name("slow"), Some(WhenFull::Skip)).unwrap();
    fill(&log, 0, 0..60);
    drain(&log, "quick", 0, 60);
    log.commit(&name("slow"), &shard(0), at(30)).unwrap();
    until(|| (shard_state(&log, 0).trimmed.index > 0).then_some(()));
    assert!(!drain(&log, "slow", 0, 60).contains(&Entry::Missing));
    // The open segment's records go too.
    until(|| (shard_state(&log, 0).trimmed.index == 60).then_some(()));
}

#[test]
fn a_shard_is_forgotten_only_when_nothing_needs_it() {
    let dir = tempdir().unwrap();
    let options = Options { max_age: Some(Duration::ZERO), tip_size: 1 << 20, ..small() };
    let log = create(dir.path(), options, 1);
    log.add_shard(&shard(1), Shard { parents: vec![shard(0)], ..root() }).unwrap();
    log.create_cursor(&name("a"), None).unwrap();
    fill(&log, 0, 0..3);
    assert!(!log.forget_shard(&shard(0)).unwrap());
    (0..2).for_each(|n| log.end_shard(&shard(n)).unwrap());
    assert!(!log.forget_shard(&shard(0)).unwrap(), "it has records");
    assert!(!log.forget_shard(&shard(1)).unwrap(), "its parent is known");
    drain(&log, "a", 0, 3);
    until(|| log.forget_shard(&shard(0)).unwrap().then_some(()));
    assert!(log.forget_shard(&shard(1)).unwrap());
    assert!(state(&log).shards.is_empty());

    // A shard of the same name inherits nothing.
    log.add_shard(&shard(0), root()).unwrap();
    fill(&log, 0, 7..9);
    sync(&log);
    assert_holds(&log, 0, 7..9);
    drop(log);
    assert_eq!(state(&open(dir.path(), small())).cursors[&name("a")], Cursor::default());
}
