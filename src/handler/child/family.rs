//! A child and the processes that it has started, as `/proc` shows them. All of this blocks.

use std::fs;
use std::path::PathBuf;

/// No wrapper scripts go deeper.
const MAX_GENERATIONS: usize = 32;

/// The child itself, and then its descendants, which are looked for only if they are asked for.
pub(in crate::handler) fn members(child: u32) -> impl Iterator<Item = u32> {
    let all = std::iter::once("/proc").flat_map(fs::read_dir).flatten().flatten();
    let all = all.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    std::iter::once(child).chain(all.filter(move |&pid| pid != child && descends(pid, child)))
}

/// What a process has open under this descriptor, such as `pipe:[4026]`.
pub(in crate::handler) fn open_file(pid: u32, descriptor: i32) -> Option<PathBuf> {
    fs::read_link(format!("/proc/{pid}/fd/{descriptor}")).ok()
}

/// Whether `pid`, or one of its ancestors, is in the process group that `child` leads.
fn descends(mut pid: u32, child: u32) -> bool {
    for _ in 0..MAX_GENERATIONS {
        let Ok(stat) = fs::read(format!("/proc/{pid}/stat")) else { break };
        // The program's name comes in parentheses, and can hold anything.
        let stat = String::from_utf8_lossy(&stat);
        let fields = stat.rsplit(')').next().unwrap_or_default().split_ascii_whitespace();
        let mut numbers = fields.skip(1).map_while(|it| it.parse().ok());
        match (numbers.next(), numbers.next()) {
            (_, Some(group)) if group == child => return true,
            (Some(parent), _) => pid = parent,
            _ => break,
        }
    }
    false
}
