//! The processors that run on a consumer, as far as status and shutdown need to know them.

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use crate::ProcessorStatus;

pub(crate) trait Attached: Any + Debug + Send + Sync {
    fn status(&self) -> ProcessorStatus;
    /// How long it may take to stop.
    fn grace(&self) -> Duration;
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Attachments(watch::Sender<BTreeMap<String, Arc<dyn Attached>>>);

/// Detaches when dropped.
#[derive(Debug)]
pub(crate) struct Attachment(Attachments, String, Arc<dyn Attached>);

impl Attachments {
    /// This takes the place of anything that is attached under that name.
    pub fn attach(&self, name: &str, attached: Arc<dyn Attached>) -> Attachment {
        self.0.send_modify(|all| drop(all.insert(name.into(), attached.clone())));
        Attachment(self.clone(), name.into(), attached)
    }

    pub fn get<T: Attached>(&self, name: &str) -> Option<Arc<T>> {
        let attached: Arc<dyn Any + Send + Sync> = self.0.borrow().get(name)?.clone();
        attached.downcast().ok()
    }

    pub(super) fn statuses(&self) -> Vec<ProcessorStatus> {
        self.0.borrow().values().map(|attached| attached.status()).collect()
    }

    /// The longest that any may take to stop.
    pub(super) fn grace(&self) -> Duration {
        let grace = self.0.borrow().values().map(|attached| attached.grace()).max();
        grace.unwrap_or_default()
    }

    /// Waits until all have stopped, or have had their time.
    pub(super) async fn stopped(&self) {
        let limit = self.grace().saturating_add(Duration::from_secs(1));
        let mut all = self.0.subscribe();
        let _ = tokio::time::timeout(limit, all.wait_for(BTreeMap::is_empty)).await;
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        let Self(all, name, ours) = self;
        all.0.send_modify(|all| all.retain(|other, it| other != name || !Arc::ptr_eq(it, ours)));
    }
}
