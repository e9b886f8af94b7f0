//! SubscribeToShard. Any number of subscriptions to a shard can be open, under any consumer.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use aws_smithy_types::body::SdkBody;
use bytes::Bytes;
use futures_util::StreamExt;
use http_body_util::StreamBody;
use hyper::body::Frame;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use super::backend::Backend;
use super::fault::Fault;
use super::reading::{Reading, Stop};
use super::reply::{Page, finish_frame, start_frame};
use super::request::{Encoding, Request};
use super::{checks, consumers};
use crate::record::Limit;

/// Kinesis's.
const LIFE: Duration = Duration::from_secs(300);
const HEARTBEAT: Duration = Duration::from_secs(5);
/// KCL's window is 512 KiB.
const EVENT: Limit = Limit { records: 10_000, bytes: 512 << 10 };

fn frame(message_type: &str, name: &str, payload: &Value) -> Bytes {
    let mut frame = start_frame(message_type, name);
    frame.extend(payload.to_string().as_bytes());
    finish_frame(frame).into()
}

pub(super) async fn subscribe(backend: &Arc<Backend>, request: Request) -> Result<SdkBody, Fault> {
    // Registrations are forgotten at a restart, under clients that go on.
    let client =
        consumers::name_in(backend.stream(), request.consumer_arn.as_deref().unwrap_or_default())?;
    let choice = request.starting_position.unwrap_or_default();
    let (shard, at) = checks::start(backend, request.shard_id.as_deref(), &choice).await?;
    let reading = Reading::new(shard, at, client.into());
    let backend = backend.clone();
    // In a task of its own, a read that has begun is finished however slow the client is. One
    // that was left lying would keep the others from the disk.
    let (sender, frames) = mpsc::channel(1);
    let task = AbortOnDropHandle::new(tokio::spawn(async move {
        let _ = sender.send(frame("event", "initial-response", &json!({}))).await;
        if let Err(fault) = push(&backend, reading, &sender).await {
            // An event stream has fewer kinds of error than a call.
            let kind = if fault.kind == "ResourceNotFoundException" {
                fault.kind
            } else {
                "InternalFailureException"
            };
            let _ = sender
                .send(frame("exception", kind, &json!({ "message": fault.to_value()["message"] })))
                .await;
        }
    }));
    let frames = futures_util::stream::unfold((frames, task), async |(mut frames, task)| {
        Some((Ok::<_, Infallible>(Frame::data(frames.recv().await?)), (frames, task)))
    });
    Ok(SdkBody::from_body_1_x(StreamBody::new(frames.fuse())))
}

async fn push(
    backend: &Backend,
    mut reading: Reading,
    frames: &mpsc::Sender<Bytes>,
) -> Result<(), Fault> {
    let mut changes = backend.wakes.subscribe(&reading.shard);
    // The first event comes at once, so that a client which starts at LATEST has a number.
    let (end, mut due) = (Instant::now() + LIFE, Instant::now());
    while Instant::now() < end
        && let Ok(turn) = frames.reserve().await
    {
        let room = backend.replies.reserve(EVENT.bytes);
        changes.mark_unchanged();
        let mut page = Page::new(Encoding::Json, start_frame("event", "SubscribeToShardEvent"));
        let stop =
            reading.fill(backend, &mut page, Limit { bytes: room.bytes(), ..EVENT }, due).await?;
        if stop == Stop::End && page.records == 0 {
            turn.send(finish_frame(page.finish(&backend.ending(&reading.shard).await?)).into());
            break;
        }
        let is_due = page.records > 0 || Instant::now() >= due;
        due = if is_due { Instant::now() + HEARTBEAT } else { due };
        match is_due.then(|| reading.continuation(backend)).flatten() {
            Some(number) => {
                let behind = reading.behind(backend).as_millis() as u64;
                let rest =
                    json!({ "ContinuationSequenceNumber": number, "MillisBehindLatest": behind });
                turn.send(room.hold(finish_frame(page.finish(&rest))));
            }
            None => drop(room),
        }
        if stop == Stop::CaughtUp {
            let _ = timeout_at(due.min(end), changes.changed()).await;
        }
    }
    Ok(())
}
