//! Locking, creating, refusing and discarding a directory.

use fanlog_storage::*;
use tempfile::tempdir;

use crate::support::*;

fn is_empty(path: &std::path::Path) -> bool {
    std::fs::read_dir(path).unwrap().next().is_none()
}

#[test]
fn a_directory_has_one_holder_until_its_log_closes() {
    let dir = tempdir().unwrap();
    let log = create(dir.path(), small(), 1);
    assert!(matches!(Directory::lock(dir.path(), small()), Err(Error::Locked(_))));
    assert!(matches!(Directory::lock_or_create(dir.path(), small()), Err(Error::Locked(_))));
    std::thread::scope(|scope| {
        let next = scope.spawn(|| open(dir.path(), Options { lock_wait: PATIENCE, ..small() }));
        log.close().unwrap();
        next.join().unwrap();
    });
}

#[test]
fn a_directory_without_a_log_is_refused_and_left_alone() {
    let dir = tempdir().unwrap();
    for path in [dir.path(), &dir.path().join("missing")] {
        assert!(matches!(Directory::lock(path, small()), Err(Error::NoLog(_))));
    }
    assert!(is_empty(dir.path()));
    std::fs::create_dir(dir.path().join("catalog")).unwrap();
    assert!(matches!(Directory::lock_or_create(dir.path(), small()), Err(Error::Occupied(_))));
    assert!(!dir.path().join("segments").exists());
}

#[test]
fn a_newer_format_is_refused_with_nothing_changed() {
    let dir = tempdir().unwrap();
    fill(&create(dir.path(), small(), 1), 0, 0..3);
    edit(&segment_path(dir.path(), 1), |bytes| {
        bytes[8..12].copy_from_slice(&(FORMAT_VERSION + 1).to_le_bytes());
        let checksum = crc32fast::hash(&bytes[..28]);
        bytes[28..32].copy_from_slice(&checksum.to_le_bytes());
    });
    let before = files(dir.path());
    let lock = || Directory::lock_or_create(dir.path(), small()).unwrap();
    let opening = lock().open().unwrap_err();
    let creating = lock().create(stream(), DAY).unwrap_err();
    let verifying = lock().verify(|_, _| {}).unwrap_err();
    let repairing = lock().repair(|_, _| {}).unwrap_err();
    for error in [opening, creating, verifying, repairing] {
        assert!(error.to_string().contains("upgrade fanlog"), "{error}");
    }
    assert!(files(dir.path()) == before);
}

#[test]
fn a_clean_reopening_changes_no_byte() {
    for (shards, count) in [(0, 0), (1, 0), (1, 3), (1, 50)] {
        let dir = tempdir().unwrap();
        let options = Options { catalog: true, ..small() };
        fill(&create(dir.path(), options.clone(), shards), 0, 0..count);
        let before = files(dir.path());
        open(dir.path(), options).close().unwrap();
        assert!(files(dir.path()) == before, "with {shards} shards and {count} records");
    }
}

#[test]
fn a_clean_reopening_changes_no_byte_of_a_segment_that_was_just_begun() {
    let dir = tempdir().unwrap();
    let log = create(dir.path(), Options { max_disk: 3 * SEGMENT, ..small() }, 1);
    fill(&log, 0, 0..60);
    until_paused(&log);
    drop(log);
    let before = files(dir.path());
    open(dir.path(), small()).close().unwrap();
    assert!(files(dir.path()) == before);
}

#[test]
fn a_directory_dropped_before_a_log_is_created_leaves_nothing() {
    let dir = tempdir().unwrap();
    drop(Directory::lock_or_create(&dir.path().join("a/b"), small()).unwrap());
    assert!(is_empty(dir.path()));
}

#[test]
fn discarding_an_unused_log_leaves_nothing_even_after_rotations() {
    for shards in [1, 600] {
        let dir = tempdir().unwrap();
        let path = dir.path().join("a/b");
        let log = create(&path, Options { catalog: true, ..small() }, shards);
        sync(&log);
        sync(&log);
        until(|| (shards == 1 || path.join("catalog").exists()).then_some(()));
        log.discard().unwrap();
        assert!(is_empty(dir.path()), "{:?}", files(dir.path()).keys());
    }
}

#[test]
fn discarding_keeps_a_log_with_a_record_or_a_cursor() {
    let dir = tempdir().unwrap();
    let (with_record, with_cursor) = (dir.path().join("a"), dir.path().join("b"));
    let log = create(&with_record, small(), 1);
    fill(&log, 0, [0]);
    log.discard().unwrap();
    assert_holds(&open(&with_record, small()), 0, 0..1);

    let log = create(&with_cursor, small(), 1);
    log.create_cursor(&name("a"), None).unwrap();
    log.discard().unwrap();
    assert_eq!(state(&open(&with_cursor, small())).cursors.len(), 1);
}
