//! macOS, which has no `/proc` and no namespaces. `ps` and `lsof` come with it, and tell of processes.

use std::io;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

#[cfg(feature = "cli")]
pub(crate) mod mounts;
#[cfg(feature = "cli")]
pub(crate) mod processes;
#[cfg(feature = "cli")]
pub(crate) mod sockets;

/// A short path to a directory, and what keeps that path valid until it is dropped.
pub(crate) fn short_path(dir: &Path) -> io::Result<(PathBuf, TempDir)> {
    // Not `TMPDIR`, which can itself be long.
    let folder = tempfile::tempdir_in("/tmp")?;
    let link = folder.path().join("link");
    std::os::unix::fs::symlink(dir.canonicalize()?, &link)?;
    Ok((link, folder))
}

/// What one of the system's own programs prints, or nothing if it cannot be run.
#[cfg(feature = "cli")]
fn output_of(program: &str, arguments: &[&str]) -> String {
    let mut command = std::process::Command::new(program);
    let output = command.args(arguments).env("PATH", "/bin:/usr/bin:/usr/sbin").output();
    output.map(|output| String::from_utf8_lossy(&output.stdout).into()).unwrap_or_default()
}
