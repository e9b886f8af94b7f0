//! Finding room for records: sealing the open segment and beginning the next in the spare.

use super::{Pause, Writer};
use crate::directory::{create_spare, remove_spare};
use crate::error::Context;
use crate::segment::{Active, Batch, Group, OpenSegment, Segment, Span, begin_segment};
use crate::{Error, Result};

/// A segment takes no more batches than about this, which bounds its table in memory.
const MAX_BATCHES: u64 = 1 << 17;

impl Writer {
    /// Where the open segment would end if it were sealed now, at most.
    fn sealed_end(&self) -> u64 {
        let spans = self.state.shards.len() as u64 * Span::TABLE_LEN;
        self.open.end + self.batches * Batch::TABLE_LEN + spans
    }

    /// The room for records in the open segment.
    pub(super) fn room(&self) -> u64 {
        let open = self.has_spare && self.batches < MAX_BATCHES;
        if open { self.open.limit.saturating_sub(self.sealed_end()) } else { 0 }
    }

    /// The room for records that cursors have seen, which need no spare. They leave half of the
    /// open segment to commits.
    pub(super) fn room_for_admitted(&self) -> u64 {
        self.room().max(self.room_within(self.shared.dir.options.segment_size() / 2))
    }

    /// How many bytes of unsynced records cursors may see: half of what
    /// [`room_for_admitted`](Self::room_for_admitted) is sure to give, here or in the spare.
    pub(super) fn room_to_admit(&self) -> u64 {
        let quarter = self.shared.dir.options.segment_size() / 4;
        match (&self.paused, self.has_spare) {
            (Some(_), _) => 0,
            (None, true) => quarter,
            (None, false) => self.room_within(quarter),
        }
    }

    /// What is left of the first `len` bytes after the open segment's snapshot.
    fn room_within(&self, len: u64) -> u64 {
        (self.open.snapshot_end + len).min(self.open.limit).saturating_sub(self.sealed_end())
    }

    /// The least that a segment takes after its snapshot. With very many shards and cursors the
    /// snapshot is longer than a usual segment, and the log would write little else.
    fn least_content(&self) -> u64 {
        let usual = self.shared.dir.options.segment_size();
        self.open.snapshot_end.clamp(usual / 2, usual * 2)
    }

    /// Whether sealing the open segment would gain next to nothing.
    fn is_fresh(&self) -> bool {
        self.batches == 0 && self.open.end <= self.open.snapshot_end + self.least_content()
    }

    /// Makes room for records that need `cost` bytes, or pauses. A pause lasts until there is a
    /// spare, even if the records that began it were admitted and have been written.
    pub(super) fn make_room(&mut self, cost: u64) -> Result<()> {
        if cost > self.room() || self.paused.is_some() {
            let pause = self.find_room(cost)?;
            self.set_paused(pause);
            self.publish_usage();
        } else if self.sealed_end() > self.open.limit && !self.is_fresh() {
            // Commits and heartbeats have filled the segment. Without room it just grows.
            self.try_rotate()?;
        }
        Ok(())
    }

    fn find_room(&mut self, cost: u64) -> Result<Option<Pause>> {
        loop {
            if let Some(pause) = self.reserve_spare()? {
                return Ok(Some(pause));
            }
            if cost <= self.room() {
                return Ok(None);
            }
            if !self.is_fresh() {
                match self.rotate()? {
                    None => continue,
                    pause => return Ok(pause),
                }
            }
            // The records, or the snapshot, are too long for a segment of the usual size.
            let limit = self.sealed_end() + cost + self.least_content();
            let pause = self.reserve(limit.saturating_sub(self.open.limit), |writer| {
                let OpenSegment { segment: Segment { file, path, .. }, end, .. } = &writer.open;
                file.allocate(limit).context("reserve room for", path).inspect_err(|_| {
                    let _ = file.truncate(writer.open.limit.max(*end));
                })
            })?;
            if pause.is_some() {
                return Ok(pause);
            }
            self.open.limit = self.open.limit.max(limit);
        }
    }

    fn reserve_spare(&mut self) -> Result<Option<Pause>> {
        if self.has_spare {
            return Ok(None);
        }
        let len = self.shared.dir.options.segment_size();
        let pause = self.reserve(len, |writer| create_spare(&writer.shared.dir))?;
        self.has_spare = pause.is_none();
        Ok(pause)
    }

    /// Rotates if there is room for another segment.
    pub(super) fn try_rotate(&mut self) -> Result<()> {
        if self.reserve_spare()?.is_none() {
            self.rotate()?;
            self.shrink()?;
            self.publish_usage();
        }
        Ok(())
    }

    fn rotate(&mut self) -> Result<Option<Pause>> {
        match self.begin_next() {
            Err(error) if error.is_disk_full() => self.reserve(0, Self::begin_next),
            result => result.map(|()| None),
        }
    }

    /// Seals the open segment and begins the next. If the disk has no room for that, the open
    /// segment stays open, so that commits can go on.
    fn begin_next(&mut self) -> Result<()> {
        if !std::mem::take(&mut self.has_spare) {
            create_spare(&self.shared.dir)?;
        }
        let id = self.open.segment.id;
        let begun = self.seal().and_then(|size| {
            self.open = begin_segment(&self.shared.dir, id + 1, &self.state)?;
            Ok(size)
        });
        if begun.as_ref().is_err_and(Error::is_disk_full) {
            self.unseal()?;
        }
        let size = begun?;
        self.batches = 0;
        self.sealed.push_back((id, size));
        self.sealed_bytes += size;
        let table = std::mem::replace(&mut self.shared.inner.lock().active, Active::new(id + 1));
        drop(table);
        self.shared.catalog.poke();
        tracing::debug!(segment = id, size, "sealed a segment");
        Ok(())
    }

    /// Ends the open segment with its table, and gives its length.
    fn seal(&mut self) -> Result<u64> {
        let spans = self.shared.inner.lock().active.spans.clone();
        let mut group = Group::stamped(&self.open.segment, self.open.end);
        group.push_table(spans, |id| Some(self.state.shards.get(id)?.tip.clone()))?;
        let segment = &self.open.segment;
        group.write(segment)?;
        segment.file.truncate(group.end()).context("truncate", &segment.path)?;
        // The table is durable before a later segment exists, so only the last can be unsealed.
        segment.sync()?;
        Ok(group.end())
    }

    /// Takes the table off again. This needs no sync: recovery cuts off what is left of a table.
    fn unseal(&mut self) -> Result<()> {
        let OpenSegment { segment, end, limit, stamped, .. } = &mut self.open;
        segment.file.truncate(*end).context("truncate", &segment.path)?;
        *stamped = false;
        remove_spare(&self.shared.dir)?;
        // Without the reservation, writes wait for room.
        let _ = segment.file.allocate(*limit);
        Ok(())
    }
}
