//! Slow, failing and full disks.

use std::io::ErrorKind;
use std::path::Path;

use fanlog_storage::*;

use crate::sim::{Call, Sim};
use crate::support::*;

fn path() -> &'static Path {
    Path::new("/data")
}

/// A log of one shard with the cursor `a`, all synced.
fn started() -> (Sim, Log) {
    let sim = Sim::new(0);
    let log = create(path(), sim.options(), 1);
    log.create_cursor(&name("a"), None).unwrap();
    sync(&log);
    (sim, log)
}

fn all(count: u64) -> Vec<Entry> {
    (0..count).map(Entry::Record).collect()
}

/// Has the writer wait in the sync of record 0.
fn hold_first_record(sim: &Sim, log: &Log) {
    sim.hold_syncs(true);
    fill(log, 0, [0]);
    until(|| sim.machine().held.then_some(()));
}

#[test]
fn all_that_queues_during_one_sync_shares_the_next() {
    let (sim, log) = started();
    hold_first_record(&sim, &log);
    let before = sim.machine().syncs;
    fill(&log, 0, 1..10);
    log.commit(&name("a"), &shard(0), at(10)).unwrap();
    let durable = log.sync();
    assert_holds(&log, 0, 0..0);
    sim.hold_syncs(false);
    durable.wait().unwrap();
    assert_eq!(sim.machine().syncs - before, 2);
}

#[test]
fn a_failed_sync_stops_the_log_and_fails_every_waiter() {
    for kind in [ErrorKind::Other, ErrorKind::StorageFull] {
        let (sim, log) = started();
        hold_first_record(&sim, &log);
        fill(&log, 0, [1]);
        let waiters = [log.sync(), log.sync_cursor(&name("a")), log.sync()];
        sim.fail(Call::Sync, 0, kind);
        sim.hold_syncs(false);

        let mut results: Vec<_> = waiters.into_iter().map(Durable::wait).collect();
        let syncs = sim.machine().syncs;
        results.push(log.append(&shard(0), records([2], 1), None));
        results.push(log.peek(&shard(0), 0, Visibility::Synced, 1).map(drop));
        results.extend([log.check(), log.close()]);
        for result in results {
            assert!(matches!(result, Err(Error::Io { action: "sync", .. })), "{result:?}");
        }
        assert_eq!(sim.machine().syncs, syncs);
    }
}

#[test]
fn a_sync_that_fails_for_lack_of_room_is_never_tried_again() {
    for (call, skip) in (0..6).map(|skip| (Call::Sync, skip)).chain([(Call::SyncDir, 0)]) {
        let (sim, log) = started();
        sim.fail(call, skip, ErrorKind::StorageFull);
        let appended = (0..100).try_for_each(|n| log.append(&shard(0), records([n], 1000), None));
        assert!(appended.and_then(|()| log.sync().wait()).is_err(), "{call:?} {skip}");
    }
}

#[test]
fn cursors_drain_a_full_disk_and_the_log_resumes() {
    let (sim, log) = started();
    sim.machine().capacity = Some(4 * SEGMENT as usize);
    fill(&log, 0, 0..200);
    assert_eq!(
        until_paused(&log),
        Pause { reason: Reason::NobodyWaits, disk_full: true, cursors: vec![name("a")] }
    );
    assert_eq!(drain(&log, "a", 0, 200), all(200));
    until(|| log.usage().paused.is_none().then_some(()));
}

#[test]
fn the_log_resumes_when_someone_else_frees_room() {
    let (sim, log) = started();
    sim.machine().capacity = Some(0);
    fill(&log, 0, 0..100);
    assert!(until_paused(&log).disk_full);
    sim.machine().capacity = None;
    sync(&log);
    assert_holds(&log, 0, 0..100);
}

#[test]
fn a_directory_on_a_full_disk_opens_and_takes_commits() {
    for torn in [false, true] {
        let (sim, log) = started();
        fill(&log, 0, 0..50);
        sync(&log);
        let last = segment_path(path(), log.usage().segments);
        drop(log);
        if torn {
            sim.machine().file(&last).corrupt(|bytes| *bytes.last_mut().unwrap() = 1);
        }
        let used = sim.machine().used();
        sim.machine().capacity = Some(used);
        let log = open(path(), sim.options());
        fill(&log, 0, 50..100);
        assert_eq!(drain(&log, "a", 0, 100), all(100));
    }
}

#[test]
fn a_directory_opens_where_even_reserved_room_is_refused_until_the_spare_goes() {
    let (sim, log) = started();
    fill(&log, 0, 0..5);
    drop(log);
    let mut full = true;
    sim.machine().fault = Some(Box::new(move |call| {
        full &= call != Call::Remove;
        (full && call == Call::Write).then_some(ErrorKind::StorageFull)
    }));
    assert_holds(&open(path(), sim.options()), 0, 0..5);
}

#[test]
fn the_log_outlasts_a_lack_of_room_at_any_call_of_a_rotation() {
    std::thread::scope(|scope| {
        for call in [Call::Write, Call::Create, Call::Allocate, Call::Truncate, Call::Rename] {
            for skip in 0..6 {
                scope.spawn(move || {
                    let (sim, log) = started();
                    sim.fail(call, skip, ErrorKind::StorageFull);
                    fill(&log, 0, 0..60);
                    sync(&log);
                    sim.machine().dead = true;
                    drop(log);
                    sim.machine().cut_power();
                    assert_holds(&open(path(), sim.options()), 0, 0..60);
                });
            }
        }
    });
}

#[test]
fn commits_go_on_while_a_rotation_finds_no_room() {
    let (sim, log) = started();
    sim.machine().fault =
        Some(Box::new(|it| (it == Call::Rename).then_some(ErrorKind::StorageFull)));
    fill(&log, 0, 0..30);
    assert!(until_paused(&log).disk_full);
    let seen = drain(&log, "a", 0, 1).len() as u64;

    let copy = sim.copy();
    copy.machine().cut_power();
    assert_eq!(state(&open(path(), copy.options())).index_of(&name("a"), &shard(0)), seen);
    sim.machine().fault = None;
    assert_eq!(drain(&log, "a", 0, 30), all(30)[seen as usize..]);
}

/// `FANLOG_SMALL_DISK` names an empty file system of about 16 MiB, such as a tmpfs.
#[test]
#[ignore = "needs a small file system"]
fn a_real_disk_fills_and_drains() {
    let disk = std::path::PathBuf::from(std::env::var("FANLOG_SMALL_DISK").unwrap());
    let (path, other) = (disk.join("log"), disk.join("other"));
    let options = Options { segment_size: Some(1 << 20), catalog: true, ..small() };
    let log = create(&path, options.clone(), 1);
    log.create_cursor(&name("a"), None).unwrap();
    fill(&log, 0, 0..40_000);
    assert!(until_paused(&log).disk_full);
    std::fs::write(&other, vec![1; 64 << 20]).unwrap_err();
    log.close().unwrap();
    std::fs::write(disk.join("rest"), vec![1; 64 << 20]).unwrap_err();

    let log = open(&path, options);
    let kept = shard_state(&log, 0).tip.index;
    fill(&log, 0, kept..100_000);
    assert_eq!(drain(&log, "a", 0, 100_000), all(100_000));
    println!("{kept} records filled the disk, and 100,000 passed through it");
    log.close().unwrap();
}
