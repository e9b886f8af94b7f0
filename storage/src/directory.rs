//! A locked data directory, before a log is opened or created in it.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::error::Context;
use crate::fs::{Access, Lock};
use crate::{Error, Options, Result, segment};

/// The least room on its volume with which a log is created.
pub(crate) const MIN_VOLUME: u64 = 32 << 20;
const MAX_HEADROOM: u64 = 256 << 20;

/// A data directory that this process holds the lock on.
///
/// Dropping it before a log is created takes away the directories that locking it made.
#[derive(Debug)]
pub struct Directory {
    pub(crate) options: Options,
    path: PathBuf,
    pub(crate) segments: PathBuf,
    pub(crate) catalog: PathBuf,
    /// How much of the volume the log leaves free, for dead letters and the directory's other files.
    pub(crate) headroom: u64,
    /// The directories that were made, outermost first.
    made: Vec<PathBuf>,
    lock: Mutex<Option<Lock>>,
}

impl Directory {
    /// Locks `path`, creating it if it is missing.
    pub fn lock_or_create(path: &Path, options: Options) -> Result<Self> {
        let mut directory = Self::unlocked(path, options);
        directory.make(path)?;
        directory.acquire()?;
        if !directory.has_log()? {
            // The catalogue is deleted whenever it looks wrong, so it must be ours.
            if directory.options.fs.list(&directory.catalog).is_ok() {
                return Err(Error::Occupied(directory.catalog.clone()));
            }
            directory.make(&directory.segments.clone())?;
        }
        Ok(directory)
    }

    /// Locks `path`, which must hold a log.
    pub fn lock(path: &Path, options: Options) -> Result<Self> {
        let mut directory = Self::unlocked(path, options);
        match directory.acquire() {
            Err(error) if error.io_kind() != Some(ErrorKind::NotFound) => Err(error),
            Ok(()) if directory.has_log()? => Ok(directory),
            _ => Err(Error::NoLog(path.into())),
        }
    }

    /// `path`, which must hold a log that no process has open. It is not kept locked, so nothing may
    /// be written to it.
    pub(crate) fn unowned(path: &Path, options: Options) -> Result<Self> {
        let directory = Self::lock(path, options)?;
        directory.unlock();
        Ok(directory)
    }

    /// A process that has started on an unowned directory can make a sound log look damaged, so an
    /// error stands only if there is none.
    pub(crate) fn unless_started<T>(&self, result: Result<T>) -> Result<T> {
        result.or_else(|error| Self::unowned(&self.path, self.options.clone()).and(Err(error)))
    }

    pub(crate) fn unlocked(path: &Path, options: Options) -> Self {
        let (segments, catalog) = (path.join("segments"), path.join("catalog"));
        Self {
            options,
            path: path.into(),
            segments,
            catalog,
            headroom: 0,
            made: Vec::new(),
            lock: Mutex::new(None),
        }
    }

    fn make(&mut self, path: &Path) -> Result<()> {
        let mut result = self.options.fs.create_dir(path);
        if result.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound)
            && let Some(parent) = path.parent()
        {
            self.make(parent)?;
            result = self.options.fs.create_dir(path);
        }
        match result {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            result => result.context("create", path).map(|()| self.made.push(path.into())),
        }
    }

    fn acquire(&mut self) -> Result<()> {
        let started = Instant::now();
        loop {
            if let Some(lock) = self.options.fs.lock(&self.path).context("lock", &self.path)? {
                *self.lock.get_mut() = Some(lock);
                return Ok(());
            }
            if started.elapsed() >= self.options.lock_wait {
                return Err(Error::Locked(self.path.clone()));
            }
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    /// Sizes segments and the headroom for the room that the log has on its volume. Gives that room,
    /// if it is known.
    pub(crate) fn fit_volume(&mut self) -> Result<Option<u64>> {
        let Some(free) = self.options.fs.free_bytes(&self.path) else { return Ok(None) };
        let files = self.options.fs.list(&self.segments).context("list", &self.segments)?;
        let room = free.saturating_add(files.iter().map(|(_, len)| len).sum());
        self.headroom = (room / 8).min(MAX_HEADROOM);
        let fitted =
            Options { max_disk: room.max(MIN_VOLUME), segment_size: None, ..self.options.clone() };
        if room < self.options.max_disk {
            self.options.segment_size =
                Some(self.options.segment_size().min(fitted.segment_size()));
        }
        Ok(Some(room))
    }

    /// Whether the volume has `bytes` for the log, beside the headroom.
    pub(crate) fn has_room(&self, bytes: u64) -> bool {
        let free = self.options.fs.free_bytes(&self.path);
        free.is_none_or(|free| free >= bytes.saturating_add(self.headroom))
    }

    /// The id and length of each segment, oldest first.
    pub(crate) fn list_segments(&self) -> Result<Vec<(u64, u64)>> {
        let entries = match self.options.fs.list(&self.segments) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            entries => entries.context("list", &self.segments)?,
        };
        let parse = |(name, len): (String, u64)| Some((segment::parse_file_name(&name)?, len));
        let mut segments: Vec<_> = entries.into_iter().filter_map(parse).collect();
        segments.sort_unstable();
        Ok(segments)
    }

    /// The directory's path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether it holds a log.
    pub fn has_log(&self) -> Result<bool> {
        Ok(!self.list_segments()?.is_empty())
    }

    /// Only empty directories can be removed, so this never harms a log.
    pub(super) fn unmake(&self) {
        for dir in self.made.iter().rev() {
            let _ = self.options.fs.remove_dir(dir);
        }
    }

    pub(crate) fn unlock(&self) {
        self.lock.lock().take();
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        if self.lock.get_mut().is_some() && matches!(self.has_log(), Ok(false)) {
            if self.made.contains(&self.segments) {
                let _ = remove_spare(self);
            }
            self.unmake();
        }
    }
}

pub(super) fn spare_path(dir: &Directory) -> PathBuf {
    dir.segments.join("spare")
}

/// Reserves the disk space for the next segment.
pub(crate) fn create_spare(dir: &Directory) -> Result<()> {
    // One left by a crash can hold anything.
    remove_spare(dir)?;
    let path = spare_path(dir);
    let file = dir.options.fs.open(&path, Access::Create).context("create", &path)?;
    let reserved = file.allocate(dir.options.segment_size()).context("reserve room for", &path);
    // A reservation that fails keeps what it got, which is all that the disk had left.
    reserved.or_else(|error| remove_spare(dir).and(Err(error)))
}

pub(crate) fn remove_spare(dir: &Directory) -> Result<()> {
    let path = spare_path(dir);
    match dir.options.fs.remove(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result.context("delete", &path),
    }
}
