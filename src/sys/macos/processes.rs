//! This process, and those below it.

use std::io;
use std::path::PathBuf;

use rustix::process::{Resource, Rlimit, setrlimit};

/// The most open files to ask for. macOS can refuse more than its `OPEN_MAX`.
pub(crate) const MAX_OPEN_FILES: u64 = 10_240;

/// A path that starts this program again, as long as its file is there.
pub(crate) fn own_program() -> PathBuf {
    std::env::current_exe().unwrap_or_else(|_| "fanlog".into())
}

/// An orphan always goes to `launchd`, so one that has also left its process group is out of reach.
pub(crate) fn adopt_orphans() -> io::Result<()> {
    Ok(())
}

pub(crate) fn forbid_core_dump() -> io::Result<()> {
    Ok(setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?)
}

/// Parents come before their children.
pub(crate) fn descendants(ancestor: u32) -> Vec<u32> {
    let table = super::output_of("ps", &["-A", "-o", "pid=", "-o", "ppid="]);
    let all = table.lines().filter_map(|line| {
        let (pid, parent) = line.trim().split_once(' ')?;
        Some((pid.parse().ok()?, parent.trim().parse().ok()?))
    });
    crate::sys::below(ancestor, all)
}

/// Always `None`, because the two ends of a pipe have no name in common.
pub(crate) fn open_file(_pid: u32, _descriptor: i32) -> Option<PathBuf> {
    None
}
