//! Accepting connections, and serving each.

use std::convert::Infallible;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use hyper_util::server::conn::auto;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};

use super::server::{ACCEPT_RETRY, Orders, Server, Tasks};
use super::{control, route};

impl Server {
    pub(super) async fn accept(self: Arc<Self>, listener: TcpListener) {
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
