//! Appending and reading.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Wake, Waker};

use fanlog_storage::Visibility::{Received, Synced};
use fanlog_storage::*;
use tempfile::tempdir;

use crate::support::*;

fn batches(next: Result<Next>) -> Vec<Stored> {
    match next.unwrap() {
        Next::Records(batches) | Next::Newest(batches) => batches,
        other => panic!("{other:?}"),
    }
}

/// A log that is paused with records queued, and the index of the first that is not synced.
fn paused(path: &std::path::Path) -> (Log, u64) {
    let log = create(path, Options { max_disk: 3 * SEGMENT, ..small() }, 1);
    fill(&log, 0, 0..60);
    until_paused(&log);
    let synced = entries(&log, &shard(0), 0).unwrap().len() as u64;
    (log, synced)
}

#[derive(Default)]
struct Count(AtomicUsize);

impl Wake for Count {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Ordering::SeqCst);
    }
}

/// What has changed, and a count of the wake-ups from now on.
fn take(watch: &Watch) -> (Vec<ShardId>, impl Fn() -> usize + use<>) {
    let (count, mut changed) = (Arc::new(Count::default()), Vec::new());
    watch.take(&Waker::from(count.clone()), &mut changed);
    (changed, move || count.0.load(Ordering::SeqCst))
}

#[test]
fn readers_of_a_large_batch_on_disk_share_one_copy() {
    let dir = tempdir().unwrap();
    let log = create(dir.path(), Options { tip_size: 0, ..Options::default() }, 1);
    let appended = records(0..1, 2 << 20);
    log.append(&shard(0), appended.clone(), None).unwrap();
    sync(&log);
    assert!(matches!(log.peek(&shard(0), 0, Synced, 1), Ok(Next::OnDisk)));
    let [one, other] =
        [(); 2].map(|()| batches(log.read(&shard(0), 0, Synced, 1)).remove(0).records);
    assert_eq!(one.bytes(), appended.bytes());
    assert_eq!(one.bytes().as_ptr(), other.bytes().as_ptr());
}

#[test]
fn readers_at_the_tip_share_the_appended_buffer() {
    let dir = tempdir().unwrap();
    let log = create(dir.path(), Options::default(), 1);
    log.create_cursor(&name("a"), None).unwrap();
    let appended = records(0..3, 10);
    log.append(&shard(0), appended.clone(), None).unwrap();
    sync(&log);
    for visibility in [Synced, Received] {
        let read = batches(log.peek(&shard(0), 1, visibility, 1));
        assert_eq!((read[0].index, read[0].end()), (0, 3));
        assert_eq!(read[0].records.bytes().as_ptr(), appended.bytes().as_ptr());
        assert!(matches!(log.peek(&shard(0), 3, visibility, 1), Ok(Next::Pending)));
    }
}

#[test]
fn records_behind_the_tip_come_from_disk_within_the_bytes_asked_for() {
    let dir = tempdir().unwrap();
    let log = create(dir.path(), small(), 1);
    fill(&log, 0, 0..10);
    sync(&log);
    assert!(matches!(log.peek(&shard(0), 0, Synced, 1), Ok(Next::OnDisk)));
    assert_eq!(batches(log.read(&shard(0), 2, Synced, 0)).len(), 1);
    assert_eq!(batches(log.read(&shard(0), 2, Synced, 3500)).len(), 3);
    assert_eq!(batches(log.read(&shard(0), 2, Synced, usize::MAX)).len(), 8);
}

#[test]
fn long_batches_take_no_more_memory_than_was_asked_for_or_than_their_source() {
    let dir = tempdir().unwrap();
    let log = create(dir.path(), Options { segment_size: None, ..small() }, 1);
    (0..10).for_each(|n| log.append(&shard(0), records([n], 66_000), None).unwrap());
    sync(&log);
    let read = batches(log.read(&shard(0), 0, Synced, 331_000));
    assert!(read.iter().map(|batch| batch.records.footprint()).sum::<usize>() <= 331_000);

    let all = records(0..100, 1000);
    let most: Records = all.iter().skip(1).collect();
    assert_eq!((most.len(), most.footprint()), (99, all.skip(1).bytes().len()));
}

#[test]
fn shards_keep_their_order_across_rotations_and_a_reopening() {
    let dir = tempdir().unwrap();
    let log = create(dir.path(), small(), 3);
    for n in 0..60 {
        (0..3).for_each(|shard| fill(&log, shard, [n]));
    }
    sync(&log);
    assert!(log.usage().segments > 10);
    (0..3).for_each(|shard| assert_holds(&log, shard, 0..60));
    let before = state(&log);
    drop(log);

    let log = open(dir.path(), small());
    assert_eq!(state(&log), before);
    fill(&log, 1, 60..90);
    sync(&log);
    assert_holds(&log, 0, 0..60);
    assert_holds(&log, 1, 0..90);
}

#[test]
fn readers_keep_up_while_segments_rotate_and_go() {
    let dir = tempdir().unwrap();
    let options = Options { max_disk: 5 * SEGMENT, tip_size: 4000, catalog: true, ..small() };
    let log = create(dir.path(), options, 1);
    log.create_cursor(&name("a"), None).unwrap();
    std::thread::scope(|scope| {
        let reader = scope.spawn(|| drain(&log, "a", 0, 1000));
        fill(&log, 0, 0..1000);
        while !reader.is_finished() {
            let oldest = shard_state(&log, 0).trimmed.index.min(999);
            log.read(&shard(0), oldest, Synced, 1).unwrap();
            let found = log.find(&shard(0), &number(oldest)).unwrap();
            assert!(found == Lookup::Found(oldest) || matches!(found, Lookup::Missing(_)));
        }
        assert_eq!(reader.join().unwrap(), (0..1000).map(Entry::Record).collect::<Vec<_>>());
    });
}

#[test]
fn synced_records_leave_memory_once_every_cursor_has_acknowledged_them() {
    let dir = tempdir().unwrap();
    let log = create(dir.path(), Options::default(), 1);
    let in_memory = |index| {
        matches!(log.peek(&shard(0), index, Synced, 1), Ok(Next::Records(_) | Next::Newest(_)))
    };
    ["quick", "slow"].iter().for_each(|it| log.create_cursor(&name(it), None).unwrap());
    fill(&log, 0, 0..3);
    log.commit(&name("quick"), &shard(0), at(3)).unwrap();
    log.commit(&name("slow"), &shard(0), at(1)).unwrap();
    sync(&log);
    assert_eq!([0, 1, 2].map(in_memory), [false, true, true]);
    assert_holds(&log, 0, 0..3);
}

#[test]
fn only_a_reader_that_asks_sees_records_before_they_are_synced() {
    let dir = tempdir().unwrap();
    let (log, synced) = paused(dir.path());
    log.end_shard(&shard(0)).unwrap();
    assert!(matches!(log.peek(&shard(0), synced, Synced, 1), Ok(Next::Pending)));
    assert_eq!(batches(log.peek(&shard(0), synced, Received, 1))[0].index, synced);
    assert!(matches!(log.peek(&shard(0), 60, Received, 1), Ok(Next::End)));
}

#[test]
fn a_watch_wakes_its_reader_when_that_reader_can_see_more() {
    let dir = tempdir().unwrap();
    let (log, _) = paused(dir.path());
    let (eager, careful) = (log.watch(Received), log.watch(Synced));
    let ((all, eager_wakes), (_, careful_wakes)) = (take(&eager), take(&careful));
    assert_eq!(all, [shard(0)]);

    fill(&log, 0, 60..62);
    assert_eq!((eager_wakes(), careful_wakes()), (1, 0));
    assert_eq!((take(&eager).0, take(&eager).0), (vec![shard(0)], vec![]));

    log.create_cursor(&name("a"), None).unwrap();
    drain(&log, "a", 0, 62);
    until(|| (careful_wakes() == 1).then_some(()));
    assert_eq!(take(&careful).0, [shard(0)]);
}

#[test]
fn a_watch_wakes_for_a_new_shard_an_end_and_the_closing() {
    let dir = tempdir().unwrap();
    let log = create(dir.path(), small(), 0);
    let watch = log.watch(Synced);
    let wakes = take(&watch).1;
    log.add_shard(&shard(0), root()).unwrap();
    assert_eq!(wakes(), 1);
    let wakes = take(&watch).1;
    log.end_shard(&shard(0)).unwrap();
    assert_eq!(wakes(), 1);
    let wakes = take(&watch).1;
    log.close().unwrap();
    assert_eq!(wakes(), 1);
    assert!(matches!(log.add_shard(&shard(1), root()), Err(Error::Closed)));
    assert!(matches!(log.sync().wait(), Err(Error::Closed)));
}

#[test]
fn a_permit_is_held_until_its_records_are_synced() {
    let dir = tempdir().unwrap();
    let (log, _) = paused(dir.path());
    let budget = Arc::new(tokio::sync::Semaphore::new(1));
    log.append(&shard(0), records([60], 1), budget.clone().try_acquire_owned().ok()).unwrap();
    assert_eq!(budget.available_permits(), 0);
    log.create_cursor(&name("a"), None).unwrap();
    drain(&log, "a", 0, 61);
    until(|| (budget.available_permits() == 1).then_some(()));
}

#[test]
fn empty_and_10_mib_records_and_129_digit_numbers_come_back_as_they_went_in() {
    let dir = tempdir().unwrap();
    let log = create(dir.path(), Options { catalog: true, ..small() }, 1);
    let long = |last| format!("{}{last}", "9".repeat(128));
    let big: Vec<u8> = (0..=255).collect::<Vec<_>>().repeat(10 << 12);
    let given = [(None, &[][..]), (Some(""), &big), (Some("é"), &[0])];
    for (i, (key, data)) in given.into_iter().enumerate() {
        let mut builder = RecordsBuilder::default();
        builder.push(&long(i), key, arrival(0), data).unwrap();
        log.append(&shard(0), builder.finish(), None).unwrap();
    }
    log.append(&shard(0), Records::default(), None).unwrap();
    drop(log);

    let log = open(dir.path(), small());
    assert_eq!(shard_state(&log, 0).tip.index, 3);
    for (i, (key, data)) in given.into_iter().enumerate() {
        let read = batches(log.read(&shard(0), i as u64, Synced, 1));
        let record = read[0].records.iter().next().unwrap();
        assert!(record.data() == data && record.key() == key.map(str::as_bytes));
        let found = log.find(&shard(0), &long(i).parse().unwrap());
        assert_eq!(found.unwrap(), Lookup::Found(i as u64));
    }
}

#[test]
fn a_gap_takes_one_index_between_its_neighbours() {
    let dir = tempdir().unwrap();
    let log = create(dir.path(), small(), 1);
    fill(&log, 0, [1]);
    let added = log.add_gap(gap(&shard(0))).unwrap();
    assert_eq!((added.id, added.index), (1, Some(1)));
    let own = log.add_gap(Gap { cursor: Some(name("a")), ..gap(&shard(0)) }).unwrap();
    assert_eq!((own.id, own.index), (2, None));
    fill(&log, 0, [2]);
    assert!(log.accept_gap(1).unwrap() && !log.accept_gap(3).unwrap());
    drop(log);

    let log = open(dir.path(), small());
    let expected = [Entry::Record(1), Entry::Gap(1), Entry::Record(2)];
    assert_eq!(entries(&log, &shard(0), 0).unwrap(), expected);
    assert!(state(&log).gaps[&1].accepted && !state(&log).gaps[&2].accepted);
}

#[test]
fn a_gap_accepted_while_it_waits_for_room_stays_accepted() {
    let dir = tempdir().unwrap();
    let (log, _) = paused(dir.path());
    let id = log.add_gap(gap(&shard(0))).unwrap().id;
    log.accept_gap(id).unwrap();
    log.create_cursor(&name("a"), None).unwrap();
    drain(&log, "a", 0, 61);
    drop(log);
    assert!(state(&open(dir.path(), small())).gaps[&id].accepted);
}

#[test]
fn an_unknown_or_ended_shard_takes_no_records() {
    let dir = tempdir().unwrap();
    let log = create(dir.path(), small(), 1);
    log.end_shard(&shard(0)).unwrap();
    assert!(matches!(log.append(&shard(0), records([1], 1), None), Err(Error::ShardEnded(_))));
    assert!(matches!(log.append(&shard(1), records([1], 1), None), Err(Error::UnknownShard(_))));
    assert!(matches!(log.peek(&shard(1), 0, Synced, 1), Err(Error::UnknownShard(_))));
}

#[test]
fn progress_is_kept_at_closing_unless_records_came_after_it() {
    let dir = tempdir().unwrap();
    let log = create(dir.path(), small(), 2);
    let progress = Progress { continuation: Some(number(5)), time: arrival(5) };
    (0..2).for_each(|n| log.advance(&shard(n), progress.clone()).unwrap());
    fill(&log, 1, [6]);
    drop(log);
    let log = open(dir.path(), small());
    assert_eq!(shard_state(&log, 0).progress, progress);
    assert_eq!(shard_state(&log, 1).progress, Progress { continuation: None, time: arrival(6) });
}
