//! Mounts that only this process and its children see.

use std::path::Path;
use std::{fs, io};

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use rustix::process::{getegid, geteuid};

/// The process must have one thread, or it cannot enter a user namespace.
pub(crate) fn enter_namespace() -> io::Result<()> {
    // Without privileges, a mount namespace needs a user namespace. The child keeps its ids there.
    if unshare(CloneFlags::CLONE_NEWNS).is_err() {
        let (user, group) = (geteuid().as_raw(), getegid().as_raw());
        unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS)
            .map_err(|error| failed("make a mount namespace", error))?;
        fs::write("/proc/self/setgroups", "deny")
            .and_then(|()| fs::write("/proc/self/uid_map", format!("{user} {user} 1")))
            .and_then(|()| fs::write("/proc/self/gid_map", format!("{group} {group} 1")))
            .map_err(|error| failed("use a user namespace", error))?;
    }
    // No mount of ours may show outside, where removing the directory would delete the code in it.
    change(None, Path::new("/"), MsFlags::MS_REC | MsFlags::MS_SLAVE)
}

/// Makes `from` show at `to`.
pub(crate) fn bind(from: &Path, to: &Path) -> io::Result<()> {
    change(Some(from), to, MsFlags::MS_BIND | MsFlags::MS_REC)
}

/// Mounts below `dir` stay writable.
pub(crate) fn make_read_only(dir: &Path) -> io::Result<()> {
    bind(dir, dir)?;
    // A user namespace may not lift these.
    let lasting = MsFlags::from_bits_truncate(rustix::fs::statvfs(dir)?.f_flag.bits() as _)
        & (MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC);
    change(None, dir, MsFlags::MS_REMOUNT | MsFlags::MS_BIND | MsFlags::MS_RDONLY | lasting)
}

fn change(source: Option<&Path>, target: &Path, flags: MsFlags) -> io::Result<()> {
    mount(source, target, None::<&str>, flags, None::<&str>).map_err(|error| failed("mount", error))
}

fn failed(deed: &str, error: impl Into<io::Error>) -> io::Error {
    io::Error::other(format!("cannot {deed}: {}", error.into()))
}
