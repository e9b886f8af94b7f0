//! Replaying a segment's frames to the state that they stand for.

use std::collections::BTreeMap;

use super::open::Active;
use super::{Frame, HEADER_LEN, Kind, Scan, Segment};
use crate::{Affected, Result, State};

/// What the last segment says.
#[derive(Debug)]
pub(crate) struct Last {
    pub state: State,
    pub active: Active,
    pub snapshot_end: u64,
    /// Where its sound frames end.
    pub end: u64,
    pub last_stamp: Option<u64>,
    pub torn: bool,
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
    let damaged = || segment.damaged(HEADER_LEN, "the snapshot cannot be read");
    snapshot.ok_or_else(damaged)?.snapshot(segment)
}

/// Applies a frame of records or a change.
pub(super) fn replay(
    segment: &Segment,
    frame: &Frame,
    state: &mut State,
    active: &mut Active,
) -> Result<()> {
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
pub(super) fn refuse_damage(segment: &Segment, scan: &mut Scan<'_>, state: &State) -> Result<()> {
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
