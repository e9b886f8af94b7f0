//! The directories that children have as their own `/tmp`.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

/// It is absolute, since children run in another directory.
pub(super) fn parent_in(data_dir: &Path) -> PathBuf {
    let parent = data_dir.join("children-tmp");
    std::path::absolute(&parent).unwrap_or(parent)
}

/// Removes what a power cut has left. The caller has the directory's lock, and no child yet.
pub(crate) fn remove_all(data_dir: &Path) {
    remove(&parent_in(data_dir));
}

pub(super) fn create(scratch: &Path) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(scratch)
}

pub(super) fn remove(scratch: &Path) {
    if fs::remove_dir_all(scratch).is_err() {
        make_writable(scratch);
        let _ = fs::remove_dir_all(scratch);
    }
}

/// An archive that a child has unpacked can hold directories that their owner may not change.
pub(super) fn make_writable(dir: &Path) {
    let _ = fs::set_permissions(dir, Permissions::from_mode(0o700));
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    let dirs = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    dirs.for_each(|entry| make_writable(&entry.path()));
}
