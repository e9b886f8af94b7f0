//! Parents and children. A key's records stay in order only if parents are read first.
//!
//! Every walk here visits a shard once.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use fanlog_storage::{ShardId, State};

#[derive(Debug, Default)]
pub(crate) struct Lineage<'a> {
    parents: BTreeMap<&'a ShardId, &'a [ShardId]>,
    children: BTreeMap<&'a ShardId, Vec<&'a ShardId>>,
}

/// From each shard, and its parents.
impl<'a> FromIterator<(&'a ShardId, &'a [ShardId])> for Lineage<'a> {
    fn from_iter<I: IntoIterator<Item = (&'a ShardId, &'a [ShardId])>>(shards: I) -> Self {
        let mut lineage = Self { parents: shards.into_iter().collect(), ..Self::default() };
        for (child, parents) in &lineage.parents {
            parents.iter().for_each(|it| lineage.children.entry(it).or_default().push(child));
        }
        lineage
    }
}

impl<'a> Lineage<'a> {
    pub fn of(state: &'a State) -> Self {
        state.shards.iter().map(|(id, shard)| (id, &shard.parents[..])).collect()
    }

    pub fn children(&self, shard: &ShardId) -> &[&'a ShardId] {
        self.children.get(shard).map_or(&[], Vec::as_slice)
    }

    /// The ancestors of any of these.
    #[cfg(feature = "cli")]
    pub fn ancestors<'b>(&self, of: impl Iterator<Item = &'b ShardId>) -> BTreeSet<&'a ShardId> {
        let parents = |id: &ShardId| self.parents.get(id).copied().unwrap_or_default();
        walk(of.flat_map(parents).collect(), parents)
    }

    pub fn with_descendants(&self, of: impl Iterator<Item = &'a ShardId>) -> BTreeSet<&'a ShardId> {
        walk(of.collect(), |id| self.children(id).iter().copied())
    }

    /// For these shards and their descendants, the least value of a shard's own and its ancestors'.
    pub fn inherit_least<T: Copy + Ord>(
        &self,
        mut values: Vec<(T, &'a ShardId)>,
    ) -> BTreeMap<&'a ShardId, T> {
        let mut least = BTreeMap::new();
        values.sort_by_key(|(value, _)| std::cmp::Reverse(*value));
        while let Some((value, id)) = values.pop() {
            if !least.contains_key(id) {
                least.insert(id, value);
                values.extend(self.children(id).iter().map(|&child| (value, child)));
            }
        }
        least
    }
}

/// These shards and their ancestors, as far as the log knows parents.
pub(crate) fn with_ancestors<'a>(
    state: &'a State,
    of: impl IntoIterator<Item = &'a ShardId>,
) -> BTreeSet<&'a ShardId> {
    walk(of.into_iter().collect(), |id| state.shards.get(id).into_iter().flat_map(|it| &it.parents))
}

/// Whether the log still lacks the end of a shard that comes before a child of these `parents`.
///
/// The end of a shard with no records needs no room, so a full log can store it before that shard's
/// own parent's last records, and then be closed.
pub(crate) fn lacks_an_end(state: &State, parents: &[ShardId]) -> bool {
    let empty = |id: &ShardId| state.shards.get(id).filter(|it| it.tip.index == 0);
    let before =
        walk(parents.iter().collect(), |id| empty(id).into_iter().flat_map(|it| &it.parents));
    before.into_iter().filter_map(|id| state.shards.get(id)).any(|it| !it.ended)
}

fn walk<'a, I: IntoIterator<Item = &'a ShardId>>(
    mut from: Vec<&'a ShardId>,
    next: impl Fn(&ShardId) -> I,
) -> BTreeSet<&'a ShardId> {
    let mut all = BTreeSet::new();
    while let Some(id) = from.pop() {
        if all.insert(id) {
            from.extend(next(id));
        }
    }
    all
}

/// The children that a reader has put off, by the parent that each waits for.
#[derive(Debug, Default)]
pub(crate) struct ParentsFirst(HashMap<ShardId, BTreeSet<ShardId>>);

impl ParentsFirst {
    /// If it may not, the child is among those that [`Self::finish`] gives later.
    pub fn may_start(
        &mut self,
        child: &ShardId,
        parents: &[ShardId],
        is_finished: impl Fn(&ShardId) -> bool,
    ) -> bool {
        let Some(parent) = parents.iter().find(|it| !is_finished(it)) else { return true };
        self.0.entry(parent.clone()).or_default().insert(child.clone());
        false
    }

    /// Gives the children that are to ask again.
    pub fn finish(&mut self, parent: &ShardId) -> BTreeSet<ShardId> {
        self.0.remove(parent).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_line_of_splits_and_merges_is_walked_with_each_shard_once() {
        // Each shard has the two before it as parents, so the paths are too many to follow.
        let ids: Vec<ShardId> =
            (0..20_000).map(|it| format!("s{it:05}").parse().unwrap()).collect();
        let shards = ids.iter().enumerate().map(|(i, id)| (id, &ids[i.saturating_sub(2)..i]));
        let lineage: Lineage<'_> = shards.collect();
        assert_eq!(lineage.with_descendants([&ids[5]].into_iter()).len(), 19_995);
        let least = lineage.inherit_least(vec![(7, &ids[1]), (9, &ids[2]), (3, &ids[10])]);
        let found = [0, 2, 9, 10, 19_999].map(|it| least.get(&ids[it]).copied());
        assert_eq!(found, [None, Some(7), Some(7), Some(3), Some(3)]);
    }
}
