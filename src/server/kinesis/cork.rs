//! Making one write of all that a connection has to send.
//!
//! HTTP/2's library flushes after each frame of records. For short events that system call is the
//! largest part of a subscriber's cost.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, BufWriter, ReadBuf};

/// Anything longer is written at once.
const BUFFER: usize = 16 << 10;

/// A socket that is flushed only by [`Cork::around`].
pub(in crate::server) struct Corked<S>(Arc<Mutex<BufWriter<S>>>);

pub(in crate::server) struct Cork<S>(Arc<Mutex<BufWriter<S>>>);

impl<S: AsyncWrite + Unpin> Cork<S> {
    pub fn new(socket: S) -> (Self, Corked<S>) {
        let socket = Arc::new(Mutex::new(BufWriter::with_capacity(BUFFER, socket)));
        (Self(socket.clone()), Corked(socket))
    }

    /// Polls the future that uses the socket, and then flushes.
    pub fn around<T>(
        &self,
        cx: &mut Context<'_>,
        serving: Pin<&mut impl Future<Output = T>>,
    ) -> Poll<T> {
        let served = serving.poll(cx);
        // A socket that has failed tells the next read or write too.
        let _ = Pin::new(&mut *self.0.lock()).poll_flush(cx);
        served
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncRead for Corked<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.0.lock()).poll_read(cx, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Corked<S> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.0.lock()).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.0.lock()).poll_write_vectored(cx, parts)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    /// This does flush.
    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.0.lock()).poll_shutdown(cx)
    }
}
