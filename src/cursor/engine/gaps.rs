//! What a lane does where the log has no records for it: at a gap, or in a hole.

use fanlog_storage::{Gap, GapReason, Hole, HoleEnd, Mark, Position, ShardId, Timestamp, WhenFull};

use super::Engine;
use crate::cursor::lane::Lane;
use crate::cursor::{OnGap, position};
use crate::{Error, Result};

impl Engine {
    /// Fails unless this cursor may pass `gap`.
    fn check_gap(&self, gap: &Gap) -> Result<()> {
        match self.options.on_gap {
            _ if gap.accepted => {}
            OnGap::Stop => return Err(Error::at_gap(gap.into())),
            OnGap::Continue => {
                tracing::warn!(cursor = %self.name, "going on past {}", crate::Gap::from(gap));
            }
        }
        Ok(())
    }

    /// Passes a gap that is one of the shard's entries.
    pub(super) fn pass_gap(&self, id: &ShardId, lane: &mut Lane, gap: &Gap) -> Result<()> {
        let Position { index, time, .. } = lane.delivered;
        if !position::seeks_past(&lane.delivered, gap) {
            self.check_gap(gap)?;
        }
        let after = Position { index: index + 1, time: time.max(gap.to), ..lane.delivered.clone() };
        self.pass(id, lane, after);
        Ok(())
    }

    /// Passes a gap that is this cursor's alone.
    pub(super) fn pass_own_gap(&self, lane: &mut Lane) -> Result<()> {
        if let Some(id) = lane.gap {
            let gap = self.registry.log.state(|state| state.gaps.get(&id).cloned());
            gap.map_or(Ok(()), |gap| self.check_gap(&gap))?;
            lane.gap = None;
        }
        Ok(())
    }

    /// Moves a lane past `hole` if nothing there is left to refetch, and says whether it did.
    pub(super) fn pass_hole(&self, id: &ShardId, lane: &mut Lane, hole: &Hole) -> Result<bool> {
        let (skips, trimmed, gap) = self.registry.log.state(|state| {
            let policy = state.cursors.get(&self.name).map(|cursor| cursor.when_full);
            let trimmed = state.shards.get(id).map(|shard| shard.trimmed.clone());
            let inside = lane.delivered.index..hole.indexes.end;
            let mut gaps = state.gaps.values().filter(|gap| {
                gap.shard == *id && !gap.accepted && !position::seeks_past(&lane.delivered, gap)
            });
            let gap = gaps.find(|gap| gap.index.is_some_and(|index| inside.contains(&index)));
            (policy == Some(WhenFull::Skip), trimmed.unwrap_or_default(), gap.cloned())
        });
        // The hole may have grown since the refetch that has finished began.
        let refetched = lane.refetch.as_ref().filter(|it| it.route.is_none()).map(|it| &it.hole);
        let hole = refetched.unwrap_or(hole).clone();
        let from = lane.delivered.clone();
        let sought = from.mark.as_ref().filter(|_| from.seeking).map(|mark| &mark.sequence);
        let (last, is_beyond) = match hole.end {
            HoleEnd::After { last, highest } => {
                (Some(Mark { sequence: last, inner: None }), sought > Some(&highest))
            }
            HoleEnd::Before(next) => (None, sought >= Some(&next)),
        };
        let is_through = refetched.is_some() || is_beyond || (last.is_some() && from.mark == last);
        let skips = skips && !is_through && hole.indexes.end <= trimmed.index;
        if !is_through && !skips {
            return Ok(false);
        }
        gap.map_or(Ok(()), |gap| self.check_gap(&gap))?;
        let mut time = from.time;
        if skips {
            time = time.max(trimmed.latest);
            self.record_gap(id, &from, (from.time, time), GapReason::Skipped)?;
        }
        (lane.refetch, lane.trouble) = (None, None);
        let mark = if from.seeking { from.mark } else { last.or(from.mark) };
        self.pass(id, lane, Position { index: hole.indexes.end, mark, time, ..from });
        Ok(true)
    }

    /// The gap for what has expired after `from`, recorded now unless it was before. With `exact`
    /// an earlier one counts only if nothing more has expired since.
    pub(super) fn note_expired(
        &self,
        id: &ShardId,
        from: &Position,
        times: (Timestamp, Timestamp),
        exact: bool,
    ) -> Result<u64> {
        let after = from.mark.as_ref().map(|mark| &mark.sequence);
        let known = self.registry.log.state(|state| {
            let is_ours = |gap: &&Gap| gap.cursor.as_ref().is_none_or(|name| *name == self.name);
            let mut gaps = state.gaps.values().filter(is_ours).filter(|gap| gap.shard == *id);
            let covers = |gap: &Gap| !exact || gap.to >= times.1;
            gaps.find(|gap| gap.after.as_ref() == after && covers(gap)).map(|gap| gap.id)
        });
        known.map_or_else(|| self.record_gap(id, from, times, GapReason::Expired), Ok)
    }

    fn record_gap(
        &self,
        id: &ShardId,
        position: &Position,
        (from, to): (Timestamp, Timestamp),
        reason: GapReason,
    ) -> Result<u64> {
        // A lane that has had nothing has no time.
        let stream = self.registry.log.state(|state| state.stream.clone());
        let origin = stream.created.max(stream.start.unwrap_or_default());
        let from = if from == Timestamp::default() { origin.min(to) } else { from };
        let gap = self.registry.log.add_gap(Gap {
            id: 0,
            shard: id.clone(),
            index: None,
            cursor: Some(self.name.clone()),
            after: position.mark.as_ref().map(|mark| mark.sequence.clone()),
            from,
            to,
            reason,
            accepted: reason == GapReason::Skipped || self.options.on_gap == OnGap::Continue,
        })?;
        tracing::error!("{}", crate::Gap::from(&gap));
        Ok(gap.id)
    }
}
