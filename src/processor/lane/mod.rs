//! One lane's task: it takes its records from the shard, and calls the handler.

mod failing;

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::OptionFuture;

use super::attempt::{decoded, guarded};
use super::call::Item;
use super::plan::{self, Plan, RecordId};
use super::shard::{Shard, Work};
use super::slots::{FIRST_TURN, Slot};
use super::stuck::Desk;
use super::{Call, Failure, Running, Worker};
use crate::Result;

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
    /// Calls in a row that never reached the handler.
    unsent: u32,
    is_stalled: bool,
    /// Held for a call or, by a worker that checkpoints, for as long as it is started.
    slot: Option<Slot>,
    turn: Duration,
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
            unsent: 0,
            is_stalled: false,
            slot: None,
            turn: FIRST_TURN,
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
        let stopping = self.shard.stopping.clone();
        loop {
            let idle = self.worker.wants_empty_calls();
            let work = tokio::select! {
                biased;
                () = stopping.cancelled() => match self.shard.overtaken(self.number, &self.plan) {
                    Some(items) if !self.is_stalled => Ok(Work::Records(items)),
                    _ => break,
                },
                failure = self.worker.died() => Err(failure),
                () = claimed(&self.running, self.slot.as_ref()) => {
                    self.make_way().await;
                    continue;
                }
                order = self.desk.order() => {
                    self.obey(order).await;
                    continue;
                }
                work = self.shard.next(self.number, &self.plan) => Ok(work),
                Some(()) = OptionFuture::from(idle.map(tokio::time::sleep)) => Ok(Work::Idle),
            };
            match work {
                Ok(Work::Records(items)) => self.attempt(items).await?,
                Ok(Work::Idle) if !self.shard.reins.may_deliver() => {}
                Ok(Work::Idle) => {
                    let call = self.worker.handle(Call { items: Vec::new(), attempt: 1 });
                    if let Err(failure) = timed::<W>(&self.running, &self.shard, call).await {
                        self.mishap(failure).await;
                    }
                }
                Ok(Work::Nothing) => return Ok(()),
                Ok(Work::End) if W::CHECKPOINTS && !self.take_slot().await => {}
                Ok(Work::End) => {
                    match timed::<W>(&self.running, &self.shard, self.worker.end()).await {
                        Ok(()) => {
                            self.set_stall(None);
                            self.shard.finish_shard();
                            return Ok(());
                        }
                        Err(failure) => self.mishap(failure).await,
                    }
                }
                Err(failure) => self.mishap(failure).await,
            }
            self.desk.review(&self.plan);
            // A handler that never waits must not keep the thread to itself.
            tokio::task::coop::consume_budget().await;
        }
        if let Err(failure) = timed::<W>(&self.running, &self.shard, self.worker.stop()).await {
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
        if !self.take_slot().await {
            return Ok(());
        }
        if let Err(failure) = self.start_worker().await {
            return self.fail(&items, part.attempts, failure.unsent()).await;
        }
        if !self.shard.reins.may_deliver() {
            // Its tenure is about to become void, which ends the lane.
            return std::future::pending().await;
        }
        let call_slot = self.slot.take_if(|_| !W::CHECKPOINTS);
        if !self.shard.begin(self.number, items.len()) {
            return Ok(());
        }
        let started = Instant::now();
        let result = tokio::select! {
            biased;
            result = timed::<W>(&self.running, &self.shard, self.worker.handle(call)) => result,
            order = self.desk.order() => {
                self.start_over().await;
                self.obey(order).await;
                return Ok(());
            }
        };
        drop(call_slot);
        self.running.call_time.record(started.elapsed());
        match result {
            Ok(()) => {
                self.unsent = 0;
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

    /// Says whether it has a slot, or needs none. If not, the shard is stopping or an order came.
    async fn take_slot(&mut self) -> bool {
        let running = self.running.clone();
        let Some(slots) = running.slots.as_ref().filter(|_| self.slot.is_none()) else {
            return true;
        };
        tokio::select! {
            biased;
            slot = slots.take(W::CHECKPOINTS.then_some(self.turn)) => self.slot = slot,
            // Calls end soon, and what other lanes have overtaken is still to be handled.
            () = self.shard.stopping.cancelled(), if W::CHECKPOINTS => {}
            order = self.desk.order() => drop(self.obey(order).await),
        }
        self.slot.is_some()
    }

    async fn start_worker(&mut self) -> Result<(), Failure> {
        match W::CHECKPOINTS {
            true => timed::<W>(&self.running, &self.shard, self.worker.start()).await,
            false => Ok(()),
        }
    }

    /// Stops the worker so that another shard's can run. The next starts at the last checkpoint.
    async fn make_way(&mut self) {
        let limit = self.running.rules.timeout + self.running.rules.shutdown_grace;
        if let Err(failure) = guarded(limit, self.worker.stop()).await {
            // A handler that checkpoints only on a timer gets nowhere in turns shorter than that.
            self.turn = (self.turn * 2).min(Duration::from_secs(3600));
            tracing::warn!(next_turn = ?self.turn, "{failure} as it made way for another shard's");
        }
        self.worker.reset().await;
        self.start_again();
    }

    /// The worker is gone, with its slot and whatever it had not checkpointed.
    fn start_again(&mut self) {
        self.slot = None;
        if W::CHECKPOINTS {
            self.shard.rewind();
            self.released = None;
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
}

/// Makes a call within the timeout. A worker that keeps its own deadlines may have none, so its
/// call shows in status when it is long.
async fn timed<W: Worker>(
    running: &Running,
    shard: &Shard,
    call: impl Future<Output = Result<(), Failure>>,
) -> Result<(), Failure> {
    let _noted = W::CHECKPOINTS.then(|| running.calls.begin(&shard.reins.shard));
    guarded(if W::CHECKPOINTS { Duration::MAX } else { running.rules.timeout }, call).await
}

async fn claimed(running: &Running, slot: Option<&Slot>) {
    match running.slots.as_ref().zip(slot) {
        Some((slots, slot)) => slots.claimed(slot).await,
        None => std::future::pending().await,
    }
}
