//! Whether a full log deletes its oldest segment or waits. The first rule that fits decides:
//!
//! 1. Every cursor has read the segment: it goes.
//! 2. A cursor that blocks has not: the log waits.
//! 3. No reader is waiting for more, but in quiet shards: the log waits, as that costs nobody.
//! 4. Ingest is far behind, and a cursor is advancing through records of the segment that it could
//!    not refetch in time: the log waits, so that a first start on an old backlog loses nothing.
//! 5. Otherwise it goes, and those that have not read it refetch or skip it.
//!
//! No wait depends on anything that needs the room. Nothing here reads a clock or the disk.

use std::collections::BTreeMap;
use std::time::Duration;

use foldhash::{HashMap, HashSet};

use super::{Pause, Reason};
use crate::reader::Reader;
use crate::segment::{Span, Summary};
use crate::{Assignments, CursorName, Shard, ShardId, State, Timestamp, WhenFull};

/// Kinesis stands in for the disk, for a record that is unsynced or that a cursor has not read, only
/// if it will hold that record for this much longer.
pub(crate) const REFETCH_MARGIN: Duration = Duration::from_secs(3600);
/// Ingest is working through a backlog when it is further behind than this.
const FAR_BEHIND: Duration = Duration::from_secs(3600);

/// Kinesis sends one every 5 s. They stop when a shard's records wait for memory.
const HEARTBEAT_LASTS: Duration = Duration::from_secs(15);

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    /// With the cursors whose next record is in the segment.
    Delete(Vec<Passed>),
    Wait(Pause),
}

/// A cursor that the log is about to leave behind.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Passed {
    pub cursor: CursorName,
    /// The shard in which Kinesis drops its next record first, and how soon.
    pub shard: ShardId,
    pub time_left: Duration,
}

/// All that the rules go by, but the readers.
pub(super) struct Rules<'a> {
    pub now: Timestamp,
    /// How long a reader that does nothing still counts as asking, and as advancing.
    pub patience: Duration,
    /// The state as a crash would leave it, and with every accepted change.
    pub written: &'a State,
    pub head: &'a State,
    pub oldest: &'a Summary,
    /// Where each shard stood about a segment ago, if it has grown since.
    pub recent: &'a HashMap<ShardId, u64>,
    pub assignments: &'a Assignments,
}

/// A cursor, with its reader if it is open.
#[derive(Clone, Copy)]
struct Who<'a>(&'a CursorName, Option<&'a Reader>);

impl Rules<'_> {
    /// Whether every cursor has acknowledged the segment, which is all that its age asks for.
    pub fn is_acknowledged(&self) -> bool {
        !self.lacks_cursors()
            && self.head.cursors.keys().all(|name| self.unread(Who(name, None)).next().is_none())
    }

    pub fn judge<'r>(&self, readers: impl IntoIterator<Item = &'r mut Reader>) -> Verdict {
        let wait = |reason, cursors| Verdict::Wait(Pause { reason, cursors, disk_full: false });
        let mut readers: Vec<_> = readers.into_iter().collect();
        let is_served =
            |it: &&mut Reader| it.serves_clients && self.awaited_by(it).next().is_some();
        if self.lacks_cursors() && !readers.iter().any(is_served) {
            return wait(Reason::NobodyWaits, Vec::new());
        }
        let advancing = readers.iter_mut().filter_map(|it| self.if_advancing_at_risk(it));
        let advancing: Vec<_> = advancing.collect();
        let open: BTreeMap<_, _> =
            readers.iter().filter_map(|it| Some((it.cursor.as_ref()?, &**it))).collect();
        let cursors = self.head.cursors.keys().map(|name| {
            // One that blocks is waited for until it acknowledges, unless it needs more to do so.
            let counts = |reader: &&Reader| {
                self.policy(name) != WhenFull::Block || self.awaited_by(reader).next().is_some()
            };
            Who(name, open.get(name).copied().filter(counts))
        });
        let behind: Vec<_> = cursors.filter(|who| self.unread(*who).next().is_some()).collect();
        if behind.is_empty() {
            return Verdict::Delete(Vec::new());
        }

        let awaited: HashSet<_> = readers
            .iter()
            .flat_map(|it| self.awaited_by(it))
            .filter(|id| !self.is_quiet(id))
            .collect();
        let blocking = self.blocking(&behind, &awaited);
        if !blocking.is_empty() {
            wait(Reason::Blocked, blocking)
        } else if awaited.is_empty() {
            wait(Reason::NobodyWaits, behind.iter().map(|who| who.0.clone()).collect())
        } else if !advancing.is_empty() && self.is_far_behind() && !self.is_any_expiring(&awaited) {
            wait(Reason::OldBacklog, advancing)
        } else {
            Verdict::Delete(behind.into_iter().filter_map(|who| self.passed(who)).collect())
        }
    }

    /// A new cursor starts at the log's oldest record, so with none the records are kept for it.
    fn lacks_cursors(&self) -> bool {
        self.head.cursors.is_empty() && !self.oldest.spans.is_empty()
    }

    /// How far a cursor has come, in one state. What it has handled counts as read: a handler that
    /// checkpoints only when it is called would otherwise wait for the room that it takes up.
    fn reached(state: &State, Who(name, reader): Who<'_>, shard: &ShardId) -> u64 {
        let handled = reader.and_then(|reader| reader.handled.get(shard));
        state.index_of(name, shard).max(handled.copied().unwrap_or(0))
    }

    /// The parts of the segment that a cursor needs, now or after a crash.
    fn unread<'a>(&'a self, who: Who<'a>) -> impl Iterator<Item = (&'a ShardId, &'a Span)> {
        self.oldest.spans.iter().filter(move |(shard, span)| {
            let lacks = |state| Self::reached(state, who, shard) < span.to.index;
            self.head.shards.contains_key(*shard) && (lacks(self.head) || lacks(self.written))
        })
    }

    /// Whether the cursor has finished the shard's ancestors and, in a fleet, has the shard here.
    fn may_read(&self, who: Who<'_>, id: &ShardId) -> bool {
        if self.head.lease_table.is_some() {
            return self.assignments.get(who.0).is_some_and(|it| it.due.contains(id));
        }
        let parents = |id| self.head.shards.get(id).into_iter().flat_map(|shard| &shard.parents);
        let (mut ancestors, mut seen): (Vec<_>, _) = (parents(id).collect(), HashSet::default());
        while let Some(id) = ancestors.pop() {
            match self.head.shards.get(id).filter(|_| seen.insert(id)) {
                Some(it) if !it.ended || Self::reached(self.head, who, id) < it.tip.index => {
                    return false;
                }
                // One with records was started only after its own parents.
                Some(it) if it.tip.index == 0 => ancestors.extend(parents(id)),
                _ => {}
            }
        }
        true
    }

    /// The shards in which a reader that asks for more has little left to read, and more is to come.
    fn awaited_by<'a>(&'a self, reader: &'a Reader) -> impl Iterator<Item = &'a ShardId> {
        let shards = self.head.shards.iter().filter(move |(id, shard)| {
            let Some(name) = &reader.cursor else { return !shard.ended };
            let who = Who(name, Some(reader));
            let (reached, written) =
                (Self::reached(self.head, who, id), self.written.shards.get(*id));
            let recent = self.recent.get(*id).copied().or(written.map(|it| it.tip.index));
            reached >= recent.unwrap_or(0)
                && (!shard.ended || reached < shard.tip.index)
                && self.may_read(who, id)
        });
        let is_asking = reader.asked.since(self.now - self.patience);
        is_asking.then_some(shards).into_iter().flatten().map(|(id, _)| id)
    }

    /// Whether Kinesis has just said that the shard has nothing new. Room would then gain it nothing.
    fn is_quiet(&self, id: &ShardId) -> bool {
        let shards = self.head.shards.get(id).zip(self.written.shards.get(id));
        shards.is_some_and(|(Shard { tip, progress, .. }, written)| {
            let had_heartbeat = progress.continuation.is_some() || progress.time > tip.latest;
            had_heartbeat
                && tip.index == written.tip.index
                && self.now.since(progress.time) < HEARTBEAT_LASTS
        })
    }

    /// In a fleet a child can be in the log before its parent. Its records then hold the log only
    /// while no parent is awaited here, be it the same cursor's or one that another worker waits for.
    fn blocking(&self, behind: &[Who<'_>], awaited: &HashSet<&ShardId>) -> Vec<CursorName> {
        let mut parents = self.head.shards.values().flat_map(|shard| &shard.parents);
        let is_a_parent_awaited = parents.any(|parent| awaited.contains(parent));
        let blocks = |who: &&Who<'_>| {
            let assignment = self.assignments.get(who.0).filter(|_| is_a_parent_awaited);
            let holds = |(id, _)| assignment.is_none_or(|it| !it.after_parents.contains(id));
            self.policy(who.0) == WhenFull::Block && self.unread(**who).any(holds)
        };
        behind.iter().filter(blocks).map(|who| who.0.clone()).collect()
    }

    fn policy(&self, cursor: &CursorName) -> WhenFull {
        self.head.cursors.get(cursor).map(|it| it.when_full).unwrap_or_default()
    }

    /// Gives the reader's cursor if it is advancing through records that it could not refetch.
    fn if_advancing_at_risk(&self, reader: &mut Reader) -> Option<CursorName> {
        let name = reader.cursor.clone().filter(|name| self.policy(name) != WhenFull::Skip)?;
        let (who, positions) = (Who(&name, Some(reader)), &self.head.cursors.get(&name)?.positions);
        let at_risk = self.unread(who).filter(|(id, span)| {
            self.time_left(span.earliest) < REFETCH_MARGIN && self.may_read(who, id)
        });
        let mark = |id| Some(positions.get(id)?.mark.as_ref()?.sequence.clone());
        let place = |id| (Self::reached(self.head, who, id), mark(id));
        let places: Vec<_> = at_risk.map(|(id, _)| (id.clone(), place(id))).collect();
        let mut is_advancing = false;
        for (shard, place) in places {
            is_advancing |= reader.is_advancing(&shard, place, self.now, self.patience);
        }
        is_advancing.then_some(name)
    }

    /// How long Kinesis will still hold a record that arrived then.
    fn time_left(&self, arrival: Timestamp) -> Duration {
        (arrival + self.head.retention).since(self.now)
    }

    fn is_far_behind(&self) -> bool {
        let is_read_here = |id| {
            self.head.lease_table.is_none()
                || self.assignments.values().any(|it| it.due.contains(id))
        };
        self.head.shards.iter().any(|(id, shard)| {
            let is_begun = shard.tip.index > 0 && !shard.ended;
            is_begun && self.now.since(shard.progress.time) > FAR_BEHIND && is_read_here(id)
        })
    }

    /// Whether more waiting could cost a reader records that a consumer of its own would have got.
    fn is_any_expiring(&self, awaited: &HashSet<&ShardId>) -> bool {
        let mut shards = awaited.iter().filter_map(|id| self.head.shards.get(*id));
        shards.any(|it| !it.ended && self.time_left(self.head.whole_until(it)) < self.patience)
    }

    fn passed(&self, who: Who<'_>) -> Option<Passed> {
        let reached = |id: &ShardId| Self::reached(self.head, who, id);
        let is_inside = |(id, span): &(&ShardId, &Span)| {
            (span.from.index..span.to.index).contains(&reached(id))
        };
        let (shard, span) = self.unread(who).filter(is_inside).min_by_key(|(_, it)| it.earliest)?;
        let time_left = self.time_left(span.earliest);
        Some(Passed { cursor: who.0.clone(), shard: shard.clone(), time_left })
    }
}

#[cfg(test)]
#[path = "rules_tests.rs"]
mod tests;
