//! One lane's task: it takes its records from the shard's queue and calls the handler. After a
//! failure it splits the call, tries it again or gives it up.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime};

use futures_util::FutureExt;

use super::call::{Call, Failure, Item};
use super::checkpointer::NEEDS_ONE_LANE;
use super::dead_letters::DeadLetter;
use super::fd_permits::FdPermit;
use super::handler::{Handled, Handler};
use super::lane_permit::{LanePermit, TurnEnd};
use super::options::OnExhausted;
use super::queue::{ShardQueue, Work};
use super::retry::{Disposition, RetryState};
use super::session::{Session, guarded};
use super::stalls::{Command, StallReport, Stalled};
use super::state::{ProcessorState, Throughput};
use crate::record::RecordId;
use crate::{Error, Result, Stall, StallKind};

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
    retries: RetryState,
    report: StallReport,
    /// Failures in a row that are no record's, such as at the shard's end, and when the last was.
    faults: (u32, Instant),
    /// Calls in a row that never reached the handler.
    unsent: u32,
    /// Tries in a row to keep a dead letter.
    unkept: u32,
    permit: LanePermit,
}

impl<H: Handler> Lane<H> {
    pub fn new(
        processor: Arc<ProcessorState>,
        throughput: Arc<Throughput>,
        queue: Arc<ShardQueue>,
        number: usize,
        handler: Arc<H>,
        retries: RetryState,
    ) -> Self {
        let (claim, long_calls) = (queue.claim.clone(), processor.long_calls.clone());
        Self {
            report: StallReport::new(processor.stalls.clone(), &claim.shard),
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
            retries,
            faults: (0, Instant::now()),
            unsent: 0,
            unkept: 0,
            permit: LanePermit::default(),
        }
    }

    /// Works until the shard ends or stops. If its generation becomes void, a call is cut short.
    pub async fn run(mut self) -> Result<()> {
        let queue = self.queue.clone();
        let voided = async {
            queue.claim.generation.draining.cancelled().await;
            queue.stopping.cancel();
            queue.claim.generation.void.cancelled().await;
        };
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
        let (queue, throughput, number) =
            (self.queue.clone(), self.throughput.clone(), self.number);
        loop {
            if self.session.is_started() && self.is_paused() {
                self.release_state().await;
            }
            let (most, may_pause) = (
                throughput.rate.longest_call(),
                self.session.is_started() && !throughput.rate.is_paused(),
            );
            let wait = tokio::select! {
                biased;
                () = queue.stopping.cancelled() => match queue.try_next(number, &self.retries, most) {
                    Ok(Work::Records(items)) if self.is_worth_finishing() => self.attempt(items).await?,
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
                (command, stalled) = self.report.command() => {
                    self.handle_command(command, &stalled).await;
                    None
                }
                work = queue.next(number, &self.retries, most) => match work {
                    Work::Records(items) => self.attempt(items).await?,
                    Work::Nothing => break,
                    Work::End if self.is_paused() => Some(Wait::Resumption),
                    Work::End => match self.end().await {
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
            self.report.isolating.take_if(|_| self.retries.is_clear());
            // A handler that never waits must not keep the thread to itself.
            tokio::task::coop::consume_budget().await;
        }
        if let Err(failure) = self.session.stop().await {
            tracing::info!("{failure}; what is not acknowledged will come again");
        }
        self.retries.forget(|| queue.claim.acked());
        self.processor.leave_given_up(&queue.claim, self.retries.passed());
        Ok(())
    }

    /// Whether to handle, after a stop, the records that other calls have overtaken.
    fn is_worth_finishing(&self) -> bool {
        self.report.current.is_none()
            && !self.is_paused()
            && !self.permit.lacks_kept_permit(&self.processor)
            && !self.session.accumulates()
    }

    async fn attempt(&mut self, mut items: Arc<[Item]>) -> Result<Option<Wait>> {
        let (processor, retry) =
            (self.processor.clone(), self.retries.get(&items[0]).unwrap_or_default());
        match &retry.disposition {
            Disposition::Call => {}
            Disposition::DeadLetter(failure, at) => {
                return Ok(self.keep(&items[0], failure, *at, retry.attempts).await);
            }
            Disposition::Passed => {
                self.pass(&items[0]);
                return Ok(None);
            }
        }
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
                return Ok(self.exhaust(&items[..1], &failure, 1).await);
            }
        };
        let mut call = Call { items: given, attempt: retry.attempts.saturating_add(1) };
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
            (command, stalled) = self.report.command() => {
                self.handle_command(command, &stalled).await;
                return Ok(None);
            }
        }
        let go = match self.get_ready(is_finishing).await {
            Ok(Some(go)) => go,
            Ok(None) => return Ok(None),
            Err(failure) => return Ok(self.fail(&items, retry.attempts, failure.unsent()).await),
        };
        if !self.queue.begin(self.number, items.len()) {
            self.session.unreserve();
            return Ok(None);
        }
        let started = Instant::now();
        let result = tokio::select! {
            biased;
            result = self.session.handle(&items, call) => result,
            (command, stalled) = self.report.command() => {
                let done = self.session.salvage(0);
                self.succeed(&items[..done]);
                self.start_over().await;
                // What was checkpointed meanwhile is no longer stuck.
                if done == 0 {
                    self.handle_command(command, &stalled).await;
                }
                return Ok(None);
            }
        };
        drop((go, _memory));
        processor.meters.note_call(started.elapsed());
        match result {
            Ok(Handled::Pending) if processor.options.parallelism > 1 => {
                Err(Error::invalid(NEEDS_ONE_LANE))
            }
            Ok(handled) => {
                self.unsent = 0;
                if handled == Handled::Pending {
                    self.retries.forget(|| self.queue.claim.acked());
                }
                self.succeed(&items);
                Ok(None)
            }
            Err(failure) => Ok(self.fail(&items, retry.attempts, failure).await),
        }
    }

    fn succeed(&mut self, items: &[Item]) {
        let Some(first) = items.first() else { return };
        self.processor.meters.handled.add(items.len());
        self.throughput.handled.fetch_add(items.len() as u64, Relaxed);
        let may_ack = self.finish(items.len());
        self.retries.finish(first);
        // A replay up to the records that failed is no recovery yet.
        let stuck_on = self.report.current.as_ref().and_then(|it| it.records.first());
        let has_passed = |(id, _): &(RecordId, _)| items.iter().any(|it| it.record().is(id));
        if may_ack || self.retries.is_clear() || stuck_on.is_some_and(has_passed) {
            self.report.clear();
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
        if is_acked || (is_due && self.session.accumulates() && self.retries.is_crowded()) {
            self.retries.finish(item);
        } else {
            self.retries.give_up(item.record().id(), 0, Disposition::Passed);
        }
    }

    async fn tick(&mut self) -> Option<Wait> {
        let ticked = match self.get_ready(false).await {
            Ok(Some(_go)) => self.session.tick().await,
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
            (command, stalled) = self.report.command() => {
                self.handle_command(command, &stalled).await;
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
            (command, stalled) = self.report.command() => drop(self.handle_command(command, &stalled).await),
        }
        false
    }

    /// An operator who waits for a record to be isolated has asked for the calls that find it.
    fn is_paused(&self) -> bool {
        self.throughput.rate.is_paused()
            && self.report.isolating.as_ref().is_none_or(|it| it.iter().all(|it| it.is_closed()))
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
        if self.queue.claim.is_replay() && self.faults.0 == 0 {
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

    /// After a failure, only a state that accumulates is known to be as it was.
    async fn distrust_state(&mut self) {
        if !self.session.accumulates() {
            self.discard().await;
        }
    }

    async fn start_over(&mut self) {
        self.processor.meters.failures.add(1);
        self.distrust_state().await;
    }

    async fn fail(&mut self, items: &[Item], attempts: u32, failure: Failure) -> Option<Wait> {
        let (options, blamed) = (self.processor.options, failure.blamed(items.len()));
        let done = self.session.salvage(blamed.start);
        self.succeed(&items[..done]);
        let attempts = if done == 0 { attempts } else { 0 };
        let items =
            &items[done.max(blamed.start)..if done < blamed.end { blamed.end } else { done }];
        let Some(first) = items.first() else { return self.fault(failure).await };
        if failure.is_too_large && items.len() > 1 {
            self.distrust_state().await;
            self.retries.bisect(items.len(), |index| items[index].record().id(), attempts);
            return None;
        }
        self.start_over().await;
        if failure.is_unsent {
            self.unsent = self.unsent.saturating_add(1);
            let stall = self.stall(StallKind::Retrying, items, attempts, &failure);
            tracing::warn!("{stall}");
            return Some(Wait::Delay(failure.delay(options.backoff(self.unsent))));
        }
        if (options.bisect || self.report.isolating.is_some()) && items.len() > 1 {
            self.retries.bisect(items.len(), |index| items[index].record().id(), attempts);
            self.stall(StallKind::Retrying, items, attempts, &failure);
            return None;
        }
        let attempts = attempts.saturating_add(1);
        let is_exhausted = |item: &&Item| {
            let age = || item.record().arrival_time().elapsed().unwrap_or_default();
            options.max_attempts.is_some_and(|most| attempts >= most)
                || options.max_record_age.is_some_and(|most| age() >= most)
        };
        let (exhausted, left) = items.split_at(items.iter().take_while(is_exhausted).count());
        self.retries.remove(&first.record().id());
        left.first().inspect(|it| self.retries.set(it.record().id(), left.len(), attempts));
        if !exhausted.is_empty() {
            let wait = self.exhaust(exhausted, &failure, attempts).await;
            if wait.is_some() || left.is_empty() {
                return wait;
            }
        }
        let stall = self.stall(StallKind::Retrying, left, attempts, &failure);
        tracing::warn!("{stall}");
        Some(Wait::Delay(failure.delay(options.backoff(attempts))))
    }

    /// A failure that is no record's.
    async fn fault(&mut self, failure: Failure) -> Option<Wait> {
        self.start_over().await;
        // The replay in between succeeds each time, so only a long calm starts the count again.
        let (options, (count, last)) = (self.processor.options, self.faults);
        let in_a_row = last.elapsed() < 2 * (options.max_backoff + options.timeout);
        self.faults = (if in_a_row { count.saturating_add(1) } else { 1 }, Instant::now());
        let stall = self.stall(StallKind::Retrying, &[], self.faults.0, &failure);
        tracing::warn!("{stall}");
        Some(Wait::Delay(failure.delay(options.backoff(self.faults.0))))
    }

    /// Deals with records that will not be tried again.
    async fn exhaust(&mut self, items: &[Item], failure: &Failure, attempts: u32) -> Option<Wait> {
        match self.processor.options.on_exhausted {
            OnExhausted::Stop => {
                self.release_state().await;
                let stall = self.stall(StallKind::Stopped, items, attempts, failure);
                tracing::error!("{stall}");
                return Some(Wait::Delay(Duration::MAX));
            }
            OnExhausted::DeadLetter => {
                let at = SystemTime::now();
                for item in items {
                    self.retries.give_up(
                        item.record().id(),
                        attempts,
                        Disposition::DeadLetter(failure.clone(), at),
                    );
                }
                for item in items {
                    if let Some(wait) = self.keep(item, failure, at, attempts).await {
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
    async fn keep(
        &mut self,
        item: &Item,
        failure: &Failure,
        at: SystemTime,
        attempts: u32,
    ) -> Option<Wait> {
        let processor = self.processor.clone();
        let letter = DeadLetter::new(&processor.name, &item.record(), failure, at, attempts);
        self.unkept = self.unkept.saturating_add(1);
        let (items, tries) = (std::slice::from_ref(item), self.unkept);
        // Until the first try has failed, status would go on blaming the handler.
        let is_slow = |why: Failure| {
            if tries == 1 {
                self.stall(StallKind::DeadLettering, items, attempts, &why);
            }
        };
        let Err((why, delay)) = processor.keep(&letter, tries, is_slow).await else {
            self.unkept = 0;
            self.pass(item);
            self.report.clear();
            return None;
        };
        if !self.session.accumulates() {
            self.release_state().await;
        }
        let stall = self.stall(StallKind::DeadLettering, items, attempts, &why);
        if self.unkept.is_power_of_two() {
            tracing::error!("{stall}");
        }
        Some(Wait::Delay(delay))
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
                (command, stalled) = self.report.command() => if self.handle_command(command, &stalled).await { break },
            }
        }
        // Pending records that have been given back come again, and must not count twice.
        if self.session.has_pending() && self.queue.end_wait(self.number) {
            self.discard().await;
        }
        // If no record is at fault, there may be no later call to clear it.
        if self.report.current.as_ref().is_some_and(|it| it.records.is_empty()) {
            self.report.clear();
        }
    }

    /// Says whether the lane has something new to try.
    async fn handle_command(&mut self, command: Command, stalled: &Stalled) -> bool {
        let ids = |index: usize| stalled.records[index].0.clone();
        match command {
            Command::Isolate(reply) => {
                self.report.isolating.get_or_insert_default().push(reply);
                if stalled.records.len() > 1 {
                    self.retries.bisect(stalled.records.len(), ids, 0);
                }
                true
            }
            Command::SetAside(id, reply) => {
                let letter = self.set_aside(&id, stalled).await;
                let is_done = letter.is_ok();
                if is_done {
                    // The others start with fresh attempts: the failures were this record's.
                    self.retries.remove(&ids(0));
                    self.retries.give_up(id, 0, Disposition::Passed);
                    self.report.clear();
                }
                let _ = reply.send(letter);
                is_done
            }
        }
    }

    async fn set_aside(&mut self, id: &RecordId, stalled: &Stalled) -> Result<DeadLetter> {
        let (name, claim) = (&self.processor.name, &self.queue.claim);
        let item = match self.queue.find(self.number, id) {
            Some(item) => item,
            None => stalled.read_again(id, claim).await?,
        };
        self.processor.set_aside(DeadLetter::set_aside(name, &item.record(), &stalled.stall)).await
    }

    fn stall(
        &mut self,
        kind: StallKind,
        items: &[Item],
        attempts: u32,
        failure: &Failure,
    ) -> Stall {
        let (claim, records) = (&self.queue.claim, items.iter().map(Item::record));
        let stall = Stall::new(kind, &claim.shard, records.clone(), attempts, failure);
        claim.note_failure();
        let records = records.map(|it| (it.id(), it.log_position_before())).collect();
        self.report.set(Stall { replay: claim.is_replay(), ..stall }, records)
    }
}
