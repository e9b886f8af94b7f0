//! The processes below a child's reaper, as `/proc` shows them. All of this blocks.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;

/// Parents come before their children.
pub(in crate::handler) fn descendants(ancestor: u32) -> Vec<u32> {
    let all = fs::read_dir("/proc").into_iter().flatten().flatten();
    let mut children = HashMap::<u32, Vec<u32>>::new();
    for pid in all.filter_map(|entry| entry.file_name().to_str()?.parse().ok()) {
        children.entry(parent_of(pid).unwrap_or(0)).or_default().push(pid);
    }
    let (mut found, mut next) = (children.remove(&ancestor).unwrap_or_default(), 0);
    while let Some(pid) = found.get(next) {
        found.extend(children.remove(pid).unwrap_or_default());
        next += 1;
    }
    found
}

/// What a process has open under this descriptor, such as `pipe:[4026]`.
pub(in crate::handler) fn open_file(pid: u32, descriptor: i32) -> Option<PathBuf> {
    fs::read_link(format!("/proc/{pid}/fd/{descriptor}")).ok()
}

pub(in crate::handler) fn parent_of(pid: u32) -> Option<u32> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The program's name comes in parentheses, and can hold anything.
    let stat = String::from_utf8_lossy(&stat);
    stat.rsplit(')').next()?.split_ascii_whitespace().nth(1)?.parse().ok()
}
