//! When to subscribe to a shard, renew, and give up on a stream: a state machine without I/O, to
//! which the time is passed.
//!
//! 1. There is at most one stream that delivers, and one that is to replace it. The old one is
//!    read until the new one's first page, and never after.
//! 2. Calls are at least a fifth of the takeover window apart, and a whole one after a success.
//! 3. Time spent waiting for memory is not silence.

use std::time::Instant;

use super::events::OPERATION;
use super::timing::Timing;
use crate::aws::{CallError, Cause, RetryDelays};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Which {
    /// The stream that delivers.
    Current,
    /// The call, and then the stream, that is to replace it.
    Next,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Action {
    /// Call SubscribeToShard, as [`Which::Next`].
    Subscribe,
    /// Drop this stream, which has gone silent.
    Abandon(Which, CallError),
    /// Drop both streams, and go on only when there is room for records.
    Pause,
    /// Nothing is due before this time, if at all.
    Wait(Option<Instant>),
}

#[derive(Clone, Copy, Debug)]
enum Leg {
    /// The call has a deadline of its own.
    Calling,
    Listening {
        heard: Instant,
    },
    WaitingForMemory {
        since: Instant,
    },
}

#[derive(Debug)]
pub(crate) struct Schedule {
    timing: Timing,
    current: Option<Leg>,
    next: Option<Leg>,
    renew_at: Instant,
    not_before: Instant,
    last_call: Instant,
    /// Whether the last call may have replaced the current stream without our hearing of it.
    may_have_replaced: bool,
    /// Whether the last call was refused as too early.
    was_early: bool,
    /// Whether the last stream ended cleanly though we had not replaced it.
    ended_unasked: bool,
    /// How often such an end was followed by a refusal, since a stream last lived to its renewal.
    oustings: u32,
    backoff: RetryDelays,
}

impl Schedule {
    pub fn new(timing: Timing, now: Instant) -> Self {
        Self {
            timing,
            current: None,
            next: None,
            renew_at: now,
            not_before: now,
            last_call: now,
            may_have_replaced: false,
            was_early: false,
            ended_unasked: false,
            oustings: 0,
            backoff: RetryDelays::new(timing.takeover_window),
        }
    }

    fn leg(&mut self, which: Which) -> &mut Option<Leg> {
        match which {
            Which::Current => &mut self.current,
            Which::Next => &mut self.next,
        }
    }

    /// What to do at `now`.
    pub fn poll(&mut self, now: Instant) -> Action {
        let mut wake = None::<Instant>;
        let mut is_due = |at: Instant| {
            wake = Some(wake.map_or(at, |wake| wake.min(at)));
            at <= now
        };
        let silence = self.timing.silence_timeout;
        for (which, leg) in [(Which::Current, self.current), (Which::Next, self.next)] {
            match leg {
                Some(Leg::Listening { heard }) if is_due(heard + silence) => {
                    let silent = CallError::transient(OPERATION, format!("silent for {silence:?}"));
                    self.ended(which, Some(silent.clone()), now);
                    return Action::Abandon(which, silent);
                }
                Some(Leg::WaitingForMemory { since })
                    if is_due(since + self.timing.longest_pause()) =>
                {
                    (self.current, self.next) = (None, None);
                    return Action::Pause;
                }
                _ => {}
            }
        }
        if self.next.is_none() && is_due(self.next_call()) && self.poll_call(now) {
            return Action::Subscribe;
        }
        Action::Wait(wake)
    }

    /// Whether to call SubscribeToShard now: the part of [`Self::poll`] that judges no silence.
    pub fn poll_call(&mut self, now: Instant) -> bool {
        let due = self.next.is_none() && self.next_call() <= now;
        if due {
            if self.is_live() {
                self.oustings = 0;
            }
            (self.next, self.last_call) = (Some(Leg::Calling), now);
            self.not_before = now + self.timing.takeover_window / 5;
        }
        due
    }

    fn next_call(&self) -> Instant {
        if self.is_live() { self.renew_at.max(self.not_before) } else { self.not_before }
    }

    /// Kinesis has accepted the call.
    pub fn accepted(&mut self, now: Instant) {
        self.next = Some(Leg::Listening { heard: now });
        self.may_have_replaced = true;
        // Kinesis started its own count before it answered, so a small margin is enough.
        self.not_before = now + self.timing.takeover_window.mul_f32(1.02);
    }

    /// Bytes have come, or the stream has begun or ceased to wait for memory.
    pub fn heard(&mut self, which: Which, waiting_for_memory: bool, now: Instant) {
        if let Some(leg) = self.leg(which) {
            *leg = match (*leg, waiting_for_memory) {
                (waiting @ Leg::WaitingForMemory { .. }, true) => waiting,
                (_, true) => Leg::WaitingForMemory { since: now },
                (_, false) => Leg::Listening { heard: now },
            };
        }
    }

    /// A stream has delivered a page. From its first, the next stream is the current one.
    pub fn delivered(&mut self, which: Which, now: Instant) {
        if which == Which::Next {
            // The jitter spreads out the renewals of shards that started together.
            let life = self.timing.renew_after.mul_f64(1.0 - fastrand::f64() / 10.0);
            (self.next, self.renew_at) = (None, self.last_call + life);
            (self.may_have_replaced, self.was_early, self.ended_unasked) = (false, false, false);
            self.backoff.reset();
        }
        self.current = Some(Leg::Listening { heard: now });
    }

    /// A call has failed, or a stream has ended. Gives what to report, if anything.
    pub fn ended(
        &mut self,
        which: Which,
        failure: Option<CallError>,
        now: Instant,
    ) -> Option<CallError> {
        let leg = self.leg(which).take();
        let failure = match (which, failure) {
            // A stream that ends cleanly, or that we replaced, only has to be opened again.
            (Which::Current, None) => {
                self.ended_unasked = self.next.is_none() && !self.may_have_replaced;
                return None;
            }
            (Which::Current, Some(failure)) if failure.cause == Cause::InUse => {
                if self.next.is_some() || self.may_have_replaced {
                    return None;
                }
                failure.into_rival()
            }
            (Which::Current, Some(failure)) => failure,
            (Which::Next, None) => {
                CallError::transient(OPERATION, "the stream ended with no event")
            }
            (Which::Next, Some(failure)) => {
                self.may_have_replaced |= failure.cause == Cause::Transient;
                // Once can be the process before this one. Twice, a window apart, cannot.
                let early = failure.cause == Cause::InUse;
                let again = std::mem::replace(&mut self.was_early, early);
                // Where a takeover ends the old stream quietly, rivals take turns, and each is
                // refused only once before it wins the shard back.
                let ousted = std::mem::take(&mut self.ended_unasked) && early;
                self.oustings = self.oustings.saturating_add(ousted.into());
                match early && (again || (ousted && self.oustings > 1)) {
                    true => failure.into_rival(),
                    false => failure,
                }
            }
        };
        // A call that took long to fail has done its waiting, unless it is Kinesis that counts.
        let waited = matches!(leg, Some(Leg::Calling)) && failure.cause == Cause::Transient;
        let from = if waited { self.last_call } else { now };
        let routine = which == Which::Current && failure.cause == Cause::Transient;
        let delay = self.backoff.after(failure.cause);
        // A broken connection is opened again almost at once, with a little jitter.
        let delay = if routine { delay / 10 } else { delay };
        self.not_before = self.not_before.max(from + delay);
        Some(failure)
    }

    /// Whether a stream is delivering.
    pub fn is_live(&self) -> bool {
        self.current.is_some()
    }
}

#[cfg(test)]
#[path = "schedule_tests.rs"]
mod tests;
