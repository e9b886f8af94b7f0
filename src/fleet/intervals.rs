//! How often a worker does things, which all follows from the length of a lease.

use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub(super) struct Intervals(pub Duration);

impl Intervals {
    pub fn lease(self) -> Duration {
        self.0
    }

    /// The part of a lease in which its holder delivers. The rest allows for clocks that run at
    /// different rates, and for a call to a handler that was just starting.
    pub fn deliver_for(self) -> Duration {
        self.0 * 4 / 5
    }

    pub fn renew_every(self) -> Duration {
        self.0 / 5
    }

    pub fn refresh_every(self) -> Duration {
        (self.0 / 10).min(Duration::from_secs(1))
    }

    /// While a shard is moving.
    pub fn hurried_refresh_every(self) -> Duration {
        self.refresh_every() / 5
    }

    /// The next refresh after this comes within 5 s.
    pub fn checkpoint_after(self) -> Duration {
        self.refresh_every() * 7 / 2
    }

    /// Shards' rows are read whenever a worker says that it has changed one, and this often anyway.
    pub fn scan_every(self) -> Duration {
        self.refresh_every() * 60
    }

    /// How often one of the workers lists the stream's shards.
    pub fn list_every(self) -> Duration {
        self.refresh_every() * 10
    }
}
