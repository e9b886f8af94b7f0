//! Opening a log: the last segment's snapshot and frames give the whole state.

use std::collections::VecDeque;
use std::io::IoSlice;

use crate::directory::remove_spare;
use crate::error::Context;
use crate::fs::Access;
use crate::segment::{Active, FRAME_HEADER_LEN, Last, OpenSegment, Segment, read_last};
use crate::{Directory, Error, Result, State, repair, segment};

#[derive(Debug)]
pub(crate) struct Recovered {
    pub state: State,
    pub open: OpenSegment,
    pub active: Active,
    pub sealed: Sealed,
}

/// The id and length of each sealed segment, oldest first.
type Sealed = VecDeque<(u64, u64)>;

/// Opens and reads the last segment, and sees that none before it is missing. Also gives the id and
/// length of each other segment, and its own length.
pub(crate) fn find_last(dir: &Directory, access: Access) -> Result<(Segment, Last, Sealed, u64)> {
    let mut sealed = VecDeque::from(dir.list_segments()?);
    let (id, size) = sealed.pop_back().ok_or_else(|| Error::NoLog(dir.path().into()))?;
    let segment = Segment::open(&*dir.options.fs, &dir.segments, id, access)?;
    let last = read_last(&segment)?;

    let first = last.state.first_segment;
    let kept = sealed.iter().map(|(id, _)| *id).filter(|id| *id >= first);
    if let Some((missing, next)) = (first..).zip(kept.chain([id])).find(|(a, b)| a != b) {
        let path = dir.segments.join(segment::file_name(missing));
        let affected = repair::held_by(dir, missing..next, &last.state);
        return Err(Error::damaged(&path, 0, segment::MISSING).affecting(affected));
    }
    Ok((segment, last, sealed, size))
}

pub(crate) fn recover(dir: &Directory) -> Result<Recovered> {
    let fs = &*dir.options.fs;
    // This also makes durable the names that a killed process left.
    repair::finish(dir)?;
    let (segment, last, mut sealed, size) = find_last(dir, Access::Write)?;
    let Last { state, active, snapshot_end, mut end, last_stamp, torn } = last;

    if torn {
        tracing::info!(path = ?segment.path, offset = end, "cutting off a torn tail");
        // Frames past the tear must go for good: new ones could lead up to them again.
        segment.file.truncate(end).context("truncate", &segment.path)?;
        // On a full disk the log still opens; its writes then wait for room.
        let _ = segment.file.allocate(size);
    }

    if let Some(start) = last_stamp {
        match rewrite(&segment, start, end) {
            // Where every write takes new blocks, a full disk refuses even this.
            Err(error) if error.is_disk_full() => {
                remove_spare(dir)?;
                rewrite(&segment, start, end)?;
            }
            result => result?,
        }
    }
    // A closing stamp is the next group's opening stamp, and is written again with it.
    let stamped = last_stamp == Some(end - FRAME_HEADER_LEN as u64);
    if stamped {
        end -= FRAME_HEADER_LEN as u64;
    }
    // A killed process leaves writes that can be read but are not durable yet.
    segment.sync()?;

    while let Some((id, _)) = sealed.pop_front_if(|(id, _)| *id < state.first_segment) {
        let path = dir.segments.join(segment::file_name(id));
        fs.remove(&path).context("delete", &path)?;
    }
    // A snapshot needs no stamp.
    let stamped = stamped || last_stamp.is_none();
    let open = OpenSegment { segment, snapshot_end, end, limit: size.max(end), stamped };
    Ok(Recovered { state, open, active, sealed })
}

/// Writes the last group again. If its sync failed in an earlier process, Linux has marked its
/// pages clean without storing them, and another sync alone would do nothing.
fn rewrite(segment: &Segment, start: u64, end: u64) -> Result<()> {
    const STEP: u64 = 1 << 20;
    for offset in (start..end).step_by(STEP as usize) {
        let mut bytes = vec![0; STEP.min(end - offset) as usize];
        segment.read(&mut bytes, offset)?;
        let written = segment.file.write_at(&mut [IoSlice::new(&bytes)], offset);
        written.context("write", &segment.path)?;
    }
    Ok(())
}
