//! Faults that belong to no one shard, cursor or processor. Status shows each for a while after it
//! was last met.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::Trouble;

/// By their subjects, with the time until which each is shown.
#[derive(Debug, Default)]
pub(crate) struct Warnings(Mutex<BTreeMap<&'static str, (Option<Trouble>, Instant)>>);

impl Warnings {
    /// It is logged too, unless it is being shown already.
    pub fn note(&self, subject: &'static str, reason: String, shown_for: Duration) {
        let (mut warnings, now) = (self.0.lock(), Instant::now());
        warnings.retain(|_, (_, until)| *until > now);
        let (trouble, until) = warnings.entry(subject).or_insert((None, now));
        *until = now + shown_for;
        if Trouble::note(trouble, format!("{subject}: {reason}")) {
            tracing::warn!("{subject}: {reason}");
        }
    }

    pub fn current(&self) -> Vec<Trouble> {
        let warnings = self.0.lock();
        let current = warnings.values().filter(|(_, until)| *until > Instant::now());
        current.filter_map(|(trouble, _)| trouble.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_warning_is_counted_while_it_recurs_and_then_goes() {
        let (warnings, minute) = (Warnings::default(), Duration::from_secs(60));
        for _ in 0..3 {
            warnings.note("the listener", "is full".into(), minute);
            tokio::time::advance(minute / 2).await;
        }
        let [shown] = warnings.current().try_into().unwrap();
        assert_eq!((&*shown.reason, shown.attempts), ("the listener: is full", 3));
        tokio::time::advance(minute).await;
        assert!(warnings.current().is_empty());
    }
}
