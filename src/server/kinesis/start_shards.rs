//! The shards that a client starts with, when the log reaches further back than Kinesis.
//!
//! KCL refuses a listing that does not cover every hash key exactly once.

use std::collections::{BTreeMap, BTreeSet};

use fanlog_storage::{HashRange, ShardId};

/// Each known shard's parents and keys.
pub(super) type Family = BTreeMap<ShardId, (Vec<ShardId>, HashRange)>;

/// `listed` covers every key once. Gives the shards that do so with those that are `held`, or their
/// ancestors, in the place of their descendants.
pub(super) fn reaching_back(
    family: &Family,
    listed: BTreeSet<ShardId>,
    held: BTreeSet<ShardId>,
) -> BTreeMap<ShardId, HashRange> {
    // A child that has to wait for one parent waits for both, so the other is read too.
    let (mut to_read, mut count) = (held, 0);
    while to_read.len() > std::mem::replace(&mut count, to_read.len()) {
        for (id, (parents, _)) in family {
            if parents.iter().any(|parent| to_read.contains(parent)) {
                to_read.extend(parents.iter().chain([id]).cloned());
            }
        }
    }
    let parents = |id: &ShardId| family.get(id).map_or(&[][..], |(parents, _)| parents);
    let mut first = BTreeSet::from_iter(listed.iter().chain(&to_read));
    let candidates = first.clone();
    first.retain(|id| {
        let (mut ancestors, mut seen) = (Vec::from_iter(parents(id)), BTreeSet::new());
        while let Some(ancestor) = ancestors.pop() {
            if candidates.contains(ancestor) {
                return false;
            }
            ancestors
                .extend(seen.insert(ancestor).then(|| parents(ancestor)).into_iter().flatten());
        }
        true
    });
    first.into_iter().filter_map(|id| Some((id.clone(), keys_of(family, id)?))).collect()
}

/// A shard that only its merged child remembers had those of the child's keys that the other parent
/// did not.
fn keys_of(family: &Family, id: &ShardId) -> Option<HashRange> {
    if let Some((_, keys)) = family.get(id) {
        return Some(*keys);
    }
    let (parents, merged) = family.values().find(|(parents, _)| parents.contains(id))?;
    let (_, other) = parents.iter().find_map(|parent| family.get(parent))?;
    Some(match other.low == merged.low {
        true => HashRange { low: other.high.checked_add(1)?, high: merged.high },
        false => HashRange { low: merged.low, high: other.low.checked_sub(1)? },
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::Index;

    use super::*;

    /// Splits a shard or merges it with the next, for each step. Gives the open shards too.
    fn reshard(steps: &[(Index, bool)]) -> (Family, Vec<ShardId>) {
        let mut family = Family::new();
        let add = |family: &mut Family, parents: &[ShardId], low, high| {
            let id: ShardId = format!("shardId-{:012}", family.len()).parse().unwrap();
            family.insert(id.clone(), (parents.into(), HashRange { low, high }));
            id
        };
        let mut open = vec![add(&mut family, &[], 0, u128::MAX)];
        for (place, merges) in steps {
            let at = place.index(open.len());
            let HashRange { low, high } = family[&open[at]].1;
            if *merges && at + 1 < open.len() {
                let high = family[&open[at + 1]].1.high;
                let child = add(&mut family, &open[at..at + 2], low, high);
                open.splice(at..at + 2, [child]);
            } else {
                let middle = low.midpoint(high);
                let children = [(low, middle), (middle + 1, high)]
                    .map(|(low, high)| add(&mut family, &open[at..=at], low, high));
                open.splice(at..=at, children);
            }
        }
        (family, open)
    }

    proptest! {
        #[test]
        fn the_first_shards_cover_every_key_once_and_lead_to_all_that_the_log_holds(
            steps in prop::collection::vec(any::<(Index, bool)>(), 1..12),
            expired_steps: Index,
            held: Vec<Index>,
        ) {
            let (mut family, _) = reshard(&steps);
            let (expired, listed) = reshard(&steps[..=expired_steps.index(steps.len())]);
            let gone = Vec::from_iter(expired.into_keys().filter(|id| !listed.contains(id)));
            let held = BTreeSet::from_iter(held.iter().take(2).map(|it| it.get(&gone).clone()));
            // The log forgets a shard that holds nothing, once it has forgotten that one's parents.
            for id in gone.iter().filter(|id| !held.contains(id)) {
                if family[id].0.iter().all(|parent| !family.contains_key(parent)) {
                    family.remove(id);
                }
            }

            let first = reaching_back(&family, listed.into_iter().collect(), held.clone());
            let mut ranges = Vec::from_iter(first.values().map(|keys| (keys.low, keys.high)));
            ranges.sort();
            prop_assert_eq!((ranges[0].0, ranges[ranges.len() - 1].1), (0, u128::MAX));
            prop_assert!(ranges.windows(2).all(|pair| pair[0].1.checked_add(1) == Some(pair[1].0)), "{first:?}");
            let mut reached = BTreeSet::from_iter(first.into_keys());
            for (id, (parents, _)) in &family {
                if !parents.is_empty() && parents.iter().all(|parent| reached.contains(parent)) {
                    reached.insert(id.clone());
                }
            }
            prop_assert!(held.is_subset(&reached));
        }
    }
}
