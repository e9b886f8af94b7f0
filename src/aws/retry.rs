//! How long to wait after a call to AWS has failed, which depends on why it did.

use std::time::Duration;

use super::Cause;
use crate::backoff::Backoff;

/// Delays with jitter, in steps of a fifth of Kinesis's five-second takeover window. None is under
/// one step, which is the limit on subscribing. Only a rival makes one longer than ten, so that
/// reading resumes within 15 s of the service's return.
#[derive(Debug)]
pub(crate) struct RetryDelays {
    step: Duration,
    failures: u32,
}

impl RetryDelays {
    pub fn new(takeover_window: Duration) -> Self {
        Self { step: takeover_window / 5, failures: 0 }
    }

    pub fn after(&mut self, cause: Cause) -> Duration {
        let (least, most) = match cause {
            Cause::Rival => (15.0, 30.0),
            Cause::InUse => (5.1, 6.0),
            // New credentials often mend it at once.
            Cause::Credentials if self.failures < 2 => (1.0, 2.0),
            _ if cause.needs_attention() => (7.0, 10.0),
            _ => {
                let backoff = Backoff { first: self.step * 2, longest: self.step * 8 };
                self.failures = self.failures.saturating_add(1);
                return backoff.jittered(self.failures);
            }
        };
        self.failures = self.failures.saturating_add(1);
        self.step.mul_f64(least + (most - least) * fastrand::f64())
    }

    pub fn reset(&mut self) {
        self.failures = 0;
    }
}

/// Calls until that succeeds, or until `delay` gives no time to wait after an error.
pub(crate) async fn retry<T, E, F: Future<Output = Result<T, E>>>(
    mut call: impl FnMut() -> F,
    mut delay: impl FnMut(&E) -> Option<Duration>,
) -> Result<T, E> {
    loop {
        let wait = match call().await {
            Err(error) => delay(&error).ok_or(error)?,
            done => return done,
        };
        tokio::time::sleep(wait).await;
    }
}
