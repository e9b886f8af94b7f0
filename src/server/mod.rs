//! The HTTP API on the data directory's Unix socket, through which the `fanlog` commands reach a
//! running [`Consumer`].
//!
//! Only the socket's owner and root can use it. A cursor that a client holds, and the batches that
//! it has out, belong to its connection, and are given back when that closes.

mod cursors;
pub(crate) mod lines;
mod problem;
mod records;
mod routes;
pub(crate) mod socket;
pub(crate) mod wire;

use std::sync::Arc;

use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::JoinSet;

use crate::{Consumer, Result};

/// Serves a consumer's socket until it is dropped.
///
/// With it, `fanlog status`, `consume` and `read` work on a program that embeds the library.
///
/// ```no_run
/// # async fn example(consumer: fanlog::Consumer) -> Result<(), fanlog::Error> {
/// let server = fanlog::server::Server::start(&consumer)?;
/// // ...
/// server.shutdown().await?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Server {
    // The file goes first, while the consumer still holds the directory's lock.
    file: Option<socket::SocketFile>,
    tasks: JoinSet<()>,
    consumer: Consumer,
}

impl Server {
    /// Creates the socket, `fanlog.sock` in the consumer's directory. It must be called within a
    /// Tokio runtime, and once for a consumer.
    ///
    /// # Errors
    ///
    /// The socket cannot be created.
    pub fn start(consumer: &Consumer) -> Result<Self> {
        let (listener, file) = socket::bind(consumer.data_dir())?;
        let (mut tasks, served) = (JoinSet::new(), consumer.clone());
        tasks.spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                let connection = listener.accept().await;
                while connections.try_join_next().is_some() {}
                connections.spawn(serve(served.clone(), connection));
            }
        });
        Ok(Self { file: Some(file), tasks, consumer: consumer.clone() })
    }

    /// Takes no more connections, [shuts the consumer down](Consumer::shutdown), which gives
    /// clients time to acknowledge, and closes those that are left.
    ///
    /// # Errors
    ///
    /// The log has failed, so the last acknowledgements may not be stored.
    pub async fn shutdown(mut self) -> Result<()> {
        self.file = None;
        let result = self.consumer.shutdown().await;
        self.tasks.shutdown().await;
        result
    }
}

/// Serves one connection until it closes.
pub(crate) async fn serve(
    consumer: Consumer,
    connection: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
) {
    let session = Arc::new(cursors::Session::new(consumer));
    let service = TowerToHyperService::new(routes::router(session));
    let served = hyper::server::conn::http1::Builder::new()
        .serve_connection(TokioIo::new(connection), service);
    if let Err(error) = served.await {
        tracing::debug!(%error, "a client's connection broke");
    }
}
