//! One processor's children, which serve all of its streams.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::task::AbortOnDropHandle;

use super::instance::Instance;
use crate::processor::Failure;

/// Each with the time of its last answer, the earliest first.
type Idle = Mutex<Vec<(Instance, Instant)>>;

pub(super) struct Pool {
    concurrency: usize,
    places: Arc<Semaphore>,
    idle: Arc<Idle>,
    _shrinking: AbortOnDropHandle<()>,
}

/// Leads to the pool while the processor runs on any stream.
#[derive(Debug, Default)]
pub(crate) struct SharedPool(Mutex<Weak<Pool>>);

impl SharedPool {
    pub(super) fn join(&self, concurrency: usize, max_idle: Duration) -> Arc<Pool> {
        let mut shared = self.0.lock();
        let pool = shared.upgrade().unwrap_or_else(|| Pool::new(concurrency, max_idle).into());
        *shared = Arc::downgrade(&pool);
        pool
    }
}

/// A place in the pool. Its child is waiting for an event, and goes back if this is dropped.
pub(crate) struct Reservation {
    pub(super) instance: Option<Instance>,
    idle: Arc<Idle>,
    _place: OwnedSemaphorePermit,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.idle.lock().extend(self.instance.take().map(|instance| (instance, Instant::now())));
    }
}

impl Pool {
    fn new(concurrency: usize, max_idle: Duration) -> Self {
        let idle = Arc::<Idle>::default();
        Self {
            concurrency,
            places: Semaphore::new(concurrency).into(),
            _shrinking: AbortOnDropHandle::new(tokio::spawn(shrink(idle.clone(), max_idle))),
            idle,
        }
    }

    /// Waits for a place, which has no child yet.
    pub async fn reserve(&self) -> Result<Reservation, Failure> {
        let _place = self.places.clone().acquire_owned().await?;
        Ok(Reservation { instance: None, idle: self.idle.clone(), _place })
    }

    /// The last child to have answered as this function, so that the others fall idle. A stream in
    /// another region or account has another function, whose children have other variables.
    pub fn take_idle(&self, function_arn: &str) -> Option<Instance> {
        let mut idle = self.idle.lock();
        let last = idle.iter().rposition(|(it, _)| it.template.function_arn == function_arn)?;
        Some(idle.remove(last).0)
    }

    /// The child that has to go before a reservation's new one may start, if any.
    pub fn take_surplus(&self) -> Option<Instance> {
        let mut idle = self.idle.lock();
        let reserved = self.concurrency - self.places.available_permits();
        (reserved + idle.len() > self.concurrency).then(|| idle.remove(0).0)
    }
}

async fn shrink(idle: Arc<Idle>, max_idle: Duration) {
    loop {
        tokio::time::sleep(max_idle / 4).await;
        idle.lock().retain(|(_, since)| since.elapsed() < max_idle);
    }
}
