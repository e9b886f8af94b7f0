//! A stream's history, which can be read into a log again after a repair.

use std::ops::Range;

use fanlog_storage::*;

use crate::support::*;

/// Shard 0 splits into 2 and 3 in this round, and shard 1 has a gap two rounds later.
pub const SPLIT: u64 = 12;
pub const ROUNDS: u64 = 24;
const PER_BATCH: u64 = 2;

pub fn options() -> Options {
    Options { segment_size: Some(8 << 10), ..small() }
}

pub fn parents(n: usize) -> Vec<ShardId> {
    if n >= 2 { vec![shard(0)] } else { Vec::new() }
}

fn numbers(n: usize, round: u64) -> Range<u64> {
    let first = round * 100 + n as u64 * 10 + 1;
    first..first + PER_BATCH
}

fn live(round: u64) -> Range<usize> {
    if round < SPLIT { 0..2 } else { 1..4 }
}

fn is_gap(n: usize, round: u64) -> bool {
    (n, round) == (1, SPLIT + 2)
}

/// A shard's entries after `rounds`: each record's number, or `None` for a gap.
pub fn truth(n: usize, rounds: u64) -> Vec<Option<u64>> {
    let rounds = (0..rounds).filter(|&round| live(round).contains(&n));
    let entries = |round| match is_gap(n, round) {
        true => vec![None],
        false => numbers(n, round).map(Some).collect(),
    };
    rounds.flat_map(entries).collect()
}

/// Gives the log whatever it lacks of the first `rounds`, as ingest does. The cursor `a` follows.
pub fn ingest(log: &Log, rounds: u64) {
    log.create_cursor(&name("a"), None).unwrap();
    for round in 0..rounds {
        if round == SPLIT && !shard_state(log, 0).ended {
            log.end_shard(&shard(0)).unwrap();
        }
        for n in live(round) {
            let (id, index) = (shard(n), truth(n, round).len() as u64);
            log.add_shard(&id, Shard { parents: parents(n), ..root() }).unwrap();
            if shard_state(log, n).tip.index > index {
                continue;
            }
            if is_gap(n, round) {
                log.add_gap(gap(&id)).unwrap();
                continue;
            }
            log.append(&id, records(numbers(n, round), 200), None).unwrap();
            let end = numbers(n, round).end;
            let progress = Progress { continuation: Some(number(end)), time: arrival(end) };
            log.advance(&id, progress).unwrap();
            let position = LogPosition::at(&shard_state(log, n).tip);
            log.commit(&name("a"), &id, position).unwrap();
        }
        sync(log);
    }
}
