//! Waiting for a file descriptor, where failing would stop the log for good.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use tokio::sync::watch;

use crate::Condition;
use crate::fs::{Access, File, FileSystem, Lock, is_out_of_descriptors};

const RETRY_DELAY: Duration = Duration::from_millis(20);

/// A file system whose calls wait while the process or the machine is out of descriptors.
#[derive(Debug)]
pub(crate) struct PatientFs {
    inner: Arc<dyn FileSystem>,
    condition: watch::Sender<Condition>,
    last_wait: Mutex<Option<Instant>>,
    has_given_up: AtomicBool,
}

impl PatientFs {
    pub fn new(inner: Arc<dyn FileSystem>, condition: watch::Sender<Condition>) -> Self {
        Self { inner, condition, last_wait: Mutex::default(), has_given_up: AtomicBool::new(false) }
    }

    /// When a call last found no descriptor.
    pub fn last_wait(&self) -> Option<Instant> {
        *self.last_wait.lock()
    }

    /// From now on calls fail, so that the log can be closed.
    pub fn give_up(&self) {
        self.has_given_up.store(true, Relaxed);
    }

    /// Says whether to call again after `result`, and waits a little if so. `wait` lasts for the
    /// call's retries.
    fn retries<'a, T>(&'a self, result: &io::Result<T>, wait: &mut Option<Wait<'a>>) -> bool {
        let retries =
            result.as_ref().is_err_and(is_out_of_descriptors) && !self.has_given_up.load(Relaxed);
        if retries {
            wait.get_or_insert_with(|| Wait::new(&self.condition));
            *self.last_wait.lock() = Some(Instant::now());
            std::thread::sleep(RETRY_DELAY);
        }
        retries
    }

    fn patiently<T>(&self, call: impl Fn() -> io::Result<T>) -> io::Result<T> {
        let (mut result, mut wait) = (call(), None);
        while self.retries(&result, &mut wait) {
            result = call();
        }
        result
    }
}

/// Counts among the waiting calls while it lives.
struct Wait<'a>(&'a watch::Sender<Condition>);

impl<'a> Wait<'a> {
    fn new(condition: &'a watch::Sender<Condition>) -> Self {
        let mut is_first = false;
        condition.send_modify(|condition| {
            is_first = condition.descriptor_waits == 0;
            condition.descriptor_waits += 1;
        });
        if is_first {
            tracing::warn!(
                "the log is waiting for a file descriptor; raise the limit on open files"
            );
        }
        Self(condition)
    }
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        self.0.send_modify(|condition| condition.descriptor_waits -= 1);
    }
}

impl FileSystem for PatientFs {
    fn free_bytes(&self, dir: &Path) -> Option<u64> {
        self.inner.free_bytes(dir)
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        self.inner.create_dir(path)
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        self.inner.remove_dir(path)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<(String, u64)>> {
        self.patiently(|| self.inner.list(dir))
    }

    /// Only opening the directory needs a descriptor, so no sync that failed is tried again.
    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        // A closure would hide the caller, which the tests of syncs track.
        let (mut result, mut wait) = (self.inner.sync_dir(dir), None);
        while self.retries(&result, &mut wait) {
            result = self.inner.sync_dir(dir);
        }
        result
    }

    fn lock(&self, dir: &Path) -> io::Result<Option<Lock>> {
        self.inner.lock(dir)
    }

    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn File>> {
        self.patiently(|| self.inner.open(path, access))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.inner.rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.inner.remove(path)
    }
}
