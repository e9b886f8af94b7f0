//! What a lane does after a failure: it splits the call, tries it again or gives it up.

use std::time::{Duration, SystemTime};

use super::{Lane, Wait};
use crate::StallKind;
use crate::cursor::failures::{Attempt, FailedRecord, LastFailure, Outcome, Span};
use crate::processor::call::{Failure, Item};
use crate::processor::dead_letters::DeadLetter;
use crate::processor::handler::Handler;
use crate::processor::options::OnExhausted;

impl<H: Handler> Lane<H> {
    /// After a failure, only a state that accumulates is known to be as it was.
    async fn distrust_state(&mut self) {
        if !self.session.accumulates() {
            self.discard().await;
        }
    }

    pub(super) async fn start_over(&mut self) {
        self.processor.meters.failures.add(1);
        self.distrust_state().await;
    }

    pub(super) async fn fail(
        &mut self,
        items: &[Item],
        attempt: Attempt,
        failure: Failure,
    ) -> Option<Wait> {
        let options = self.processor.options;
        let blamed = failure.blamed(items.len());
        let done = self.session.salvage(blamed.start);
        self.succeed(&items[..done]);
        if done >= blamed.end {
            return self.fault(failure).await;
        }
        let items = &items[done.max(blamed.start)..blamed.end];
        let attempt = attempt.after(done);
        if failure.is_too_large && items.len() > 1 {
            self.distrust_state().await;
            self.failures
                .halve(&Span::new(items.len(), |index| items[index].record().id()), attempt);
            return None;
        }
        self.start_over().await;
        if failure.is_unsent {
            self.streaks.unsent = self.streaks.unsent.saturating_add(1);
            return self.retry_later(items, attempt.earlier, self.streaks.unsent, &failure);
        }
        let failed = items.iter().map(Item::record).map(|record| FailedRecord {
            id: record.id(),
            age: record.arrival_time().elapsed().unwrap_or_default(),
        });
        match self.failures.failed(&Vec::from_iter(failed), attempt, options.retry_policy()) {
            Outcome::Halved => {
                self.report.stall(StallKind::Retrying, items, attempt.earlier, &failure);
                None
            }
            Outcome::Counted { attempts, exhausted } => {
                let (exhausted, left) = items.split_at(exhausted);
                if !exhausted.is_empty() {
                    let wait = self.exhaust(exhausted, &failure, attempts).await;
                    if wait.is_some() || left.is_empty() {
                        return wait;
                    }
                }
                self.retry_later(left, attempts, attempts, &failure)
            }
        }
    }

    /// A failure that is no record's.
    pub(super) async fn fault(&mut self, failure: Failure) -> Option<Wait> {
        self.start_over().await;
        let options = &self.processor.options;
        let faults = self.streaks.count_fault(2 * (options.max_backoff + options.timeout));
        self.retry_later(&[], faults, faults, &failure)
    }

    /// Shows the stall, and gives the delay that follows so many failures `in_a_row`.
    fn retry_later(
        &mut self,
        items: &[Item],
        attempts: u32,
        in_a_row: u32,
        failure: &Failure,
    ) -> Option<Wait> {
        let stall = self.report.stall(StallKind::Retrying, items, attempts, failure);
        tracing::warn!("{stall}");
        Some(Wait::Delay(failure.delay(self.processor.options.backoff(in_a_row))))
    }

    /// Deals with records that will not be tried again.
    pub(super) async fn exhaust(
        &mut self,
        items: &[Item],
        failure: &Failure,
        attempts: u32,
    ) -> Option<Wait> {
        match self.processor.options.on_exhausted {
            OnExhausted::Stop => {
                self.release_state().await;
                let stall = self.report.stall(StallKind::Stopped, items, attempts, failure);
                tracing::error!("{stall}");
                return Some(Wait::Delay(Duration::MAX));
            }
            OnExhausted::DeadLetter => {
                let last =
                    LastFailure { error: failure.to_string(), time: SystemTime::now(), attempts };
                for item in items {
                    self.failures.dead_letter(item.record().id(), last.clone());
                }
                for item in items {
                    if let Some(wait) = self.keep(item, last.clone()).await {
                        return Some(wait);
                    }
                }
            }
            OnExhausted::Skip => {
                for item in items {
                    self.processor.skip(&item.record(), failure, attempts);
                    self.pass(item);
                }
                self.report.clear();
            }
        }
        None
    }

    /// Tries once to store a record as a dead letter and to forward that, and then passes it.
    pub(super) async fn keep(&mut self, item: &Item, last: LastFailure) -> Option<Wait> {
        let processor = self.processor.clone();
        let (items, attempts) = (std::slice::from_ref(item), last.attempts);
        let letter = DeadLetter::new(&processor.name, &item.record(), last);
        let tries = self.streaks.unkept.saturating_add(1);
        self.streaks.unkept = tries;
        // Until the first try has failed, status would go on blaming the handler.
        let is_slow = |why: Failure| {
            if tries == 1 {
                self.report.stall(StallKind::DeadLettering, items, attempts, &why);
            }
        };
        let Err((why, delay)) = processor.keep(&letter, tries, is_slow).await else {
            self.streaks.unkept = 0;
            self.pass(item);
            self.report.clear();
            return None;
        };
        if !self.session.accumulates() {
            self.release_state().await;
        }
        let stall = self.report.stall(StallKind::DeadLettering, items, attempts, &why);
        if tries.is_power_of_two() {
            tracing::error!("{stall}");
        }
        Some(Wait::Delay(delay))
    }
}
