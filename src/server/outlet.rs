//! A response's body that a task makes only as the connection asks for it, so that nothing piles up
//! behind a client that does not read.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use aws_smithy_types::body::SdkBody;
use bytes::Bytes;
use futures_util::StreamExt;
use http_body_util::StreamBody;
use hyper::body::Frame;
use tokio::sync::{mpsc, oneshot};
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

/// The connection's request for the next piece.
pub(super) struct Turn(oneshot::Sender<io::Result<Bytes>>);

impl Turn {
    pub fn send(self, piece: Vec<u8>) {
        let _ = self.0.send(Ok(piece.into()));
    }

    /// Breaks the response off, so that the client takes none of what it was being sent.
    pub fn abort(self, why: impl ToString) {
        let _ = self.0.send(Err(io::Error::other(why.to_string())));
    }
}

/// The client has gone, or its response was broken off.
#[derive(Debug)]
pub(super) struct Gone;

pub(super) struct Outlet {
    turns: mpsc::Receiver<Turn>,
    next_review: Instant,
    last_turn: Instant,
}

impl Outlet {
    /// The body ends when the task that `fill` gives does. Dropping the body ends the task.
    pub fn body<Task>(fill: impl FnOnce(Self) -> Task) -> SdkBody
    where
        Task: Future<Output = Result<(), Gone>> + Send + 'static,
    {
        let (requests, turns) = mpsc::channel(1);
        let outlet =
            Self { turns, next_review: Instant::now() + PATIENCE, last_turn: Instant::now() };
        let task = AbortOnDropHandle::new(tokio::spawn(fill(outlet)));
        let pieces = futures_util::stream::unfold((requests, task), async |(requests, task)| {
            let (turn, piece) = oneshot::channel();
            requests.send(Turn(turn)).await.ok()?;
            Some((piece.await.ok()?.map(Frame::data), (requests, task)))
        });
        SdkBody::from_body_1_x(StreamBody::new(pieces.fuse()))
    }

    /// When a piece was last ready for the connection.
    pub fn last_turn(&self) -> Instant {
        self.last_turn
    }

    /// Records have just been read, and the client gets its full time to take them.
    pub fn restart_patience(&mut self) {
        self.next_review = Instant::now() + PATIENCE;
    }

    /// Waits until the connection can take a piece. While a slow client keeps it waiting, `review` is
    /// called with the length of this wait, until it says that it holds no more memory.
    pub async fn turn(&mut self, mut review: impl FnMut(Duration) -> bool) -> Result<Turn, Gone> {
        let began = Instant::now();
        self.last_turn = began;
        loop {
            if let Ok(turn) = timeout_at(self.next_review, self.turns.recv()).await {
                return turn.ok_or(Gone);
            }
            self.restart_patience();
            if !review(began.elapsed()) {
                return self.turns.recv().await.ok_or(Gone);
            }
        }
    }
}
