//! What must hold after any damage, before its repair and after.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use fanlog_storage::*;

use super::script::{self, SPLIT, truth};
use crate::support::*;

pub type Files = BTreeMap<PathBuf, Vec<u8>>;

pub fn lock(path: &Path) -> Directory {
    Directory::lock(path, script::options()).unwrap()
}

pub fn verify(path: &Path) -> Report {
    lock(path).verify(|_, _| {}).unwrap()
}

fn shard_number(id: &ShardId) -> usize {
    id.as_str()[8..].parse().unwrap()
}

/// The shard and index of each frame of records that is as it was, and whether any frame is not.
fn survivors(before: &Files, after: &Files) -> (BTreeSet<(usize, u64)>, bool) {
    let segments: Vec<_> = before.iter().filter(|(path, _)| path.extension().is_some()).collect();
    let (mut sound, mut harmed) = (BTreeSet::new(), false);
    for (i, &(path, old)) in segments.iter().enumerate() {
        let new = after.get(path).map_or(&[][..], Vec::as_slice);
        let same = |range: std::ops::Range<usize>| new.get(range.clone()) == old.get(range);
        let mut frames = frames(old);
        // Without a stamp after it, damage to the last segment cannot be told from a torn write.
        if i + 1 == segments.len() {
            let stamp = frames.iter().rposition(|(at, kind)| *kind == STAMP && same(at.clone()));
            frames.truncate(stamp.unwrap_or(1));
        }
        harmed |= !same(0..32);
        for (range, kind) in frames {
            harmed |= !same(range.clone());
            if kind == RECORDS && same(range.clone()) {
                let (id, index): (ShardId, u64) =
                    postcard::from_bytes(&old[range.start + 16..]).unwrap();
                sound.insert((shard_number(&id), index));
            }
        }
    }
    (sound, harmed)
}

/// Checks the directory, whose files were `before` until they were damaged, and repairs it.
pub fn repair(path: &Path, before: &Files, rounds: u64) -> (Report, Log) {
    let damaged = files(path);
    let (sound, harmed) = survivors(before, &damaged);
    let found = verify(path);
    assert!(files(path) == damaged, "verifying changed something");
    assert!(!harmed || !found.damage.is_empty(), "the damage went unnoticed");
    nothing_wrong_is_delivered(path, rounds);

    let mut steps = Vec::new();
    let report = lock(path).repair(|done, total| steps.push((done, total))).unwrap();
    assert!(steps.is_sorted() && steps.last().is_some_and(|(done, total)| done == total));
    assert_eq!(report.damage, found.damage);
    assert_eq!(verify(path).damage, []);
    let repaired = files(path);
    assert_eq!(lock(path).repair(|_, _| {}).unwrap().damage, []);
    assert!(files(path) == repaired, "a second repair changed something");

    let log = lock(path).open().unwrap();
    for (n, index) in sound {
        let next = log.read(&shard(n), index, Visibility::Synced, 1);
        assert!(matches!(next, Ok(Next::Records(_))), "shard {n} has {next:?} at {index}");
    }
    state(&log).shards.keys().for_each(|id| all_can_be_had(&log, id, rounds));
    (report, log)
}

fn nothing_wrong_is_delivered(path: &Path, rounds: u64) {
    let log = match lock(path).open() {
        Err(Error::Damaged(_)) => return,
        log => log.unwrap(),
    };
    for (id, shard) in state(&log).shards {
        let truth = truth(shard_number(&id), rounds);
        for index in shard.trimmed.index..shard.tip.index {
            match log.read(&id, index, Visibility::Synced, 1) {
                Ok(Next::Records(batches)) => {
                    let record = batches[0].records.iter().nth((index - batches[0].index) as usize);
                    assert_eq!(record.map(number_of), truth[index as usize]);
                }
                Ok(Next::Gap(_)) => assert_eq!(truth[index as usize], None),
                Ok(Next::Missing(hole)) => assert!(shard.holes.contains(&hole)),
                Err(Error::Damaged(damage)) => {
                    let affected = &damage.affected[0];
                    assert!(affected.shard == id && affected.indexes.contains(&index));
                }
                other => panic!("{other:?}"),
            }
        }
    }
}

/// Plays a cursor that refetches each hole, and an ingest that goes on from the tip.
fn all_can_be_had(log: &Log, id: &ShardId, rounds: u64) {
    let (n, state) = (shard_number(id), state(log));
    let (shard, truth) = (&state.shards[id], truth(n, rounds));
    let kinesis: Vec<u64> = truth.iter().flatten().copied().collect();
    assert!(shard.first.as_ref().is_none_or(|first| *first == number(kinesis[0])));
    assert!(shard.holes.is_sorted_by(|a, b| a.indexes.end < b.indexes.start), "{shard:?}");

    let (mut got, mut index) = (Vec::new(), 0);
    while index < shard.tip.index {
        index = match log.read(id, index, Visibility::Synced, 1).unwrap() {
            Next::Records(batches) => {
                for (index, record) in (index..).zip(batches[0].records.iter()) {
                    assert_eq!(log.find(id, &record.sequence()).unwrap(), Lookup::Found(index));
                    got.push(number_of(record));
                }
                batches[0].end()
            }
            Next::Missing(hole) => {
                let within = |it: &&u64| match &hole.end {
                    HoleEnd::Before(next) => number(**it) < *next,
                    HoleEnd::After { last, .. } => number(**it) <= *last,
                };
                let refetched: Vec<u64> =
                    kinesis[got.len()..].iter().take_while(within).copied().collect();
                for &lost in &refetched {
                    let found = log.find(id, &number(lost));
                    assert!(matches!(found, Ok(Lookup::Missing(_))), "{lost}: {found:?} {shard:?}");
                }
                got.extend(refetched);
                hole.indexes.end
            }
            Next::Gap(_) => index + 1,
            other => panic!("{other:?}"),
        };
    }
    let below_tip: Vec<u64> = truth[..index as usize].iter().flatten().copied().collect();
    assert_eq!(got, below_tip, "in {shard:?}");
    assert_eq!(shard.tip.last, got.last().copied().map(number));

    if let Some(&next) = kinesis.get(got.len()) {
        assert!(!shard.ended, "{id} looks finished");
        assert!(shard.progress.time <= arrival(next));
        assert!(shard.progress.continuation.as_ref().is_none_or(|it| *it < number(next)));
    }
    assert!(!shard.ended || (n == 0 && rounds > SPLIT));
    assert!(shard.lineage_lost || shard.parents == script::parents(n));
    for position in state.cursors.values().filter_map(|cursor| cursor.positions.get(id)) {
        let behind = truth[..position.index as usize].iter().flatten().last();
        let mark = position.mark.as_ref().map(|mark| mark.sequence.clone());
        assert!(position.index <= shard.tip.index);
        assert!(position.seeking || mark == behind.copied().map(number), "{position:?}");
    }
}

/// Ingests what the repair gave up and more, and checks the result.
pub fn goes_on(path: &Path, log: Log, rounds: u64) {
    script::ingest(&log, rounds);
    for (id, shard) in state(&log).shards {
        assert_eq!(shard.tip.index, truth(shard_number(&id), rounds).len() as u64);
        assert!(!shard.lineage_lost);
        all_can_be_had(&log, &id, rounds);
    }
    drop(log);
    assert_eq!(verify(path).damage, []);
}

/// Has retention delete every segment, which must leave no hole and each shard's true end.
pub fn retention_passes(path: &Path) {
    let log = open(path, Options { max_age: Some(std::time::Duration::ZERO), ..script::options() });
    for (id, shard) in state(&log).shards {
        log.commit(&name("a"), &id, LogPosition::at(&shard.tip)).unwrap();
    }
    let is_empty = |shard: &Shard| !shard.has_records() && shard.holes.is_empty();
    until(|| log.state(|state| state.shards.values().all(is_empty)).then_some(()));
}
