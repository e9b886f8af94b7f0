//! Look-up by number and by time.

use fanlog_storage::Lookup::{Absent, Found, Missing};
use fanlog_storage::*;
use proptest::prelude::*;
use tempfile::tempdir;

use crate::support::*;

proptest! {
    #![proptest_config(crate::cases(24))]

    #[test]
    fn a_look_up_agrees_with_a_search_of_every_record(
        swaps in prop::collection::vec((0..60usize, 0..60usize), 0..4),
        per_batch in 1..5usize,
        catalog: bool,
    ) {
        let mut numbers: Vec<u64> = (1..=60).map(|n| n * 2).collect();
        swaps.into_iter().for_each(|(a, b)| numbers.swap(a, b));
        let dir = tempdir().unwrap();
        let log = create(dir.path(), Options { catalog, ..small() }, 2);
        for (i, batch) in numbers.chunks(per_batch).enumerate() {
            log.append(&shard(0), records(batch.iter().copied(), 700), None).unwrap();
            fill(&log, 1, [i as u64]);
        }
        sync(&log);
        let first = |test: &dyn Fn(u64) -> bool| numbers.iter().position(|&it| test(it));
        for n in 0..123 {
            let reached = first(&|it| it >= n).map(|index| index as u64);
            let exact = first(&|it| it == n).map(|index| Found(index as u64));
            let by_number = exact.unwrap_or(Absent(reached.unwrap_or(60)));
            prop_assert_eq!(log.find(&shard(0), &number(n)).unwrap(), by_number);
            let by_time = reached.map_or(Absent(60), Found);
            prop_assert_eq!(log.find_time(&shard(0), arrival(n)).unwrap(), by_time);
        }
    }
}

#[test]
fn a_place_among_deleted_records_is_missing_unless_its_record_came_late() {
    let dir = tempdir().unwrap();
    let log = create(dir.path(), Options { max_disk: 4 * SEGMENT, ..small() }, 1);
    log.create_cursor(&name("a"), None).unwrap();
    fill(&log, 0, (10..110).chain([5]));
    drain(&log, "a", 0, 101);
    assert_eq!(log.find(&shard(0), &number(12)).unwrap(), Missing(0));
    assert_eq!(log.find_time(&shard(0), arrival(12)).unwrap(), Missing(0));
    assert_eq!(log.find(&shard(0), &number(5)).unwrap(), Found(100));
    assert_eq!(log.find(&shard(0), &number(109)).unwrap(), Found(99));
}

#[test]
fn a_record_that_waits_for_room_is_found_without_reading_older_ones() {
    let dir = tempdir().unwrap();
    let log = create(dir.path(), Options { max_disk: 3 * SEGMENT, ..small() }, 1);
    fill(&log, 0, 0..60);
    until_paused(&log);
    edit(&segment_path(dir.path(), 1), |bytes| bytes[1000] ^= 1);
    assert_eq!(log.find(&shard(0), &number(59)).unwrap(), Found(59));
    assert_eq!(log.find_time(&shard(0), arrival(58)).unwrap(), Found(58));
}
