//! Opening a log: the last segment's snapshot and frames give the whole state.

use std::collections::{BTreeMap, VecDeque};
use std::io::IoSlice;

use crate::error::Context;
use crate::fs::Access;
use crate::segment::{self, FRAME_HEADER_LEN, Frame, Kind, Scan, Segment};
use crate::shared::Active;
use crate::write::{self, OpenSegment};
use crate::{Affected, Directory, Error, Result, State, repair};

#[derive(Debug)]
pub(crate) struct Recovered {
    pub state: State,
    pub open: OpenSegment,
    pub active: Active,
    pub sealed: Sealed,
}

/// The id and length of each sealed segment, oldest first.
type Sealed = VecDeque<(u64, u64)>;

/// What the last segment says.
#[derive(Debug)]
pub(crate) struct Last {
    pub state: State,
    pub active: Active,
    snapshot_end: u64,
    /// Where its sound frames end.
    end: u64,
    last_stamp: Option<u64>,
    torn: bool,
}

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
                write::remove_spare(dir)?;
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

/// Reads the last segment, changing nothing.
pub(crate) fn read_last(segment: &Segment) -> Result<Last> {
    let mut scan = Scan::new(segment)?;
    let last = read_frames(segment, &mut scan)?;
    if last.torn {
        refuse_damage(segment, &mut scan, &last.state)?;
    }
    Ok(last)
}

/// Reads a segment up to its first frame that is not sound, which may yet be being written.
pub(crate) fn read_frames(segment: &Segment, scan: &mut Scan<'_>) -> Result<Last> {
    let mut state = read_snapshot(segment, scan)?;
    let snapshot_end = scan.offset();
    let mut active = Active::new(segment.id);
    let (mut end, mut last_stamp) = (snapshot_end, None);
    while let Some(frame) = scan.next()? {
        match frame.kind {
            Kind::Stamp if frame.body.is_empty() => last_stamp = Some(frame.offset),
            // A rotation did not finish. The table goes, and the segment is open again.
            Kind::Batches | Kind::Summary | Kind::Footer => break,
            _ => replay(segment, &frame, &mut state, &mut active)?,
        }
        end = scan.offset();
    }
    let torn = !scan.is_blank_from(end)?;
    Ok(Last { state, active, snapshot_end, end, last_stamp, torn })
}

/// A segment gets its name only after its snapshot is synced, so a bad one is never a torn write.
pub(crate) fn read_snapshot(segment: &Segment, scan: &mut Scan<'_>) -> Result<State> {
    let snapshot = scan.next()?.filter(|frame| frame.kind == Kind::Snapshot);
    let damaged = || segment.damaged(segment::HEADER_LEN, "the snapshot cannot be read");
    snapshot.ok_or_else(damaged)?.snapshot(segment)
}

/// Applies a frame of records or a change.
fn replay(segment: &Segment, frame: &Frame, state: &mut State, active: &mut Active) -> Result<()> {
    match frame.kind {
        Kind::Change => state.apply(&frame.change(segment)?),
        Kind::Records => {
            let append = frame.append(segment)?;
            let tip = state.shards.get(&append.shard).map(|shard| &shard.tip);
            let tip = tip.filter(|tip| tip.index == append.index);
            let tip = tip.ok_or_else(|| frame.malformed(segment))?;
            active.note(&append, tip, frame.offset, frame.len());
            state.append(&append);
        }
        _ => return Err(frame.malformed(segment)),
    }
    Ok(())
}

/// Fails if the bytes at which `scan` stopped had been synced.
fn refuse_damage(segment: &Segment, scan: &mut Scan<'_>, state: &State) -> Result<()> {
    let offset = scan.offset();
    let mut resumes = BTreeMap::new();
    let synced = scan.finds_stamp(|frame| {
        if frame.kind == Kind::Records
            && let Ok((shard, index, records)) = frame.records(segment)
        {
            let first = records.iter().next().map(|record| record.sequence());
            resumes.entry(shard).or_insert((index, first));
        }
    })?;
    if !synced {
        return Ok(());
    }
    // Nothing tells whether these lost their newest records.
    let silent = state.shards.iter().filter(|(id, it)| !it.ended && !resumes.contains_key(*id));
    let silent: Vec<_> = silent.map(|(id, shard)| Affected::past(id, &shard.tip)).collect();
    let affected = resumes.into_iter().filter_map(|(shard, (index, before))| {
        let tip = state.shards.get(&shard).map(|shard| shard.tip.clone()).unwrap_or_default();
        let affected = Affected { shard, indexes: tip.index..index, after: tip.last, before };
        (!affected.indexes.is_empty()).then_some(affected)
    });
    Err(segment
        .damaged(offset, "a synced frame's checksum is wrong")
        .affecting(affected.chain(silent)))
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
