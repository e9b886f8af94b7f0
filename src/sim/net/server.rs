//! Accepts connections, serves them, and breaks them when asked to.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use hyper_util::server::conn::auto;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::{control, route, tls};
use crate::sim::service::Service;

/// A client with a connection for each of a thousand shards opens them all at once.
const BACKLOG: u32 = 4096;
const ACCEPT_RETRY: Duration = Duration::from_millis(50);

pub(in crate::sim) struct Server {
    pub service: Arc<Service>,
    pub endpoint: String,
    pub ca_pem: Option<String>,
    tls: Option<TlsAcceptor>,
    tasks: Tasks,
    connections: AtomicUsize,
    outage: AtomicBool,
    orders: Mutex<Orders>,
}

/// A connection clones these when accepted. Giving an order replaces its token, which spares
/// later connections.
#[derive(Clone, Default)]
struct Orders {
    go_away: CancellationToken,
    drop: CancellationToken,
}

#[derive(Clone, Default)]
struct Tasks {
    tracker: TaskTracker,
    stop: CancellationToken,
}

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Tasks {
    fn execute(&self, task: F) {
        self.tracker.spawn(self.stop.clone().run_until_cancelled_owned(task));
    }
}

impl Server {
    pub async fn start(service: Arc<Service>) -> io::Result<Arc<Self>> {
        let options = &service.options;
        let address = SocketAddr::new(options.address, options.port);
        let listener = listen(address).map_err(|error| {
            io::Error::new(error.kind(), format!("cannot listen on {address}: {error}"))
        })?;
        let identity = options.tls.then(|| tls::generate(options.address, options.http2));
        let (tls, ca_pem) = identity.transpose().map_err(io::Error::other)?.unzip();
        let scheme = if options.tls { "https" } else { "http" };
        let server = Arc::new(Self {
            endpoint: format!("{scheme}://{}", listener.local_addr()?),
            service,
            ca_pem,
            tls,
            tasks: Tasks::default(),
            connections: AtomicUsize::new(0),
            outage: AtomicBool::new(false),
            orders: Mutex::default(),
        });
        server.spawn(Arc::clone(&server).accept(listener));
        Ok(server)
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        hyper::rt::Executor::execute(&self.tasks, task);
    }

    pub fn stop(&self) {
        self.tasks.stop.cancel();
        self.tasks.tracker.close();
    }

    pub async fn stopped(&self) {
        self.tasks.tracker.wait().await;
    }

    pub fn connections(&self) -> usize {
        self.connections.load(Ordering::SeqCst)
    }

    pub fn go_away(&self) {
        std::mem::take(&mut self.orders.lock().go_away).cancel();
    }

    pub fn drop_connections(&self) {
        std::mem::take(&mut self.orders.lock().drop).cancel();
    }

    pub fn set_outage(&self, on: bool) {
        self.outage.store(on, Ordering::SeqCst);
        if on {
            self.drop_connections();
        }
    }

    async fn accept(self: Arc<Self>, listener: TcpListener) {
        loop {
            let socket = match listener.accept().await {
                Ok((socket, _)) => socket,
                Err(error) => {
                    // Usually a lack of descriptors, which passes.
                    tracing::warn!(%error, "the simulator cannot accept a connection");
                    tokio::time::sleep(ACCEPT_RETRY).await;
                    continue;
                }
            };
            // Taken before the check, so that an outage starting in between still drops it.
            let orders = self.orders.lock().clone();
            // The listener stays through an outage, or another process could take the port.
            if self.outage.load(Ordering::SeqCst) {
                continue;
            }
            let server = Arc::clone(&self);
            self.spawn(async move {
                server.connections.fetch_add(1, Ordering::SeqCst);
                if let Err(error) = server.connect(socket, orders).await {
                    tracing::debug!(%error, "a connection to the simulator failed");
                }
                server.connections.fetch_sub(1, Ordering::SeqCst);
            });
        }
    }

    async fn connect(self: &Arc<Self>, socket: TcpStream, orders: Orders) -> io::Result<()> {
        socket.set_nodelay(true)?;
        let Some(tls) = &self.tls else { return self.serve(socket, orders).await };
        match orders.drop.run_until_cancelled(tls.accept(socket)).await {
            Some(socket) => self.serve(socket?, orders).await,
            None => Ok(()),
        }
    }

    /// The first bytes decide the HTTP version, so HTTP/2 needs neither TLS nor ALPN.
    async fn serve(
        self: &Arc<Self>,
        socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        orders: Orders,
    ) -> io::Result<()> {
        let options = &self.service.options;
        let requests = Tasks { stop: self.tasks.stop.child_token(), ..self.tasks.clone() };
        let _stop_requests = requests.stop.clone().drop_guard();
        let mut builder = auto::Builder::new(requests);
        builder
            .http2()
            .max_concurrent_streams(options.streams_per_connection)
            .initial_stream_window_size(1 << 20)
            .max_header_list_size(16 << 10);
        if !options.http2 {
            builder = builder.http1_only();
        }

        let (http2, controlling) = (AtomicBool::new(false), AtomicBool::new(false));
        let service = service_fn(|request: http::Request<_>| {
            http2.store(request.version() == http::Version::HTTP_2, Ordering::Relaxed);
            controlling.store(request.uri().path().starts_with(control::PREFIX), Ordering::Relaxed);
            let server = Arc::clone(self);
            async move { Ok::<_, Infallible>(route::respond(&server, request).await) }
        });
        let mut connection = pin!(builder.serve_connection(TokioIo::new(socket), service));
        let (mut told, mut spared) = (false, false);
        loop {
            tokio::select! {
                biased;
                () = orders.drop.cancelled(), if !spared => {
                    // Whoever gave the order through the control route still gets an answer.
                    spared = controlling.load(Ordering::Relaxed);
                    if !spared {
                        return Ok(());
                    }
                    connection.as_mut().graceful_shutdown();
                }
                () = orders.go_away.cancelled(), if !told => {
                    told = true;
                    if http2.load(Ordering::Relaxed) {
                        connection.as_mut().graceful_shutdown();
                    }
                }
                result = connection.as_mut() => return result.map_err(io::Error::other),
            }
        }
    }
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // On Windows this would let two simulators share a port.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}
