//! Whether the stream places records by their keys. One can switch to `AUTO` at any time.

use fanlog_storage::Timestamp;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::Api;

#[derive(Debug, Default)]
pub(super) struct Placement {
    seen: Mutex<Seen>,
    /// Held while the stream is asked, so that shards share a call.
    asking: tokio::sync::Mutex<()>,
    /// Is cancelled once the stream is known to have been `AUTO`.
    was_auto: CancellationToken,
}

#[derive(Clone, Copy, Debug, Default)]
enum Seen {
    #[default]
    Nothing,
    ByKeyAt(Timestamp),
    /// This stays, as the log may hold records from then.
    Auto,
}

impl Placement {
    pub fn note(&self, is_by_key: bool, time: Timestamp) {
        let seen = &mut *self.seen.lock();
        if is_by_key && !matches!(seen, Seen::Auto) {
            *seen = Seen::ByKeyAt(time);
        } else {
            *seen = Seen::Auto;
            self.was_auto.cancel();
        }
    }
}

impl Api {
    /// For a stream that an earlier start, or another worker, has seen as `AUTO`.
    pub fn note_was_auto(&self) {
        self.placement.note(false, Timestamp::default());
    }

    #[cfg(feature = "fleet")]
    pub fn was_auto(&self) -> bool {
        self.placement.was_auto.is_cancelled()
    }

    pub async fn until_auto(&self) {
        self.placement.was_auto.cancelled().await;
    }

    /// The last time at which the stream was seen to place records by key, unless it ever did not.
    pub fn by_key_until(&self) -> Option<Timestamp> {
        match *self.placement.seen.lock() {
            Seen::ByKeyAt(time) => Some(time),
            Seen::Nothing | Seen::Auto => None,
        }
    }

    /// Whether asking could tell more about a record that arrived then.
    pub fn is_placement_unknown(&self, arrival: Timestamp) -> bool {
        match *self.placement.seen.lock() {
            Seen::Nothing => true,
            Seen::ByKeyAt(time) => time < arrival,
            Seen::Auto => false,
        }
    }

    /// Asks, at most about once a second. If that fails, the placement stays unknown.
    pub async fn learn_placement(&self, arrival: Timestamp) {
        let _asking = self.placement.asking.lock().await;
        if self.is_placement_unknown(arrival) {
            tokio::time::sleep(self.timing.takeover_window / 5).await;
            let _ = self.describe().await;
        }
    }
}
