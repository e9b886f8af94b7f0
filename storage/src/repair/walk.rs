//! Reading all that can be read of a segment, past any damage.

use std::ops::Range;

use crate::fs::Access;
use crate::segment::{Frame, HEADER_LEN, Kind, Scan, Segment, read_snapshot};
use crate::state::{Append, Change};
use crate::{Directory, Error, Result, State, segment};

#[derive(Debug)]
pub(super) enum Piece {
    /// The header is damaged, which by itself loses nothing.
    BadHeader,
    Snapshot(State),
    Records(Frame, Append),
    Change(Frame, Change),
    /// Frames may be lost here. The range is empty if their bytes are gone too.
    Damaged(Range<u64>, &'static str),
    /// Frames were lost here before an earlier repair.
    Scar,
}

/// The segment, unless it is missing, and whether its header is sound.
pub(super) fn open(dir: &Directory, id: u64) -> Result<Option<(Segment, bool)>> {
    let opened = Segment::open_unchecked(&*dir.options.fs, &dir.segments, id, Access::Read);
    let Some(mut segment) = unless_damaged(opened)? else { return Ok(None) };
    let sound = unless_damaged(segment.read_header())?.is_some();
    if !sound {
        segment.recover_salt()?;
    }
    Ok(Some((segment, sound)))
}

pub(super) fn unless_damaged<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(Error::Damaged(_)) => Ok(None),
        result => result.map(Some),
    }
}

/// A segment's snapshot, if it can be read.
pub(super) fn snapshot(dir: &Directory, id: u64) -> Result<Option<State>> {
    let Some((segment, _)) = open(dir, id)? else { return Ok(None) };
    unless_damaged(read_snapshot(&segment, &mut Scan::new(&segment)?))
}

/// Shows `each` the pieces of a segment in order. The `last` segment ends at a torn tail.
pub(super) fn walk(
    dir: &Directory,
    id: u64,
    last: bool,
    mut each: impl FnMut(Piece) -> Result<()>,
) -> Result<()> {
    let Some((segment, sound)) = open(dir, id)? else {
        return each(Piece::Damaged(0..0, segment::MISSING));
    };
    if !sound {
        each(Piece::BadHeader)?;
    }
    let size = segment.size()?;
    let synced = if last { last_stamp(&segment)? } else { u64::MAX };
    let (mut scan, mut sealed) = (Scan::new(&segment)?, false);
    loop {
        let start = scan.offset();
        let frame = match scan.next()? {
            Some(frame) => frame,
            None if start > synced || (sealed && start == size) => return Ok(()),
            None if start >= size => {
                return each(Piece::Damaged(size..size, "the file ends early"));
            }
            None => {
                let next = scan.resume()?;
                let end = next.as_ref().map_or(size, |frame| frame.offset);
                each(Piece::Damaged(start..end, "a synced frame's checksum is wrong"))?;
                let Some(frame) = next else { return Ok(()) };
                frame
            }
        };
        sealed = frame.kind == Kind::Footer;
        let range = frame.offset..frame.end();
        let piece = match frame.kind {
            kind if (kind == Kind::Snapshot) != (frame.offset == HEADER_LEN) => None,
            Kind::Snapshot => frame.snapshot(&segment).ok().map(Piece::Snapshot),
            Kind::Records => frame.append(&segment).ok().map(|it| Piece::Records(frame, it)),
            Kind::Change => frame.change(&segment).ok().map(|it| Piece::Change(frame, it)),
            Kind::Scar => Some(Piece::Scar),
            Kind::Batches | Kind::Summary | Kind::Footer if start > synced => return Ok(()),
            Kind::Stamp | Kind::Batches | Kind::Summary | Kind::Footer => continue,
        };
        each(piece.unwrap_or(Piece::Damaged(range, "a frame's content makes no sense")))?;
    }
}

/// The offset up to which the last segment is known to have been synced: its last stamp's, or
/// its snapshot's.
fn last_stamp(segment: &Segment) -> Result<u64> {
    let (mut scan, mut offset) = (Scan::new(segment)?, HEADER_LEN);
    while let Some(frame) = scan.resume()? {
        if frame.kind == Kind::Stamp {
            offset = frame.offset;
        }
    }
    Ok(offset)
}
