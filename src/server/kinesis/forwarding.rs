//! In a fleet, passing a call to the worker that can answer it from its log.

use std::collections::HashMap;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use aws_smithy_types::body::SdkBody;
use bytes::Bytes;
use fanlog_storage::ShardId;
use http::{Response, StatusCode, header};
use hyper::body::{Body, Frame, Incoming};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::backend::Backend;
use super::call::{Call, EVENT_STREAM};
use crate::server::link::{Link, Route};

/// How long calls wait for a shard that is moving. From then on it is read from Kinesis.
const PATIENCE: Duration = Duration::from_secs(2);
const ASK_AGAIN: Duration = Duration::from_millis(50);
/// A shard that is still not to be had after this long is waited for once more.
const FORGOTTEN: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub(super) struct Forwarding {
    /// Since when each shard has been waited for.
    awaited: Mutex<HashMap<ShardId, Instant>>,
}

impl Forwarding {
    /// Gives `None` if this worker is to answer, from its own log or from Kinesis.
    pub async fn to_owner(
        &self,
        backend: &Backend,
        shard: &ShardId,
        call: &Call<'_>,
    ) -> Option<Response<SdkBody>> {
        let map = backend.links.map();
        let mut maps = map.current.subscribe();
        let response = loop {
            match backend.links.route(shard) {
                _ if backend.has_in_log(shard) => break None,
                Route::Here | Route::Kinesis => break None,
                Route::Through(link) if let Some(response) = send(&link, call).await => {
                    break Some(response);
                }
                Route::Through(_) | Route::Moving => {}
            }
            if self.waited_for(shard) >= PATIENCE {
                return None;
            }
            map.hurry();
            let _ = timeout(ASK_AGAIN, maps.changed()).await;
        };
        self.awaited.lock().remove(shard);
        response
    }

    fn waited_for(&self, shard: &ShardId) -> Duration {
        let mut awaited = self.awaited.lock();
        awaited.retain(|_, since| since.elapsed() < FORGOTTEN);
        awaited.entry(shard.clone()).or_insert_with(Instant::now).elapsed()
    }
}

/// Gives `None` if the worker is gone, or does not have the shard.
pub(super) async fn send(link: &Link, call: &Call<'_>) -> Option<Response<SdkBody>> {
    let response = link.post(&call.path(), Some(&call.caller), call.body.clone()).await.ok()?;
    // Any other refusal is not in Kinesis's terms.
    let is_answer = response.headers().contains_key("x-amzn-requestid");
    if !is_answer || response.status() == StatusCode::MISDIRECTED_REQUEST {
        return None;
    }
    Some(match response.headers().get(header::CONTENT_TYPE).is_some_and(|it| it == EVENT_STREAM) {
        true => {
            response.map(|body| SdkBody::from_body_1_x(Events { body, frames: Frames::default() }))
        }
        false => response.map(SdkBody::from_body_1_x),
    })
}

/// Another worker's subscription. If the link breaks between two events, it ends as any does, and
/// the client subscribes again with no error.
struct Events {
    body: Incoming,
    frames: Frames,
}

impl Body for Events {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        Poll::Ready(match ready!(Pin::new(&mut self.body).poll_frame(cx)) {
            Some(Ok(frame)) => {
                frame.data_ref().into_iter().for_each(|data| self.frames.pass(data));
                Some(Ok(frame))
            }
            Some(Err(_)) if self.frames.are_whole() => None,
            other => other,
        })
    }
}

/// Follows an event stream's frames, each of which starts with its whole length in four bytes.
#[derive(Debug, Default)]
struct Frames {
    /// What has passed of the next frame's length.
    length: Vec<u8>,
    /// What is still to come of a frame whose length is known.
    left: usize,
}

impl Frames {
    fn pass(&mut self, mut data: &[u8]) {
        while let Some(rest) = data.get(self.left..).filter(|rest| !rest.is_empty()) {
            let (length, rest) = rest.split_at(rest.len().min(4 - self.length.len()));
            self.length.extend_from_slice(length);
            (self.left, data) = (0, rest);
            if let Ok(length) = self.length[..].try_into() {
                self.left = (u32::from_be_bytes(length) as usize).saturating_sub(4);
                self.length.clear();
            }
        }
        self.left -= data.len();
    }

    fn are_whole(&self) -> bool {
        self.left == 0 && self.length.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_are_whole_only_at_their_ends_however_the_stream_is_cut() {
        let stream = [&[0, 0, 0, 7, 1, 2, 3][..], &[0, 0, 0, 5, 9], &[0, 0, 0, 6, 0, 0]].concat();
        for piece in 1..=stream.len() {
            let (mut frames, mut passed) = (Frames::default(), 0);
            for data in stream.chunks(piece) {
                frames.pass(data);
                passed += data.len();
                assert_eq!(frames.are_whole(), [7, 12, 18].contains(&passed), "{piece} {passed}");
            }
        }
    }
}
