//! Whether a processor's handler may be called, and how many records a second it gets.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use crate::cursor::control::{InForce, Pace};

/// Lanes queue for the lock, so each gets its turn, and one that leaves the queue has cost nothing.
pub(crate) type SharedPace = tokio::sync::Mutex<Pace>;

pub(super) struct Rate {
    /// The processor's own limit, which holds while an operator has set none. 0 stands for none.
    own: AtomicU32,
    control: watch::Receiver<InForce>,
    /// Its own limit is for all of its streams together, and an operator's for this cursor.
    own_pace: Arc<SharedPace>,
    operators_pace: SharedPace,
}

impl Rate {
    pub fn new(
        own: Option<u32>,
        own_pace: Arc<SharedPace>,
        control: watch::Receiver<InForce>,
    ) -> Self {
        Self { own: own.unwrap_or(0).into(), control, own_pace, operators_pace: Default::default() }
    }

    pub fn set(&self, per_second: Option<NonZeroU32>) {
        self.own.store(per_second.map_or(0, NonZeroU32::get), Relaxed);
    }

    fn own(&self) -> Option<NonZeroU32> {
        NonZeroU32::new(self.own.load(Relaxed))
    }

    /// The limit as it was given, before a fleet shares it out.
    pub fn nominal(&self) -> Option<NonZeroU32> {
        self.control.borrow().control.max_records_per_second.or(self.own())
    }

    fn limit(&self) -> Option<f64> {
        self.control.borrow().per_second().or(self.own().map(|it| it.get().into()))
    }

    pub fn longest_call(&self) -> usize {
        Pace::longest(self.limit())
    }

    pub fn is_paused(&self) -> bool {
        self.control.borrow().control.paused
    }

    /// Resolves once it is paused, or with `false` once it is not.
    pub async fn until_paused(&self, paused: bool) {
        if self.control.clone().wait_for(|it| it.control.paused == paused).await.is_err() {
            std::future::pending().await
        }
    }

    /// Waits until a call of `records` may start. Says no if an operator has made a change meanwhile,
    /// or the limit has fallen below that many. It is cancel-safe.
    pub async fn admit(&self, records: usize) -> bool {
        if self.limit().is_none() {
            return true;
        }
        let mut control = self.control.clone();
        control.mark_unchanged();
        let admitting = async {
            let is_operators = self.control.borrow().per_second().is_some();
            let pace = if is_operators { &self.operators_pace } else { &self.own_pace };
            let mut pace = pace.lock().await;
            let Some(limit) = self.limit() else { return true };
            if records > Pace::longest(Some(limit)) {
                return false;
            }
            if let Some(due) = pace.due(limit, Instant::now()) {
                sleep_until(due).await;
            }
            pace.spend(records, limit, Instant::now());
            true
        };
        tokio::select! {
            biased;
            Ok(()) = control.changed() => false,
            fits = admitting => fits,
        }
    }
}
