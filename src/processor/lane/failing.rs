//! What follows a failure: a split, a retry or giving up, and the stall that shows it.

use std::time::{Duration, Instant, SystemTime};

use super::{Lane, claimed};
use crate::processor::attempt::guarded;
use crate::processor::call::Item;
use crate::processor::stuck::Order;
use crate::processor::{DeadLetter, Failure, OnExhausted, Running, Worker, plan};
use crate::{Result, Stall, StallKind};

/// How often a lane looks whether dead letters have been purged.
const FULL_POLL: Duration = Duration::from_millis(500);

impl<W: Worker> Lane<W> {
    pub(super) async fn fail(
        &mut self,
        items: &[Item],
        attempts: u32,
        failure: Failure,
    ) -> Result<()> {
        let rules = self.running.rules;
        if failure.is_unsent {
            self.start_over().await;
            self.unsent = self.unsent.saturating_add(1);
            let stall = self.stall(StallKind::Retrying, items, attempts, &failure);
            tracing::warn!("{stall}");
            self.pause(rules.backoff(self.unsent)).await;
            return Ok(());
        }
        let mut blamed = failure.blamed(items.len());
        if W::CHECKPOINTS {
            let acked = self.shard.reins.acked();
            let is_last_acked =
                |item| plan::id_of(item).is_some_and(|id| plan::ends_at(&acked, &id));
            blamed.start = items.iter().rposition(is_last_acked).map_or(0, |last| last + 1);
        }
        self.succeed(&items[..blamed.start]);
        let attempts = if blamed.start == 0 { attempts } else { 0 };
        let items = &items[blamed];
        if items.is_empty() {
            self.mishap(failure).await;
            return Ok(());
        }
        self.start_over().await;

        if (rules.bisect || self.desk.is_isolating()) && items.len() > 1 {
            let (left, right) = items.split_at(items.len() / 2);
            self.plan.set(left, attempts);
            self.plan.set(right, 0);
            self.stall(StallKind::Retrying, items, attempts, &failure);
            return Ok(());
        }
        let attempts = attempts.saturating_add(1);
        let is_old = |item: &&Item| {
            let age = item.record().arrival_time().elapsed().unwrap_or_default();
            rules.max_record_age.is_some_and(|most| age >= most)
        };
        let spent = rules.max_attempts.is_some_and(|most| attempts >= most);
        let (exhausted, left) = items.split_at(if spent {
            items.len()
        } else {
            items.iter().take_while(is_old).count()
        });
        self.plan.set(left, attempts);
        if !exhausted.is_empty() {
            // After a rewind they are no longer queued.
            self.exhaust(exhausted, &failure, attempts, !W::CHECKPOINTS).await?;
            if rules.on_exhausted == OnExhausted::Stop {
                return Ok(());
            }
        }
        if !left.is_empty() {
            let stall = self.stall(StallKind::Retrying, left, attempts, &failure);
            tracing::warn!("{stall}");
            self.pause(rules.backoff(attempts)).await;
        }
        Ok(())
    }

    pub(super) async fn mishap(&mut self, failure: Failure) {
        self.start_over().await;
        // The replay in between succeeds each time, so only a long calm starts the count again.
        let calm = std::mem::replace(&mut self.last_mishap, Instant::now()).elapsed();
        let in_a_row = calm < 2 * (self.running.rules.max_backoff + self.running.rules.timeout);
        self.mishaps = if in_a_row { self.mishaps.saturating_add(1) } else { 1 };
        let stall = self.stall(StallKind::Retrying, &[], self.mishaps, &failure);
        tracing::warn!("{stall}");
        self.pause(self.running.rules.backoff(self.mishaps)).await;
        // With nothing to deliver again, no later call would clear it.
        self.set_stall(None);
    }

    pub(super) async fn start_over(&mut self) {
        self.running.failures.add(1);
        self.worker.reset().await;
        self.start_again();
    }

    /// Deals with records that will not be tried again. Returns early if the processor stops, or
    /// if an order ends a stop.
    pub(super) async fn exhaust(
        &mut self,
        items: &[Item],
        failure: &Failure,
        attempts: u32,
        queued: bool,
    ) -> Result<()> {
        let (running, stopping) = (self.running.clone(), self.shard.stopping.clone());
        for item in items {
            let record = item.record();
            let (sequence, sub_sequence) = (record.sequence_number(), record.sub_sequence_number());
            match running.rules.on_exhausted {
                OnExhausted::Stop => {
                    let stall = self.stall(StallKind::Stopped, items, attempts, failure);
                    tracing::error!("{stall}");
                    self.pause(Duration::MAX).await;
                    return Ok(());
                }
                OnExhausted::DeadLetter => {
                    let letter = DeadLetter::new(&running.name, &record, failure, attempts);
                    let slot = self.slot.take();
                    let kept = tokio::select! {
                        biased;
                        kept = stopping.run_until_cancelled(self.keep(item, letter)) => Some(kept),
                        () = claimed(&running, slot.as_ref()) => None,
                    };
                    self.slot = slot;
                    let Some(kept) = kept else {
                        self.make_way().await;
                        return Ok(());
                    };
                    if kept.is_none() {
                        // This keeps the record from being tried again while the shard stops.
                        self.stall(StallKind::DeadLettering, items, attempts, failure);
                        return Ok(());
                    }
                    tracing::warn!(
                        sequence,
                        sub_sequence,
                        attempts,
                        "kept a dead letter: {failure}"
                    );
                    running.dead_lettered.add(1);
                }
                OnExhausted::Skip => {
                    tracing::warn!(sequence, sub_sequence, attempts, "skipped a record: {failure}");
                    running.skipped.add(1);
                }
            }
            self.plan.remove(item);
            if W::CHECKPOINTS {
                self.plan.pass(item);
            }
            if queued {
                self.pass();
            }
        }
        self.set_stall(None);
        Ok(())
    }

    /// Returns once the letter is synced and, if that is asked for, forwarded.
    async fn keep(&mut self, item: &Item, letter: DeadLetter) {
        let (running, mut tries) = (self.running.clone(), 0);
        let Running { rules, store, forward, .. } = &*running;
        let mut report = |why: Failure| {
            tries += 1;
            let stall = self.stall(
                StallKind::DeadLettering,
                std::slice::from_ref(item),
                letter.attempts(),
                &why,
            );
            if u32::is_power_of_two(tries) {
                tracing::error!("{stall}");
            }
            rules.backoff(tries)
        };
        while let Err(error) = store.add(&letter, rules.max_dead_letter_bytes).await {
            report(error.into());
            tokio::time::sleep(FULL_POLL).await;
        }
        while let Some(forward) = forward
            && let Err(failure) =
                guarded(rules.timeout, async { forward(letter.clone()).await }).await
        {
            let delay = report(Failure::new(format!("cannot forward its dead letter: {failure}")));
            tokio::time::sleep(delay).await;
        }
    }

    /// An order that gives the lane something new to try ends the pause.
    async fn pause(&mut self, delay: Duration) {
        let stopping = self.shard.stopping.clone();
        let mut over = std::pin::pin!(stopping.run_until_cancelled(tokio::time::sleep(delay)));
        loop {
            tokio::select! {
                _ = &mut over => return,
                order = self.desk.order() => if self.obey(order).await { return },
                () = claimed(&self.running, self.slot.as_ref()) => return self.make_way().await,
            }
        }
    }

    pub(super) async fn obey(&mut self, order: Order) -> bool {
        let sets_aside = matches!(order, Order::SetAside(..));
        let is_done = self.desk.obey(order, &mut self.plan).await;
        if is_done && sets_aside {
            self.set_stall(None);
        }
        is_done
    }

    fn stall(
        &mut self,
        kind: StallKind,
        items: &[Item],
        attempts: u32,
        failure: &Failure,
    ) -> Stall {
        let first = items.first().map(Item::record);
        let stall = Stall {
            kind,
            shard_id: self.shard.reins.shard.to_string(),
            sequence_number: first.map(|record| record.sequence_number().into()),
            sub_sequence_number: first.map(|record| record.sub_sequence_number()),
            records: items.len(),
            attempts,
            error: failure.to_string(),
            since: SystemTime::now(),
        };
        self.shard.reins.note_failure();
        self.desk.post(&stall, items);
        self.set_stall(Some(stall.clone()));
        stall
    }

    pub(super) fn set_stall(&mut self, stall: Option<Stall>) {
        if stall.is_none() {
            self.desk.withdraw();
        }
        if std::mem::replace(&mut self.is_stalled, stall.is_some()) || self.is_stalled {
            self.running.set_stall(&self.shard.reins.shard, self.number, stall);
        }
    }
}
