//! Deleting the oldest segments, and knowing when that is not allowed.

use std::collections::BTreeSet;
use std::fmt;
use std::io::ErrorKind;
use std::time::{Duration, Instant};

use super::{Item, Writer};
use crate::error::Context;
use crate::segment::{self, Summary};
use crate::state::Change;
use crate::{Cursor, CursorName, Result, State, Timestamp, WhenFull};

/// Kinesis stands in for the disk, for a record that is unsynced or that a cursor has not read, only
/// if it will hold that record for this much longer.
pub(crate) const REFETCH_MARGIN: Duration = Duration::from_secs(3600);

/// Why the log takes no records for now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pause {
    /// The disk is full, rather than the log at its limit.
    pub disk_full: bool,
    /// The cursors that hold back the oldest segment.
    pub cursors: Vec<CursorName>,
}

impl fmt::Display for Pause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cursors: Vec<_> = self.cursors.iter().map(CursorName::as_str).collect();
        let full = if self.disk_full { "the disk is full" } else { "the log is at its size limit" };
        match (&cursors[..], self.disk_full) {
            ([], true) => write!(f, "{full}"),
            ([], false) => write!(f, "{full}, and there is no cursor to read it"),
            ([one], _) => write!(f, "{full}, and cursor {one} has not read its oldest records"),
            (many, _) => {
                write!(
                    f,
                    "{full}, and cursors {} have not read its oldest records",
                    many.join(", ")
                )
            }
        }
    }
}

/// What a segment is to be deleted for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Motive {
    Room,
    Age,
}

/// The cursors that keep a segment from being deleted, or `None` if it may go. Records that no
/// cursor has read always stay, even when there is no cursor to name. `head` knows what was read
/// and not yet acknowledged.
fn holders(
    state: &State,
    head: &State,
    summary: &Summary,
    motive: Motive,
) -> Option<Vec<CursorName>> {
    let now = Timestamp::now();
    let mut holders = BTreeSet::new();
    for (shard, span) in summary.spans.iter().filter(|(id, _)| state.shards.contains_key(*id)) {
        let behind = state.cursors.iter().filter(|(_, it)| it.index(shard) < span.to.index);
        let has_read = |cursor: &Cursor| cursor.read.get(shard) >= Some(&span.to.index);
        let unread =
            behind.clone().count() == state.cursors.len() && !head.cursors.values().any(has_read);
        let refetchable = span.earliest + state.retention >= now + REFETCH_MARGIN;
        let holds = |policy| match policy {
            _ if unread || motive == Motive::Age => true,
            WhenFull::Block => true,
            WhenFull::Refetch => !refetchable,
            WhenFull::Skip => false,
        };
        holders.extend(behind.filter(|(_, it)| holds(it.when_full)).map(|(name, _)| name.clone()));
    }
    let held = !holders.is_empty() || (state.cursors.is_empty() && !summary.spans.is_empty());
    held.then(|| holders.into_iter().collect())
}

impl Writer {
    /// Runs `allocate`, which takes `bytes` more of the disk, after deleting as many old segments
    /// as that needs.
    pub(super) fn reserve(
        &mut self,
        bytes: u64,
        allocate: impl Fn(&mut Self) -> Result<()>,
    ) -> Result<Option<Pause>> {
        loop {
            // With nothing left to delete the limit yields, or one long record would never fit.
            let within = self.sealed.is_empty()
                || self.disk_bytes().saturating_add(bytes) <= self.shared.dir.options.max_disk;
            if within {
                match allocate(self) {
                    Err(error) if error.is_disk_full() => {}
                    result => return result.map(|()| None),
                }
            }
            let Some(&(id, _)) = self.sealed.front() else {
                return Ok(Some(Pause { disk_full: true, cursors: Vec::new() }));
            };
            let summary = self.shared.summary(id)?;
            if let Some(cursors) = self.delete_oldest(&summary, Motive::Room)? {
                return Ok(Some(Pause { disk_full: within, cursors }));
            }
        }
    }

    /// Now and then, deletes the segments that are past their age and wholly read.
    pub(super) fn expire(&mut self) -> Result<()> {
        let (Some(max_age), Some(due)) = (self.shared.dir.options.max_age, self.next_age_check)
        else {
            return Ok(());
        };
        let now = Instant::now();
        if now < due {
            return Ok(());
        }
        let step = max_age / 4;
        let interval = step.clamp(Duration::from_millis(100), Duration::from_secs(60));
        self.next_age_check = Some(now + interval);

        while let Some(&(id, _)) = self.sealed.front() {
            let summary = self.shared.summary(id)?;
            if summary.sealed + max_age > Timestamp::now()
                || self.delete_oldest(&summary, Motive::Age)?.is_some()
            {
                break;
            }
        }
        // On a quiet stream the open segment would keep its records for ever.
        if self.batches > 0 && now.saturating_duration_since(self.filling_since) >= step {
            self.try_rotate()?;
        }
        self.publish_usage();
        Ok(())
    }

    /// Deletes the oldest segment, or gives the cursors that hold it.
    fn delete_oldest(
        &mut self,
        summary: &Summary,
        motive: Motive,
    ) -> Result<Option<Vec<CursorName>>> {
        let Some(&(id, size)) = self.sealed.front() else { return Ok(None) };
        let edges = summary.spans.iter().map(|(shard, span)| (shard.clone(), span.to.clone()));
        let trim = Change::Trim(id, edges.collect());
        loop {
            let mut inner = self.shared.inner.lock();
            // A cursor is judged as a crash would leave it, so a new one is written first.
            let urgent = inner.queue.take_urgent();
            if !urgent.is_empty() {
                drop(inner);
                self.write(&urgent)?;
                continue;
            }
            // One that was just moved back holds the segment too.
            let held = |state: &State| holders(state, &inner.head, summary, motive);
            if let Some(cursors) = held(&self.state).or_else(|| held(&inner.head)) {
                return Ok(Some(cursors));
            }
            inner.head.apply(&trim);
            break;
        }
        // Once this is synced the file is garbage, which recovery deletes if a crash keeps it.
        self.write(&[Item::Change(trim)])?;
        self.sealed.pop_front();
        let path = self.shared.dir.segments.join(segment::file_name(id));
        match self.shared.dir.options.fs.remove(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            result => result.context("delete", &path)?,
        }
        self.sealed_bytes -= size;
        self.shared.tables.forget(id, summary);
        tracing::debug!(segment = id, "deleted a segment");
        self.publish_usage();
        Ok(None)
    }
}
