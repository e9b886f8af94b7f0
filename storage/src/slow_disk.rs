//! The real disk with a wait before each sync, for tests and benchmarks.

use std::fmt;
use std::io::{self, IoSlice};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::fs::{Access, Disk, File, FileSystem, Lock};

/// The operating system's file system, slowed or stopped at each sync.
#[derive(Clone)]
pub struct SlowDisk {
    wait: Arc<dyn Fn() + Send + Sync>,
    is_full: Arc<AtomicBool>,
}

impl SlowDisk {
    /// `wait` is called before each sync of a file or a directory.
    pub fn new(wait: impl Fn() + Send + Sync + 'static) -> Self {
        Self { wait: Arc::new(wait), is_full: Arc::default() }
    }

    /// While it is full, no room can be reserved for a file.
    pub fn set_full(&self, is_full: bool) {
        self.is_full.store(is_full, SeqCst);
    }
}

impl fmt::Debug for SlowDisk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SlowDisk")
    }
}

impl FileSystem for SlowDisk {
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
        (self.wait)();
        Disk.sync_dir(dir)
    }

    fn lock(&self, dir: &Path) -> io::Result<Option<Lock>> {
        Disk.lock(dir)
    }

    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn File>> {
        Ok(Box::new(SlowFile { file: Disk.open(path, access)?, disk: self.clone() }))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        Disk.rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        Disk.remove(path)
    }
}

#[derive(Debug)]
struct SlowFile {
    file: Box<dyn File>,
    disk: SlowDisk,
}

impl File for SlowFile {
    fn size(&self) -> io::Result<u64> {
        self.file.size()
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.file.read_at(buffer, offset)
    }

    fn write_at(&self, parts: &mut [IoSlice<'_>], offset: u64) -> io::Result<()> {
        self.file.write_at(parts, offset)
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.file.truncate(size)
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        if self.disk.is_full.load(SeqCst) {
            return Err(io::ErrorKind::StorageFull.into());
        }
        self.file.allocate(size)
    }

    fn sync(&self) -> io::Result<()> {
        (self.disk.wait)();
        self.file.sync()
    }
}
