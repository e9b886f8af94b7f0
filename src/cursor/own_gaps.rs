//! Recording the gaps that are one cursor's alone.

use std::collections::BTreeMap;

use fanlog_storage::{CursorName, Gap, GapReason, Log, LogPosition, ShardId, Timestamp};

use crate::Result;
use crate::position::place::Located;

pub(super) struct OwnGaps<'a> {
    pub log: &'a Log,
    pub cursor: &'a CursorName,
    /// Whether the cursor is known to go on past gaps.
    pub accepts: bool,
}

impl OwnGaps<'_> {
    /// Stores positions from outside, after the gaps that lie just ahead of them.
    pub fn place(&self, places: BTreeMap<ShardId, Located>) -> Result<()> {
        for (id, Located { position, lost_until, .. }) in &places {
            if let Some(to) = lost_until {
                self.note_expired(id, position, (position.time, *to), false)?;
            }
        }
        let positions = places.into_iter().map(|(id, place)| (id, place.position));
        Ok(self.log.place(self.cursor, positions.collect())?)
    }

    /// The gap for what has expired after `from`, recorded now unless it was before. With `exact`
    /// an earlier one counts only if nothing more has expired since.
    pub fn note_expired(
        &self,
        id: &ShardId,
        from: &LogPosition,
        times: (Timestamp, Timestamp),
        exact: bool,
    ) -> Result<u64> {
        let after = from.mark.as_ref().map(|mark| &mark.sequence);
        let known = self.log.state(|state| {
            let is_ours = |gap: &&Gap| gap.cursor.as_ref().is_none_or(|name| name == self.cursor);
            let mut gaps = state.gaps.values().filter(is_ours).filter(|gap| gap.shard == *id);
            let covers = |gap: &Gap| gap.to >= if exact { times.1 } else { times.0 };
            gaps.find(|gap| gap.after.as_ref() == after && covers(gap)).map(|gap| gap.id)
        });
        known.map_or_else(|| self.record(id, from, times, GapReason::Expired), Ok)
    }

    pub fn record(
        &self,
        id: &ShardId,
        position: &LogPosition,
        (from, to): (Timestamp, Timestamp),
        reason: GapReason,
    ) -> Result<u64> {
        // A cursor that has had nothing has no time.
        let stream = self.log.state(|state| state.stream.clone());
        let origin = stream.created.max(stream.start.unwrap_or_default());
        let from = if from == Timestamp::default() { origin.min(to) } else { from };
        let gap = self.log.add_gap(Gap {
            id: 0,
            shard: id.clone(),
            index: None,
            cursor: Some(self.cursor.clone()),
            after: position.mark.as_ref().map(|mark| mark.sequence.clone()),
            from,
            to,
            reason,
            accepted: reason == GapReason::Skipped || self.accepts,
        })?;
        tracing::error!("{}", crate::Gap::from(&gap));
        Ok(gap.id)
    }
}
