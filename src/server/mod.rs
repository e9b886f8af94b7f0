//! The HTTP API, through which the `fanlog` commands and processors in any language reach a running
//! [`Consumer`]. `docs/http-api.md` is its reference.
//!
//! 1. Only the owner and root can use the Unix socket. TCP needs a token, unless anonymous clients
//!    are allowed to read and pull.
//! 2. A batch that is sent is kept until it is acknowledged, given back, or its ack deadline or its
//!    holder's connection ends. Only an acknowledgement moves the cursor.
//! 3. No lock is held while waiting for records, so a long poll holds up no acknowledgement.
//! 4. In a fleet, a batch is kept by the worker that holds its shard, and its id names that worker.
//!    Any other only passes requests and replies on, over a link between them.

mod access;
mod announcing;
mod attachment;
mod auth;
mod batches;
mod body;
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
mod process;
mod receipts;
mod records;
mod refusals;
mod replay;
mod replies;
mod routes;
mod routing;
mod session;
pub(crate) mod socket;
mod streams;
mod taken;
mod token;
mod whole_fleet;
mod window;
pub(crate) mod wire;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

pub use access::Access;
use announcing::Announcement;
use auth::Authenticator;
use connection::Listener;
use forwarded::LinkListener;
use futures_util::FutureExt;
use futures_util::future::{OptionFuture, join_all};
use holders::Holders;
pub use listen::Listen;
#[cfg(feature = "cli")]
pub(crate) use listen::{Certificate, ReloadHandle};
use parking_lot::Mutex;
use routing::OwnStream;
use socket::SocketFile;
use streams::Served;
pub(crate) use streams::{Listed, Streams};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use crate::reader::Phase;
use crate::{Consumer, Host, Result};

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
    // The sockets' files go first, while the directories are still locked.
    serving: Mutex<HashMap<String, Serving>>,
    /// The socket in the directory that several streams share, and the stream whose log is there too.
    shared_socket: Option<SocketFile>,
    beside_shared_socket: OwnStream,
    tasks: Mutex<JoinSet<()>>,
    closing: CancellationToken,
    announcement: Announcement,
    streams: Streams,
}

/// What the server does for one stream.
#[derive(Debug)]
struct Serving {
    file: Option<SocketFile>,
    task: AbortOnDropHandle<()>,
}

impl Server {
    /// Creates the socket, `fanlog.sock` in the consumer's directory. It must be called within a
    /// Tokio runtime, and once for a consumer.
    ///
    /// # Errors
    ///
    /// The socket cannot be created.
    pub fn start(consumer: &Consumer) -> Result<Self> {
        let server = Self::new(consumer.host());
        server.serve_stream(consumer, true)?;
        Ok(server)
    }

    /// One that has no stream yet.
    pub(crate) fn new(host: &Host) -> Self {
        Self {
            serving: Mutex::default(),
            shared_socket: None,
            beside_shared_socket: OwnStream::default(),
            tasks: Mutex::default(),
            closing: CancellationToken::new(),
            announcement: Announcement::default(),
            streams: Streams::new(host),
        }
    }

    /// Also serves another stream: on a socket in its own directory, under `/v1/streams/NAME/`, and on
    /// the Kinesis endpoint. From then on, every path on TCP has to name its stream.
    ///
    /// # Errors
    ///
    /// The server has a stream of that name, or the socket cannot be created.
    pub fn add(&self, consumer: &Consumer) -> Result<()> {
        self.serve_stream(consumer, false)
    }

    /// With `is_first`, it is the stream of the tokens that name none.
    pub(crate) fn serve_stream(&self, consumer: &Consumer, is_first: bool) -> Result<()> {
        let (name, holders) = (consumer.name(), Holders::new(consumer.clone()));
        self.streams.add(holders.clone(), is_first)?;
        let is_beside = self.beside_shared_socket.lock().as_deref() == Some(name);
        let bound = (!is_beside).then(|| socket::bind(consumer.data_dir())).transpose();
        let (listener, file) = bound.inspect_err(|_| self.forget(name))?.unzip();
        if self.announcement.has_endpoint() {
            // Its counters exist from now on. An offline consumer refuses its clients.
            let _ = holders.endpoint();
        }
        let api = self.on_socket(Arc::new(Some(name.into()).into()), holders.closed.clone());
        let announcement = self.announcement.clone();
        let work = async move {
            let is_in_fleet = holders.consumer.lease_table().is_some();
            let admitting = async {
                match listener {
                    Some(listener) => api.admit(listener, limits::SOCKET_CONNECTIONS).await,
                    None => holders.closed.cancelled().await,
                }
            };
            tokio::select! {
                () = admitting => {}
                () = announcement.tell(holders.links.map()), if is_in_fleet => {}
                () = holders.links.keep_up() => {}
                () = holders.consumer.reads().log_hourly() => {}
                () = holders.keep_time() => {}
            }
        };
        let task = AbortOnDropHandle::new(tokio::spawn(work.instrument(consumer.span().clone())));
        self.serving.lock().insert(name.into(), Serving { file, task });
        Ok(())
    }

    fn on_socket(&self, own_stream: OwnStream, closing: CancellationToken) -> Listener {
        let (streams, authenticator) = (self.streams.clone(), Authenticator::Owner);
        Listener { streams, own_stream, authenticator, tls: None, closing }
    }

    /// Serves all streams on a socket in `dir`, which the caller has locked.
    pub(crate) fn serve_shared_socket(&mut self, dir: &Path) -> Result<()> {
        let (listener, file) = socket::bind(dir)?;
        self.shared_socket = Some(file);
        let api = self.on_socket(self.beside_shared_socket.clone(), self.closing.clone());
        self.spawn(async move { api.admit(listener, limits::SOCKET_CONNECTIONS).await });
        Ok(())
    }

    /// This stream's log is in the shared socket's directory, so its clients need not name it there.
    pub(crate) fn share_socket_with(&self, name: &str) {
        *self.beside_shared_socket.lock() = Some(name.into());
    }

    pub(crate) fn streams(&self) -> &Streams {
        &self.streams
    }

    fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.tasks.lock().spawn(work);
    }

    /// Also serves the API on TCP. In a fleet, the workers that listen serve each other's shards. It
    /// must be called within a Tokio runtime.
    pub fn listen(&mut self, listen: Listen) {
        tracing::info!(address = %listen.local_addr(), "listening");
        let api = Listener {
            streams: self.streams.clone(),
            own_stream: OwnStream::default(),
            authenticator: listen.authenticator.clone(),
            tls: listen.tls.clone(),
            closing: self.closing.clone(),
        };
        self.announce(&listen, false);
        self.spawn(async move { api.admit(listen, limits::TCP_CONNECTIONS).await });
    }

    /// Also serves Kinesis's read API from the log, to clients that have a token as their endpoint's
    /// path. It must be called within a Tokio runtime.
    ///
    /// # Errors
    ///
    /// A consumer is offline.
    pub fn serve_kinesis(&mut self, mut listen: Listen) -> Result<()> {
        self.streams.all().iter().try_for_each(|served| served.holders.endpoint().map(drop))?;
        if let Some(tls) = &mut listen.tls {
            Arc::make_mut(tls).alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        }
        tracing::info!(address = %listen.local_addr(), "serving Kinesis's API");
        self.announce(&listen, true);
        let links = LinkListener {
            streams: self.streams.clone(),
            authenticator: listen.authenticator.clone(),
        };
        let serve_link = move |socket, peer| links.clone().serve(socket, peer);
        self.spawn(kinesis::serve(self.streams.clone(), listen, serve_link, self.closing.clone()));
        Ok(())
    }

    fn announce(&mut self, listen: &Listen, is_endpoint: bool) {
        let updating = self.announcement.add(listen, is_endpoint);
        let updating = self.closing.clone().run_until_cancelled_owned(updating);
        self.spawn(updating.map(drop));
    }

    /// Does for one stream what [`shutdown`](Self::shutdown) does for all, and goes on with the
    /// others. It does nothing if there is no stream of that [name](Consumer::name).
    ///
    /// # Errors
    ///
    /// Its log has failed, so the last acknowledgements may not be stored.
    pub async fn remove(&self, name: &str) -> Result<()> {
        let Some(Served { holders, .. }) = self.streams.get(name) else { return Ok(()) };
        // The consumer would close the log at the last acknowledgement, under a client that waits
        // for it to be durable. So clients go first, and none is told "done" after the close.
        holders.consumer.registry().set_phase(Phase::ShutDown);
        holders.stopping.cancel();
        let _ = timeout(limits::SHUTDOWN_GRACE, holders.drained()).await;
        holders.close();
        let task = self.serving.lock().remove(name).map(|Serving { file, task }| {
            drop(file);
            task
        });
        let result = holders.consumer.shutdown().await;
        holders.closed.cancel();
        // The task ends once the socket's last replies are sent.
        let _ = timeout(limits::CLOSE_TIME, OptionFuture::from(task)).await;
        holders.consumer.span().in_scope(|| holders.consumer.reads().log_totals());
        self.forget(name);
        result
    }

    /// Stops serving a stream at once.
    pub(crate) fn forget(&self, name: &str) {
        let serving = self.serving.lock().remove(name);
        drop(serving);
        self.streams.remove(name).inspect(|served| served.holders.closed.cancel());
    }

    /// Ends every cursor's deliveries, gives clients up to 5 s to acknowledge the batches that they have
    /// out, [shuts each consumer down](Consumer::shutdown) and closes the connections.
    ///
    /// # Errors
    ///
    /// A log has failed, so the last acknowledgements may not be stored.
    pub async fn shutdown(self) -> Result<()> {
        self.close().await
    }

    pub(crate) async fn close(&self) -> Result<()> {
        let streams = self.streams.all();
        let results = join_all(streams.iter().map(|it| self.remove(&it.scope.stream))).await;
        self.closing.cancel();
        let mut tasks = std::mem::take(&mut *self.tasks.lock());
        let replies_sent = async { while tasks.join_next().await.is_some() {} };
        let _ = timeout(limits::CLOSE_TIME, replies_sent).await;
        tasks.shutdown().await;
        results.into_iter().collect()
    }
}

/// Serves one connection from this process until it closes.
#[cfg(feature = "cli")]
pub(crate) async fn serve(consumer: Consumer, connection: impl listen::Io) {
    let (server, holders) = (Server::new(consumer.host()), Holders::new(consumer));
    // It has no other stream.
    let _ = server.streams.add(holders.clone(), true);
    let api = server.on_socket(OwnStream::default(), CancellationToken::new());
    tokio::select! {
        () = api.serve(connection, listen::Peer::local("this command")) => {}
        () = holders.keep_time() => {}
    }
}
