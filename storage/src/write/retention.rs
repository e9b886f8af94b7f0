//! Deleting the oldest segments, when the [rules](super::rules) allow it.

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::rules::{Passed, Rules, Verdict};
use super::{Item, Pause, Reason, Writer};
use crate::error::Context;
use crate::segment::{self, Summary};
use crate::shared::Inner;
use crate::state::Change;
use crate::{Result, ShardId, State, Timestamp};

/// What a segment is to be deleted for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Motive {
    Room,
    Age,
}

impl Writer {
    /// Runs `allocate`, which takes `bytes` more of the disk, after deleting as many old segments
    /// as that needs.
    pub(super) fn reserve(
        &mut self,
        bytes: u64,
        allocate: impl Fn(&mut Self) -> Result<()>,
    ) -> Result<Option<Pause>> {
        let segments_before = self.sealed.len();
        loop {
            // With nothing left to delete the limit yields, or one long record would never fit.
            let within = self.sealed.is_empty()
                || self.disk_bytes().saturating_add(bytes) <= self.allowance();
            // The headroom is won back a segment at a time. Some file systems report freed space late,
            // and to go on until they do would delete the whole log.
            let has_yielded = self.sealed.is_empty() || segments_before - self.sealed.len() >= 2;
            if within && (has_yielded || self.shared.dir.has_room(bytes)) {
                match allocate(self) {
                    Err(error) if error.is_disk_full() => {}
                    result => return result.map(|()| None),
                }
            }
            let Some(&(id, _)) = self.sealed.front() else {
                return Ok(Some(Pause::new(Reason::NoSpace)));
            };
            let summary = self.shared.summary(id)?;
            if let Some(pause) = self.delete_oldest(&summary, Motive::Room)? {
                return Ok(Some(Pause { disk_full: within, ..pause }));
            }
        }
    }

    /// How much of `max_disk` is kept for what is written without asking for room: a group with every
    /// cursor's commits, and as much of the next snapshot as the spare does not hold.
    pub(super) fn room_for_state(&self, head: &State) -> u64 {
        let state_len = head.usual_len().max(self.open.snapshot_end);
        state_len + state_len.saturating_sub(self.shared.dir.options.segment_size())
    }

    /// How much the segments and the spare may take.
    fn allowance(&self) -> u64 {
        let inner = self.shared.inner.lock();
        inner.limits.max_disk.saturating_sub(self.room_for_state(&inner.head))
    }

    /// Comes back within the allowance, as far as the rules let it. The log gets past that when the
    /// limit is lowered, when shards or cursors are added, and when commits overrun a segment.
    pub(super) fn shrink(&mut self) -> Result<()> {
        self.shared.inner.lock().must_shrink = false;
        while self.disk_bytes() > self.allowance()
            && let Some(&(id, _)) = self.sealed.front()
            && self.delete_oldest(&*self.shared.summary(id)?, Motive::Room)?.is_none()
        {}
        Ok(())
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

    /// Where each shard stood when the newest sealed segment began, unless that is the oldest too.
    fn recent_starts(&self) -> HashMap<ShardId, u64> {
        let newest = self.sealed.back().filter(|_| self.sealed.len() > 1);
        // Readers meet a segment that cannot be read, and report it, by themselves.
        let summary = newest.and_then(|(id, _)| self.shared.summary(*id).ok());
        let spans = summary.iter().flat_map(|summary| &summary.spans);
        spans.map(|(shard, span)| (shard.clone(), span.from.index)).collect()
    }

    fn judge(
        &self,
        inner: &mut Inner,
        oldest: &Summary,
        mut recent: HashMap<ShardId, u64>,
        motive: Motive,
    ) -> Verdict {
        for (shard, span) in &inner.active.spans {
            recent.entry(shard.clone()).or_insert(span.from.index);
        }
        let rules = Rules {
            now: Timestamp::now(),
            patience: self.shared.dir.options.patience,
            written: &self.state,
            head: &inner.head,
            oldest,
            recent: &recent,
            assignments: &inner.assignments,
        };
        match motive {
            Motive::Room => rules.judge(inner.watchers.readers()),
            Motive::Age if rules.is_acknowledged() => Verdict::Delete(Vec::new()),
            Motive::Age => Verdict::Wait(Pause::new(Reason::NobodyWaits)),
        }
    }

    /// Deletes the oldest segment, or says why not.
    fn delete_oldest(&mut self, summary: &Summary, motive: Motive) -> Result<Option<Pause>> {
        let Some(&(id, size)) = self.sealed.front() else { return Ok(None) };
        let edges = summary.spans.iter().map(|(shard, span)| (shard.clone(), span.to.clone()));
        let (trim, recent) = (Change::Trim(id, edges.collect()), self.recent_starts());
        let passed = loop {
            let mut inner = self.shared.inner.lock();
            // A cursor is judged as a crash would leave it, so a new one is written first.
            let urgent = inner.queue.take_urgent();
            if !urgent.is_empty() {
                drop(inner);
                self.write(&urgent)?;
                continue;
            }
            match self.judge(&mut inner, summary, recent, motive) {
                Verdict::Wait(pause) => return Ok(Some(pause)),
                Verdict::Delete(passed) => {
                    inner.head.apply(&trim);
                    break passed;
                }
            }
        };
        for Passed { cursor, shard, time_left } in passed {
            let seconds_left = time_left.as_secs();
            tracing::warn!(%cursor, %shard, seconds_left, "the log is full and moves on without a \
                cursor's next records, which Kinesis holds for only so long");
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
