//! This process, and those below it.

use std::path::PathBuf;
use std::{fs, io};

use rustix::process::{self, DumpableBehavior};

/// The most open files to ask for. Children inherit the limit, and some programs close every
/// descriptor below it as they start.
pub(crate) const MAX_OPEN_FILES: u64 = 65_536;

/// A path that starts this program again, even after its file was replaced or deleted.
pub(crate) fn own_program() -> PathBuf {
    "/proc/self/exe".into()
}

/// Makes this process the parent of each descendant whose own parent ends.
pub(crate) fn adopt_orphans() -> io::Result<()> {
    Ok(process::set_child_subreaper(Some(process::getpid()))?)
}

pub(crate) fn forbid_core_dump() -> io::Result<()> {
    Ok(process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
}

/// Parents come before their children.
pub(crate) fn descendants(ancestor: u32) -> Vec<u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    crate::sys::below(ancestor, pids.filter_map(|pid| Some((pid, parent_of(pid)?))))
}

/// What a process has open under this descriptor, such as `pipe:[4026]`.
pub(crate) fn open_file(pid: u32, descriptor: i32) -> Option<PathBuf> {
    fs::read_link(format!("/proc/{pid}/fd/{descriptor}")).ok()
}

pub(super) fn parent_of(pid: u32) -> Option<u32> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The program's name comes in parentheses, and can hold anything.
    let stat = String::from_utf8_lossy(&stat);
    stat.rsplit(')').next()?.split_ascii_whitespace().nth(1)?.parse().ok()
}
