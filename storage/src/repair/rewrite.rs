//! Writing new segments from the sound frames of damaged ones.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::replay::roll_back;
use super::walk::Piece;
use super::{Replay, Survey, staging, walk};
use crate::segment::{Active, Group, Kind, OpenSpan, Segment};
use crate::{Directory, Edge, Error, Result, ShardId, State};

/// Each missing segment is replaced by one without records. More than this means a stray file.
const MAX_MISSING: u64 = 1 << 12;
const GROUP_LEN: u64 = 1 << 20;

/// Stages a sealed segment for each damaged or missing one and for the last, then a new last
/// segment whose snapshot is `mended`.
pub(super) fn stage(
    dir: &Directory,
    survey: &Survey,
    mended: &State,
    progress: &mut dyn FnMut(u64, u64),
) -> Result<()> {
    let lens: BTreeMap<u64, u64> = survey.segments.iter().copied().collect();
    let (first, last) = (mended.first_segment, lens.keys().last().copied().unwrap_or(1));
    if last - first >= lens.len() as u64 + MAX_MISSING {
        return Err(Error::Internal(format!(
            "most of the segments from {first} to {last} are missing from {:?}; move away any \
             file there that belongs to another log, then repair again",
            dir.segments
        )));
    }
    let mut ids: BTreeSet<_> = (first..last).filter(|id| !lens.contains_key(id)).collect();
    ids.extend(survey.damaged.keys().copied().chain([last]).chain(survey.outdated(dir, mended)?));

    let len = |id: &u64| lens.get(id).copied().unwrap_or(0);
    let mut done = survey.report.bytes;
    let total = done + ids.iter().map(len).sum::<u64>();
    let mut carried = None;
    for &id in &ids {
        let start = match (walk::snapshot(dir, id)?, carried.take()) {
            (Some(snapshot), _) => snapshot,
            (None, Some((before, state))) if before + 1 == id => state,
            (None, _) if id == first => emptied(mended),
            (None, _) => Replay::of(dir, id - 1)?.map_or_else(|| emptied(mended), |it| it.state),
        };
        carried = Some((id, Rewrite { dir, survey, mended, id }.run(start, id == last)?));
        done += len(&id);
        progress(done, total);
    }

    let (segment, group) = begin(dir, last + 1, mended)?;
    // Room for commits. On a full disk the log opens without it.
    if segment.file.allocate(dir.options.segment_size()).is_err() {
        let _ = segment.file.truncate(0);
    }
    end(&segment, &group)
}

/// Stands in for the oldest snapshot: `state` with nothing past what retention has deleted.
fn emptied(state: &State) -> State {
    let mut emptied = state.clone();
    for (id, shard) in &state.shards {
        let time = shard.trimmed.latest.max(state.stream.start.unwrap_or_default());
        roll_back(&mut emptied, id, shard.trimmed.clone(), time);
    }
    emptied
}

fn begin(dir: &Directory, id: u64, snapshot: &State) -> Result<(Segment, Group)> {
    let segment = staging::create(dir, id)?;
    let mut group = Group::first(&segment);
    group.push(Kind::Snapshot, snapshot)?;
    Ok((segment, group))
}

fn end(segment: &Segment, group: &Group) -> Result<()> {
    group.write(segment)?;
    segment.sync()
}

struct Rewrite<'a> {
    dir: &'a Directory,
    survey: &'a Survey,
    mended: &'a State,
    id: u64,
}

impl Rewrite<'_> {
    /// Stages the segment, which begins at `start`, and gives the state at its end.
    fn run(&self, start: State, last: bool) -> Result<State> {
        let (segment, mut group) = begin(self.dir, self.id, &start)?;
        let mut replay = Replay::new(start.clone());
        let (mut active, mut ends) = (Active::new(self.id), BTreeMap::new());
        let tip = |replay: &Replay, id: &ShardId| {
            replay.state.shards.get(id).map(|shard| shard.tip.clone()).unwrap_or_default()
        };
        walk::walk(self.dir, self.id, last, |piece| {
            let piece = match piece {
                Piece::Records(frame, _) if self.is_damaged(frame.offset) => Piece::Scar,
                piece => piece,
            };
            match &piece {
                Piece::BadHeader | Piece::Snapshot(_) => {}
                // If later snapshots are lost one day, their replay has to know of this loss too.
                Piece::Damaged(..) | Piece::Scar => drop(group.push(Kind::Scar, &())?),
                Piece::Change(frame, _) => drop(group.push_copy(frame)?),
                Piece::Records(frame, append) => {
                    let (offset, len) = group.push_copy(frame)?;
                    let before = tip(&replay, &append.shard);
                    let before = Edge { index: before.index.min(append.index), ..before };
                    active.note(append, &before, offset, len);
                }
            }
            replay.feed(&piece);
            if let Piece::Records(_, append) = &piece {
                ends.insert(append.shard.clone(), tip(&replay, &append.shard));
            }
            if group.len() >= GROUP_LEN {
                group.write(&segment)?;
                group = Group::stamped(&segment, group.end());
            }
            Ok(())
        })?;
        group.write(&segment)?;

        self.span_last_holes(&start, &mut active, &mut ends)?;
        let mut table = Group::stamped(&segment, group.end());
        table.push_table(active.spans, |id| ends.get(id).cloned())?;
        end(&segment, &table)?;
        Ok(replay.state)
    }

    fn is_damaged(&self, offset: u64) -> bool {
        let ranges = self.survey.damaged.get(&self.id).map_or(&[][..], Vec::as_slice);
        let next = ranges.get(ranges.partition_point(|range| range.end <= offset));
        next.is_some_and(|range| range.contains(&offset))
    }

    /// Stretches each shard's span over the records that it lost at the segment's end, so that
    /// their hole goes when retention deletes the segment.
    fn span_last_holes(
        &self,
        start: &State,
        active: &mut Active,
        ends: &mut BTreeMap<ShardId, Edge>,
    ) -> Result<()> {
        let Some(next) = walk::snapshot(self.dir, self.id + 1)? else { return Ok(()) };
        for (id, shard) in next.shards {
            let before = start.shards.get(&id);
            let from = before.map(|shard| shard.tip.clone()).unwrap_or_default();
            let sound = ends.get(&id).unwrap_or(&from);
            if shard.tip.last != sound.last && self.is_lost(&id, sound.index..shard.tip.index) {
                let earliest = before.map(|shard| shard.progress.time).unwrap_or_default();
                let empty = OpenSpan { from, earliest, batches: Vec::new() };
                active.spans.entry(id.clone()).or_insert(empty);
                ends.insert(id, shard.tip);
            }
        }
        Ok(())
    }

    /// Whether the mended shard counts these entries and has no sound record among them. A snapshot
    /// from before a roll-back can count others.
    fn is_lost(&self, id: &ShardId, indexes: Range<u64>) -> bool {
        let Some((shard, cover)) = self.mended.shards.get(id).zip(self.survey.covers.get(id))
        else {
            return false;
        };
        let apart = |start, end| end <= indexes.start || indexes.end <= start;
        !indexes.is_empty()
            && (shard.trimmed.index + 1..=shard.tip.index).contains(&indexes.end)
            && cover.runs.iter().all(|run| apart(run.start, run.end.index))
    }
}
