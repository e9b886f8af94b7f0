//! Damage to real files: noticing it, reporting it and repairing it.

mod check;
pub mod script;

use std::ops::Range;
use std::path::Path;

use check::{Files, lock, verify};
use fanlog_storage::*;
use proptest::prelude::*;
use script::{ROUNDS, SPLIT};
use tempfile::{TempDir, tempdir};

use crate::support::*;

fn logged(rounds: u64, options: Options) -> (TempDir, Files) {
    let dir = tempdir().unwrap();
    script::ingest(&create(dir.path(), options, 0), rounds);
    let files = files(dir.path());
    (dir, files)
}

/// A log of one segment.
fn young(rounds: u64) -> (TempDir, Files) {
    logged(rounds, Options { segment_size: Some(64 << 10), ..small() })
}

fn segments(files: &Files) -> Vec<&Path> {
    let names = files.keys().filter(|path| path.extension().is_some());
    names.map(|path| path.as_path()).collect()
}

fn restore(dir: &Path, files: &Files) {
    std::fs::remove_dir_all(dir).unwrap();
    std::fs::create_dir_all(dir.join("segments")).unwrap();
    files.iter().for_each(|(path, bytes)| std::fs::write(path, bytes).unwrap());
}

/// Damages the frames of this kind whose body starts with `prefix`, counted through the whole log.
fn spoil(files: &Files, kind: u8, prefix: &[u8], which: Range<usize>) -> Vec<Range<usize>> {
    let all = segments(files).into_iter().flat_map(|path| {
        let frames = frames(&files[path]).into_iter().filter(move |(_, it)| *it == kind);
        frames.map(move |(range, _)| (path, range))
    });
    let all = all.filter(|(path, range)| files[*path][range.start + 16..].starts_with(prefix));
    let chosen = all.skip(which.start).take(which.len());
    chosen.inspect(|(path, at)| edit(path, |bytes| bytes[at.end - 1] ^= 1)).map(|it| it.1).collect()
}

fn spoil_batches(files: &Files, n: usize, which: Range<usize>) -> Vec<Range<usize>> {
    spoil(files, RECORDS, &postcard::to_stdvec(&shard(n)).unwrap(), which)
}

#[test]
fn a_sound_log_is_counted_and_left_alone() {
    let (dir, before) = logged(ROUNDS, script::options());
    let report = lock(dir.path()).repair(|_, _| {}).unwrap();
    let lens = segments(&before).into_iter().map(|path| before[path].len() as u64);
    assert_eq!(report, verify(dir.path()));
    assert_eq!((report.segments, report.bytes), (lens.clone().count() as u64, lens.sum()));
    assert_eq!((report.records, report.damage), (118, Vec::new()));
    assert!(files(dir.path()) == before);
}

#[test]
fn a_torn_tail_is_cut_wherever_it_ends() {
    let (dir, before) = young(3);
    let path = segment_path(dir.path(), 1);
    let frames = frames(&before[&path]);
    for cut in (frames[1].0.start..frames.last().unwrap().0.end).step_by(61) {
        for zeroed in [false, true] {
            restore(dir.path(), &before);
            edit(&path, |bytes| if zeroed { bytes[cut..].fill(0) } else { bytes.truncate(cut) });
            assert_eq!(verify(dir.path()).damage, []);
            check::goes_on(dir.path(), lock(dir.path()).open().unwrap(), 3);
        }
    }
}

#[test]
fn damage_in_the_open_segment_is_refused_with_its_place_and_its_records() {
    let (dir, before) = young(5);
    let spoiled = spoil_batches(&before, 1, 2..3);
    let error = lock(dir.path()).open().unwrap_err();
    let Error::Damaged(damage) = &error else { panic!("{error}") };
    let (after, next) = (Some(number(112)), Some(number(311)));
    let expected = Damage {
        path: segment_path(dir.path(), 1),
        offset: spoiled[0].start as u64,
        what: damage.what,
        affected: vec![Affected { shard: shard(1), indexes: 4..6, after, before: next }],
    };
    assert_eq!(**damage, expected);
    assert_eq!(verify(dir.path()).damage, [expected]);
    assert!(error.to_string().contains("shardId-000000000001 (records 4 to 5 of the log, after"));
    assert!(error.to_string().ends_with("run `fanlog verify --repair`"));
}

#[test]
fn lost_records_become_one_hole_and_their_bytes_are_set_aside() {
    let (dir, before) = logged(ROUNDS, script::options());
    let spoiled = spoil_batches(&before, 1, 2..9);
    let (report, log) = check::repair(dir.path(), &before, ROUNDS);
    let hole = Hole { indexes: 4..18, end: HoleEnd::Before(number(911)) };
    assert_eq!(shard_state(&log, 1).holes, [hole]);
    assert_eq!(report.set_aside.len(), spoiled.len());
    let mut original = before[&segment_path(dir.path(), 1)][spoiled[0].clone()].to_vec();
    *original.last_mut().unwrap() ^= 1;
    assert_eq!(std::fs::read(&report.set_aside[0]).unwrap(), original);
    drop(log);
    check::retention_passes(dir.path());
}

#[test]
fn a_number_in_a_hole_is_missing_even_if_others_came_out_of_order() {
    let dir = tempdir().unwrap();
    fill(&create(dir.path(), small(), 1), 0, [10, 20, 30, 50, 40]);
    spoil_batches(&files(dir.path()), 0, 1..2);
    lock(dir.path()).repair(|_, _| {}).unwrap();
    let log = open(dir.path(), small());
    let found = [20, 35, 40].map(|n| log.find(&shard(0), &number(n)).unwrap());
    assert_eq!(found, [Lookup::Missing(1), Lookup::Absent(3), Lookup::Found(4)]);
}

#[test]
fn a_number_in_a_hole_before_a_gap_is_missing() {
    let dir = tempdir().unwrap();
    let log = create(dir.path(), small(), 1);
    fill(&log, 0, [10, 20]);
    log.add_gap(gap(&shard(0))).unwrap();
    fill(&log, 0, [30]);
    drop(log);
    spoil_batches(&files(dir.path()), 0, 1..2);
    lock(dir.path()).repair(|_, _| {}).unwrap();
    let log = open(dir.path(), small());
    let expected = [Entry::Record(10), Entry::Missing, Entry::Gap(1), Entry::Record(30)];
    assert_eq!(entries(&log, &shard(0), 0).unwrap(), expected);
    assert_eq!(log.find(&shard(0), &number(20)).unwrap(), Lookup::Missing(1));
}

#[test]
fn a_shard_that_lost_its_newest_records_is_rolled_back_with_its_cursors() {
    let (dir, before) = young(SPLIT + 1);
    spoil_batches(&before, 0, SPLIT as usize - 1..SPLIT as usize);
    let (report, log) = check::repair(dir.path(), &before, SPLIT + 1);
    let (parent, state) = (shard_state(&log, 0), state(&log));
    assert_eq!((parent.tip.index, parent.ended, parent.holes), (22, false, Vec::new()));
    let position = &state.cursors[&name("a")].positions[&shard(0)];
    assert_eq!((position.index, position.seeking), (22, true));
    assert_eq!(position.mark.as_ref().unwrap().sequence, number(1102));
    assert!(report.damage[0].to_string().contains("000 (any records from 22 on, after"));
    check::goes_on(dir.path(), log, ROUNDS);
}

#[test]
fn a_parent_whose_children_are_in_older_segments_gets_a_hole_at_its_end() {
    let (dir, before) = logged(ROUNDS, script::options());
    spoil_batches(&before, 0, 4..SPLIT as usize);
    let (_, log) = check::repair(dir.path(), &before, ROUNDS);
    let end = HoleEnd::After { last: number(1102), highest: number(1102) };
    assert_eq!(shard_state(&log, 0).holes, [Hole { indexes: 8..24, end }]);
    drop(log);
    check::retention_passes(dir.path());
}

#[test]
fn a_shard_whose_own_frame_is_lost_keeps_its_records_and_waits_for_its_parent() {
    const ADD_SHARD: u8 = 0;
    const END_SHARD: u8 = 2;
    for end_lost in [false, true] {
        let (dir, before) = young(SPLIT + 2);
        spoil(&before, CHANGE, &[ADD_SHARD], 1..3);
        spoil(&before, CHANGE, &[END_SHARD], 0..usize::from(end_lost));
        let (_, log) = check::repair(dir.path(), &before, SPLIT + 2);
        assert_eq!(shard_state(&log, 1).parents, []);
        assert_eq!(shard_state(&log, 2).parents, [shard(0)]);
        assert_eq!(shard_state(&log, 0).ended, !end_lost);
        check::goes_on(dir.path(), log, ROUNDS);
    }
}

#[test]
fn a_missing_segment_is_refused_with_what_it_held() {
    let (dir, _) = logged(ROUNDS, script::options());
    std::fs::remove_file(segment_path(dir.path(), 2)).unwrap();
    let Err(Error::Damaged(damage)) = lock(dir.path()).open() else { panic!("it opened") };
    let found = &verify(dir.path()).damage[0];
    let ranges = |it: &Damage| it.affected.iter().map(|it| it.indexes.clone()).collect::<Vec<_>>();
    assert_eq!((&damage.path, damage.affected.len()), (&segment_path(dir.path(), 2), 2));
    assert_eq!((&found.path, ranges(found)), (&damage.path, ranges(&damage)));
}

#[test]
fn a_lost_header_table_or_snapshot_loses_no_record() {
    let (dir, before) = logged(ROUNDS, script::options());
    for path in segments(&before) {
        let frames = frames(&before[path]);
        let table = frames.iter().find(|(_, kind)| *kind > CHANGE).map(|(at, _)| at.start);
        let table = table.map(|start| start..before[path].len());
        for range in [0..32, 0..frames[0].0.end].into_iter().chain(table) {
            restore(dir.path(), &before);
            edit(path, |bytes| bytes[range].fill(0xaa));
            assert_eq!(check::repair(dir.path(), &before, ROUNDS).0.records, 118);
        }
    }
}

#[test]
fn a_log_whose_only_snapshot_is_lost_is_left_alone_with_advice() {
    let (dir, _) = young(2);
    edit(&segment_path(dir.path(), 1), |bytes| bytes[60] ^= 1);
    let before = files(dir.path());
    let error = lock(dir.path()).repair(|_, _| {}).unwrap_err().to_string();
    assert!(error.contains("backup") && !error.contains("delete"), "{error}");
    assert!(files(dir.path()) == before);
}

#[test]
fn another_segment_under_this_ones_name_gives_none_of_its_records() {
    let (dir, before) = logged(ROUNDS, script::options());
    std::fs::copy(segment_path(dir.path(), 3), segment_path(dir.path(), 2)).unwrap();
    check::repair(dir.path(), &before, ROUNDS);
}

#[test]
fn damage_to_any_one_frame_is_repaired() {
    // Retention has been at work in this one, and its last segment has the split.
    for rounds in [SPLIT + 1, SPLIT + 4] {
        let (dir, before) = logged(rounds, Options { max_disk: 32 << 10, ..script::options() });
        for path in segments(&before) {
            for (range, _) in frames(&before[path]) {
                restore(dir.path(), &before);
                edit(path, |bytes| bytes[fastrand::usize(range)] ^= 0x10);
                check::repair(dir.path(), &before, rounds);
            }
        }
    }
}

#[derive(Clone, Debug)]
enum Harm {
    Flip,
    Fill(u8, usize),
    Truncate,
    Extend,
    Remove,
}

fn harms() -> impl Strategy<Value = Vec<(prop::sample::Index, prop::sample::Index, Harm)>> {
    let harm = prop_oneof![
        4 => Just(Harm::Flip),
        4 => (prop_oneof![Just(0), any::<u8>()], 1..3000usize).prop_map(|(it, len)| Harm::Fill(it, len)),
        1 => Just(Harm::Truncate),
        1 => Just(Harm::Extend),
        1 => Just(Harm::Remove),
    ];
    prop::collection::vec((any::<prop::sample::Index>(), any::<prop::sample::Index>(), harm), 1..6)
}

proptest! {
    #![proptest_config(crate::cases(48))]

    #[test]
    fn any_damage_is_repaired_time_after_time(
        mut rounds in 1..ROUNDS,
        max_disk in prop_oneof![Just(32u64 << 10), Just(1 << 30)],
        episodes in prop::collection::vec((harms(), prop::option::of(0..5u64)), 1..4),
    ) {
        let (dir, _) = logged(rounds, Options { max_disk, ..script::options() });
        for (harms, more) in episodes {
            let before = files(&dir.path().join("segments"));
            let paths = segments(&before);
            for (file, place, harm) in harms {
                let path = *file.get(&paths);
                let Ok(mut bytes) = std::fs::read(path) else { continue };
                let used = frames(&before[path]).last().unwrap().0.end.min(bytes.len());
                let at = place.index(used.max(1));
                match harm {
                    Harm::Flip => bytes.iter_mut().skip(at).take(1).for_each(|it| *it ^= 4),
                    Harm::Fill(byte, len) => bytes.iter_mut().skip(at).take(len).for_each(|it| *it = byte),
                    Harm::Truncate => bytes.truncate(at),
                    Harm::Extend => bytes.extend([7; 40]),
                    // Without the last segment, the log is as it was when that one began.
                    Harm::Remove if Some(&path) == paths.last() => bytes.clear(),
                    Harm::Remove => {
                        std::fs::remove_file(path).unwrap();
                        continue;
                    }
                }
                std::fs::write(path, bytes).unwrap();
            }
            if lock(dir.path()).verify(|_, _| {}).is_err_and(|it| it.to_string().contains("backup")) {
                return Ok(());
            }
            let (_, log) = check::repair(dir.path(), &before, rounds);
            if let Some(more) = more {
                rounds += more;
                check::goes_on(dir.path(), log, rounds);
            }
        }
    }
}
