//! A failure that is being retried.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::text::rfc3339;

/// A failure that is being retried.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Trouble {
    /// The latest failure.
    pub reason: String,
    /// How many failures there have been in a row.
    pub attempts: u32,
    /// When the failures began.
    #[serde(with = "rfc3339")]
    pub since: SystemTime,
}

impl Trouble {
    pub(crate) fn new(reason: String) -> Self {
        Self { reason, attempts: 1, since: SystemTime::now() }
    }

    /// Keeps the time at which trouble began. Says whether its reason is new.
    pub(crate) fn note(trouble: &mut Option<Self>, reason: String) -> bool {
        let is_new = trouble.as_ref().is_none_or(|trouble| trouble.reason != reason);
        *trouble = Some(match trouble.take() {
            Some(last) => Self { reason, attempts: last.attempts.saturating_add(1), ..last },
            None => Self::new(reason),
        });
        is_new
    }
}
