//! A response's body that a task makes only as the connection asks for it, so that nothing piles up
//! behind a client that does not read.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use aws_smithy_types::body::SdkBody;
use bytes::Bytes;
use hyper::body::{Body, Frame};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use crate::budget::{MemoryBudget, MemoryGuard, Use};

/// About the most that is handed to a connection at once.
pub(super) const PIECE: usize = 64 << 10;
/// How long a client may keep records waiting before it counts as slow.
const PATIENCE: Duration = Duration::from_millis(250);

/// A client that has asked for nothing for this long is not moving, and so holds no memory.
pub(super) const IDLE: Duration = Duration::from_secs(5);

/// Counts the `bytes` of a client that is slow, and has taken nothing for `idle`, against the slow
/// clients' budget. Gives `None` if they are to be freed instead.
pub(super) fn keep_for_slow(
    slow: &Arc<MemoryBudget>,
    bytes: usize,
    idle: Duration,
) -> Option<MemoryGuard> {
    (idle < IDLE && slow.has_room(Use::InFlight)).then(|| slow.charge(Use::InFlight, bytes))
}

/// What passes between a body and its task.
#[derive(Default)]
struct Handover {
    /// Set while the connection waits for a piece.
    connection: Option<Waker>,
    piece: Option<io::Result<Bytes>>,
    /// Set while the task waits for the connection to ask.
    task: Option<Waker>,
    has_ended: bool,
}

impl Handover {
    /// Makes a change, and has the connection look at it.
    fn tell(shared: &Mutex<Self>, change: impl FnOnce(&mut Self)) {
        let mut handover = shared.lock();
        change(&mut handover);
        let connection = handover.connection.take();
        drop(handover);
        connection.into_iter().for_each(Waker::wake);
    }
}

struct Pieces {
    handover: Arc<Mutex<Handover>>,
    _task: AbortOnDropHandle<Result<(), Gone>>,
}

impl Body for Pieces {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let mut handover = self.handover.lock();
        if handover.piece.is_some() || handover.has_ended {
            return Poll::Ready(handover.piece.take().map(|piece| piece.map(Frame::data)));
        }
        handover.connection = Some(cx.waker().clone());
        let task = handover.task.take();
        drop(handover);
        task.into_iter().for_each(Waker::wake);
        Poll::Pending
    }
}

/// The connection's request for the next piece.
pub(super) struct Turn(Arc<Mutex<Handover>>);

impl Turn {
    pub fn send(self, piece: Vec<u8>) {
        Handover::tell(&self.0, |it| it.piece = Some(Ok(piece.into())));
    }

    /// Breaks the response off, so that the client takes none of what it was being sent.
    pub fn abort(self, why: impl ToString) {
        Handover::tell(&self.0, |it| it.piece = Some(Err(io::Error::other(why.to_string()))));
    }
}

/// The response was broken off.
#[derive(Debug)]
pub(super) struct Gone;

pub(super) struct Outlet {
    handover: Arc<Mutex<Handover>>,
    /// `None` until the client first keeps the present records waiting.
    next_review: Option<Instant>,
    last_turn: Instant,
}

impl Outlet {
    /// The body ends when the task that `fill` gives does. Dropping the body ends the task.
    pub fn body<Task>(fill: impl FnOnce(Self) -> Task) -> SdkBody
    where
        Task: Future<Output = Result<(), Gone>> + Send + 'static,
    {
        let (handover, now) = (Arc::<Mutex<Handover>>::default(), Instant::now());
        let outlet = Self { handover: handover.clone(), next_review: None, last_turn: now };
        let task = AbortOnDropHandle::new(tokio::spawn(fill(outlet)));
        SdkBody::from_body_1_x(Pieces { handover, _task: task })
    }

    /// When a piece was last ready for the connection.
    pub fn last_turn(&self) -> Instant {
        self.last_turn
    }

    /// Records have just been read, and the client gets its full time to take them.
    pub fn restart_patience(&mut self) {
        self.next_review = None;
    }

    /// Waits until the connection can take a piece. While a slow client keeps it waiting, `review` is
    /// called with the length of this wait, until it says that it holds no more memory.
    pub async fn turn(&mut self, mut review: impl FnMut(Duration) -> bool) -> Turn {
        let began = Instant::now();
        self.last_turn = began;
        while self.handover.lock().connection.is_none() {
            let due = *self.next_review.get_or_insert_with(|| Instant::now() + PATIENCE);
            if timeout_at(due, self.until_asked()).await.is_err() {
                self.restart_patience();
                if !review(began.elapsed()) {
                    self.until_asked().await;
                }
            }
        }
        Turn(self.handover.clone())
    }

    async fn until_asked(&self) {
        poll_fn(|cx| {
            let handover = &mut *self.handover.lock();
            handover.task = handover.connection.is_none().then(|| cx.waker().clone());
            if handover.task.is_some() { Poll::Pending } else { Poll::Ready(()) }
        })
        .await;
    }
}

impl Drop for Outlet {
    fn drop(&mut self) {
        Handover::tell(&self.handover, |it| it.has_ended = true);
    }
}
