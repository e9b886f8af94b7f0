//! One lane's task: it takes its records from the shard's queue and calls the handler.
//!
//! There is a task for each processor and shard, so the large futures of its rare paths are boxed.

mod failing;

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::{Duration, Instant};

use futures_util::FutureExt;

use super::call::{Call, Failure, Handled, Item};
use super::fd_permits::FdPermit;
use super::handler::Handler;
use super::lane_permit::{LanePermit, TurnEnd};
use super::queue::{ShardQueue, Work};
use super::session::{Session, guarded};
use super::stall_report::StallReport;
use super::state::{ProcessorState, Throughput};
use super::streaks::Streaks;
use crate::cursor::failures::{Action, Attempt, Failures};
use crate::wakeups::seldom;
use crate::{Error, Result};

/// What to wait for before the next try. The records are let go of first, since the queue may give
/// their memory back meanwhile.
#[derive(Clone, Copy)]
enum Wait {
    Delay(Duration),
    Resumption,
}

/// A call may begin. It keeps this until it has ended.
struct Go {
    _fd_permit: Option<FdPermit>,
}

pub(super) struct Lane<H: Handler> {
    processor: Arc<ProcessorState>,
    throughput: Arc<Throughput>,
    queue: Arc<ShardQueue>,
    number: usize,
    session: Session<H>,
    failures: Failures,
    report: StallReport,
    streaks: Streaks,
    permit: LanePermit,
}

impl<H: Handler> Lane<H> {
    pub fn new(
        processor: Arc<ProcessorState>,
        throughput: Arc<Throughput>,
        queue: Arc<ShardQueue>,
        number: usize,
        handler: Arc<H>,
        failures: Failures,
    ) -> Self {
        let (claim, long_calls) = (queue.claim.clone(), processor.long_calls.clone());
        Self {
            failures,
            report: StallReport::new(processor.clone(), queue.clone(), number),
            session: Session::new(
                handler,
                claim.shard.clone(),
                Some(claim),
                &processor.options,
                long_calls,
            ),
            processor,
            throughput,
            queue,
            number,
            streaks: Streaks::default(),
            permit: LanePermit::default(),
        }
    }

    /// Works until the shard ends or stops. If its generation becomes void, a call is cut short.
    pub async fn run(mut self) -> Result<()> {
        let queue = self.queue.clone();
        let voided = seldom(async {
            let generation = &queue.claim.generation;
            queue.stopping.run_until_cancelled(generation.draining.wait()).await;
            queue.stopping.cancel();
            generation.void.wait().await;
        });
        let result = tokio::select! {
            biased;
            () = voided => Ok(()),
            result = self.work() => result,
        };
        self.report.clear();
        self.session.discard().await;
        result
    }

    async fn work(&mut self) -> Result<()> {
        let queue = self.queue.clone();
        let throughput = self.throughput.clone();
        loop {
            if self.session.keeps_state() && self.is_paused() {
                self.release_state().await;
            }
            let most = throughput.rate.longest_call();
            let may_pause = self.session.keeps_state() && !throughput.rate.is_paused();
            // The task is woken for a stop by `run`, so this need not register for one each time.
            let stopped = poll_fn(|_| {
                if queue.stopping.is_cancelled() { Poll::Ready(()) } else { Poll::Pending }
            });
            let wait = tokio::select! {
                biased;
                () = stopped => match queue.try_next(self.number, &self.failures, most) {
                    Ok(Work::Records(items, action)) if self.is_worth_finishing() => self.act(items, action).await?,
                    _ => break,
                },
                idle = self.session.idle() => match idle {
                    Ok(()) => self.tick().await,
                    Err(failure) => self.fault(failure).await,
                },
                end = self.permit.turn_ends(&self.processor) => match end == TurnEnd::Wanted || self.session.has_pending() {
                    true => self.release_state().await,
                    false => None,
                },
                order = self.report.next_order() => {
                    self.report.carry_out(order, &mut self.failures).await;
                    None
                }
                work = queue.next(self.number, &self.failures, most) => match work {
                    Work::Records(items, action) => self.act(items, action).await?,
                    Work::Nothing => break,
                    Work::End if self.is_paused() => Some(Wait::Resumption),
                    Work::End => match Box::pin(self.end()).await {
                        Ok(true) => {
                            queue.finish_shard();
                            return Ok(());
                        }
                        Ok(false) => None,
                        Err(failure) => self.fault(failure).await,
                    },
                },
                () = throughput.rate.until_paused(true), if may_pause => None,
            };
            if let Some(wait) = wait {
                self.wait(wait).await;
            }
            self.report.dismiss_isolators(&self.failures);
            // A handler that never waits must not keep the thread to itself.
            tokio::task::coop::consume_budget().await;
        }
        if let Err(failure) = self.session.stop().await {
            tracing::info!("{failure}; what is not acknowledged will come again");
        }
        self.failures.forget(|| queue.claim.acked());
        self.processor.leave_failures(&queue.claim, &self.failures);
        Ok(())
    }

    /// Whether to handle, after a stop, the records that other calls have overtaken.
    fn is_worth_finishing(&self) -> bool {
        !self.report.is_stalled()
            && !self.is_paused()
            && !self.permit.lacks_kept_permit(&self.processor)
            && !self.session.accumulates()
    }

    async fn act(&mut self, items: Arc<[Item]>, action: Action) -> Result<Option<Wait>> {
        match action {
            Action::Deliver(attempt) => self.attempt(items, attempt).await,
            Action::DeadLetter(last) => Ok(Box::pin(self.keep(&items[0], last)).await),
            Action::Pass => {
                self.pass(&items[0]);
                Ok(None)
            }
        }
    }

    async fn attempt(&mut self, mut items: Arc<[Item]>, attempt: Attempt) -> Result<Option<Wait>> {
        let processor = self.processor.clone();
        if self.is_paused() {
            return Ok(Some(Wait::Resumption));
        }
        let is_finishing = self.queue.stopping.is_cancelled();
        // Decoded data must not wait for a permit whose holder waits for that memory.
        if self.permit.lacks_kept_permit(&self.processor) && !self.acquire_permit().await {
            return Ok(None);
        }
        let (given, _memory) = match processor.transform(&items, self.queue.claim.memory()).await? {
            Ok(transformed) => transformed,
            Err(failure) => {
                processor.meters.failures.add(1);
                return Ok(Box::pin(self.exhaust(&items[..1], &failure, 1)).await);
            }
        };
        let mut call = Call { items: given, attempt: attempt.number() };
        if self.session.needs_tick(&call) {
            return Ok(self.tick().await);
        }
        self.session.fit(&mut call);
        if call.len() < items.len() {
            items = items[..call.len()].into();
        }
        tokio::select! {
            biased;
            fits = self.throughput.rate.admit(items.len()) => if !fits { return Ok(None) },
            () = self.queue.stopping.cancelled() => {}
            order = self.report.next_order() => {
                self.report.carry_out(order, &mut self.failures).await;
                return Ok(None);
            }
        }
        let go = match self.get_ready(is_finishing).await {
            Ok(Some(go)) => go,
            Ok(None) => return Ok(None),
            Err(failure) => return Ok(Box::pin(self.fail(&items, attempt, failure.unsent())).await),
        };
        if !self.queue.begin(self.number, items.len()) {
            self.session.unreserve();
            return Ok(None);
        }
        let started = Instant::now();
        let result = tokio::select! {
            biased;
            result = self.session.handle(&items, call) => result,
            order = self.report.next_order() => {
                let done = self.session.salvage(0);
                self.succeed(&items[..done]);
                self.start_over().await;
                // What was checkpointed meanwhile is no longer stuck.
                if done == 0 {
                    self.report.carry_out(order, &mut self.failures).await;
                }
                return Ok(None);
            }
        };
        drop((go, _memory));
        processor.meters.note_call(started.elapsed());
        match result {
            Ok(Handled::Pending) if let Some(why) = self.session.why_no_checkpoints() => {
                Err(Error::invalid(why))
            }
            Ok(handled) => {
                self.streaks.unsent = 0;
                if handled == Handled::Pending {
                    self.failures.forget(|| self.queue.claim.acked());
                }
                self.succeed(&items);
                Ok(None)
            }
            Err(failure) => Ok(Box::pin(self.fail(&items, attempt, failure)).await),
        }
    }

    fn succeed(&mut self, items: &[Item]) {
        if !items.is_empty() {
            self.processor.meters.handled.add(items.len());
            self.throughput.handled.fetch_add(items.len() as u64, Relaxed);
            let are_acked = self.finish(items.len());
            self.failures.succeeded(items.iter().map(|item| item.record().id()));
            self.report.note_success(items, are_acked, &self.failures);
        }
    }

    /// Finishes the lane's first `count` records, and says whether they were acknowledged.
    fn finish(&mut self, count: usize) -> bool {
        let may_ack = !self.session.has_pending();
        self.queue.finish(self.number, count, may_ack);
        // A checkpoint from another task can have come in between.
        if !may_ack && !self.session.has_pending() {
            self.queue.claim.ack_released();
        }
        self.permit.pending_since = (!may_ack).then(Instant::now);
        may_ack
    }

    /// Finishes a record without the handler, now or when its turn comes. While earlier records are
    /// pending it goes with their checkpoint, and is passed again if it comes again.
    fn pass(&mut self, item: &Item) {
        let is_due = self.queue.is_first(self.number, item);
        let is_acked = is_due && self.finish(1);
        // One that is forgotten is only tried again, should it come again.
        if is_acked || (is_due && self.session.accumulates() && self.failures.is_crowded()) {
            self.failures.succeeded([item.record().id()].into_iter());
        } else {
            self.failures.pass(item.record().id());
        }
    }

    async fn tick(&mut self) -> Option<Wait> {
        let ticked = match self.get_ready(false).await {
            Ok(Some(_go)) => Box::pin(self.session.tick()).await,
            Ok(None) => Ok(()),
            Err(failure) => Err(failure),
        };
        self.fault(ticked.err()?).await
    }

    /// Waits for all that a call needs. Gives `None` if a pause, a stop or a command has come first.
    /// `is_finishing` says that the call is one of those that a stop lets a lane make.
    async fn get_ready(&mut self, is_finishing: bool) -> Result<Option<Go>, Failure> {
        if !self.acquire_permit().await {
            return Ok(None);
        }
        let go = Go { _fd_permit: self.permit.for_one_call(&self.processor) };
        self.session.start().await?;
        let has_stopped = || self.queue.stopping.is_cancelled() && !is_finishing;
        if has_stopped() {
            return Ok(None);
        }
        tokio::select! {
            biased;
            reserved = self.session.reserve() => reserved?,
            () = self.queue.stopping.cancelled(), if !is_finishing => return Ok(None),
            () = self.throughput.rate.until_paused(true), if !self.throughput.rate.is_paused() => return Ok(None),
            order = self.report.next_order() => {
                self.report.carry_out(order, &mut self.failures).await;
                return Ok(None);
            }
        }
        if !self.queue.claim.may_deliver() {
            // Its generation is about to become void, which ends the lane.
            self.session.unreserve();
            return std::future::pending().await;
        }
        if has_stopped() || self.is_paused() {
            self.session.unreserve();
            return Ok(None);
        }
        Ok(Some(go))
    }

    /// Says whether it has a permit, or needs none. If not, the shard is stopping or a command came.
    async fn acquire_permit(&mut self) -> bool {
        let (processor, are_kept) =
            (self.processor.clone(), self.permit.lacks_kept_permit(&self.processor));
        tokio::select! {
            biased;
            has_permit = self.permit.take(&processor) => return has_permit,
            // Calls end soon, and what other lanes have overtaken is still to be handled.
            () = self.queue.stopping.cancelled(), if are_kept => {}
            order = self.report.next_order() => drop(self.report.carry_out(order, &mut self.failures).await),
        }
        false
    }

    /// An operator who waits for a record to be isolated has asked for the calls that find it.
    fn is_paused(&self) -> bool {
        self.throughput.rate.is_paused() && !self.report.has_isolator()
    }

    /// Tells the handler that no more records come, and says whether it got to do so.
    async fn end(&mut self) -> Result<bool, Failure> {
        // Only a handler with pending records has to make a call of it.
        let go = match self.session.has_pending() {
            true => self.get_ready(false).await?,
            false => self
                .acquire_permit()
                .await
                .then(|| Go { _fd_permit: self.permit.for_one_call(&self.processor) }),
        };
        let Some(_go) = go else { return Ok(false) };
        // A replay's shard has not ended. A handler that fails to checkpoint is told so all the same.
        if self.queue.claim.is_replay() && !self.streaks.has_faults() {
            self.session.conclude().await?;
        } else {
            self.session.end().await?;
        }
        Ok(true)
    }

    /// Stops the handler's state, if it is started, which gives it a chance to checkpoint and frees
    /// its permit.
    async fn release_state(&mut self) -> Option<Wait> {
        let limit = self.processor.options.timeout + self.processor.options.shutdown_grace;
        if let Err(failure) = guarded(limit, self.session.stop()).await {
            let next_turn = self.permit.lengthen_turn();
            tracing::warn!(?next_turn, "{failure} before it was stopped");
        }
        self.discard().await;
        None
    }

    async fn discard(&mut self) {
        if self.session.discard().await {
            self.queue.rewind();
        }
        self.permit.leave();
    }

    /// A command that gives the lane something new to try ends the wait.
    async fn wait(&mut self, wait: Wait) {
        let (stopping, throughput) = (self.queue.stopping.clone(), self.throughput.clone());
        let over = match wait {
            Wait::Delay(delay) => tokio::time::sleep(delay).left_future(),
            Wait::Resumption => {
                // The pause can have come since the lane last looked.
                self.release_state().await;
                throughput.rate.until_paused(false).right_future()
            }
        };
        let mut over = std::pin::pin!(stopping.run_until_cancelled(over));
        self.queue.begin_wait(self.number);
        loop {
            tokio::select! {
                _ = &mut over => break,
                order = self.report.next_order() => if self.report.carry_out(order, &mut self.failures).await { break },
            }
        }
        // Pending records that have been given back come again, and must not count twice.
        if self.session.has_pending() && self.queue.end_wait(self.number) {
            self.discard().await;
        }
        self.report.end_wait();
    }
}
