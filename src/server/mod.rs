//! The HTTP API, through which the `fanlog` commands and processors in any language reach a running
//! [`Consumer`]. `docs/http-api.md` is its reference.
//!
//! 1. Only the owner and root can use the Unix socket. TCP needs a token, unless anonymous clients
//!    are allowed to read and pull.
//! 2. A batch that is sent is kept until it is acknowledged, given back, or its ack deadline or its
//!    holder's connection ends. Only an acknowledgement moves the cursor.
//! 3. No lock is held while waiting for records, so a long poll holds up no acknowledgement.

mod access;
mod auth;
mod batches;
mod connection;
mod cursors;
mod dead_letters;
mod holders;
mod in_flight;
mod kinesis;
mod limits;
pub(crate) mod lines;
mod listen;
mod open;
mod owners;
mod ownership;
mod page;
mod positions;
mod problem;
mod receipts;
mod records;
mod replay;
mod routes;
mod session;
pub(crate) mod socket;
mod token;
mod window;
pub(crate) mod wire;

use std::sync::Arc;

pub use access::Access;
use auth::Authenticator;
use connection::Listener;
use holders::Holders;
#[cfg(feature = "cli")]
pub(crate) use kinesis::NOT_IN_A_FLEET;
pub use listen::Listen;
#[cfg(feature = "cli")]
pub(crate) use listen::{Certificate, ReloadHandle};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::reader::Phase;
use crate::{Consumer, Result};

/// Serves a consumer's socket, and any TCP addresses, until it is dropped.
///
/// With it, `fanlog status`, `consume` and `read` work on a program that embeds the library.
///
/// ```
/// # #[cfg(feature = "sim")]
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let kinesis = fanlog::sim::Simulator::builder().start().await?;
/// # kinesis.create_stream("orders", 1)?.put("user-7", "2 apples")?;
/// # let (config, dir) = (kinesis.sdk_config(), tempfile::tempdir()?);
/// # let consumer = fanlog::Consumer::builder("orders", dir.path()).aws_config(&config).start().await?;
/// use fanlog::server::{Listen, Server};
///
/// let mut server = Server::start(&consumer)?;
/// # let token = String::from("0f3c9a7e5b1d4c68");
/// let listen = Listen::bind(([127, 0, 0, 1], 0).into(), Some(token))?;
/// println!("serving on {}", listen.local_addr());
/// server.listen(listen);
/// // ...
/// server.shutdown().await?;
/// # Ok(()) }
/// # #[cfg(not(feature = "sim"))] fn main() {}
/// ```
#[derive(Debug)]
pub struct Server {
    // The file goes first, while the consumer still holds the directory's lock.
    file: Option<socket::SocketFile>,
    tasks: JoinSet<()>,
    closing: CancellationToken,
    holders: Arc<Holders>,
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
        let (holders, closing) = (Holders::new(consumer.clone()), CancellationToken::new());
        let mut tasks = JoinSet::new();
        let api = Listener {
            holders: holders.clone(),
            authenticator: Authenticator::Owner,
            tls: None,
            closing: closing.clone(),
        };
        tasks.spawn(async move {
            tokio::select! {
                () = api.admit(listener, limits::SOCKET_CONNECTIONS) => {}
                () = api.holders.keep_time() => {}
            }
        });
        Ok(Self { file: Some(file), tasks, closing, holders })
    }

    /// Also serves the API on TCP. It must be called within a Tokio runtime.
    pub fn listen(&mut self, listen: Listen) {
        tracing::info!(address = %listen.local_addr(), "listening");
        let (holders, closing) = (self.holders.clone(), self.closing.clone());
        let api = Listener {
            holders,
            authenticator: listen.authenticator.clone(),
            tls: listen.tls.clone(),
            closing,
        };
        self.tasks.spawn(async move { api.admit(listen, limits::TCP_CONNECTIONS).await });
    }

    /// Also serves Kinesis's read API from the log, to clients that have a token as their endpoint's
    /// path. It must be called within a Tokio runtime.
    ///
    /// # Errors
    ///
    /// The consumer is offline, or is in a fleet.
    pub fn serve_kinesis(&mut self, mut listen: Listen) -> Result<()> {
        let endpoint = kinesis::Endpoint::new(&self.holders.consumer)?;
        if let Some(tls) = &mut listen.tls {
            Arc::make_mut(tls).alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        }
        tracing::info!(address = %listen.local_addr(), "serving Kinesis's API");
        self.tasks.spawn(endpoint.serve(listen, self.closing.clone()));
        Ok(())
    }

    /// Ends every cursor's deliveries, gives clients up to 5 s to acknowledge the batches that they have
    /// out, [shuts the consumer down](Consumer::shutdown) and closes the connections.
    ///
    /// # Errors
    ///
    /// The log has failed, so the last acknowledgements may not be stored.
    pub async fn shutdown(mut self) -> Result<()> {
        // The consumer would close the log at the last acknowledgement, under a client that waits
        // for it to be durable. So clients go first, and none is told "done" after the close.
        let consumer = &self.holders.consumer;
        consumer.registry().set_phase(Phase::ShutDown);
        let _ = timeout(limits::SHUTDOWN_GRACE, self.holders.drained()).await;
        self.holders.close();
        self.file = None;
        let result = consumer.shutdown().await;

        self.closing.cancel();
        let replies_sent = async { while self.tasks.join_next().await.is_some() {} };
        let _ = timeout(limits::CLOSE_TIME, replies_sent).await;
        self.tasks.shutdown().await;
        result
    }
}

/// Serves one connection from this process until it closes.
#[cfg(feature = "cli")]
pub(crate) async fn serve(consumer: Consumer, connection: impl listen::Io) {
    let (holders, closing) = (Holders::new(consumer), CancellationToken::new());
    let api = Listener { holders, authenticator: Authenticator::Owner, tls: None, closing };
    tokio::select! {
        () = api.clone().serve(connection, "this command".into()) => {}
        () = api.holders.keep_time() => {}
    }
}
