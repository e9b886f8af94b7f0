//! One lane's stall as status shows it, and the commands that an operator sends about it.
//!
//! The lane carries a command out itself, so a record is never set aside while a call has it.

use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};

use super::call::{Failure, Item};
use super::dead_letters::DeadLetter;
use super::queue::ShardQueue;
use super::stalls::{Command, LaneId, Stalled};
use super::state::ProcessorState;
use crate::cursor::failures::Failures;
use crate::record::RecordId;
use crate::{Result, Stall, StallKind};

/// A command, with the stall that it is about.
pub(super) struct Order(Command, Arc<Stalled>);

pub(super) struct StallReport {
    processor: Arc<ProcessorState>,
    queue: Arc<ShardQueue>,
    /// The lane's place in the queue, and its key among the processor's stalls.
    number: usize,
    id: LaneId,
    stalled: Option<Arc<Stalled>>,
    /// Most lanes never stall, and so never need it.
    commands: Option<(mpsc::Sender<Command>, mpsc::Receiver<Command>)>,
    /// The operators who wait for a record to be isolated.
    isolators: Vec<oneshot::Sender<Stall>>,
}

impl StallReport {
    pub fn new(processor: Arc<ProcessorState>, queue: Arc<ShardQueue>, number: usize) -> Self {
        let id = processor.stalls.add_lane(&queue.claim.shard);
        let isolators = Vec::new();
        Self { processor, queue, number, id, stalled: None, commands: None, isolators }
    }

    pub fn is_stalled(&self) -> bool {
        self.stalled.is_some()
    }

    pub fn has_isolator(&self) -> bool {
        self.isolators.iter().any(|isolator| !isolator.is_closed())
    }

    /// Shows the lane as stalled on `items`, which are none if the failure is no record's.
    pub fn stall(
        &mut self,
        kind: StallKind,
        items: &[Item],
        attempts: u32,
        failure: &Failure,
    ) -> Stall {
        let claim = &self.queue.claim;
        claim.note_failure();
        let records = items.iter().map(Item::record);
        let mut stall = Stall::new(kind, &claim.shard, records.clone(), attempts, failure);
        stall.replay = claim.is_replay();
        stall.since = self.stalled.as_ref().map_or(stall.since, |before| before.stall.since);
        if items.len() == 1 {
            self.isolators.drain(..).for_each(|isolator| drop(isolator.send(stall.clone())));
        }
        self.stalled = Some(Arc::new(Stalled {
            stall: stall.clone(),
            records: records.map(|record| (record.id(), record.log_position_before())).collect(),
            commands: self.commands.get_or_insert_with(|| mpsc::channel(1)).0.clone(),
        }));
        self.processor.stalls.set(&self.id, self.stalled.clone());
        stall
    }

    pub fn clear(&mut self) {
        if self.stalled.take().is_some() {
            self.processor.stalls.set(&self.id, None);
        }
    }

    /// The handler has succeeded on `items`. Unless they `are_acked`, they may only be pending
    /// records that came again ahead of those that failed, which is no recovery yet.
    pub fn note_success(&mut self, items: &[Item], are_acked: bool, failures: &Failures) {
        let Some(stalled) = &self.stalled else { return };
        let is_handled = |id: &RecordId| items.iter().any(|item| item.record().is(id));
        let has_passed = stalled.records.first().is_some_and(|(id, _)| is_handled(id));
        if are_acked || has_passed || !failures.has_retries() {
            self.clear();
        }
    }

    /// The lane's wait is over. If no record is at fault, no later call may come to clear the stall.
    pub fn end_wait(&mut self) {
        if self.stalled.as_ref().is_some_and(|stalled| stalled.records.is_empty()) {
            self.clear();
        }
    }

    /// Tells those who wait for an isolation if it has ended without finding a record.
    pub fn dismiss_isolators(&mut self, failures: &Failures) {
        if !self.isolators.is_empty() && !failures.is_isolating() {
            self.isolators.clear();
        }
    }

    /// Waits for a command that still applies. It is cancel-safe.
    pub async fn next_order(&mut self) -> Order {
        // The sender of a command that is dropped learns that the lane is moving again.
        while let Some((_, commands)) = &mut self.commands
            && let Some(command) = commands.recv().await
        {
            let Some(stalled) = &self.stalled else { continue };
            let applies = match &command {
                Command::Isolate(_) => !stalled.records.is_empty(),
                Command::SetAside(id, reply) => !reply.is_closed() && stalled.has(id),
            };
            if applies {
                return Order(command, stalled.clone());
            }
        }
        std::future::pending().await
    }

    /// Says whether the lane has something new to try.
    pub async fn carry_out(
        &mut self,
        Order(command, stalled): Order,
        failures: &mut Failures,
    ) -> bool {
        match command {
            Command::Isolate(reply) if stalled.records.len() == 1 => {
                let _ = reply.send(stalled.stall.clone());
                false
            }
            Command::Isolate(reply) => {
                self.isolators.push(reply);
                failures.isolate(&stalled.span());
                true
            }
            Command::SetAside(id, reply) => {
                let letter = Box::pin(self.set_aside(&id, &stalled)).await;
                let is_done = letter.is_ok();
                if is_done {
                    failures.set_aside(&stalled.span(), id);
                    self.clear();
                }
                let _ = reply.send(letter);
                is_done
            }
        }
    }

    async fn set_aside(&self, id: &RecordId, stalled: &Stalled) -> Result<DeadLetter> {
        let item = match self.queue.find(self.number, id) {
            Some(item) => item,
            None => stalled.read_again(id, &self.queue.claim).await?,
        };
        let letter = DeadLetter::set_aside(&self.processor.name, &item.record(), &stalled.stall);
        self.processor.set_aside(letter).await
    }
}

impl Drop for StallReport {
    fn drop(&mut self) {
        self.clear();
    }
}
