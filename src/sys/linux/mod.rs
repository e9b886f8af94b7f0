//! Linux, where `/proc` tells of processes and namespaces give each a `/tmp`.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

#[cfg(feature = "cli")]
pub(crate) mod mounts;
#[cfg(feature = "cli")]
pub(crate) mod processes;
#[cfg(feature = "cli")]
pub(crate) mod sockets;

/// A short path to a directory, and what keeps that path valid until it is dropped.
pub(crate) fn short_path(dir: &Path) -> io::Result<(PathBuf, File)> {
    let dir = File::open(dir)?;
    Ok((format!("/proc/self/fd/{}", dir.as_raw_fd()).into(), dir))
}
