//! Replaying frames when some are lost, so that the state claims nothing that it cannot show.

use std::collections::{BTreeMap, BTreeSet};

use super::walk::{self, Piece};
use crate::state::Change;
use crate::{Directory, Edge, HashRange, Progress, Result, Shard, ShardId, State, Timestamp};

/// No real stream comes near this many guessed parents, and it bounds their memory.
const MAX_GUESSES: usize = 1 << 16;

#[derive(Debug)]
pub(super) struct Replay {
    pub state: State,
    /// The shards whose newest records may be among the lost frames. Their progress and ends are
    /// ignored, or ingest would go on after records that the log does not have.
    pub doubted: BTreeSet<ShardId>,
    /// The doubted shards whose end may be among the lost frames, or was ignored.
    maybe_ended: BTreeSet<ShardId>,
    /// For each guessed parent, the shards that it was guessed for.
    guessed: BTreeMap<ShardId, Vec<ShardId>>,
    guesses: usize,
}

impl Replay {
    pub fn new(state: State) -> Self {
        let (doubted, maybe_ended, guessed) = Default::default();
        Self { state, doubted, maybe_ended, guessed, guesses: 0 }
    }

    /// The replay of one sealed segment, if its snapshot can be read.
    pub fn of(dir: &Directory, id: u64) -> Result<Option<Self>> {
        let Some(mut replay) = walk::snapshot(dir, id)?.map(Self::new) else { return Ok(None) };
        replay.through(dir, id, false)?;
        Ok(Some(replay))
    }

    pub fn through(&mut self, dir: &Directory, id: u64, last: bool) -> Result<()> {
        walk::walk(dir, id, last, |piece| {
            self.feed(&piece);
            Ok(())
        })
    }

    pub fn feed(&mut self, piece: &Piece) {
        match piece {
            Piece::BadHeader | Piece::Snapshot(_) => {}
            Piece::Damaged(..) | Piece::Scar => self.lose(),
            Piece::Records(_, append) => {
                let shard = self.go_to(&append.shard, append.index);
                // If entries before these are lost, these may not be the shard's first records.
                let first = shard.map(|shard| shard.first.clone());
                self.state.append(append);
                if let Some((first, shard)) = first.zip(self.state.shards.get_mut(&append.shard)) {
                    shard.first = first;
                }
            }
            Piece::Change(_, change) => self.apply(change),
        }
    }

    /// Notes that any frames may be lost here.
    pub fn lose(&mut self) {
        for (id, shard) in self.state.shards.iter().filter(|(_, shard)| !shard.ended) {
            self.doubted.insert(id.clone());
            self.maybe_ended.extend(shard.tip.last.is_some().then(|| id.clone()));
        }
    }

    fn apply(&mut self, change: &Change) {
        match change {
            Change::Progress(id, _) | Change::EndShard(id) => {
                self.hear(id);
                if self.doubted.contains(id) {
                    let ends = matches!(change, Change::EndShard(_));
                    return self.maybe_ended.extend(ends.then(|| id.clone()));
                }
            }
            Change::Gap(gap) => {
                if let Some(index) = gap.index {
                    self.go_to(&gap.shard, index);
                }
            }
            Change::Skip(skip) => drop(self.go_to(&skip.shard, skip.index)),
            Change::ForgetShard(id) => drop(self.doubted.remove(id)),
            _ => {}
        }
        self.state.apply(change);
    }

    /// Moves a shard's tip to where its next entry says that it was. Gives the shard if that passes
    /// lost entries.
    fn go_to(&mut self, id: &ShardId, index: u64) -> Option<&Shard> {
        self.hear(id);
        self.doubted.remove(id);
        let shard = self.state.shards.get_mut(id)?;
        if index < shard.tip.index {
            // An earlier repair rolled it back, in a snapshot that is lost now.
            let (edge, time) = (Edge { index, ..shard.tip.clone() }, shard.progress.time);
            roll_back(&mut self.state, id, edge, time);
            return None;
        }
        let shard = self.state.shards.get_mut(id)?;
        shard.ended = false;
        (std::mem::replace(&mut shard.tip.index, index) < index).then_some(shard)
    }

    /// Notes a frame that a shard can have only while it is being read.
    fn hear(&mut self, id: &ShardId) {
        self.maybe_ended.remove(id);
        // A child is not read until its parents have ended.
        for child in self.guessed.remove(id).unwrap_or_default() {
            if let Some(child) = self.state.shards.get_mut(&child).filter(|it| it.lineage_lost) {
                child.parents.retain(|parent| parent != id);
            }
        }
        if !self.state.shards.contains_key(id) {
            self.stand_in_for(id);
        }
    }

    /// Adds a shard whose own frame is lost. Any older shard that may have ended may be its parent.
    fn stand_in_for(&mut self, id: &ShardId) {
        let older = self.state.shards.range(..id.clone());
        let ended = older.filter(|(id, shard)| shard.ended || self.maybe_ended.contains(*id));
        let parents: Vec<_> =
            ended.map(|(id, _)| id.clone()).take(MAX_GUESSES - self.guesses).collect();
        self.guesses += parents.len();
        for parent in &parents {
            self.guessed.entry(parent.clone()).or_default().push(id.clone());
        }
        let shard =
            Shard::new(parents, HashRange::ALL, self.state.stream.start.unwrap_or_default());
        self.state.shards.insert(id.clone(), Shard { lineage_lost: true, ..shard });
        self.doubted.insert(id.clone());
    }
}

/// Takes a shard back to `tip`, so that ingest fetches the rest again from `time`.
pub(super) fn roll_back(state: &mut State, id: &ShardId, tip: Edge, time: Timestamp) {
    let Some(shard) = state.shards.get_mut(id) else { return };
    state.gaps.retain(|_, gap| gap.shard != *id || gap.index < Some(tip.index));
    shard.holes.retain(|hole| hole.indexes.end <= tip.index);
    shard.ordered_from = shard.ordered_from.min(tip.index);
    shard.first = shard.first.take().filter(|_| tip.last.is_some());
    shard.progress = Progress { continuation: None, time };
    (shard.tip, shard.ended) = (tip, false);
    pull_back(state, id);
}

/// Has the cursors that are past a shard's tip wait there, and pass what they have had by number:
/// the records that come again need not get the same indexes.
pub(super) fn pull_back(state: &mut State, id: &ShardId) {
    let Some(shard) = state.shards.get(id).filter(|shard| !shard.ended) else { return };
    let positions = state.cursors.values_mut().filter_map(|cursor| cursor.positions.get_mut(id));
    for position in positions.filter(|position| position.needs() > shard.tip.index) {
        (position.index, position.seeking) =
            (shard.tip.index, position.seeking || position.mark.is_some());
    }
}
