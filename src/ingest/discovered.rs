//! What the last discovery found, and asking for another.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::listing::Listing;

#[derive(Clone, Debug, Default)]
pub(super) struct View {
    /// Whether the stream is known to be the log's, and there is a consumer if one is needed.
    pub attached: bool,
    pub consumer_arn: Option<Arc<str>>,
    pub listing: Option<Arc<Listing>>,
    /// The numbers of the last discovery that got a listing, and of the last that failed.
    pub finished: u64,
    pub failed: u64,
}

#[derive(Debug, Default)]
pub(super) struct Discovery {
    pub view: watch::Sender<View>,
    pub begun: AtomicU64,
    pub requested: Notify,
    /// Makes judging a shard new, and adding it, one step.
    pub adding: Mutex<()>,
}

impl Discovery {
    pub fn view(&self) -> watch::Ref<'_, View> {
        self.view.borrow()
    }

    pub fn subscribe(&self) -> watch::Receiver<View> {
        self.view.subscribe()
    }

    pub fn request(&self) {
        self.requested.notify_one();
    }
}
