//! A locked data directory, before a log is opened or created in it.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::error::Context;
use crate::fs::Lock;
use crate::read::Catalog;
use crate::{Error, Log, Options, Result, State, Stream, recovery, segment, write};

/// A data directory that this process holds the lock on.
///
/// Dropping it before a log is created takes away the directories that locking it made.
#[derive(Debug)]
pub struct Directory {
    pub(crate) options: Options,
    path: PathBuf,
    pub(crate) segments: PathBuf,
    pub(crate) catalog: PathBuf,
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

    fn unlocked(path: &Path, options: Options) -> Self {
        let (segments, catalog) = (path.join("segments"), path.join("catalog"));
        Self {
            options,
            path: path.into(),
            segments,
            catalog,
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

    /// Opens the log, cutting off a torn tail.
    pub fn open(self) -> Result<Log> {
        let recovered = recovery::recover(&self)?;
        Log::start(self, recovered)
    }

    /// Creates a log for `stream`, or opens the one that is there.
    pub fn create(self, stream: Stream, retention: Duration) -> Result<Log> {
        if !self.has_log()? {
            // An earlier process may have made any of these and died before it synced them.
            for parent in self.segments.ancestors().skip(1) {
                use ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem};
                let parent = if parent.as_os_str().is_empty() { Path::new(".") } else { parent };
                let synced = self.options.fs.sync_dir(parent);
                match synced.as_ref().map_err(std::io::Error::kind) {
                    // One that cannot be read or synced at all was not written to by us either.
                    Err(PermissionDenied | ReadOnlyFilesystem | InvalidInput) => {}
                    _ => synced.context("sync", parent)?,
                }
            }
            write::create_spare(&self)?;
            write::begin_segment(&self, 1, &State::new(stream, retention))?;
        }
        self.open()
    }

    /// Deletes the log's files and the directories that locking made.
    pub(crate) fn erase(&self) -> Result<()> {
        let fs = &self.options.fs;
        // Without a log beside it, the catalogue would be taken for someone else's.
        if self.options.catalog {
            Catalog::erase(&self.catalog).context("delete", &self.catalog)?;
        }
        let names = self.list_segments()?.into_iter().rev().map(|(id, _)| segment::file_name(id));
        for path in names.map(|name| self.segments.join(name)) {
            fs.remove(&path).context("delete", &path)?;
        }
        write::remove_spare(self)?;
        self.unmake();
        Ok(())
    }

    /// Only empty directories can be removed, so this never harms a log.
    fn unmake(&self) {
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
                let _ = write::remove_spare(self);
            }
            self.unmake();
        }
    }
}
