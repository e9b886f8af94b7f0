//! A TCP address, who may use it, and its TLS.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::{TcpListener, TcpSocket, TcpStream};

use super::Access;
use super::connection::{Accept, Io};
use super::guard::Guard;
use super::limits::READ_TIME;
use crate::{Error, ErrorKind, Result};

/// A bound TCP address, for [`Server::listen`](super::Server::listen) or
/// [`Server::serve_kinesis`](super::Server::serve_kinesis).
#[derive(Debug)]
pub struct Listen {
    pub(super) listener: TcpListener,
    pub(super) tls: Option<Arc<ServerConfig>>,
    address: SocketAddr,
    pub(super) guard: Guard,
}

impl Listen {
    /// Binds `addr` at once, for clients that send `token` and may then use every route. It must be
    /// called within a Tokio runtime.
    ///
    /// # Errors
    ///
    /// There is no token, it is not 16 to 1,024 visible ASCII characters, or the address cannot be
    /// bound.
    pub fn bind(addr: SocketAddr, token: Option<String>) -> Result<Self> {
        let access = token.map(|token| Access::default().admin_token("default", &token));
        Self::bind_with(addr, access.transpose()?.unwrap_or_default())
    }

    /// Like [`bind`](Self::bind), for these clients.
    ///
    /// # Errors
    ///
    /// No client could get in, anonymous ones are allowed beyond loopback, or the address cannot be
    /// bound.
    pub fn bind_with(addr: SocketAddr, access: Access) -> Result<Self> {
        let is_loopback = addr.ip().to_canonical().is_loopback();
        if access.allows_anonymous && !is_loopback {
            let why = "is not loopback, so every client needs a token; do not allow anonymous ones";
            return Err(Error::invalid(format_args!("{addr} {why}")));
        }
        if access.tokens.is_empty() && !access.allows_anonymous {
            let or =
                if is_loopback { ", or --allow-anonymous for reading and pulling" } else { "" };
            let remedy = format_args!("give --token-file or FANLOG_TOKEN{or}");
            return Err(Error::invalid(format_args!(
                "listening on {addr} needs a token; {remedy}"
            )));
        }
        let guard = Guard::Tcp(access.into());
        let bound = (|| {
            let socket = if addr.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            // Connections inherit this, so a machine that vanishes does not hold a cursor for ever.
            socket.set_keepalive(true)?;
            socket.bind(addr)?;
            let listener = socket.listen(1024)?;
            io::Result::Ok(Self { address: listener.local_addr()?, listener, tls: None, guard })
        })();
        bound.map_err(|error| {
            let in_use = error.kind() == io::ErrorKind::AddrInUse;
            let kind = if in_use { ErrorKind::InUse } else { ErrorKind::InvalidInput };
            Error::new(kind, format_args!("cannot listen on {addr}: {error}; use another address"))
        })
    }

    /// Serves TLS, and nothing else. Both are in PEM form, and the certificate comes before the rest
    /// of its chain.
    ///
    /// # Errors
    ///
    /// Either cannot be read, or the key is not the certificate's.
    pub fn with_tls(self, certificates: &[u8], key: &[u8]) -> Result<Self> {
        let chain = CertificateDer::pem_slice_iter(certificates).collect::<Result<Vec<_>, _>>();
        let chain = chain.ok().filter(|it| !it.is_empty());
        let chain =
            chain.ok_or_else(|| Error::invalid("the TLS certificate is not in PEM form"))?;
        let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| {
            Error::invalid("the TLS key is not a private key in PEM form with no password")
        })?;
        let config = ServerConfig::builder_with_provider(
            rustls::crypto::aws_lc_rs::default_provider().into(),
        )
        .with_safe_default_protocol_versions()
        .and_then(|it| it.with_no_client_auth().with_single_cert(chain, key))
        .map_err(|error| {
            Error::invalid(format_args!("the TLS key and certificate do not go together: {error}"))
        })?;
        Ok(Self { tls: Some(config.into()), ..self })
    }

    /// The address, with the port that was chosen if 0 was given.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }
}

/// The connection, after any handshake. Gives `None` if that fails.
pub(super) async fn secure(
    tls: Option<&Arc<ServerConfig>>,
    client: impl Io,
) -> Option<Box<dyn Io>> {
    let Some(tls) = tls else { return Some(Box::new(client)) };
    let handshake = tokio_rustls::TlsAcceptor::from(tls.clone()).accept(client);
    let secured = tokio::time::timeout(READ_TIME, handshake).await.ok()?;
    Some(Box::new(
        secured.inspect_err(|error| tracing::debug!(%error, "a TLS handshake failed")).ok()?,
    ))
}

impl Accept for Listen {
    type Io = TcpStream;

    async fn accept(&self) -> io::Result<(TcpStream, String)> {
        let (client, address) = self.listener.accept().await?;
        // It fails only on a connection that is broken already.
        let _ = client.set_nodelay(true);
        Ok((client, address.to_string()))
    }
}
