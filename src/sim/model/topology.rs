//! Which shards a stream has, and how splits and merges change that.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::outline::{Closure, Outline, shard_id};
use super::shard::{Common, Shard};
use crate::sim::error::{Result, SimError};

const MAX_OPEN_SHARDS: usize = 10_000;

/// A shard as a listing shows it.
pub(in crate::sim) struct Listed {
    pub outline: Outline,
    pub closure: Option<Closure>,
}

pub(in crate::sim) struct Topology {
    common: Common,
    shards: BTreeMap<u32, Arc<Shard>>,
    /// By lowest hash key.
    open: BTreeMap<u128, Arc<Shard>>,
    next_index: u32,
}

impl Topology {
    pub(super) fn new(count: usize, common: Common) -> Result<Self> {
        let ranges = even_ranges(count)?;
        let mut topology =
            Self { common, shards: BTreeMap::new(), open: BTreeMap::new(), next_index: 0 };
        for (low, high) in ranges {
            let root = topology.plan(low, high, Vec::new());
            topology.replace(&[], &[root]);
        }
        Ok(topology)
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<Shard>> {
        self.shards.values()
    }

    pub fn open(&self) -> impl ExactSizeIterator<Item = &Arc<Shard>> {
        self.open.values()
    }

    pub fn get(&self, id: &str) -> Option<&Arc<Shard>> {
        let index = id.strip_prefix("shardId-")?.parse().ok()?;
        self.shards.get(&index).filter(|_| shard_id(index) == id)
    }

    /// `None` only once the stream is deleted.
    pub fn covering(&self, hash: u128) -> Option<&Arc<Shard>> {
        self.open.range(..=hash).next_back().map(|(_, shard)| shard)
    }

    pub(super) fn listing(&self) -> Arc<[Listed]> {
        self.all()
            .map(|shard| Listed { outline: shard.outline.clone(), closure: shard.closure() })
            .collect()
    }

    /// `at` is the upper child's lowest hash key; the middle by default.
    pub(super) fn split(&mut self, parent: &Shard, at: Option<u128>) -> Result<[Outline; 2]> {
        check_open(parent)?;
        let Outline { low, high, .. } = parent.outline;
        let at = at.unwrap_or((low + (high - low) / 2).saturating_add(1));
        if at <= low || at > high {
            return Err(SimError::invalid(format!(
                "NewStartingHashKey {at} does not divide the range of {}, {low} to {high}.",
                parent.outline.id()
            )));
        }
        let parents = vec![parent.outline.index];
        let children = [self.plan(low, at - 1, parents.clone()), self.plan(at, high, parents)];
        self.replace(&[parent], &children);
        Ok(children)
    }

    pub(super) fn merge(&mut self, parent: &Shard, adjacent: &Shard) -> Result<Outline> {
        check_open(parent)?;
        check_open(adjacent)?;
        let (a, b) = (&parent.outline, &adjacent.outline);
        if a.high.checked_add(1) != Some(b.low) && b.high.checked_add(1) != Some(a.low) {
            return Err(SimError::invalid(format!("{} and {} are not adjacent.", a.id(), b.id())));
        }
        let children = [self.plan(a.low.min(b.low), a.high.max(b.high), vec![a.index, b.index])];
        self.replace(&[parent, adjacent], &children);
        let [child] = children;
        Ok(child)
    }

    /// Splits at every new boundary, then merges away the old ones.
    pub(super) fn rescale(&mut self, count: usize) -> Result<()> {
        let ranges = even_ranges(count)?;
        for &(low, _) in &ranges {
            if let Some(shard) = self.covering(low).filter(|one| one.outline.low != low).cloned() {
                self.split(&shard, Some(low))?;
            }
        }
        for (low, high) in ranges {
            loop {
                let mut pieces = self.open.range(low..=high).map(|(_, shard)| Arc::clone(shard));
                let (Some(first), Some(second)) = (pieces.next(), pieces.next()) else { break };
                self.merge(&first, &second)?;
            }
        }
        Ok(())
    }

    pub(super) fn remove_closed(&mut self, shard: &Shard) {
        self.shards.remove(&shard.outline.index);
    }

    pub(super) fn remove_all(&mut self) -> Vec<Arc<Shard>> {
        self.open.clear();
        std::mem::take(&mut self.shards).into_values().collect()
    }

    fn plan(&mut self, low: u128, high: u128, parents: Vec<u32>) -> Outline {
        self.next_index += 1;
        Outline { index: self.next_index - 1, parents, first_serial: 0, low, high }
    }

    /// Parents close before their children open, so a child's numbers are above its parents'.
    fn replace(&mut self, parents: &[&Shard], children: &[Outline]) {
        for parent in parents {
            self.open.remove(&parent.outline.low);
            parent.close(children.to_vec());
        }
        for child in children {
            let outline = Outline { first_serial: self.common.numbering.next(), ..child.clone() };
            let shard = Arc::new(Shard::new(outline, self.common.clone()));
            self.open.insert(child.low, Arc::clone(&shard));
            self.shards.insert(child.index, shard);
        }
    }
}

fn check_open(shard: &Shard) -> Result<()> {
    if shard.closure().is_none() {
        return Ok(());
    }
    Err(SimError::invalid(format!(
        "Shard {} has already been merged or split.",
        shard.outline.id()
    )))
}

/// Range `i` starts at exactly ⌊2¹²⁸ · i / count⌋, so doubling keeps every old boundary.
fn even_ranges(count: usize) -> Result<Vec<(u128, u128)>> {
    if count == 0 {
        return Err(SimError::validation("a stream needs at least one shard"));
    }
    if count > MAX_OPEN_SHARDS {
        return Err(SimError::limit(format!("a stream has at most {MAX_OPEN_SHARDS} shards")));
    }
    let count = count as u128;
    let start = |i: u128| u128::MAX / count * i + (u128::MAX % count + 1) * i / count;
    let end = |i: u128| if i + 1 == count { u128::MAX } else { start(i + 1) - 1 };
    Ok((0..count).map(|i| (start(i), end(i))).collect())
}
