//! Opening a link to a worker.

use std::time::Duration;

use aws_smithy_runtime_api::box_error::BoxError;
use bytes::Bytes;
use http_body_util::Full;
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;

use super::{MAX_REQUESTS, PING_AFTER, PING_TIMEOUT, WINDOW, handshake, pinned};
use crate::fleet_map::Contact;
use crate::secret::Secret;
use crate::server::listen::Io;
use crate::server::outlet::PIECE;

const CONNECT_TIME: Duration = Duration::from_secs(2);

pub(super) type Sender = SendRequest<Full<Bytes>>;

/// The link works while the future is polled, which ends when the link does.
pub(super) async fn dial(
    worker: &str,
    contact: &Contact,
    secret: &Secret,
) -> Result<(Sender, impl Future<Output = hyper::Result<()>> + use<>), BoxError> {
    let connecting = tokio::time::timeout(CONNECT_TIME, connect(worker, contact, secret));
    let socket = connecting.await.map_err(|_| format!("no answer within {CONNECT_TIME:?}"))??;
    let mut builder = Builder::new(TokioExecutor::new());
    builder
        .timer(TokioTimer::new())
        .initial_stream_window_size(WINDOW)
        .initial_connection_window_size(WINDOW * (MAX_REQUESTS + 1))
        .max_frame_size(PIECE as u32)
        .keep_alive_interval(PING_AFTER)
        .keep_alive_timeout(PING_TIMEOUT)
        .keep_alive_while_idle(true);
    Ok(builder.handshake(TokioIo::new(socket)).await?)
}

/// Workers are on one network, so no proxy is used.
async fn connect(
    worker: &str,
    contact: &Contact,
    secret: &Secret,
) -> Result<Box<dyn Io>, BoxError> {
    let socket = TcpStream::connect(&contact.address).await?;
    socket.set_nodelay(true)?;
    let name = ServerName::from(socket.peer_addr()?.ip());
    let mut socket: Box<dyn Io> = match &contact.fingerprint {
        Some(fingerprint) => Box::new(pinned::connector(fingerprint)?.connect(name, socket).await?),
        None => Box::new(socket),
    };
    handshake::call(&mut socket, worker, secret).await?;
    Ok(socket)
}
