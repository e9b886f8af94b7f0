//! What the log was given, and how much of that it has promised to keep.

use std::collections::{BTreeMap, BTreeSet};

use fanlog_storage::*;

use super::{Checked, ensure};
use crate::support::*;

/// What a log holds at one moment. Each part only ever grows.
#[derive(Clone, Debug, Default)]
pub struct Extent {
    /// For each shard, how many entries it has.
    pub tips: BTreeMap<ShardId, u64>,
    pub ended: BTreeSet<ShardId>,
    pub accepted: BTreeSet<u64>,
    pub cursors: BTreeSet<CursorName>,
    pub deleted: BTreeSet<CursorName>,
    pub commits: BTreeMap<(CursorName, ShardId), u64>,
}

impl Extent {
    pub fn include(&mut self, other: &Self) {
        fn raise<K: Ord + Clone>(map: &mut BTreeMap<K, u64>, other: &BTreeMap<K, u64>) {
            for (key, &value) in other {
                let entry = map.entry(key.clone()).or_default();
                *entry = value.max(*entry);
            }
        }
        raise(&mut self.tips, &other.tips);
        raise(&mut self.commits, &other.commits);
        self.ended.extend(other.ended.iter().cloned());
        self.accepted.extend(&other.accepted);
        self.cursors.extend(other.cursors.iter().cloned());
        self.deleted.extend(other.deleted.iter().cloned());
    }

    /// The part that `sync_cursor` promises.
    pub fn of_cursor(&self, name: &CursorName) -> Self {
        let mut commits = self.commits.clone();
        commits.retain(|(cursor, _), index| cursor == name && *index > 0);
        Self { commits, cursors: [name.clone()].into(), ..Self::default() }
    }

    fn of(state: &State) -> Self {
        let mut extent = Self::default();
        for (id, shard) in &state.shards {
            extent.tips.insert(id.clone(), shard.tip.index);
            extent.ended.extend(shard.ended.then(|| id.clone()));
        }
        extent.accepted.extend(state.gaps.values().filter(|gap| gap.accepted).map(|gap| gap.id));
        for (name, cursor) in &state.cursors {
            extent.cursors.insert(name.clone());
            let positions = cursor.positions.iter();
            extent.commits.extend(positions.map(|(id, at)| ((name.clone(), id.clone()), at.index)));
        }
        extent
    }

    /// Fails if `self` has anything that `other` lacks. Cursors that may be `gone` do not count.
    fn within(&self, other: &Self, gone: &BTreeSet<CursorName>) -> Checked {
        for (id, tip) in &self.tips {
            ensure!(other.tips.get(id) >= Some(tip), "{id} up to {tip}");
        }
        for (key, &index) in self.commits.iter().filter(|((name, _), _)| !gone.contains(name)) {
            ensure!(other.commits.get(key).copied().unwrap_or(0) >= index, "{key:?} at {index}");
        }
        ensure!(self.ended.is_subset(&other.ended), "a shard's end");
        ensure!(self.accepted.is_subset(&other.accepted), "a gap's acceptance");
        ensure!(self.cursors.difference(gone).all(|it| other.cursors.contains(it)), "a cursor");
        Ok(())
    }
}

#[derive(Debug, Default)]
pub struct Model {
    pub entries: BTreeMap<ShardId, Vec<Entry>>,
    pub given: Extent,
    pub promised: Extent,
    /// The shard and index of each record that this process has appended, in order.
    appended: Vec<(ShardId, u64)>,
}

impl Model {
    pub fn push(&mut self, id: &ShardId, new: impl IntoIterator<Item = Entry>) {
        let entries = self.entries.entry(id.clone()).or_default();
        for entry in new {
            if matches!(entry, Entry::Record(_)) {
                self.appended.push((id.clone(), entries.len() as u64));
            }
            entries.push(entry);
        }
        self.given.tips.insert(id.clone(), entries.len() as u64);
    }

    /// How many records, as against gaps, the shard has. Heartbeats carry this as their number.
    pub fn records_in(&self, id: &ShardId) -> u64 {
        self.entries[id].iter().filter(|entry| matches!(entry, Entry::Record(_))).count() as u64
    }

    /// Status says that all but the last `unsynced` records are on disk, which is a promise.
    pub fn note_unsynced(&mut self, unsynced: u64) {
        let synced = &self.appended[..self.appended.len() - unsynced as usize];
        let tips = synced.iter().map(|(id, index)| (id.clone(), index + 1)).collect();
        self.promised.include(&Extent { tips, ..Extent::default() });
    }

    /// Checks what a reader sees from `from` on.
    pub fn compare(&self, id: &ShardId, from: u64, seen: &[Entry], trimmed: u64) -> Checked {
        for (index, entry) in (from..).zip(seen) {
            let deleted = *entry == Entry::Missing && index < trimmed;
            let given = self.entries[id].get(index as usize);
            ensure!(deleted || given == Some(entry), "{id} has {entry:?} at {index}: {given:?}");
        }
        Ok(())
    }

    /// The same for a reader that sees only what is synced, which is promised from now on.
    pub fn observe(&mut self, id: &ShardId, from: u64, seen: &[Entry], trimmed: u64) -> Checked {
        self.compare(id, from, seen, trimmed)?;
        if !seen.is_empty() {
            let tips = [(id.clone(), from + seen.len() as u64)].into();
            self.promised.include(&Extent { tips, ..Extent::default() });
        }
        Ok(())
    }

    /// Checks a log that has just been opened, and goes on from what it holds.
    pub fn adopt(&mut self, log: &Log) -> Checked {
        let state = state(log);
        let found = Extent::of(&state);
        self.promised.within(&found, &self.given.deleted).map_err(|it| format!("lost: {it}"))?;
        found.within(&self.given, &BTreeSet::new()).map_err(|it| format!("invented: {it}"))?;
        ensure!(self.promised.deleted.is_disjoint(&found.cursors), "a deleted cursor is back");

        for (id, shard) in &state.shards {
            let (tip, trimmed) = (shard.tip.index, shard.trimmed.index);
            let seen = entries(log, id, trimmed).map_err(|error| error.to_string())?;
            ensure!(trimmed + seen.len() as u64 == tip, "{id} cannot be read to its tip");
            self.observe(id, trimmed, &seen, trimmed)?;
            ensure!(!shard.ended || tip == self.given.tips[id], "{id} has ended early");
            self.entries.get_mut(id).unwrap().truncate(tip as usize);
            let level = number(self.records_in(id));
            let continuation = shard.progress.continuation.as_ref();
            ensure!(continuation.is_none_or(|it| *it == level), "{id} would resume elsewhere");
            for (name, cursor) in &state.cursors {
                ensure!(cursor.index(id) <= tip, "{name} is ahead of the records of {id}");
                let blocks = cursor.when_full == WhenFull::Block;
                ensure!(!blocks || cursor.index(id) >= trimmed, "{name} lost records of {id}");
            }
        }
        self.entries.retain(|id, _| state.shards.contains_key(id));
        self.appended.clear();
        (self.given, self.promised) = (found.clone(), found);
        Ok(())
    }
}
