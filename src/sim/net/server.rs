//! Accepts connections, serves them, and breaks them when asked to.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpSocket};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::tls;
use crate::sim::service::Service;

/// A client with a connection for each of a thousand shards opens them all at once.
const BACKLOG: u32 = 4096;
pub(super) const ACCEPT_RETRY: Duration = Duration::from_millis(50);

pub(in crate::sim) struct Server {
    pub service: Arc<Service>,
    pub endpoint: String,
    pub ca_pem: Option<String>,
    pub(super) tls: Option<TlsAcceptor>,
    pub(super) tasks: Tasks,
    pub(super) connections: AtomicUsize,
    pub(super) outage: AtomicBool,
    pub(super) orders: Mutex<Orders>,
}

/// A connection clones these when accepted. Giving an order replaces its token, which spares
/// later connections.
#[derive(Clone, Default)]
pub(super) struct Orders {
    pub go_away: CancellationToken,
    pub drop: CancellationToken,
}

#[derive(Clone, Default)]
pub(super) struct Tasks {
    pub tracker: TaskTracker,
    pub stop: CancellationToken,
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
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // On Windows this would let two simulators share a port.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}
