//! Gathering a response's chunks into frames, within the memory limit.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use aws_smithy_types::body::SdkBody;
use bytes::{Buf, Bytes};
use http_body::Body;

use super::Event;
use super::decode::{Message, PRELUDE_LEN, frame_len};
use crate::aws::CallError;
use crate::budget::{Pool, Reservation};

pub(super) const OPERATION: &str = "SubscribeToShard";

/// A heartbeat is no longer than this. Such a frame is read even without memory, so that a full log
/// can tell a quiet shard from one whose records are waiting.
const SHORT_FRAME: usize = 1024;

type Reserving = Pin<Box<dyn Future<Output = Reservation> + Send>>;

enum Stage {
    Prelude,
    /// Nothing is read meanwhile, so HTTP/2's flow control holds the server back.
    Reserving(usize, Reserving),
    Filling(usize, Option<Reservation>),
    /// A short frame has turned out to have records.
    Holding(Box<Event>, Reserving),
}

/// The pages of one subscription.
pub(super) struct Events {
    body: SdkBody,
    memory: Pool,
    chunk: Bytes,
    /// The part of a frame that came in earlier chunks.
    partial: Vec<u8>,
    stage: Stage,
    heard: bool,
    unknown: metrics::Counter,
}

impl Events {
    pub fn new(body: SdkBody, memory: Pool, unknown: metrics::Counter) -> Self {
        let (chunk, partial) = (Bytes::new(), Vec::new());
        Self { body, memory, chunk, partial, stage: Stage::Prelude, heard: false, unknown }
    }

    /// Whether bytes of a page have come since the last call.
    pub fn take_heard(&mut self) -> bool {
        std::mem::take(&mut self.heard)
    }

    pub fn is_waiting_for_memory(&self) -> bool {
        matches!(self.stage, Stage::Reserving(..) | Stage::Holding(..))
    }

    /// The next page, or `None` if the response has ended between frames.
    pub fn poll_next(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<Box<Event>>, CallError>> {
        let malformed = |what| CallError::transient(OPERATION, what);
        loop {
            match &mut self.stage {
                Stage::Prelude => {
                    let Some(prelude) = ready!(self.poll_gather(PRELUDE_LEN, cx))? else {
                        return Poll::Ready(Ok(None));
                    };
                    let len = frame_len(prelude).map_err(malformed)?;
                    let needed = Event::memory_for(len);
                    self.stage = match self.memory.try_reserve(needed) {
                        None if len > SHORT_FRAME => {
                            Stage::Reserving(len, Box::pin(self.memory.reserve(needed)))
                        }
                        reservation => Stage::Filling(len, reservation),
                    };
                }
                Stage::Reserving(len, reserving) => {
                    self.stage = Stage::Filling(*len, Some(ready!(reserving.as_mut().poll(cx))));
                }
                Stage::Holding(page, reserving) => {
                    page.hold(ready!(reserving.as_mut().poll(cx)));
                    let page = std::mem::take(page);
                    self.stage = Stage::Prelude;
                    return Poll::Ready(Ok(Some(page)));
                }
                &mut Stage::Filling(len, _) => {
                    let frame = ready!(self.poll_gather(len, cx))?.unwrap_or_default();
                    let message = Message::decode(frame).map_err(malformed)?;
                    if std::mem::take(&mut self.partial).is_empty() {
                        self.chunk.advance(len);
                    }
                    if self.chunk.is_empty() {
                        // Even an empty slice keeps the connection's buffer from being reused.
                        self.chunk = Bytes::new();
                    }
                    match (message, std::mem::replace(&mut self.stage, Stage::Prelude)) {
                        (Message::Event(page), Stage::Filling(_, None))
                            if !page.records.is_empty() =>
                        {
                            let reserving = self.memory.reserve(Event::memory_for(len));
                            self.stage = Stage::Holding(page, Box::pin(reserving));
                        }
                        (Message::Event(mut page), Stage::Filling(_, reservation)) => {
                            page.hold(reservation.unwrap_or_default());
                            return Poll::Ready(Ok(Some(page)));
                        }
                        (Message::Exception { code, message }, _) => {
                            return Poll::Ready(Err(CallError::exception(
                                OPERATION, &code, &message,
                            )));
                        }
                        (Message::Unknown, _) => self.unknown.increment(1),
                        _ => {}
                    }
                    // A stream of nothing but events that we cannot use is as good as silent.
                    self.heard = false;
                }
            }
        }
    }

    /// The frame's first `len` bytes, without a copy if one chunk has them all.
    fn poll_gather(
        &mut self,
        len: usize,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<&[u8]>, CallError>> {
        loop {
            if self.partial.is_empty() && self.chunk.len() >= len {
                return Poll::Ready(Ok(Some(&self.chunk[..len])));
            }
            let wanted = len.saturating_sub(self.partial.len());
            let taken = wanted.min(self.chunk.len());
            if taken > 0 {
                self.partial.reserve_exact(wanted);
                self.partial.extend_from_slice(&self.chunk[..taken]);
                self.chunk.advance(taken);
            }
            if taken == wanted {
                return Poll::Ready(Ok(Some(&self.partial)));
            }
            self.chunk = Bytes::new();
            match ready!(Pin::new(&mut self.body).poll_frame(cx)) {
                Some(Ok(frame)) => self.chunk = frame.into_data().unwrap_or_default(),
                Some(Err(error)) => {
                    return Poll::Ready(Err(CallError::from_chain(OPERATION, &*error)));
                }
                None if self.partial.is_empty() => return Poll::Ready(Ok(None)),
                None => {
                    let failure =
                        CallError::transient(OPERATION, "the stream ended inside a frame");
                    return Poll::Ready(Err(failure));
                }
            }
            self.heard = true;
        }
    }
}
