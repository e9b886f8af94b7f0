//! The HTTP API, through which the `fanlog` commands and processors in any language reach a running
//! [`Consumer`]. `docs/http-api.md` is its reference.
//!
//! 1. Only the owner and root can use the Unix socket. TCP needs a token, unless anonymous clients
//!    are allowed to read and pull.
//! 2. A batch that is sent is kept until it is acknowledged, given back, or its ack deadline or its
//!    holder's connection ends. Only an acknowledgement moves the cursor.
//! 3. No lock is held while waiting for records, so a long poll holds up no acknowledgement.
//! 4. In a fleet, a batch is kept by the worker that holds its shard, and its id names that worker.
//!    Any other only passes requests and replies on, over a [`link`].

mod access;
mod announcing;
mod attachment;
mod auth;
mod batches;
mod caller;
mod connection;
mod cursors;
mod dead_letters;
mod fetch;
mod forwarded;
mod gatherer;
mod holders;
mod in_flight;
mod kinesis;
mod limits;
pub(crate) mod lines;
mod link;
mod listen;
mod log_pages;
mod open;
mod order;
mod outlet;
mod owners;
mod ownership;
mod packed;
mod page;
mod positions;
mod problem;
mod receipts;
mod records;
mod refusals;
mod replay;
mod replies;
mod routes;
mod session;
pub(crate) mod socket;
mod streams;
mod token;
mod whole_fleet;
mod window;
pub(crate) mod wire;

use std::sync::Arc;

pub use access::Access;
use announcing::Announcement;
use auth::Authenticator;
use connection::Listener;
use forwarded::LinkListener;
use futures_util::FutureExt;
use futures_util::future::join_all;
use holders::Holders;
pub use listen::Listen;
#[cfg(feature = "cli")]
pub(crate) use listen::{Certificate, ReloadHandle};
use streams::Streams;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::reader::Phase;
use crate::{Consumer, Error, ErrorKind, Result};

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
    // The files go first, while the consumers still hold the directories' locks.
    files: Vec<socket::SocketFile>,
    tasks: JoinSet<()>,
    closing: CancellationToken,
    first: Arc<Holders>,
    announcement: Announcement,
    streams: Streams,
}

impl Server {
    /// Creates the socket, `fanlog.sock` in the consumer's directory. It must be called within a
    /// Tokio runtime, and once for a consumer.
    ///
    /// # Errors
    ///
    /// The socket cannot be created.
    pub fn start(consumer: &Consumer) -> Result<Self> {
        let first = Holders::new(consumer.clone());
        let mut server = Self {
            files: Vec::new(),
            tasks: JoinSet::new(),
            closing: CancellationToken::new(),
            first: first.clone(),
            announcement: Announcement::default(),
            streams: Streams::default(),
        };
        server.serve_stream(first)?;
        Ok(server)
    }

    /// Also serves another stream, on a socket in its own directory and under `/v1/streams/NAME/`.
    /// From then on, every path on TCP has to name its stream. The Kinesis endpoint serves only the
    /// first.
    ///
    /// # Errors
    ///
    /// The server has a stream of that name, or the socket cannot be created.
    pub fn add(&mut self, consumer: &Consumer) -> Result<()> {
        let name = consumer.stream().name();
        if self.streams.all().iter().any(|other| other.consumer.stream().name() == name) {
            let message = format_args!("the server has a stream called {name} already");
            return Err(Error::new(ErrorKind::InUse, message));
        }
        self.serve_stream(Holders::new(consumer.clone()))
    }

    fn serve_stream(&mut self, holders: Arc<Holders>) -> Result<()> {
        let (listener, file) = socket::bind(holders.consumer.data_dir())?;
        self.files.push(file);
        self.streams.add(holders.clone());
        let api = Listener {
            streams: self.streams.clone(),
            own_stream: Some(holders.consumer.stream().name().into()),
            authenticator: Authenticator::Owner,
            tls: None,
            closing: self.closing.clone(),
        };
        let announcement = self.announcement.clone();
        self.tasks.spawn(async move {
            let is_in_fleet = holders.consumer.lease_table().is_some();
            tokio::select! {
                () = api.admit(listener, limits::SOCKET_CONNECTIONS) => {}
                () = announcement.tell(holders.links.map()), if is_in_fleet => {}
                () = holders.links.keep_up() => {}
                () = holders.consumer.reads().log_hourly() => {}
                () = holders.keep_time() => {}
            }
        });
        Ok(())
    }

    /// Also serves the API on TCP. In a fleet, the workers that listen serve each other's shards. It must be called within a Tokio runtime.
    pub fn listen(&mut self, listen: Listen) {
        tracing::info!(address = %listen.local_addr(), "listening");
        let api = Listener {
            streams: self.streams.clone(),
            own_stream: None,
            authenticator: listen.authenticator.clone(),
            tls: listen.tls.clone(),
            closing: self.closing.clone(),
        };
        self.announce(&listen, false);
        self.tasks.spawn(async move { api.admit(listen, limits::TCP_CONNECTIONS).await });
    }

    /// Also serves Kinesis's read API from the log, to clients that have a token as their endpoint's
    /// path. It must be called within a Tokio runtime.
    ///
    /// # Errors
    ///
    /// The consumer is offline.
    pub fn serve_kinesis(&mut self, mut listen: Listen) -> Result<()> {
        let endpoint = self.first.endpoint()?;
        if let Some(tls) = &mut listen.tls {
            Arc::make_mut(tls).alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        }
        tracing::info!(address = %listen.local_addr(), "serving Kinesis's API");
        self.announce(&listen, true);
        let links = LinkListener {
            streams: self.streams.clone(),
            authenticator: listen.authenticator.clone(),
            closing: self.closing.clone(),
        };
        let serve_link = move |socket, peer| links.clone().serve(socket, peer);
        self.tasks.spawn(kinesis::serve(endpoint, listen, serve_link, self.closing.clone()));
        Ok(())
    }

    fn announce(&mut self, listen: &Listen, is_endpoint: bool) {
        let updating = self.announcement.add(listen, is_endpoint);
        let updating = self.closing.clone().run_until_cancelled_owned(updating);
        self.tasks.spawn(updating.map(drop));
    }

    /// Ends every cursor's deliveries, gives clients up to 5 s to acknowledge the batches that they have
    /// out, [shuts each consumer down](Consumer::shutdown) and closes the connections.
    ///
    /// # Errors
    ///
    /// The log has failed, so the last acknowledgements may not be stored.
    pub async fn shutdown(mut self) -> Result<()> {
        // The consumer would close the log at the last acknowledgement, under a client that waits
        // for it to be durable. So clients go first, and none is told "done" after the close.
        let streams = self.streams.all();
        let drain = async |holders: &Arc<Holders>| {
            holders.consumer.registry().set_phase(Phase::ShutDown);
            holders.stopping.cancel();
            let _ = timeout(limits::SHUTDOWN_GRACE, holders.drained()).await;
            holders.close();
        };
        join_all(streams.iter().map(drain)).await;
        self.files.clear();
        let results = join_all(streams.iter().map(|holders| holders.consumer.shutdown())).await;
        self.closing.cancel();
        let replies_sent = async { while self.tasks.join_next().await.is_some() {} };
        let _ = timeout(limits::CLOSE_TIME, replies_sent).await;
        self.tasks.shutdown().await;
        streams.iter().for_each(|holders| holders.consumer.reads().log_totals());
        results.into_iter().collect()
    }
}

/// Serves one connection from this process until it closes.
#[cfg(feature = "cli")]
pub(crate) async fn serve(consumer: Consumer, connection: impl listen::Io) {
    let (holders, streams) = (Holders::new(consumer), Streams::default());
    streams.add(holders.clone());
    let api = Listener {
        streams,
        own_stream: None,
        authenticator: Authenticator::Owner,
        tls: None,
        closing: CancellationToken::new(),
    };
    tokio::select! {
        () = api.serve(connection, listen::Peer::local("this command")) => {}
        () = holders.keep_time() => {}
    }
}
