//! A handler's state in one lane, from its start until it is discarded, with a deadline on each call.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use fanlog_storage::ShardId;
use futures_util::FutureExt;
use futures_util::future::poll_immediate;

use super::call::{Call, Failure, Handled, Item};
use super::checkpointer::Checkpointer;
use super::handler::Handler;
use super::long_calls::LongCalls;
use super::options::ProcessorOptions;
use crate::cursor::Claim;

/// Turns a panic or a timeout into a failure.
pub(super) async fn guarded<T>(
    limit: Duration,
    call: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    let mut call = pin!(AssertUnwindSafe(call).catch_unwind());
    // Most are done at once, and need no clock and no timer.
    let result = match poll_immediate(&mut call).await {
        Some(result) => Ok(result),
        None => tokio::time::timeout(limit, call).await,
    };
    match result {
        Ok(Ok(result)) => result,
        Ok(Err(panic)) => {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref().copied()).unwrap_or("no message");
            Err(Failure::new(format_args!("the handler panicked: {text}")))
        }
        Err(_) => Err(Failure::late(limit)),
    }
}

struct Deadline {
    shard: ShardId,
    /// `None` if the handler keeps its own. A call that is long then shows in status.
    timeout: Option<Duration>,
    long_calls: Arc<LongCalls>,
}

impl Deadline {
    async fn on<T>(&self, call: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        let _noted = self.timeout.is_none().then(|| self.long_calls.begin(&self.shard));
        guarded(self.timeout.unwrap_or(Duration::MAX), call).await
    }
}

pub(super) struct Session<H: Handler> {
    handler: Arc<H>,
    /// `None` for a redrive.
    claim: Option<Claim>,
    lanes: usize,
    deadline: Deadline,
    started: Option<(H::State, Checkpointer)>,
}

impl<H: Handler> Session<H> {
    pub fn new(
        handler: Arc<H>,
        shard: ShardId,
        claim: Option<Claim>,
        options: &ProcessorOptions,
        long_calls: Arc<LongCalls>,
    ) -> Self {
        let timeout = (!handler.keeps_own_deadlines()).then_some(options.timeout);
        let deadline = Deadline { shard, timeout, long_calls };
        Self { handler, claim, lanes: options.parallelism, deadline, started: None }
    }

    pub fn why_no_checkpoints(&self) -> Option<&'static str> {
        match self.handler.is_stateless() {
            true => Some("a handler that checkpoints is not stateless"),
            false => {
                (self.lanes > 1).then_some("a handler that checkpoints needs a parallelism of 1")
            }
        }
    }

    /// This does nothing if it is started.
    pub async fn start(&mut self) -> Result<(), Failure> {
        if self.started.is_none() {
            let checkpointer = Checkpointer::new(
                self.deadline.shard.clone(),
                self.claim.clone(),
                self.why_no_checkpoints(),
            );
            let starting = async { self.handler.start(checkpointer.clone()).await };
            let state = self.deadline.on(starting).await;
            self.started =
                Some((state.inspect_err(|_| checkpointer.refuse(DISCARDED))?, checkpointer));
        }
        Ok(())
    }

    /// It is cancel-safe.
    pub async fn reserve(&mut self) -> Result<(), Failure> {
        let Some((state, _)) = &mut self.started else { return Ok(()) };
        self.deadline.on(pin!(async { self.handler.reserve(state).await })).await
    }

    pub fn unreserve(&mut self) {
        self.started.iter_mut().for_each(|(state, _)| self.handler.unreserve(state));
    }

    pub fn needs_tick(&self, call: &Call) -> bool {
        self.started.as_ref().is_some_and(|(state, _)| self.handler.needs_tick(state, call))
    }

    /// Whether its state outlives a failure.
    pub fn accumulates(&self) -> bool {
        self.handler.accumulates()
    }

    /// Cuts the call to what the handler can take.
    pub fn fit(&self, call: &mut Call) {
        let len = self.handler.fit(call).max(1);
        if len < call.len() {
            call.items = call.items[..len].into();
        }
    }

    /// `sources` are the call's records as they were read. It must be started.
    pub async fn handle(&mut self, sources: &Arc<[Item]>, call: Call) -> Result<Handled, Failure> {
        let (state, checkpointer) = self.started.as_mut().ok_or("the handler is not started")?;
        let checkpointer = Some(&*checkpointer).filter(|_| !self.handler.is_stateless());
        checkpointer.inspect(|it| it.begin(sources));
        // Each function that took the handler's future by value would keep a copy of it.
        let handling = pin!(async { self.handler.handle(state, call).await });
        let handled = self.deadline.on(handling).await?;
        checkpointer.inspect(|it| it.end(sources.len(), handled));
        Ok(handled)
    }

    /// After a call has failed or was cut short: how many of its records are done. The handler has
    /// said that the first `claimed` are, and may have checkpointed more.
    pub fn salvage(&mut self, claimed: usize) -> usize {
        let Some((_, checkpointer)) = &self.started else { return 0 };
        if self.handler.accumulates() {
            checkpointer.undo();
            return 0;
        }
        checkpointer.refuse(DISCARDED);
        // What a handler with pending records has taken is lost with its state.
        let done = checkpointer.covered().max(if checkpointer.has_pending() { 0 } else { claimed });
        checkpointer.end(done, Handled::Done);
        done
    }

    /// Whether it has a state that a pause should stop.
    pub fn keeps_state(&self) -> bool {
        self.started.is_some() && !self.handler.is_stateless()
    }

    pub fn has_pending(&self) -> bool {
        self.keeps_state() && self.started.as_ref().is_some_and(|(_, it)| it.has_pending())
    }

    pub async fn idle(&mut self) -> Result<(), Failure> {
        let Some((state, _)) = &mut self.started else { return std::future::pending().await };
        let idle = AssertUnwindSafe(async { self.handler.idle(state).await }).catch_unwind();
        idle.await.unwrap_or_else(|_| Err("the handler panicked between calls".into()))
    }

    pub async fn tick(&mut self) -> Result<(), Failure> {
        let Some((state, _)) = &mut self.started else { return Ok(()) };
        self.deadline.on(async { self.handler.tick(state).await }).await
    }

    pub async fn end(&mut self) -> Result<(), Failure> {
        self.start().await?;
        let Some((state, _)) = &mut self.started else { return Ok(()) };
        self.deadline.on(async { self.handler.end(state).await }).await?;
        self.nothing_pending("at the shard's end")
    }

    /// A replay or a redrive has no more records, though the shard has not ended.
    pub async fn conclude(&mut self) -> Result<(), Failure> {
        if self.accumulates() { self.end().await } else { self.stop().await }
    }

    pub async fn stop(&mut self) -> Result<(), Failure> {
        let started = self.started.as_mut().filter(|_| !self.handler.accumulates());
        let Some((state, _)) = started else { return Ok(()) };
        self.deadline.on(async { self.handler.stop(state).await }).await?;
        self.nothing_pending("its last records")
    }

    fn nothing_pending(&self, what: &str) -> Result<(), Failure> {
        match self.has_pending() {
            true => Err(Failure::new(format_args!("the handler did not checkpoint {what}"))),
            false => Ok(()),
        }
    }

    /// Says whether records that were pending have gone with the state.
    pub async fn discard(&mut self) -> bool {
        let Some((state, checkpointer)) = self.started.take() else { return false };
        checkpointer.refuse(DISCARDED);
        let _ = self.deadline.on(async { self.handler.discard(state).map(Ok).await }).await;
        checkpointer.has_pending()
    }
}

impl<H: Handler> Drop for Session<H> {
    fn drop(&mut self) {
        self.started.iter().for_each(|(_, checkpointer)| checkpointer.refuse(DISCARDED));
    }
}

const DISCARDED: &str = "the handler's state was discarded";
