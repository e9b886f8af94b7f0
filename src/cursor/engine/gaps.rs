//! What a lane does where the log has no records for it: at a gap, or in a hole.

use fanlog_storage::{Gap, GapReason, Hole, HoleEnd, LogPosition, Mark, ShardId, WhenFull};

use super::Engine;
use crate::cursor::lane::Lane;
use crate::cursor::{OnGap, OwnGaps};
use crate::position::place;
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
        let LogPosition { index, time, .. } = lane.delivered;
        if !place::seeks_past(&lane.delivered, gap) {
            self.check_gap(gap)?;
        }
        let time = lane.delivered.sought_time().unwrap_or(time.max(gap.to));
        let after = LogPosition { index: index + 1, time, ..lane.delivered.clone() };
        self.pass(id, lane, after);
        Ok(())
    }

    /// Passes a gap that is this cursor's alone.
    pub(super) fn pass_own_gap(&self, lane: &mut Lane) -> Result<()> {
        if let Some(id) = lane.gap {
            let gap = self.registry.log.state(|state| state.gaps.get(&id).cloned());
            if let Some(gap) = gap.filter(|gap| !gap.accepted) {
                self.check_gap(&gap)?;
                if gap.cursor.is_some() {
                    self.registry.log.accept_gap(id)?;
                }
            }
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
                gap.shard == *id && !gap.accepted && !place::seeks_past(&lane.delivered, gap)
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
                (Some(Mark { sequence: last, done: None }), sought > Some(&highest))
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
            self.own_gaps().record(id, &from, (from.time, time), GapReason::Skipped)?;
        }
        (lane.refetch, lane.trouble) = (None, None);
        let seeking = from.seeking && (last.is_none() || from.mark != last);
        let mark = if seeking { from.mark } else { last.or(from.mark) };
        self.pass(id, lane, LogPosition { index: hole.indexes.end, mark, time, seeking });
        Ok(true)
    }

    pub(super) fn own_gaps(&self) -> OwnGaps<'_> {
        let accepts = self.options.on_gap == OnGap::Continue;
        OwnGaps { log: &self.registry.log, cursor: &self.name, accepts }
    }
}
