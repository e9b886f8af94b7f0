//! SubscribeToShard. Any number of subscriptions to a shard can be open, under any consumer.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use aws_smithy_types::body::SdkBody;
use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until};

use super::backend::Backend;
use super::fault::Fault;
use super::page::{Message, Page};
use super::parked::Parked;
use super::reading::{Reading, Stop};
use super::reply::{end_event, end_records, frame};
use super::request::{Encoding, Request};
use super::{checks, consumers};
use crate::consumer::clients::ClientName;
use crate::consumer::reads::{Client, Through};
use crate::record::Limit;
use crate::server::link::Route;
use crate::server::outlet::{Gone, Outlet};

/// Kinesis's.
const LIFE: Duration = Duration::from_secs(300);
const HEARTBEAT: Duration = Duration::from_secs(5);
/// Status names a client that has taken nothing for this long.
const STUCK: Duration = Duration::from_secs(20);
/// How often Kinesis is polled for a shard that no log can serve.
const POLL_EVERY: Duration = Duration::from_secs(1);
/// KCL's window is 512 KiB.
const EVENT: Limit = Limit { records: 10_000, bytes: 512 << 10 };

pub(super) async fn subscribe(
    backend: &Arc<Backend>,
    parked: &Arc<Parked>,
    request: Request,
    who: &Client,
) -> Result<SdkBody, Fault> {
    // Registrations are forgotten at a restart, under clients that go on.
    let consumer =
        consumers::name_in(backend.stream(), request.consumer_arn.as_deref().unwrap_or_default())?;
    let choice = request.starting_position.unwrap_or_default();
    let (shard, at) = checks::start(backend, request.shard_id.as_deref(), &choice).await?;
    let client = ClientName { name: consumer.into(), token: who.token.clone() };
    let tally = backend.reads.tally(who, Through::Consumer(consumer.into()));
    let reading = parked.take(&client, &shard, &at);
    let subscription = Subscription {
        reading: reading.unwrap_or_else(|| Reading::new(shard, at, client, tally)),
        backend: backend.clone(),
        parked: parked.clone(),
    };
    Ok(Outlet::body(|outlet| subscription.push(outlet)))
}

struct Subscription {
    backend: Arc<Backend>,
    parked: Arc<Parked>,
    reading: Reading,
}

impl Subscription {
    async fn push(mut self, mut outlet: Outlet) -> Result<(), Gone> {
        outlet.turn(|_| false).await.send(frame("event", "initial-response", &json!({})));
        let (backend, began) = (self.backend.clone(), Instant::now());
        let end = began + LIFE;
        let changes = backend.wakes.subscribe(&self.reading.shard);
        // The first event comes at once, so that a client which starts at LATEST has a number. But it
        // waits until the client's lag is known, for as long as a heartbeat may.
        let mut due = if self.reading.has_time() { began } else { began + HEARTBEAT };
        let mut is_first = true;
        let mut timer = pin!(sleep_until(due));
        while outlet.last_turn() < end {
            let turn = outlet.turn(self.reviewer()).await;
            let changed = changes.notified();
            let stop = match self.next_event(due, std::mem::take(&mut is_first)).await {
                Ok(None) => Stop::CaughtUp,
                Ok(Some((event, stop))) => {
                    event
                        .send(&mut outlet, Some(turn), &backend.slow_readers, self.reviewer())
                        .await?;
                    due = Instant::now() + HEARTBEAT;
                    stop
                }
                Err(fault) => {
                    turn.send(fault.to_frame());
                    break;
                }
            };
            match stop {
                Stop::End => break,
                _ if self.is_better_elsewhere(began) => {
                    backend.clients.note_left(&self.reading.client, &self.reading.shard);
                    break;
                }
                Stop::ForNow => {}
                Stop::CaughtUp if self.reading.is_past_log() => sleep(POLL_EVERY).await,
                Stop::CaughtUp => {
                    // A timer that fires early costs less than moving it for each event.
                    if timer.is_elapsed() {
                        timer.as_mut().reset(due.min(end));
                    }
                    futures_util::future::select(pin!(changed), timer.as_mut()).await;
                }
            }
        }
        Ok(())
    }

    /// Whether it is to end early, so that its client's next subscription goes to the shard's owner.
    fn is_better_elsewhere(&self, began: Instant) -> bool {
        let Self { backend, reading, .. } = self;
        let has_owner = || matches!(backend.links.route(&reading.shard), Route::Through(_));
        reading.is_stranded(backend)
            || (reading.is_past_log() && began.elapsed() >= 2 * POLL_EVERY && has_owner())
    }

    /// What to do while the client keeps its connection waiting; see [`Outlet::turn`].
    fn reviewer(&mut self) -> impl FnMut(Duration) -> bool {
        let mut told_at = Duration::ZERO;
        move |idle| {
            self.reading.review(idle);
            if idle >= told_at + STUCK {
                told_at = idle;
                let shard = &self.reading.shard;
                let why = format!("it has stopped reading its subscription to {shard}");
                self.reading.show(&self.backend, 0, Some(why));
            }
            true
        }
    }

    /// The next records, or a heartbeat once that is `due`. It comes with [`Stop::End`] only if it
    /// tells of the shard's end.
    async fn next_event(
        &mut self,
        due: Instant,
        is_first: bool,
    ) -> Result<Option<(Message, Stop)>, Fault> {
        let Self { backend, reading, .. } = self;
        let mut page = Page::new(&backend.readers);
        let stop = match reading.fill(backend, &mut page, EVENT, due).await? {
            Stop::End if page.records == 0 => {
                let ending = backend.ending(&reading.shard).await?;
                return Ok(Some((
                    page.into_event(end_records(&ending, Encoding::Json)),
                    Stop::End,
                )));
            }
            _ if page.records == 0 && Instant::now() < due && !is_first => return Ok(None),
            Stop::CaughtUp => Stop::CaughtUp,
            Stop::End | Stop::ForNow => Stop::ForNow,
        };
        let end = end_event(&reading.continuation(backend, page.records > 0), reading.behind());
        Ok(Some((page.into_event(end), stop)))
    }
}

/// Crossing a quiet stretch of Kinesis can take longer than a client keeps one subscription.
impl Drop for Subscription {
    fn drop(&mut self) {
        if let Some(reading) = self.reading.take_if_refetching() {
            self.parked.put(reading);
        }
    }
}
