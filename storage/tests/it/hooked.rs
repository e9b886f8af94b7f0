//! The real disk, with a few calls that a test can watch or answer.

use std::fmt::Debug;
use std::io;
use std::path::Path;
use std::sync::Arc;

use fanlog_storage::fs::{Access, Disk, File, FileSystem, Lock};

pub trait Hooks: Debug + Send + Sync {
    fn before_open(&self) {}

    fn free_bytes(&self, _dir: &Path) -> Option<u64> {
        None
    }
}

#[derive(Debug)]
pub struct Hooked(pub Arc<dyn Hooks>);

impl FileSystem for Hooked {
    fn free_bytes(&self, dir: &Path) -> Option<u64> {
        self.0.free_bytes(dir)
    }
    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn File>> {
        self.0.before_open();
        Disk.open(path, access)
    }
    fn create_dir(&self, path: &Path) -> io::Result<()> {
        Disk.create_dir(path)
    }
    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        Disk.remove_dir(path)
    }
    fn list(&self, dir: &Path) -> io::Result<Vec<(String, u64)>> {
        Disk.list(dir)
    }
    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        Disk.sync_dir(dir)
    }
    fn lock(&self, dir: &Path) -> io::Result<Option<Lock>> {
        Disk.lock(dir)
    }
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        Disk.rename(from, to)
    }
    fn remove(&self, path: &Path) -> io::Result<()> {
        Disk.remove(path)
    }
}
