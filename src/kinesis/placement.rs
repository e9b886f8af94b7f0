//! Whether the stream places records by their keys. One can switch to `AUTO` at any time.

use fanlog_storage::Timestamp;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

#[derive(Debug, Default)]
pub(super) struct Placement {
    pub seen: Mutex<Seen>,
    /// Held while the stream is asked, so that shards share a call.
    pub asking: tokio::sync::Mutex<()>,
    /// Is cancelled once the stream is known to have been `AUTO`.
    pub was_auto: CancellationToken,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) enum Seen {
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
