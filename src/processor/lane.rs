//! One lane's task: it calls the handler, and decides what follows a failure.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use futures_util::FutureExt;

use super::builder::Rules;
use super::call::Item;
use super::plan::{self, Plan, RecordId};
use super::shard::{Shard, Work};
use super::stuck::{Desk, Order};
use super::{Call, DeadLetter, Failure, OnExhausted, Running, Worker};
use crate::error::blocking;
use crate::{Result, Stall, StallKind};

/// How often a lane looks whether dead letters have been purged.
const FULL_POLL: Duration = Duration::from_millis(500);

pub(super) struct Lane<W> {
    running: Arc<Running>,
    shard: Arc<Shard>,
    number: usize,
    worker: W,
    plan: Plan,
    desk: Desk,
    /// The last record that a worker that checkpoints has had since it started.
    released: Option<RecordId>,
    /// Failures in a row that are no record's: of the worker between calls, or at the shard's end.
    mishaps: u32,
    last_mishap: Instant,
    is_stalled: bool,
}

/// Turns a panic or a timeout into a failure.
pub(super) async fn guarded(
    limit: Duration,
    call: impl Future<Output = Result<(), Failure>>,
) -> Result<(), Failure> {
    match tokio::time::timeout(limit, AssertUnwindSafe(call).catch_unwind()).await {
        Ok(Ok(result)) => result,
        Ok(Err(panic)) => {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref().copied()).unwrap_or("no message");
            Err(Failure::new(format_args!("the handler panicked: {text}")))
        }
        Err(_) => Err(Failure::new(format_args!(
            "no answer within {}",
            humantime::format_duration(limit)
        ))),
    }
}

/// Decodes records until one fails or the call is full. Fails only if the first does.
async fn decoded(items: Vec<Item>, rules: Rules) -> Result<Result<Vec<Item>, Failure>> {
    let Some(decode) = rules.decode else { return Ok(Ok(items)) };
    blocking(move || {
        let (mut decoded, mut bytes) = (Vec::new(), 0);
        for record in items.iter().map(Item::record) {
            match decode.apply(record.data(), rules.max_decoded_bytes) {
                Ok(data) if decoded.is_empty() || bytes + data.len() <= rules.batch_bytes => {
                    bytes += data.len();
                    decoded.push(record.with_data(data).into());
                }
                Err(why) if decoded.is_empty() => return Ok(Err(Failure::new(why))),
                _ => break,
            }
        }
        Ok(Ok(decoded))
    })
    .await
}

/// Gives a dead letter one more attempt, on a worker of its own.
pub(super) async fn redrive(
    mut worker: impl Worker,
    call: Call,
    rules: Rules,
) -> Result<(), Failure> {
    let call = Call { items: decoded(call.items, rules).await??, ..call };
    let attempt = async {
        worker.handle(call).await?;
        worker.stop().await
    };
    let result = guarded(rules.timeout, attempt).await;
    worker.reset().await;
    result
}

impl<W: Worker> Lane<W> {
    pub fn new(running: Arc<Running>, shard: Arc<Shard>, number: usize, worker: W) -> Self {
        Self {
            desk: Desk::new(running.clone()),
            running,
            shard,
            number,
            worker,
            plan: Plan::default(),
            released: None,
            mishaps: 0,
            last_mishap: Instant::now(),
            is_stalled: false,
        }
    }

    /// Works until the shard ends or stops. If its tenure becomes void, a call is cut short.
    pub async fn run(mut self) -> Result<()> {
        let shard = self.shard.clone();
        let voided = async {
            shard.reins.tenure.ending().await;
            shard.stopping.cancel();
            shard.reins.tenure.voided().await;
        };
        let result = tokio::select! {
            biased;
            () = voided => Ok(()),
            result = self.work() => result,
        };
        if shard.reins.tenure.is_ending() {
            self.set_stall(None);
            self.worker.reset().await;
        }
        result
    }

    async fn work(&mut self) -> Result<()> {
        let (stopping, timeout) = (self.shard.stopping.clone(), self.running.rules.timeout);
        loop {
            let work = tokio::select! {
                biased;
                () = stopping.cancelled() => match self.shard.overtaken(self.number, &self.plan) {
                    Some(items) if !self.is_stalled => Ok(Work::Records(items)),
                    _ => break,
                },
                failure = self.worker.died() => Err(failure),
                order = self.desk.order() => {
                    self.obey(order).await;
                    continue;
                }
                work = self.shard.next(self.number, &self.plan) => Ok(work),
            };
            match work {
                Ok(Work::Records(items)) => self.attempt(items).await?,
                Ok(Work::Nothing) => return Ok(()),
                Ok(Work::End) => match guarded(timeout, self.worker.end()).await {
                    Ok(()) => {
                        self.set_stall(None);
                        self.shard.finish_shard();
                        return Ok(());
                    }
                    Err(failure) => self.mishap(failure).await,
                },
                Err(failure) => self.mishap(failure).await,
            }
            self.desk.review(&self.plan);
            // A handler that never waits must not keep the thread to itself.
            tokio::task::coop::consume_budget().await;
        }
        if let Err(failure) = guarded(timeout, self.worker.stop()).await {
            tracing::info!("{failure}; what is not acknowledged will come again");
        }
        Ok(())
    }

    async fn attempt(&mut self, mut items: Vec<Item>) -> Result<()> {
        let rules = self.running.rules;
        let part = self.plan.get(&items[0]).unwrap_or_default();
        if part.is_passed {
            if !W::CHECKPOINTS {
                self.plan.remove(&items[0]);
            }
            self.pass();
            return Ok(());
        }
        items.truncate(self.running.rate.longest_call());
        let call = match decoded(items.clone(), rules).await? {
            Ok(decoded) => Call { items: decoded, attempt: part.attempts.saturating_add(1) },
            Err(failure) => {
                self.running.failures.add(1);
                return self.exhaust(&items[..1], &failure, 1, true).await;
            }
        };
        items.truncate(call.len());

        tokio::select! {
            biased;
            fits = self.running.rate.admit(items.len()) => if !fits { return Ok(()) },
            () = self.shard.stopping.cancelled() => {}
            order = self.desk.order() => {
                self.obey(order).await;
                return Ok(());
            }
        }
        if !self.shard.reins.may_deliver() {
            // Its tenure is about to become void, which ends the lane.
            return std::future::pending().await;
        }
        if !self.shard.begin(self.number, items.len()) {
            return Ok(());
        }
        let started = Instant::now();
        let result = tokio::select! {
            biased;
            result = guarded(rules.timeout, self.worker.handle(call)) => result,
            order = self.desk.order() => {
                self.start_over().await;
                self.obey(order).await;
                return Ok(());
            }
        };
        self.running.call_time.record(started.elapsed());
        match result {
            Ok(()) => {
                self.succeed(&items);
                // A replay up to the part that failed is no recovery yet.
                if !W::CHECKPOINTS || self.plan.is_settled() {
                    self.set_stall(None);
                }
                Ok(())
            }
            Err(failure) => self.fail(&items, part.attempts, failure).await,
        }
    }

    fn succeed(&mut self, items: &[Item]) {
        if let Some(first) = items.first() {
            self.plan.remove(first);
            self.desk.note_handled(items);
            self.running.handled.add(items.len());
            self.shard.finish(self.number, items.len(), !W::CHECKPOINTS);
            if W::CHECKPOINTS {
                self.released = items.last().and_then(plan::id_of);
                self.forget_acked();
            }
        }
    }

    /// Finishes the first record without the handler. The cursor passes it unless records before
    /// it wait for a checkpoint; the next checkpoint then takes it along.
    fn pass(&mut self) {
        self.released.take_if(|id| plan::ends_at(&self.shard.reins.acked(), id));
        self.shard.finish(self.number, 1, self.released.is_none());
        self.forget_acked();
    }

    fn forget_acked(&mut self) {
        if W::CHECKPOINTS && !self.plan.is_empty() {
            self.plan.forget_through(plan::last_behind(self.shard.reins.acked()));
        }
    }

    async fn fail(&mut self, items: &[Item], attempts: u32, failure: Failure) -> Result<()> {
        let rules = self.running.rules;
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

    async fn mishap(&mut self, failure: Failure) {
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

    async fn start_over(&mut self) {
        self.running.failures.add(1);
        self.worker.reset().await;
        if W::CHECKPOINTS {
            self.shard.rewind();
            self.released = None;
        }
    }

    /// Deals with records that will not be tried again. Returns early if the processor stops, or
    /// if an order ends a stop.
    async fn exhaust(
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
                    if stopping.run_until_cancelled(self.keep(item, letter)).await.is_none() {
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
            }
        }
    }

    async fn obey(&mut self, order: Order) -> bool {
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
        self.desk.post(&stall, items);
        self.set_stall(Some(stall.clone()));
        stall
    }

    fn set_stall(&mut self, stall: Option<Stall>) {
        if stall.is_none() {
            self.desk.withdraw();
        }
        if std::mem::replace(&mut self.is_stalled, stall.is_some()) || self.is_stalled {
            self.running.set_stall(&self.shard.reins.shard, self.number, stall);
        }
    }
}
