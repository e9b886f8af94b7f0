//! Putting a repair's files in place, all at once.
//!
//! New segments are staged beside the old ones. Once they and the copies of the damaged bytes are
//! durable, a marker commits them: with it they are renamed, by whoever comes next, and without it
//! they are deleted.

use std::io::{ErrorKind, IoSlice};
use std::path::PathBuf;

use super::{Survey, walk};
use crate::directory::remove_spare;
use crate::error::Context;
use crate::fs::Access;
use crate::read::Catalog;
use crate::segment::Segment;
use crate::{Directory, Result, segment};

const MARKER: &str = "repaired";
const STAGED: &str = ".new";
const ASIDE: &str = "damaged";

/// Creates the file that is to become segment `id`.
pub(super) fn create(dir: &Directory, id: u64) -> Result<Segment> {
    let path = dir.segments.join(segment::file_name(id) + STAGED);
    let file = dir.options.fs.open(&path, Access::Create).context("create", &path)?;
    Ok(Segment { id, salt: fastrand::u64(..), path, file })
}

/// Copies each damaged range to a file of its own, and gives their paths.
pub(super) fn set_aside(dir: &Directory, survey: &Survey) -> Result<Vec<PathBuf>> {
    const STEP: u64 = 1 << 20;
    let (fs, aside) = (&dir.options.fs, dir.path().join(ASIDE));
    // On a full disk, this is the room that the repair works in.
    remove_spare(dir)?;
    match fs.create_dir(&aside) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
        result => result.context("create", &aside)?,
    }
    let mut paths = Vec::new();
    for (&id, ranges) in &survey.damaged {
        let Some((segment, _)) = walk::open(dir, id)? else { continue };
        let size = segment.size()?;
        let present = ranges.iter().map(|range| range.start..range.end.min(size));
        for range in present.filter(|range| !range.is_empty()) {
            // The salt tells this file from what earlier repairs took out of the same segment.
            let path = aside.join(format!("{id:016}-{:016x}-{}", segment.salt, range.start));
            let file = fs.open(&path, Access::Create).context("create", &path)?;
            for offset in range.clone().step_by(STEP as usize) {
                let mut bytes = vec![0; STEP.min(range.end - offset) as usize];
                segment.read(&mut bytes, offset)?;
                let written = file.write_at(&mut [IoSlice::new(&bytes)], offset - range.start);
                written.context("write", &path)?;
            }
            file.sync().context("sync", &path)?;
            paths.push(path);
        }
    }
    Ok(paths)
}

pub(super) fn commit(dir: &Directory) -> Result<()> {
    let fs = &dir.options.fs;
    if dir.options.catalog {
        Catalog::erase(&dir.catalog).context("delete", &dir.catalog)?;
    }
    for path in [&dir.path().join(ASIDE), dir.path(), &dir.segments] {
        fs.sync_dir(path).context("sync", path)?;
    }
    let marker = dir.segments.join(MARKER);
    fs.open(&marker, Access::Create).context("create", &marker).map(drop)
}

/// The marker, if a repair has committed its files and not renamed them all.
pub(crate) fn unfinished(dir: &Directory) -> Result<Option<PathBuf>> {
    Ok(names(dir)?.iter().any(|name| name == MARKER).then(|| dir.segments.join(MARKER)))
}

fn names(dir: &Directory) -> Result<Vec<String>> {
    let entries = dir.options.fs.list(&dir.segments).context("list", &dir.segments)?;
    Ok(entries.into_iter().map(|(name, _)| name).collect())
}

/// Completes a repair that was committed, or takes back one that was not. Either way, the names in
/// `segments/` are durable afterwards.
pub(crate) fn finish(dir: &Directory) -> Result<()> {
    let (fs, segments, names) = (&dir.options.fs, &dir.segments, names(dir)?);
    let targets = names.iter().filter_map(|name| name.strip_suffix(STAGED));
    let targets = targets.filter(|name| segment::parse_file_name(name).is_some());
    let staged =
        targets.map(|name| (segments.join(format!("{name}{STAGED}")), segments.join(name)));
    if let Some(marker) = unfinished(dir)? {
        // The marker is durable before the first rename, and stays until the last one is.
        fs.sync_dir(segments).context("sync", segments)?;
        for (from, to) in staged {
            fs.rename(&from, &to).context("create", &to)?;
        }
        fs.sync_dir(segments).context("sync", segments)?;
        fs.remove(&marker).context("delete", &marker)?;
    } else {
        for (path, _) in staged {
            fs.remove(&path).context("delete", &path)?;
        }
    }
    fs.sync_dir(segments).context("sync", segments)
}
