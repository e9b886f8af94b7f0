//! Commits.

use fanlog_storage::*;
use tempfile::tempdir;

use crate::support::*;

/// The state that a process would find if this one were killed now.
fn after_a_kill(path: &std::path::Path) -> State {
    let copy = tempdir().unwrap();
    std::fs::create_dir(copy.path().join("segments")).unwrap();
    for (file, bytes) in files(path) {
        std::fs::write(copy.path().join(file.strip_prefix(path).unwrap()), bytes).unwrap();
    }
    state(&open(copy.path(), small()))
}

#[test]
fn a_commit_is_on_disk_once_sync_cursor_resolves() {
    let dir = tempdir().unwrap();
    let log = create(dir.path(), small(), 1);
    fill(&log, 0, 0..5);
    log.create_cursor(&name("a"), Some(WhenFull::Skip)).unwrap();
    let mark = Some(Mark { sequence: number(3), done: Some(7) });
    let position = LogPosition { index: 3, mark, time: arrival(3), seeking: false };
    log.commit(&name("a"), &shard(0), position.clone()).unwrap();
    log.sync_cursor(&name("a")).wait().unwrap();
    let cursor = &after_a_kill(dir.path()).cursors[&name("a")];
    assert_eq!((cursor.when_full, &cursor.positions[&shard(0)]), (WhenFull::Skip, &position));
}

#[test]
fn a_commit_reaches_the_disk_without_being_asked() {
    let dir = tempdir().unwrap();
    let log = create(dir.path(), small(), 1);
    fill(&log, 0, 0..5);
    log.create_cursor(&name("a"), None).unwrap();
    sync(&log);
    log.commit(&name("a"), &shard(0), at(4)).unwrap();
    until(|| (after_a_kill(dir.path()).index_of(&name("a"), &shard(0)) == 4).then_some(()));
}

#[test]
fn a_commit_of_unwritten_records_is_stored_no_further_than_they_are() {
    let dir = tempdir().unwrap();
    let log = create(dir.path(), Options { max_disk: 3 * SEGMENT, ..small() }, 1);
    log.create_cursor(&name("eager"), None).unwrap();
    log.create_cursor(&name("stuck"), Some(WhenFull::Block)).unwrap();
    fill(&log, 0, 0..60);
    until_paused(&log);
    log.commit(&name("eager"), &shard(0), at(60)).unwrap();
    let durable = log.sync_cursor(&name("eager"));
    log.close().unwrap();
    assert!(matches!(durable.wait(), Err(Error::Closed)));

    let log = open(dir.path(), small());
    let tip = shard_state(&log, 0).tip.index;
    assert!(tip < 60);
    assert_eq!(state(&log).index_of(&name("eager"), &shard(0)), tip);
}

#[test]
fn a_sync_covers_an_earlier_commit_though_later_records_have_no_room() {
    for later_commit in [false, true] {
        let dir = tempdir().unwrap();
        let log = create(dir.path(), Options { max_disk: 3 * SEGMENT, ..small() }, 1);
        log.create_cursor(&name("a"), None).unwrap();
        log.create_cursor(&name("stuck"), Some(WhenFull::Block)).unwrap();
        fill(&log, 0, 0..20);
        log.add_gap(gap(&shard(0))).unwrap();
        log.commit(&name("a"), &shard(0), at(21)).unwrap();
        let durable = log.sync();
        log.append(&shard(0), records([20], 10 * SEGMENT as usize), None).unwrap();
        if later_commit {
            log.commit(&name("a"), &shard(0), at(22)).unwrap();
        }
        durable.wait().unwrap();
        until_paused(&log);
        assert_eq!(after_a_kill(dir.path()).index_of(&name("a"), &shard(0)), 21);
    }
}

#[test]
fn a_deleted_cursor_comes_back_at_the_start_without_its_queued_commits() {
    let dir = tempdir().unwrap();
    let log = create(dir.path(), small(), 1);
    fill(&log, 0, 0..5);
    log.create_cursor(&name("a"), None).unwrap();
    log.commit(&name("a"), &shard(0), at(5)).unwrap();
    assert!(log.delete_cursor(&name("a")).unwrap());
    assert!(!log.delete_cursor(&name("a")).unwrap());
    log.commit(&name("a"), &shard(0), at(5)).unwrap();
    log.create_cursor(&name("a"), None).unwrap();
    drop(log);
    assert_eq!(state(&open(dir.path(), small())).cursors[&name("a")], Cursor::default());
}

#[test]
fn only_a_caught_up_cursor_moves_on_with_heartbeats() {
    let dir = tempdir().unwrap();
    let log = create(dir.path(), small(), 1);
    fill(&log, 0, 0..5);
    for (cursor, index) in [("behind", 4), ("level", 5)] {
        log.create_cursor(&name(cursor), None).unwrap();
        log.commit(&name(cursor), &shard(0), at(index)).unwrap();
    }
    log.advance(&shard(0), Progress { continuation: None, time: arrival(99) }).unwrap();
    let before = state(&log);
    let time = |cursor| before.cursors[&name(cursor)].positions[&shard(0)].time;
    assert_eq!((time("behind"), time("level")), (Timestamp::default(), arrival(99)));
    drop(log);
    assert_eq!(state(&open(dir.path(), small())), before);
}

#[test]
fn a_cursor_past_the_limit_is_refused_until_another_is_deleted() {
    let dir = tempdir().unwrap();
    let log = create(dir.path(), Options::default(), 1);
    let create = |number: usize| log.create_cursor(&name(&number.to_string()), None);
    (0..MAX_CURSORS).try_for_each(create).unwrap();
    assert!(matches!(create(MAX_CURSORS), Err(Error::TooManyCursors(_))));
    create(0).unwrap();
    log.delete_cursor(&name("0")).unwrap();
    create(MAX_CURSORS).unwrap();
}
