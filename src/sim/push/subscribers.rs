//! Who may subscribe to a shard and when, and how to reach those who have.

use std::collections::HashMap;

use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::Instant;

use crate::sim::error::{Result, SimError};
use crate::sim::options::Options;
use crate::sim::{EarlyRepeat, Interruption, Takeover};

pub(super) enum Signal {
    Interrupt(Interruption),
    /// The service ends the subscription, with or without saying why.
    Close(Option<SimError>),
}

/// By consumer ARN.
#[derive(Default)]
pub(in crate::sim) struct Subscribers(Mutex<HashMap<String, Seat>>);

#[derive(Default)]
struct Seat {
    last_call: Option<Instant>,
    last_success: Option<Instant>,
    holder: Option<Holder>,
}

struct Holder {
    signals: UnboundedSender<Signal>,
    /// `None` once silenced. Kept here too, as a subscription under back-pressure does not run.
    expires: Option<Instant>,
}

impl Seat {
    fn live(&mut self) -> Option<&mut Holder> {
        self.holder.as_mut().filter(|holder| {
            !holder.signals.is_closed() && holder.expires.is_none_or(|at| Instant::now() < at)
        })
    }

    fn close(&mut self, reason: Option<SimError>) {
        if let Some(holder) = self.holder.take() {
            holder.signals.send(Signal::Close(reason)).ok();
        }
    }
}

impl Subscribers {
    /// Applies the takeover window and the call rate.
    pub(super) fn admit(
        &self,
        consumer_arn: &str,
        shard_id: &str,
        options: &Options,
    ) -> Result<UnboundedReceiver<Signal>> {
        let mut seats = self.0.lock();
        let now = Instant::now();
        let seat = seats.entry(consumer_arn.to_owned()).or_default();
        let rival = SimError::in_use(format!(
            "Another active subscription exists for consumer {consumer_arn} and shard {shard_id}."
        ));
        let (signals, receiver) = unbounded_channel();

        let early = seat.last_success.is_some_and(|at| now - at < options.takeover_window);
        if early && (seat.live().is_some() || !options.reopen_at_once) {
            seat.last_call = Some(now);
            if options.early_repeat == EarlyRepeat::Refused {
                return Err(rival);
            }
            seat.close(Some(rival.clone()));
            signals.send(Signal::Close(Some(rival))).ok();
            return Ok(receiver);
        }
        let interval = options.subscribe_interval.unwrap_or(options.takeover_window / 5);
        if seat.last_call.is_some_and(|at| now - at < interval) {
            return Err(SimError::limit(format!(
                "Rate exceeded for consumer {consumer_arn} and shard {shard_id}."
            )));
        }

        let explained = seat.live().is_some() && options.takeover == Takeover::Exception;
        seat.close(explained.then_some(rival));
        *seat = Seat {
            last_call: Some(now),
            last_success: Some(now),
            holder: Some(Holder { signals, expires: Some(now + options.subscription_life) }),
        };
        Ok(receiver)
    }

    pub fn live(&self) -> usize {
        self.0.lock().values_mut().filter_map(Seat::live).count()
    }

    pub fn interrupt(&self, interruption: &Interruption) -> bool {
        let mut reached = false;
        for seat in self.0.lock().values_mut() {
            let Some(holder) = seat.live() else { continue };
            reached |= holder.signals.send(Signal::Interrupt(interruption.clone())).is_ok();
            match interruption {
                Interruption::Silence => holder.expires = None,
                Interruption::BadChecksum | Interruption::UnknownEvent => {}
                // Gone as of now, so that a test can go on to wait for its successor.
                _ => seat.holder = None,
            }
        }
        reached
    }

    /// Ends and forgets one consumer's subscription, or everyone's.
    pub fn evict(&self, consumer_arn: Option<&str>, reason: &SimError) {
        let mut seats = self.0.lock();
        for (_, mut seat) in seats.extract_if(|arn, _| consumer_arn.is_none_or(|one| one == arn)) {
            seat.close(Some(reason.clone()));
        }
    }
}
