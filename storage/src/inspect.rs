//! Looking at a stopped log without its lock. Nothing is written, so its owner can start meanwhile.

use std::path::Path;

use crate::fs::Access;
use crate::segment::{Last, Scan, Segment, read_frames, read_snapshot};
use crate::state::Change;
use crate::{Directory, Error, Log, Options, Report, Result, Stream, recovery, repair};

impl Directory {
    /// The stream of the log in `path`, if there is one. Another process may have it open.
    pub fn stream_in(path: &Path, options: Options) -> Result<Option<Stream>> {
        let dir = Self::unlocked(path, options);
        let Some((last, _)) = dir.list_segments()?.pop() else { return Ok(None) };
        let segment = Segment::open(&*dir.options.fs, &dir.segments, last, Access::Read)?;
        Ok(Some(read_snapshot(&segment, &mut Scan::new(&segment)?)?.stream))
    }

    /// What the segments in `path` take, as far as they can be listed.
    pub fn size_of(path: &Path, options: Options) -> u64 {
        let segments = Self::unlocked(path, options).list_segments().unwrap_or_default();
        segments.iter().map(|(_, size)| size).sum()
    }

    /// As [`Self::verify`], but another process can open the log meanwhile. That may end this with
    /// [`Error::Locked`].
    pub fn verify_unlocked(
        path: &Path,
        options: Options,
        progress: impl FnMut(u64, u64),
    ) -> Result<Report> {
        let dir = Self::unowned(path, options)?;
        let report = dir.unless_started(dir.verify(progress))?;
        if !report.damage.is_empty() {
            Self::unowned(path, dir.options.clone())?;
        }
        Ok(report)
    }
}

impl Log {
    /// Opens the log in `path` for reading. It shows what was there at that moment, less what a
    /// process that starts later deletes. Every change is refused.
    pub fn inspect(path: &Path, options: Options) -> Result<Self> {
        let dir = Directory::unowned(path, Options { catalog: false, ..options })?;
        let (last, sizes) = dir.unless_started(read_last(&dir))?;
        Ok(Self::read_only(dir, last, &sizes))
    }

    /// Learns which segments have been deleted, if that is another process's doing.
    pub(crate) fn catch_up_with_trims(&self) {
        if !self.shared.inner.lock().is_read_only {
            return;
        }
        let dir = &self.shared.dir;
        let state_in = |id| {
            let segment = Segment::open(&*dir.options.fs, &dir.segments, id, Access::Read)?;
            read_frames(&segment, &mut Scan::new(&segment)?).map(|last| last.state)
        };
        let last = dir.list_segments().ok().and_then(|mut segments| segments.pop());
        if let Some(Ok(now)) = last.map(|(id, _)| state_in(id)) {
            let edges = now.shards.into_iter().map(|(id, shard)| (id, shard.trimmed)).collect();
            self.shared.inner.lock().head.apply(&Change::Trim(now.first_segment - 1, edges));
        }
    }
}

/// Also gives the length of each segment.
fn read_last(dir: &Directory) -> Result<(Last, Vec<u64>)> {
    if let Some(marker) = repair::unfinished(dir)? {
        return Err(Error::damaged(&marker, 0, repair::INTERRUPTED));
    }
    let (_, last, sealed, size) = recovery::find_last(dir, Access::Read)?;
    let kept = sealed.iter().filter(|(id, _)| *id >= last.state.first_segment);
    let sizes = kept.map(|(_, size)| *size).chain([size]).collect();
    Ok((last, sizes))
}
