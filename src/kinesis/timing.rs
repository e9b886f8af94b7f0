//! The times that the service's behaviour sets, and those that follow from them.

use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Timing {
    pub renew_after: Duration,
    pub silence_timeout: Duration,
    /// How old a subscription has to be before another may replace it.
    pub takeover_window: Duration,
}

impl Default for Timing {
    fn default() -> Self {
        Self {
            renew_after: Duration::from_secs(270),
            silence_timeout: Duration::from_secs(15),
            takeover_window: Duration::from_secs(5),
        }
    }
}

impl Timing {
    /// The deadline on any call, which leaves time to retry within `silence_timeout`.
    pub fn call_timeout(&self) -> Duration {
        self.silence_timeout * 2 / 3
    }

    /// How long a first start waits for a service that throttles, or a stream that is being created.
    pub fn start_patience(&self) -> Duration {
        self.takeover_window * 120
    }

    /// A stream that has waited this long for memory is dropped; Kinesis's patience is unknown.
    pub fn longest_pause(&self) -> Duration {
        self.silence_timeout * 2
    }
}
