//! One cursor's part of the memory. It shrinks as other cursors open, and one record may exceed it.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use tokio::sync::{Mutex, Notify};
use tokio_util::task::TaskTracker;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Use {
    InFlight,
    /// Records that are read, or being read, and are in no batch yet.
    ReadAhead,
    /// What a processor has made of its records, for as long as a call has it.
    Decoded,
}

#[derive(Debug, Default)]
pub(crate) struct MemoryBudget {
    /// So many bytes are shared equally by the cursors that are `open`.
    shared: usize,
    open: TaskTracker,
    pub decodes: bool,
    used: [AtomicUsize; 3],
    /// Those who wait for each use, first come first served.
    lines: [Mutex<()>; 3],
    freed: Notify,
}

impl MemoryBudget {
    pub fn new(shared: usize, open: TaskTracker, decodes: bool) -> Arc<Self> {
        Arc::new(Self { shared, open, decodes, ..Self::default() })
    }

    /// For a reader that bounds itself, by reading one shard at a time.
    pub fn unlimited() -> Arc<Self> {
        Self::new(usize::MAX, TaskTracker::new(), false)
    }

    fn total(&self) -> usize {
        self.shared / self.open.len().max(1)
    }

    /// Each use has a third, and batches have the decoded data's too if there is none.
    pub fn limit(&self, of: Use) -> usize {
        self.total() / 3 * if of == Use::InFlight && !self.decodes { 2 } else { 1 }
    }

    pub fn used(&self, by: Use) -> usize {
        self.used[by as usize].load(SeqCst)
    }

    /// Whether a large record has taken it all. Nothing more is read until that has gone.
    pub fn is_spent(&self) -> bool {
        self.used.iter().map(|it| it.load(SeqCst)).sum::<usize>() >= self.total()
    }

    pub fn has_room(&self, to: Use) -> bool {
        self.used(to) < self.limit(to) && !(to == Use::ReadAhead && self.is_spent())
    }

    /// Counts `bytes` whether or not they fit.
    pub fn charge(self: &Arc<Self>, to: Use, bytes: usize) -> MemoryGuard {
        self.used[to as usize].fetch_add(bytes, SeqCst);
        MemoryGuard { budget: self.clone(), to, bytes }
    }

    /// Waits until there is any room. The next in line waits until the result is dropped, so what
    /// is charged by then counts against it.
    pub async fn turn(&self, to: Use) -> impl Send {
        let first_in_line = self.lines[to as usize].lock().await;
        self.until(|| self.has_room(to)).await;
        first_in_line
    }

    /// Waits for a condition that freeing memory brings about.
    pub async fn until(&self, condition: impl Fn() -> bool) {
        loop {
            let freed = self.freed.notified();
            if condition() {
                return;
            }
            freed.await;
        }
    }
}

/// Gives its bytes back when dropped.
#[derive(Debug)]
pub(crate) struct MemoryGuard {
    budget: Arc<MemoryBudget>,
    to: Use,
    bytes: usize,
}

impl MemoryGuard {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn set(&mut self, bytes: usize) {
        let (used, before) = (&self.budget.used[self.to as usize], self.bytes);
        self.bytes = bytes;
        if bytes > before {
            used.fetch_add(bytes - before, SeqCst);
        } else if bytes < before {
            used.fetch_sub(before - bytes, SeqCst);
            self.budget.freed.notify_waiters();
        }
    }

    /// As [`Self::set`], unless it would grow by much while others have taken all the room.
    pub fn try_set(&mut self, bytes: usize) -> bool {
        let others = self.budget.used(self.to) - self.bytes;
        let fits = bytes <= self.bytes + self.bytes / 2 || others < self.budget.limit(self.to);
        self.set(if fits { bytes } else { self.bytes });
        fits
    }
}

impl Drop for MemoryGuard {
    fn drop(&mut self) {
        self.set(0);
    }
}
