//! One pass over every segment: where the damage is, and which records are sound.

use std::collections::BTreeMap;
use std::ops::Range;

use super::report::Report;
use super::walk::{Piece, unless_damaged};
use super::{Replay, walk};
use crate::segment::{Batch, HEADER_LEN, Segment, read_last};
use crate::state::{Append, Change};
use crate::{
    Affected, Damage, Directory, Edge, Error, Result, SequenceNumber, ShardId, State, Timestamp,
    segment,
};

#[derive(Debug)]
pub(super) struct Survey {
    pub report: Report,
    /// The state as far as sound frames tell, before anything is mended.
    pub state: State,
    /// The id and length of each segment that the state counts and that exists.
    pub segments: Vec<(u64, u64)>,
    /// For each damaged segment that exists, the damaged ranges in order.
    pub damaged: BTreeMap<u64, Vec<Range<u64>>>,
    pub covers: BTreeMap<ShardId, Cover>,
    /// The snapshot of the oldest segment, if it can be read.
    pub oldest: Option<State>,
    /// The places in the report of the damage that may have taken frames.
    lossy: Vec<usize>,
}

/// The sound records of one shard.
#[derive(Debug, Default)]
pub(super) struct Cover {
    pub runs: Vec<Run>,
    /// The time from which it was wanted, if a sound frame from before its records says so.
    pub began: Option<Timestamp>,
    /// How much of `lossy` cannot have taken records after the last run.
    cleared: usize,
}

/// Sound records with consecutive indexes.
#[derive(Debug)]
pub(super) struct Run {
    pub start: u64,
    first: SequenceNumber,
    pub end: Edge,
    /// How much of `lossy` cannot have taken the records just before it.
    cleared: usize,
}

/// Entries that the state counts, and that are neither sound records nor gaps.
#[derive(Debug)]
pub(super) struct Loss {
    pub records: Affected,
    cleared: usize,
}

impl Survey {
    pub fn take(dir: &Directory, progress: &mut dyn FnMut(u64, u64)) -> Result<Self> {
        let mut segments = dir.list_segments()?;
        let Replay { state, doubted, .. } = latest(dir, &segments)?;
        segments.retain(|(id, _)| *id >= state.first_segment);
        let bytes = segments.iter().map(|(_, len)| len).sum();
        let mut survey = Self {
            report: Report { segments: segments.len() as u64, bytes, ..Report::default() },
            covers: state.shards.keys().map(|id| (id.clone(), Cover::default())).collect(),
            segments: segments.clone(),
            damaged: BTreeMap::new(),
            oldest: None,
            lossy: Vec::new(),
            state,
        };
        let (mut done, mut expected) = (0, survey.state.first_segment);
        progress(done, bytes);
        for (i, &(id, len)) in segments.iter().enumerate() {
            if id > expected {
                let several = "the file and some after it are missing";
                let what = if id == expected + 1 { segment::MISSING } else { several };
                survey.lossy.push(survey.report.damage.len());
                survey.report_at(dir, expected, 0, what);
            }
            survey.check(dir, id, i + 1 == segments.len())?;
            (done, expected) = (done + len, id + 1);
            progress(done, bytes);
        }
        survey.blame(dir);
        if let Some(&last) = survey.lossy.last() {
            let tips =
                doubted.iter().filter_map(|id| Some((id, &survey.state.shards.get(id)?.tip)));
            survey.report.damage[last]
                .affected
                .extend(tips.map(|(id, tip)| Affected::past(id, tip)));
        }
        Ok(survey)
    }

    fn check(&mut self, dir: &Directory, id: u64, last: bool) -> Result<()> {
        let mut batches = BTreeMap::<ShardId, Vec<Batch>>::new();
        walk::walk(dir, id, last, |piece| {
            match piece {
                Piece::BadHeader => self.note(dir, id, 0..HEADER_LEN, "the header is damaged"),
                Piece::Damaged(range, what) => self.note_loss(dir, id, range, what),
                Piece::Snapshot(snapshot) => self.see_snapshot(id, snapshot),
                Piece::Records(frame, append) if self.cover(&append) => {
                    let (index, count) = (append.index, append.records.len() as u32);
                    let batch = Batch { index, count, offset: frame.offset, len: frame.len() };
                    batches.entry(append.shard).or_default().push(batch);
                }
                Piece::Records(frame, _) => {
                    self.note_loss(dir, id, frame.offset..frame.end(), "records are out of place");
                }
                Piece::Change(_, Change::AddShard(id, shard)) => {
                    self.covers.entry(id).or_default().began = Some(shard.progress.time);
                }
                Piece::Change(..) | Piece::Scar => {}
            }
            Ok(())
        })?;
        if self.damaged.contains_key(&id) {
            return Ok(());
        }
        let Some((segment, _)) = walk::open(dir, id)? else { return Ok(()) };
        let checked = match last {
            true => read_last(&segment).map(drop),
            false => self.check_table(&segment, batches),
        };
        match checked {
            Err(Error::Damaged(it)) => self.note(dir, id, it.offset..it.offset, it.what),
            checked => checked?,
        }
        Ok(())
    }

    fn check_table(
        &self,
        segment: &Segment,
        mut seen: BTreeMap<ShardId, Vec<Batch>>,
    ) -> Result<()> {
        let wrong = |offset| segment.damaged(offset, "the table does not match the frames");
        for (id, span) in &segment.read_summary()?.spans {
            let tip = self.state.shards.get(id).map_or(u64::MAX, |shard| shard.tip.index);
            let listed = segment.read_batches(span)?;
            if listed != seen.remove(id).unwrap_or_default() || span.to.index > tip {
                return Err(wrong(span.batches.0));
            }
        }
        seen.values().flatten().next().map_or(Ok(()), |batch| Err(wrong(batch.offset)))
    }

    fn see_snapshot(&mut self, id: u64, snapshot: State) {
        for (id, cover) in &mut self.covers {
            let shard = snapshot.shards.get(id);
            let last = shard.and_then(|shard| shard.tip.last.as_ref());
            let trimmed = self.state.shards.get(id).map(|shard| &shard.trimmed);
            let sound = cover.runs.last().map(|run| &run.end).or(trimmed);
            if last == sound.and_then(|edge| edge.last.as_ref()) {
                cover.cleared = self.lossy.len();
            }
            if let (Some(shard), None) = (shard, last) {
                cover.began = Some(shard.progress.time);
            }
        }
        if self.segments.first().is_some_and(|(oldest, _)| *oldest == id) {
            self.oldest = Some(snapshot);
        }
    }

    /// Counts records as sound, unless they have no place in their shard.
    fn cover(&mut self, append: &Append) -> bool {
        let Some(shard) = self.state.shards.get(&append.shard) else { return false };
        let cover = self.covers.entry(append.shard.clone()).or_default();
        let before = cover.runs.last().map_or(&shard.trimmed, |run| &run.end);
        if append.index < before.index || append.end() > shard.tip.index {
            return false;
        }
        if append.index > before.index || cover.runs.is_empty() {
            let (first, end) = (append.first.clone(), before.clone());
            cover.runs.push(Run { start: append.index, first, end, cleared: cover.cleared });
        }
        if let Some(run) = cover.runs.last_mut() {
            run.end.extend(append);
        }
        cover.cleared = self.lossy.len();
        self.report.records += append.records.len() as u64;
        true
    }

    fn note_loss(&mut self, dir: &Directory, id: u64, range: Range<u64>, what: &'static str) {
        self.note(dir, id, range, what);
        self.lossy.push(self.report.damage.len() - 1);
    }

    fn note(&mut self, dir: &Directory, id: u64, range: Range<u64>, what: &'static str) {
        let ranges = self.damaged.entry(id).or_default();
        match ranges.last_mut() {
            Some(last) if last.end >= range.start => last.end = last.end.max(range.end),
            _ => {
                ranges.push(range.clone());
                self.report_at(dir, id, range.start, what);
            }
        }
    }

    fn report_at(&mut self, dir: &Directory, id: u64, offset: u64, what: &'static str) {
        let path = dir.segments.join(segment::file_name(id));
        self.report.damage.push(Damage { path, offset, what, affected: Vec::new() });
    }

    /// Lists each new loss under the first damage that can have caused it.
    fn blame(&mut self, dir: &Directory) {
        let mut unexplained = Vec::new();
        for (id, shard) in &self.state.shards {
            for Loss { records, cleared } in self.losses(id, &shard.trimmed) {
                let hole = shard.hole_at(records.indexes.start);
                if hole.is_some_and(|hole| records.indexes.end <= hole.indexes.end) {
                    continue;
                }
                match self.lossy.get(cleared) {
                    Some(&at) => self.report.damage[at].affected.push(records),
                    None => unexplained.push(records),
                }
            }
        }
        if !unexplained.is_empty() {
            let (path, what) = (dir.segments.clone(), "no segment has the records");
            self.report.damage.push(Damage { path, offset: 0, what, affected: unexplained });
        }
    }

    /// A shard's losses from `trimmed` on, in order. Those after its last sound record have no
    /// `before`.
    pub fn losses(&self, id: &ShardId, trimmed: &Edge) -> Vec<Loss> {
        let (Some(shard), Some(cover)) = (self.state.shards.get(id), self.covers.get(id)) else {
            return Vec::new();
        };
        let gaps = self.state.gaps.values().filter(|gap| gap.shard == *id);
        let gaps: std::collections::BTreeSet<_> = gaps.filter_map(|gap| gap.index).collect();
        let afters = [trimmed].into_iter().chain(cover.runs.iter().map(|run| &run.end));
        let befores = cover.runs.iter().map(|run| (run.start, Some(&run.first), run.cleared));
        let befores = befores.chain([(shard.tip.index, None, cover.cleared)]);

        let mut losses = Vec::new();
        for (after, (end, before, cleared)) in afters.zip(befores) {
            let mut start = after.index;
            for &stop in gaps.range(start..end.max(start)).chain([&end]) {
                if start < stop {
                    let (indexes, before) = (start..stop, before.cloned());
                    let records = Affected { indexes, before, ..Affected::past(id, after) };
                    losses.push(Loss { records, cleared });
                }
                start = stop + 1;
            }
        }
        losses
    }

    /// The sealed segments that are sound, but whose tables reach past the tips of `mended`.
    pub fn outdated(&self, dir: &Directory, mended: &State) -> Result<Vec<u64>> {
        let mut outdated = Vec::new();
        for &(id, _) in &self.segments {
            let Some((segment, _)) = walk::open(dir, id)? else { continue };
            let Some(summary) = unless_damaged(segment.read_summary())? else { continue };
            let tip = |id| mended.shards.get(id).map_or(u64::MAX, |shard| shard.tip.index);
            if summary.spans.iter().any(|(id, span)| span.to.index > tip(id)) {
                outdated.push(id);
            }
        }
        Ok(outdated)
    }
}

/// Replays the log from its newest snapshot that can be read.
fn latest(dir: &Directory, segments: &[(u64, u64)]) -> Result<Replay> {
    let (last, _) = *segments.last().ok_or_else(|| Error::NoLog(dir.path().into()))?;
    for (i, &(base, _)) in segments.iter().enumerate().rev() {
        let Some(mut replay) = walk::snapshot(dir, base)?.map(Replay::new) else { continue };
        let mut expected = base;
        for &(id, _) in &segments[i..] {
            if id > expected {
                replay.lose();
            }
            replay.through(dir, id, id == last)?;
            expected = id + 1;
        }
        return Ok(replay);
    }
    Err(Error::Internal(format!(
        "no segment in {:?} starts with a sound snapshot, so nothing says which stream they \
         hold; restore them from a backup, or read the stream into another directory with \
         `--from trim-horizon`",
        dir.segments
    )))
}
