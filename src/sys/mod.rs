//! All that differs between Linux and macOS. Every function here blocks.
//!
//! Both systems' modules have the same functions. Those for macOS use only what any Unix has, so
//! the tests run them on Linux too, and compare their answers with Linux's own.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(any(test, not(target_os = "linux")))]
#[cfg_attr(target_os = "linux", allow(dead_code))]
mod macos;
#[cfg(test)]
#[cfg(all(target_os = "linux", feature = "cli"))]
mod tests;

#[cfg(target_os = "linux")]
pub(crate) use linux::*;
#[cfg(not(target_os = "linux"))]
pub(crate) use macos::*;

/// The processes below `ancestor`, parents before their children. `all` has each process that
/// runs, and its parent.
#[cfg(feature = "cli")]
fn below(ancestor: u32, all: impl Iterator<Item = (u32, u32)>) -> Vec<u32> {
    let mut children = std::collections::HashMap::<u32, Vec<u32>>::new();
    for (pid, parent) in all {
        children.entry(parent).or_default().push(pid);
    }
    let (mut found, mut next) = (children.remove(&ancestor).unwrap_or_default(), 0);
    while let Some(pid) = found.get(next) {
        found.extend(children.remove(pid).unwrap_or_default());
        next += 1;
    }
    found
}
