//! Time as Kinesis writes it: whole milliseconds since the epoch.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

pub(super) type Millis = u64;

pub(super) fn now() -> Millis {
    from_system(SystemTime::now())
}

pub(super) fn from_system(time: SystemTime) -> Millis {
    time.duration_since(UNIX_EPOCH).map_or(0, millis)
}

pub(super) fn to_system(time: Millis) -> SystemTime {
    UNIX_EPOCH + Duration::from_millis(time)
}

pub(super) fn from_seconds(seconds: f64) -> Millis {
    (seconds * 1000.0).round() as Millis
}

pub(super) fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

/// Lets callers say "never" with `Duration::MAX`, which would overflow when added to an instant.
pub(super) fn bounded(duration: Duration) -> Duration {
    duration.min(Duration::from_secs(10 * 365 * 24 * 3600))
}
