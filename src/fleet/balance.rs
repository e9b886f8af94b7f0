//! Which worker should have which shard. Every worker works this out for itself, from the table.
//!
//! 1. Open shards, and closed ones with unread records, are each spread evenly. Finished shards
//!    are not here at all.
//! 2. A shard stays with its owner unless that has more than its share.
//! 3. A shard that is pinned goes to, or stays with, the worker whose log it needs.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Class {
    Open,
    Closed,
    /// It is closed, and only the endpoint's clients want it. Workers of a release that knows no such
    /// shards must come to the same shares, so these are not given to [`assign`].
    ForClients,
}

/// Workers are numbered from 0.
#[derive(Clone, Copy, Debug)]
pub(super) struct Shard {
    pub class: Class,
    pub owner: Option<usize>,
    pub pinned_to: Option<usize>,
}

/// Each shard's worker. There is at least one worker.
pub(super) fn assign(workers: usize, shards: &[Shard]) -> Vec<usize> {
    let (mut assigned, mut others) = (vec![0; shards.len()], vec![0; workers]);
    for class in [Class::Open, Class::Closed] {
        let of_class = || shards.iter().enumerate().filter(|(_, shard)| shard.class == class);
        let (mut pinned, mut owned) = (vec![0; workers], vec![0; workers]);
        for (_, shard) in of_class() {
            shard.pinned_to.into_iter().for_each(|worker| pinned[worker] += 1);
            shard.pinned_to.or(shard.owner).into_iter().for_each(|worker| owned[worker] += 1);
        }
        let shares = shares(of_class().count(), &pinned, &owned, &others);

        let mut room: Vec<_> =
            shares.iter().zip(&pinned).map(|(all, pinned)| all - pinned).collect();
        let mut free = Vec::new();
        for (index, shard) in of_class() {
            match (shard.pinned_to, shard.owner) {
                (Some(worker), _) => assigned[index] = worker,
                (None, Some(owner)) if room[owner] > 0 => {
                    (assigned[index], room[owner]) = (owner, room[owner] - 1);
                }
                _ => free.push((shard.owner.is_some(), index)),
            }
        }
        // Shards that nobody reads come first, and neighbours, which tend to be alike, go apart.
        free.sort_unstable();
        let turns = room.iter().enumerate().flat_map(|(it, &room)| (0..room).map(move |n| (n, it)));
        let mut turns: Vec<_> = turns.collect();
        turns.sort_unstable();
        free.into_iter().zip(turns).for_each(|((_, index), (_, worker))| assigned[index] = worker);
        others = shares;
    }
    assigned
}

/// How many of `count` shards each worker should have. Of those with the fewest, the next goes to
/// one that holds it already, or else to the one with the fewest `others`.
fn shares(count: usize, pinned: &[usize], owned: &[usize], others: &[usize]) -> Vec<usize> {
    let mut shares = pinned.to_vec();
    let rank =
        |worker: usize, share| Reverse((share, owned[worker] <= share, others[worker], worker));
    let mut next: BinaryHeap<_> = shares.iter().enumerate().map(|(it, &n)| rank(it, n)).collect();
    for _ in pinned.iter().sum()..count {
        if let Some(Reverse((.., worker))) = next.pop() {
            shares[worker] += 1;
            next.push(rank(worker, shares[worker]));
        }
    }
    shares
}

#[cfg(test)]
#[path = "balance_tests.rs"]
mod tests;
