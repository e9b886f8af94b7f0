//! A shard's endless subscription: the async shell around [`Schedule`].

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use aws_smithy_types::body::SdkBody;
use fanlog_storage::ShardId;
use tokio::time::Sleep;

use super::events::Events;
use super::schedule::{Action, Schedule, Which};
use super::{Api, Event, Start};
use crate::aws::CallError;
use crate::budget::Pool;

type Call = Pin<Box<dyn Future<Output = Result<SdkBody, CallError>> + Send>>;

/// What the owner of a [`Subscription`] has to deal with next.
#[derive(Debug)]
pub(crate) enum Step {
    /// It is time to call [`Subscription::open`].
    Open,
    /// Kinesis has accepted the call.
    Accepted,
    /// `first` says that the page comes from the stream last opened, and that no earlier stream
    /// will deliver again.
    Event { page: Box<Event>, first: bool },
    /// This will be retried.
    Failed(CallError),
    /// The streams were dropped for want of memory.
    Paused,
}

pub(crate) struct Subscription {
    api: Arc<Api>,
    shard: ShardId,
    memory: Pool,
    schedule: Schedule,
    call: Option<Call>,
    current: Option<Events>,
    next: Option<Events>,
    timer: Pin<Box<Sleep>>,
    unknown_events: metrics::Counter,
}

impl Subscription {
    pub fn new(api: Arc<Api>, shard: ShardId, memory: Pool, unknown: metrics::Counter) -> Self {
        let now = Instant::now();
        Self {
            schedule: Schedule::new(api.timing, now),
            api,
            shard,
            memory,
            call: None,
            current: None,
            next: None,
            timer: Box::pin(tokio::time::sleep_until(now.into())),
            unknown_events: unknown,
        }
    }

    /// Answers [`Step::Open`].
    pub fn open(&mut self, consumer_arn: Arc<str>, start: Start) {
        let (api, shard) = (self.api.clone(), self.shard.clone());
        self.call =
            Some(Box::pin(async move { api.subscribe(&consumer_arn, &shard, &start).await }));
    }

    /// Drops the current stream, so that another is opened.
    pub fn abandon(&mut self, failure: CallError) {
        self.current = None;
        self.schedule.ended(Which::Current, Some(failure), Instant::now());
    }

    /// Whether a stream is delivering.
    pub fn is_live(&self) -> bool {
        self.schedule.is_live()
    }

    pub async fn step(&mut self) -> Step {
        poll_fn(|cx| self.poll_step(cx)).await
    }

    fn poll_step(&mut self, cx: &mut Context<'_>) -> Poll<Step> {
        loop {
            let now = Instant::now();
            // The streams come first: what waited while the owner was busy is not silence.
            let step = self.poll_answer(cx).or_else(|| self.poll_stream(Which::Next, now, cx));
            if let Some(step) = step {
                return Poll::Ready(step);
            }
            // On a backlog there is always a page, and a renewal must not wait behind them all.
            if self.schedule.poll_call(now) {
                return Poll::Ready(Step::Open);
            }
            if let Some(step) = self.poll_stream(Which::Current, now, cx) {
                return Poll::Ready(step);
            }
            match self.schedule.poll(now) {
                Action::Subscribe => return Poll::Ready(Step::Open),
                Action::Abandon(which, failure) => {
                    *self.stream(which) = None;
                    return Poll::Ready(Step::Failed(failure));
                }
                Action::Pause => {
                    (self.call, self.current, self.next) = (None, None, None);
                    return Poll::Ready(Step::Paused);
                }
                Action::Wait(None) => return Poll::Pending,
                Action::Wait(Some(at)) => {
                    // A timer that fires early costs less than moving it for each page.
                    if at >= self.timer.deadline().into_std() {
                        std::task::ready!(self.timer.as_mut().poll(cx));
                    }
                    self.timer.as_mut().reset(at.into());
                }
            }
        }
    }

    fn stream(&mut self, which: Which) -> &mut Option<Events> {
        match which {
            Which::Current => &mut self.current,
            Which::Next => &mut self.next,
        }
    }

    fn poll_answer(&mut self, cx: &mut Context<'_>) -> Option<Step> {
        let Poll::Ready(answer) = self.call.as_mut()?.as_mut().poll(cx) else { return None };
        self.call = None;
        match answer {
            Ok(body) => {
                self.schedule.accepted(Instant::now());
                self.next =
                    Some(Events::new(body, self.memory.clone(), self.unknown_events.clone()));
                Some(Step::Accepted)
            }
            Err(failure) => {
                self.schedule.ended(Which::Next, Some(failure), Instant::now()).map(Step::Failed)
            }
        }
    }

    fn poll_stream(&mut self, which: Which, now: Instant, cx: &mut Context<'_>) -> Option<Step> {
        let events = self.stream(which).as_mut()?;
        let was_waiting = events.is_waiting_for_memory();
        let polled = events.poll_next(cx);
        let (heard, waiting) = (events.take_heard(), events.is_waiting_for_memory());
        match polled {
            Poll::Pending => {
                if heard || waiting != was_waiting {
                    self.schedule.heard(which, waiting, now);
                }
                None
            }
            Poll::Ready(Ok(Some(page))) => {
                self.schedule.delivered(which, now);
                if which == Which::Next {
                    self.current = self.next.take();
                }
                Some(Step::Event { page, first: which == Which::Next })
            }
            Poll::Ready(end) => {
                *self.stream(which) = None;
                self.schedule.ended(which, end.err(), now).map(Step::Failed)
            }
        }
    }
}
