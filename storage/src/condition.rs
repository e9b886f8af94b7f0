//! Whether a log takes records, for those who wait until that changes.

/// See [`Log::condition`](crate::Log::condition).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Condition {
    pub(crate) is_full: bool,
    /// How many calls are waiting for a file descriptor.
    pub(crate) descriptor_waits: usize,
    pub(crate) has_stopped: bool,
}

impl Condition {
    /// Whether records have to wait. [`Usage::paused`](crate::Usage::paused) says why.
    pub fn is_paused(self) -> bool {
        (self.is_full || self.descriptor_waits > 0) && !self.has_stopped
    }

    /// Whether it is closed or has failed. [`Log::check`](crate::Log::check) says which.
    pub fn has_stopped(self) -> bool {
        self.has_stopped
    }
}
