//! The calls that the log makes on a file system, behind a seam so that tests can cut the power.
//! The syncs track their callers, so that tests can show that each one is needed.

use std::any::Any;
use std::fmt::Debug;
use std::fs::{DirBuilder, OpenOptions, TryLockError};
use std::io::{self, IoSlice};
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::Path;

/// Holds a directory's lock until it is dropped.
pub type Lock = Box<dyn Any + Send + Sync>;

/// How to open a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// For reading.
    Read,
    /// For reading and writing.
    Write,
    /// For reading and writing, creating it if it is missing.
    Create,
}

/// A file system. A change to a directory's entries is durable only after [`Self::sync_dir`].
pub trait FileSystem: Debug + Send + Sync {
    /// Creates one directory.
    fn create_dir(&self, path: &Path) -> io::Result<()>;
    /// Removes an empty directory.
    fn remove_dir(&self, path: &Path) -> io::Result<()>;
    /// The name and length of each entry.
    fn list(&self, dir: &Path) -> io::Result<Vec<(String, u64)>>;
    /// Makes a directory's entries durable.
    #[track_caller]
    fn sync_dir(&self, dir: &Path) -> io::Result<()>;
    /// Locks a directory, or gives `None` if another holder has it.
    fn lock(&self, dir: &Path) -> io::Result<Option<Lock>>;
    /// Opens a file.
    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn File>>;
    /// Renames a file.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Removes a file.
    fn remove(&self, path: &Path) -> io::Result<()>;
    /// How many more bytes this user can store in a directory, if that is known.
    fn free_bytes(&self, _dir: &Path) -> Option<u64> {
        None
    }
}

/// An open file. Its bytes and length are durable only after [`Self::sync`].
pub trait File: Debug + Send + Sync {
    /// The file's length.
    fn size(&self) -> io::Result<u64>;
    /// Fills `buffer`, or fails with `UnexpectedEof`.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
    /// Writes all of `parts`, one after the other.
    fn write_at(&self, parts: &mut [IoSlice<'_>], offset: u64) -> io::Result<()>;
    /// Cuts the file to `size`.
    fn truncate(&self, size: u64) -> io::Result<()>;
    /// Reserves disk space for the first `size` bytes, lengthening the file with zeros.
    fn allocate(&self, size: u64) -> io::Result<()>;
    /// Makes the file's bytes and length durable.
    #[track_caller]
    fn sync(&self) -> io::Result<()>;
}

/// Whether the process or the machine has as many files open as it may.
pub(crate) fn is_out_of_descriptors(error: &io::Error) -> bool {
    use rustix::io::Errno;
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE))
}

/// The operating system's file system.
#[derive(Clone, Copy, Debug)]
pub struct Disk;

impl FileSystem for Disk {
    fn free_bytes(&self, dir: &Path) -> Option<u64> {
        // A file system with no size of its own says that it has no blocks.
        let volume = rustix::fs::statvfs(dir).ok().filter(|volume| volume.f_blocks > 0)?;
        Some(volume.f_bavail.saturating_mul(volume.f_frsize))
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        // The log holds the stream's records in the clear.
        DirBuilder::new().mode(0o700).create(path)
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        std::fs::remove_dir(path)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<(String, u64)>> {
        let describe = |entry: std::fs::DirEntry| {
            Ok((entry.file_name().to_string_lossy().into_owned(), entry.metadata()?.len()))
        };
        std::fs::read_dir(dir)?.map(|entry| describe(entry?)).collect()
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        std::fs::File::open(dir)?.sync_all()
    }

    fn lock(&self, dir: &Path) -> io::Result<Option<Lock>> {
        /// Unlocks by hand: a child process shares the descriptor between its fork and its exec.
        struct Held(std::fs::File);
        impl Drop for Held {
            fn drop(&mut self) {
                let _ = self.0.unlock();
            }
        }

        let file = std::fs::File::open(dir)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Box::new(Held(file)))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn File>> {
        let mut options = OpenOptions::new();
        options.read(true).write(access != Access::Read).create(access == Access::Create);
        Ok(Box::new(options.open(path)?))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        std::fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        std::fs::remove_file(path)
    }
}

impl File for std::fs::File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.read_exact_at(buffer, offset)
    }

    fn write_at(&self, mut parts: &mut [IoSlice<'_>], mut offset: u64) -> io::Result<()> {
        IoSlice::advance_slices(&mut parts, 0);
        while !parts.is_empty() {
            match rustix::io::retry_on_intr(|| rustix::io::pwritev(self, parts, offset))? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                written => {
                    offset += written as u64;
                    IoSlice::advance_slices(&mut parts, written);
                }
            }
        }
        Ok(())
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.set_len(size)
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        use rustix::fs::{FallocateFlags, fallocate};
        // On macOS the call also sets the length, and so would cut a longer file short.
        let size = size.max(self.size()?);
        match rustix::io::retry_on_intr(|| fallocate(self, FallocateFlags::empty(), 0, size)) {
            // Without a reservation a full disk shows as a failed write, which is retried.
            Err(rustix::io::Errno::OPNOTSUPP) => Ok(()),
            result => Ok(result?),
        }
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}
