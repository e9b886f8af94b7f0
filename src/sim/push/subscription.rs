//! One subscription, from its initial response to its end.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Instant, sleep_until};

use super::frame;
use super::subscribers::Signal;
use crate::sim::Interruption;
use crate::sim::error::{Result, SimError};
use crate::sim::model::{Batch, Position, Shard, Stream, transfer_time};

const EVENT_SIZE: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
enum State {
    Opening,
    Flowing,
    Silent,
    Ended,
}

pub(in crate::sim) struct Subscription {
    stream: Arc<Stream>,
    shard: Arc<Shard>,
    position: Position,
    signals: UnboundedReceiver<Signal>,
    state: State,
    expires: Instant,
    next_heartbeat: Instant,
    throttled_until: Instant,
}

impl Subscription {
    pub fn open(
        stream: Arc<Stream>,
        shard: Arc<Shard>,
        consumer_arn: &str,
        position: Position,
    ) -> Result<Self> {
        let (options, shard_id) = (&stream.options, shard.outline.id());
        let signals = shard.subscribers.admit(consumer_arn, &shard_id, options)?;
        // An eviction between the caller's look-ups and the admission would have missed us.
        stream.shard(&shard_id)?;
        stream.consumers.with_arn(consumer_arn)?;
        let now = Instant::now();
        Ok(Self {
            state: State::Opening,
            expires: now + options.subscription_life,
            next_heartbeat: if options.heartbeat_at_once { now } else { now + options.heartbeat },
            throttled_until: now,
            stream,
            shard,
            position,
            signals,
        })
    }

    /// The next bytes of the response. An error resets it, and `None` ends it.
    pub async fn next(&mut self) -> Option<io::Result<Bytes>> {
        loop {
            let signal = match self.state {
                State::Ended => return None,
                State::Opening => {
                    self.state = State::Flowing;
                    return Some(Ok(frame::empty_event("initial-response").into()));
                }
                State::Silent => match self.signals.recv().await {
                    Some(Signal::Close(_)) => continue,
                    Some(signal) => signal,
                    None => std::future::pending().await,
                },
                State::Flowing => match self.flow().await {
                    Ok(event) => return Some(Ok(event.into())),
                    Err(signal) => signal,
                },
            };
            if let Some(output) = self.obey(signal) {
                return Some(output.map(Bytes::from));
            }
        }
    }

    /// Waits for the next event, unless a signal or the expiry comes first.
    async fn flow(&mut self) -> std::result::Result<Vec<u8>, Signal> {
        let shard = Arc::clone(&self.shard);
        loop {
            // Made before reading, so that a record stored in between still wakes us.
            let changed = shard.changed.notified();
            let now = Instant::now();
            let before = self.position;
            let throttled = now < self.throttled_until;
            let batch = (!throttled).then(|| self.read());
            // Checked after reading, so that nothing stored after a signal overtakes it.
            if let Ok(signal) = self.signals.try_recv() {
                self.position = before;
                return Err(signal);
            }
            if now >= self.expires {
                return Err(Signal::Close(None));
            }
            if let Some(batch) = batch
                && (!batch.records.is_empty() || batch.end.is_some() || now >= self.next_heartbeat)
            {
                return Ok(self.event(&batch));
            }
            let due = if throttled { self.throttled_until } else { self.next_heartbeat };
            tokio::select! {
                signal = self.signals.recv() => return Err(signal.unwrap_or(Signal::Close(None))),
                () = changed, if !throttled => {}
                () = sleep_until(due.min(self.expires)) => {}
            }
        }
    }

    /// Returns what the signal puts on the wire, if anything.
    fn obey(&mut self, signal: Signal) -> Option<io::Result<Vec<u8>>> {
        let (state, output) = match signal {
            Signal::Close(reason) => (State::Ended, reason.map(|why| Ok(frame::exception(&why)))),
            Signal::Interrupt(interruption) => match interruption {
                Interruption::Exception(name) => {
                    let error = SimError::new(name, "injected fault");
                    (State::Ended, Some(Ok(frame::exception(&error))))
                }
                Interruption::ErrorMessage { code, message } => {
                    (State::Ended, Some(Ok(frame::error(&code, &message))))
                }
                Interruption::Reset => {
                    (State::Ended, Some(Err(io::Error::other("injected reset"))))
                }
                Interruption::End => (State::Ended, None),
                Interruption::CutFrame => {
                    let mut event = self.event_now();
                    event.truncate(event.len() / 2);
                    (State::Ended, Some(Ok(event)))
                }
                Interruption::BadChecksum => {
                    let mut event = self.event_now();
                    if let Some(checksum) = event.last_mut() {
                        *checksum ^= 0xff;
                    }
                    (self.state, Some(Ok(event)))
                }
                Interruption::UnknownEvent => {
                    (self.state, Some(Ok(frame::empty_event("SimulatedFutureEvent"))))
                }
                Interruption::Silence => (State::Silent, None),
            },
        };
        self.enter(state);
        output
    }

    fn enter(&mut self, state: State) {
        self.state = state;
        if state == State::Ended {
            // Frees the seat before the client can see the end and come back for it.
            self.signals.close();
        }
    }

    fn read(&mut self) -> Batch {
        self.shard.read(&mut self.position, self.stream.options.event_records, EVENT_SIZE)
    }

    fn event_now(&mut self) -> Vec<u8> {
        let batch = self.read();
        self.event(&batch)
    }

    fn event(&mut self, batch: &Batch) -> Vec<u8> {
        let now = Instant::now();
        self.next_heartbeat = now + self.stream.options.heartbeat;
        if self.stream.options.throttle {
            self.throttled_until = now + transfer_time(batch.size);
        }
        let ends = batch.end.is_some();
        if ends {
            self.enter(State::Ended);
        }
        frame::event("SubscribeToShardEvent", batch.json_len() + 256, |out| {
            out.extend_from_slice(br#"{"ContinuationSequenceNumber":"#);
            if ends {
                out.extend_from_slice(b"null");
            } else {
                out.push(b'"');
                out.extend_from_slice(self.shard.sequence_number(batch.continuation).as_bytes());
                out.push(b'"');
            }
            out.push(b',');
            batch.write_members(ends && self.stream.settings.read().hide_children, out);
            out.push(b'}');
        })
    }
}
