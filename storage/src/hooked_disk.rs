//! The real disk with a few calls that a test or a benchmark can watch, slow or answer.

use std::fmt;
use std::io::{self, IoSlice};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::fs::{Access, Disk, File, FileSystem, Lock};

type Hook = Arc<dyn Fn() + Send + Sync>;
type FreeBytes = Arc<dyn Fn(&Path) -> Option<u64> + Send + Sync>;

/// The operating system's file system, with hooks. By default it does not tell its free space.
#[derive(Clone)]
pub struct HookedDisk {
    before_sync: Hook,
    before_open: Hook,
    free_bytes: FreeBytes,
    is_full: Arc<AtomicBool>,
}

impl Default for HookedDisk {
    fn default() -> Self {
        Self {
            before_sync: Arc::new(|| {}),
            before_open: Arc::new(|| {}),
            free_bytes: Arc::new(|_| None),
            is_full: Arc::default(),
        }
    }
}

impl HookedDisk {
    /// Calls `hook` before each sync of a file or a directory.
    pub fn before_sync(self, hook: impl Fn() + Send + Sync + 'static) -> Self {
        Self { before_sync: Arc::new(hook), ..self }
    }

    /// Calls `hook` before a file is opened.
    pub fn before_open(self, hook: impl Fn() + Send + Sync + 'static) -> Self {
        Self { before_open: Arc::new(hook), ..self }
    }

    /// Asks `free` how many bytes a directory's volume has left.
    pub fn with_free_bytes(
        self,
        free: impl Fn(&Path) -> Option<u64> + Send + Sync + 'static,
    ) -> Self {
        Self { free_bytes: Arc::new(free), ..self }
    }

    /// While it is full, no room can be reserved for a file.
    pub fn set_full(&self, is_full: bool) {
        self.is_full.store(is_full, SeqCst);
    }
}

impl fmt::Debug for HookedDisk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("HookedDisk")
    }
}

impl FileSystem for HookedDisk {
    fn free_bytes(&self, dir: &Path) -> Option<u64> {
        (self.free_bytes)(dir)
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
        (self.before_sync)();
        Disk.sync_dir(dir)
    }

    fn lock(&self, dir: &Path) -> io::Result<Option<Lock>> {
        Disk.lock(dir)
    }

    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn File>> {
        (self.before_open)();
        Ok(Box::new(HookedFile { file: Disk.open(path, access)?, disk: self.clone() }))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        Disk.rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        Disk.remove(path)
    }
}

#[derive(Debug)]
struct HookedFile {
    file: Box<dyn File>,
    disk: HookedDisk,
}

impl File for HookedFile {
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
        (self.disk.before_sync)();
        self.file.sync()
    }
}
