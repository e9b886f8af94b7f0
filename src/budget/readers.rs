//! The readers' memory, and each reader's budget within it.
//!
//! Half of the memory is split evenly into floors. A reader may also use as much of the other half
//! as the other readers are not using. One record may exceed a budget.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use tokio::sync::{Mutex, Notify};

/// What all the readers of a host share.
#[derive(Debug, Default)]
pub(crate) struct ReaderMemory {
    size: usize,
    used: AtomicUsize,
    readers: AtomicUsize,
    /// How many wait for `freed`. Memory is freed for each batch, and telling takes a lock.
    waiting: AtomicUsize,
    /// Tells that some reader has freed memory or gone, which leaves the others more to borrow.
    freed: Notify,
}

impl ReaderMemory {
    pub fn new(size: usize) -> Arc<Self> {
        Arc::new(Self { size, ..Self::default() })
    }

    /// The budget of a new reader. One that `decodes` has a part of it for that.
    pub fn budget(self: &Arc<Self>, decodes: bool) -> Arc<MemoryBudget> {
        self.readers.fetch_add(1, SeqCst);
        Arc::new(MemoryBudget {
            memory: self.clone(),
            decodes,
            used: Default::default(),
            lines: Default::default(),
        })
    }

    fn floor(&self) -> usize {
        self.size / 2 / self.readers.load(SeqCst).max(1)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Use {
    InFlight,
    /// Records that are read, or being read, and are in no batch yet.
    ReadAhead,
    /// What a processor has made of its records, for as long as a call has it.
    Decoded,
}

#[derive(Debug)]
pub(crate) struct MemoryBudget {
    memory: Arc<ReaderMemory>,
    pub decodes: bool,
    used: [AtomicUsize; 3],
    /// Those who wait for each use, first come first served.
    lines: [Mutex<()>; 3],
}

impl MemoryBudget {
    fn used_in_all(&self) -> usize {
        self.used.iter().map(|used| used.load(SeqCst)).sum()
    }

    /// Its floor, and what it can borrow at this moment.
    fn total(&self) -> usize {
        let used_by_others = self.memory.used.load(SeqCst).saturating_sub(self.used_in_all());
        self.memory.floor() + (self.memory.size / 2).saturating_sub(used_by_others)
    }

    /// Each use has a third, and batches have the decoded data's too if there is none.
    fn part(&self, total: usize, of: Use) -> usize {
        total / 3 * if of == Use::InFlight && !self.decodes { 2 } else { 1 }
    }

    /// It falls when other readers get busy, though never below [`Self::floor`].
    pub fn limit(&self, of: Use) -> usize {
        self.part(self.total(), of)
    }

    /// What a reader may plan to keep for long, such as behind a call that hangs.
    pub fn floor(&self, of: Use) -> usize {
        self.part(self.memory.floor(), of)
    }

    pub fn used(&self, by: Use) -> usize {
        self.used[by as usize].load(SeqCst)
    }

    /// Whether a large record has taken it all. Nothing more is read until that has gone.
    pub fn is_spent(&self) -> bool {
        self.used_in_all() >= self.total()
    }

    pub fn has_room(&self, to: Use) -> bool {
        self.used(to) < self.limit(to) && !(to == Use::ReadAhead && self.is_spent())
    }

    /// Counts `bytes` whether or not they fit.
    pub fn charge(self: &Arc<Self>, to: Use, bytes: usize) -> MemoryGuard {
        let mut guard = MemoryGuard { budget: self.clone(), to, bytes: 0 };
        guard.set(bytes);
        guard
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
        struct Waiting<'a>(&'a AtomicUsize);

        impl Drop for Waiting<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, SeqCst);
            }
        }

        self.memory.waiting.fetch_add(1, SeqCst);
        let _waiting = Waiting(&self.memory.waiting);
        loop {
            let freed = self.memory.freed.notified();
            if condition() {
                return;
            }
            freed.await;
        }
    }

    fn free(&self, of: Use, bytes: usize) {
        self.used[of as usize].fetch_sub(bytes, SeqCst);
        self.memory.used.fetch_sub(bytes, SeqCst);
        if self.memory.waiting.load(SeqCst) > 0 {
            self.memory.freed.notify_waiters();
        }
    }
}

impl Drop for MemoryBudget {
    fn drop(&mut self) {
        self.memory.readers.fetch_sub(1, SeqCst);
        self.memory.freed.notify_waiters();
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
        let before = std::mem::replace(&mut self.bytes, bytes);
        if bytes > before {
            self.budget.used[self.to as usize].fetch_add(bytes - before, SeqCst);
            self.budget.memory.used.fetch_add(bytes - before, SeqCst);
        } else if bytes < before {
            self.budget.free(self.to, before - bytes);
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

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::*;

    fn fill(budget: &Arc<MemoryBudget>) -> MemoryGuard {
        budget.charge(Use::InFlight, budget.total())
    }

    #[test]
    fn idle_readers_leave_a_busy_one_more_than_half() {
        let memory = ReaderMemory::new(1200);
        let busy = memory.budget(false);
        assert_eq!(busy.total(), 1200);
        let _idle = [(); 99].map(|()| memory.budget(false));
        assert_eq!(busy.total(), 606);
    }

    #[test]
    fn readers_that_are_stuck_leave_the_others_their_floors_within_the_limit() {
        let memory = ReaderMemory::new(1200);
        let budgets = [(); 4].map(|()| memory.budget(false));
        assert_eq!(budgets.each_ref().map(fill).map(|guard| guard.bytes()), [750, 150, 150, 150]);
    }

    #[test]
    fn a_reader_that_waits_is_woken_when_another_gives_its_loan_back() {
        let memory = ReaderMemory::new(1200);
        let (borrower, other) = (memory.budget(false), memory.budget(false));
        let (loan, _floor) = (fill(&borrower), fill(&other));
        let mut turn = pin!(other.turn(Use::ReadAhead));
        assert!((&mut turn).now_or_never().is_none());
        drop(loan);
        assert!(turn.now_or_never().is_some());
    }

    #[test]
    fn a_borrower_that_waits_is_woken_when_another_frees_some_of_its_floor() {
        let memory = ReaderMemory::new(1200);
        let (borrower, other) = (memory.budget(false), memory.budget(false));
        let (_loan, brief) = (borrower.charge(Use::InFlight, 850), other.charge(Use::InFlight, 99));
        let mut turn = pin!(borrower.turn(Use::ReadAhead));
        assert!((&mut turn).now_or_never().is_none());
        drop(brief);
        assert!(turn.now_or_never().is_some());
    }
}
