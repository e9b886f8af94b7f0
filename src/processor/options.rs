//! A processor's settings.

use std::time::Duration;

use super::fd_permits::FdLimit;
use crate::backoff::Backoff;
use crate::cursor::failures::RetryPolicy;
use crate::transform::{Decode, MAX_DECODED, Transform};

/// What happens to records that have had their last attempt, or that do not decode.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum OnExhausted {
    /// Their shard waits, and status says so, until one is
    /// [set aside](super::DeadLetters::set_aside) or the processor is started again.
    #[default]
    Stop,
    /// They are kept as [dead letters](super::DeadLetters), and the shard goes on.
    DeadLetter,
    /// They are logged and counted, and the shard goes on.
    Skip,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct ProcessorOptions {
    pub max_batch_records: usize,
    pub max_batch_bytes: usize,
    pub batch_window: Duration,
    pub timeout: Duration,
    pub first_backoff: Duration,
    pub max_backoff: Duration,
    pub max_attempts: Option<u32>,
    pub max_record_age: Option<Duration>,
    pub bisect: bool,
    pub on_exhausted: OnExhausted,
    pub parallelism: usize,
    pub max_records_per_second: Option<u32>,
    pub decode: Option<Decode>,
    pub max_decoded_bytes: usize,
    pub max_dead_letter_bytes: u64,
    pub shutdown_grace: Duration,
    pub fd_limit: Option<FdLimit>,
}

impl Default for ProcessorOptions {
    fn default() -> Self {
        Self {
            max_batch_records: 100,
            max_batch_bytes: 4 << 20,
            batch_window: Duration::ZERO,
            timeout: Duration::from_secs(60),
            first_backoff: Duration::from_millis(100),
            max_backoff: Duration::from_secs(30),
            max_attempts: None,
            max_record_age: None,
            bisect: false,
            on_exhausted: OnExhausted::default(),
            parallelism: 1,
            max_records_per_second: None,
            decode: None,
            max_decoded_bytes: MAX_DECODED,
            max_dead_letter_bytes: 1 << 30,
            shutdown_grace: Duration::from_secs(10),
            fd_limit: None,
        }
    }
}

impl ProcessorOptions {
    /// Gives the setting that is wrong, and why. `forwards` says that dead letters are forwarded.
    pub fn check(&self, forwards: bool) -> Result<(), (&'static str, &'static str)> {
        let is_sane = |span: Duration| !span.is_zero() && span <= Duration::from_secs(86_400);
        let sane = "must be over 0 and at most 1 day";
        let can_exhaust =
            self.max_attempts.is_some() || self.max_record_age.is_some() || self.decode.is_some();
        let checks = [
            (
                "max_batch_records",
                (1..=10_000).contains(&self.max_batch_records),
                "must be from 1 to 10000",
            ),
            ("max_batch_bytes", self.max_batch_bytes > 0, "must be over 0"),
            ("batch_window", self.batch_window <= Duration::from_secs(300), "must be at most 5m"),
            ("timeout", is_sane(self.timeout), sane),
            ("first_backoff", is_sane(self.first_backoff), sane),
            ("max_backoff", is_sane(self.max_backoff), sane),
            (
                "max_backoff",
                self.max_backoff >= self.first_backoff,
                "must be at least first_backoff",
            ),
            ("shutdown_grace", is_sane(self.shutdown_grace), sane),
            (
                "max_attempts",
                self.max_attempts != Some(0),
                "must be at least 1; leave it out for no limit",
            ),
            ("parallelism", (1..=256).contains(&self.parallelism), "must be from 1 to 256"),
            (
                "max_records_per_second",
                self.max_records_per_second != Some(0),
                "must be at least 1; leave it out for no limit",
            ),
            (
                "max_decoded_bytes",
                (1..=1 << 30).contains(&self.max_decoded_bytes),
                "must be from 1 byte to 1 GiB",
            ),
            (
                "on_exhausted",
                can_exhaust || self.on_exhausted == OnExhausted::Stop,
                "would never apply, because retries have no end; set max_attempts or max_record_age",
            ),
            (
                "on_exhausted",
                !forwards || self.on_exhausted != OnExhausted::Skip,
                "is skip, so records that fail would not be forwarded; make it dead-letter",
            ),
        ];
        checks
            .into_iter()
            .try_for_each(|(name, holds, why)| if holds { Ok(()) } else { Err((name, why)) })
    }

    pub(super) fn retry_policy(&self) -> RetryPolicy {
        let Self { max_attempts, max_record_age, bisect, .. } = *self;
        RetryPolicy { max_attempts, max_record_age, bisect, refills: false }
    }

    /// How records are decoded, and the most that one may expand to.
    pub(super) fn decoding(&self) -> Option<(Decode, usize)> {
        self.decode.map(|decode| (decode, self.max_decoded_bytes))
    }

    pub(super) fn transform(&self) -> Option<Transform> {
        let max_decoded_bytes = self.max_decoded_bytes;
        self.decode.map(|decode| Transform { decode, max_decoded_bytes, skips: false })
    }

    /// The delay after the `failures`th failure in a row, with jitter.
    pub(super) fn backoff(&self, failures: u32) -> Duration {
        Backoff { first: self.first_backoff, longest: self.max_backoff }.jittered(failures)
    }
}
