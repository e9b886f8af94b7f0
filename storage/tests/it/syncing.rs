//! When the log syncs, and what cursors see before it has.

use std::path::Path;

use fanlog_storage::Visibility::{Admitted, Synced};
use fanlog_storage::*;
use tempfile::tempdir;

use crate::support::*;

/// A log of one shard, with nothing to wake its writer for.
fn reopened(path: &Path, options: Options) -> Log {
    let log = create(path, options.clone(), 1);
    log.create_cursor(&name("a"), None).unwrap();
    log.close().unwrap();
    open(path, options)
}

/// Its timers never run out.
fn patient() -> Options {
    Options { sync_interval: DAY, flush_interval: DAY, catalog: false, ..Options::default() }
}

fn admitted(log: &Log) -> u64 {
    visible_entries(log, &shard(0), 0, Admitted).unwrap().len() as u64
}

fn until_synced(log: &Log) {
    until(|| (log.usage().unsynced_records == 0).then_some(()));
}

#[test]
fn records_are_seen_at_once_and_share_one_sync_with_their_acknowledgements() {
    let dir = tempdir().unwrap();
    let log = reopened(dir.path(), patient());
    let _cursor = log.watch(Admitted);
    for n in 0..100 {
        fill(&log, 0, [n]);
        assert_eq!(admitted(&log), n + 1);
        log.commit(&name("a"), &shard(0), at(n + 1)).unwrap();
    }
    assert_holds(&log, 0, 0..0);
    assert_eq!((log.usage().unsynced_records, log.usage().syncs), (100, 0));
    log.sync_cursor(&name("a")).wait().unwrap();
    assert_eq!((log.usage().unsynced_records, log.usage().syncs), (0, 1));
    assert_holds(&log, 0, 0..100);
}

#[test]
fn records_go_on_gathering_while_the_last_group_gets_its_stamp() {
    let dir = tempdir().unwrap();
    let log = reopened(dir.path(), patient());
    let _cursor = log.watch(Admitted);
    fill(&log, 0, [0]);
    sync(&log);
    fill(&log, 0, [1]);
    std::thread::sleep(std::time::Duration::from_millis(500));
    assert_eq!((log.usage().unsynced_records, log.usage().syncs), (1, 1));
}

#[test]
fn records_are_synced_unasked() {
    let dir = tempdir().unwrap();
    let log = reopened(dir.path(), Options::default());
    for n in 0..3 {
        fill(&log, 0, [n]);
        until_synced(&log);
    }
    assert_holds(&log, 0, 0..3);
}

#[test]
fn the_timer_is_not_waited_for_by_some_mib_an_expiring_record_or_a_synced_cursor() {
    let dir = tempdir().unwrap();
    let log = reopened(dir.path(), patient());
    log.append(&shard(0), records(0..4, 1 << 20), None).unwrap();
    until_synced(&log);

    let mut expiring = RecordsBuilder::default();
    expiring.push("4", None, Timestamp::now() - DAY + DAY / 48, b"old").unwrap();
    log.append(&shard(0), expiring.finish(), None).unwrap();
    until_synced(&log);

    let _cursor = log.watch(Synced);
    fill(&log, 0, [5]);
    until_synced(&log);
}

#[test]
fn a_lone_caller_is_synced_at_once_and_others_wait_to_share_a_sync() {
    let dir = tempdir().unwrap();
    let log = reopened(dir.path(), patient());
    let checkpoint = |n: u64, of: usize| {
        fill(&log, 0, [n]);
        log.commit(&name("a"), &shard(0), at(n + 1)).unwrap();
        log.sync_checkpoint(&name("a"), &shard(of))
    };
    (0..10).for_each(|n| checkpoint(n, 0).wait().unwrap());
    let waiting: Vec<_> = (10..110).map(|n| checkpoint(n, n as usize)).collect();
    assert_eq!(log.usage().syncs, 10);
    log.close().unwrap();
    waiting.into_iter().for_each(|durable| durable.wait().unwrap());
    assert_eq!(log.usage().syncs, 11);
}

#[test]
fn what_a_cursor_has_seen_can_be_flushed_though_another_has_paused_the_log() {
    for len in [100, 1000, 3000] {
        let dir = tempdir().unwrap();
        let log = reopened(dir.path(), Options { max_disk: 3 * SEGMENT, ..small() });
        log.create_cursor(&name("stuck"), Some(WhenFull::Block)).unwrap();
        let mut count = 0;
        // Each record is seen before the log has looked for its room.
        while admitted(&log) == count {
            log.append(&shard(0), records([count], len), None).unwrap();
            count += 1;
            until(|| (admitted(&log) == count || log.usage().paused.is_some()).then_some(()));
            log.commit(&name("a"), &shard(0), at(admitted(&log))).unwrap();
            let mut flush = log.sync_cursor(&name("a"));
            until(|| poll(&mut flush)).unwrap();
        }
        assert_eq!(until_paused(&log).cursors, [name("stuck")]);
        assert!(log.usage().bytes <= 3 * SEGMENT);

        drain(&log, "stuck", 0, count);
        assert_eq!(admitted(&log), count);
    }
}

#[test]
fn a_pause_ends_though_no_record_is_left_waiting() {
    let dir = tempdir().unwrap();
    let log = reopened(dir.path(), Options { max_disk: 3 * SEGMENT, ..small() });
    let mut count = 0;
    while log.usage().paused.is_none() {
        fill(&log, 0, [count]);
        count += 1;
        let mut synced = log.sync();
        until(|| poll(&mut synced)).unwrap();
    }
    drain(&log, "a", 0, count);
    until(|| log.usage().paused.is_none().then_some(()));
}

#[test]
fn a_seek_past_the_written_records_outlasts_commits_that_are_ahead_of_them() {
    let mark = |n| Some(Mark { sequence: number(n), done: None });
    let after = |n| LogPosition { index: n + 1, mark: mark(n), time: arrival(n), seeking: false };
    let by_number = LogPosition { mark: mark(55), seeking: true, ..at(0) };
    let by_time = LogPosition { time: arrival(55), seeking: true, ..at(0) };
    for seek in [by_number, by_time] {
        // The cursor is on its way to the target, is past it, or was moved back before it.
        let on_its_way = LogPosition { index: 50, ..seek.clone() };
        for (later, keeps_seek) in [(on_its_way, true), (after(58), true), (after(50), false)] {
            let dir = tempdir().unwrap();
            let log = reopened(dir.path(), Options { max_disk: 3 * SEGMENT, ..small() });
            log.create_cursor(&name("stuck"), Some(WhenFull::Block)).unwrap();
            log.commit(&name("a"), &shard(0), seek.clone()).unwrap();
            sync(&log);
            fill(&log, 0, 0..60);
            until_paused(&log);
            log.commit(&name("a"), &shard(0), later).unwrap();
            log.close().unwrap();

            let state = state(&open(dir.path(), small()));
            let tip = &state.shards[&shard(0)].tip;
            assert!(tip.index < 50);
            let kept = LogPosition { index: tip.index, ..seek.clone() };
            let expected = if keeps_seek { kept } else { LogPosition::at(tip) };
            assert_eq!(state.cursors[&name("a")].positions[&shard(0)], expected);
        }
    }
}
