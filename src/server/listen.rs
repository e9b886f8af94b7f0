//! A TCP address, who may use it, and its TLS.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use http::uri::Authority;
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::watch;

use super::Access;
use super::auth::Authenticator;
use super::limits::READ_TIME;
use crate::net::serve::Accept;
use crate::{Error, ErrorKind, Result};

pub(crate) trait Io: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Io for T {}

/// Where a connection comes from.
#[derive(Clone, Debug)]
pub(crate) struct Peer {
    /// An IP address, or words that say who is on the socket.
    pub address: Arc<str>,
    /// Whether that is this machine.
    pub is_local: bool,
}

impl Peer {
    pub fn local(words: &str) -> Self {
        Self { address: words.into(), is_local: true }
    }
}

impl From<SocketAddr> for Peer {
    fn from(address: SocketAddr) -> Self {
        let ip = address.ip().to_canonical();
        Self { address: ip.to_string().into(), is_local: ip.is_loopback() }
    }
}

/// A bound TCP address, for [`Server::listen`](super::Server::listen) or
/// [`Server::serve_kinesis`](super::Server::serve_kinesis).
#[derive(Debug)]
pub struct Listen {
    pub(super) listener: TcpListener,
    pub(super) tls: Option<Arc<ServerConfig>>,
    address: SocketAddr,
    /// `HOST:PORT`.
    pub(super) advertised: Option<String>,
    pub(super) authenticator: Authenticator,
    pub(crate) reload_handle: ReloadHandle,
}

/// Replaces a listener's clients and its certificate while it serves.
#[derive(Clone, Debug)]
pub(crate) struct ReloadHandle {
    access: watch::Sender<Access>,
    certificate: Arc<Current>,
}

impl ReloadHandle {
    /// A connection whose client is no longer let in is closed.
    pub fn set_access(&self, access: Access) {
        self.access.send_modify(|current| *current = access);
    }

    pub fn set_certificate(&self, certificate: Certificate) {
        self.certificate.0.send_replace(Some(certificate));
    }
}

#[derive(Debug, Default)]
struct Current(watch::Sender<Option<Certificate>>);

impl ResolvesServerCert for Current {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.0.borrow().clone().map(|it| it.0)
    }
}

/// A certificate with its chain and its key.
#[derive(Clone, Debug)]
pub(crate) struct Certificate(Arc<CertifiedKey>);

impl Certificate {
    pub(super) fn chain(&self) -> &[CertificateDer<'static>] {
        &self.0.cert
    }

    /// Both are in PEM form. An error says whether the key is at fault, and why.
    pub fn new(certificates: &[u8], key: &[u8]) -> Result<Self, (bool, String)> {
        let chain = CertificateDer::pem_slice_iter(certificates).collect::<Result<Vec<_>, _>>();
        let chain = chain.ok().filter(|it| !it.is_empty());
        let chain = chain.ok_or((false, "the TLS certificate is not in PEM form".into()))?;
        let key = PrivateKeyDer::from_pem_slice(key).or(Err((
            true,
            "the TLS key is not a private key in PEM form with no password".into(),
        )))?;
        let certified =
            CertifiedKey::from_der(chain, key, &default_provider()).map_err(|error| {
                (true, format!("the TLS key and certificate do not go together: {error}"))
            })?;
        Ok(Self(certified.into()))
    }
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
        access.check(addr)?;
        let (access, certificate) = (watch::Sender::new(access), Arc::default());
        let (authenticator, reload_handle) = (
            Authenticator::Tcp(access.subscribe(), Arc::default()),
            ReloadHandle { access, certificate },
        );
        let bound = (|| {
            let socket = if addr.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            // Connections inherit this, so a machine that vanishes does not hold a cursor for ever.
            socket.set_keepalive(true)?;
            socket.bind(addr)?;
            let listener = socket.listen(1024)?;
            io::Result::Ok(Self {
                address: listener.local_addr()?,
                listener,
                tls: None,
                advertised: None,
                authenticator,
                reload_handle,
            })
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
        let certificate =
            Certificate::new(certificates, key).map_err(|(_, why)| Error::invalid(why))?;
        self.with_certificate(certificate)
    }

    pub(crate) fn with_certificate(self, certificate: Certificate) -> Result<Self> {
        self.reload_handle.set_certificate(certificate);
        let config = ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions();
        let config = config.map_err(|error| Error::new(ErrorKind::Internal, error))?;
        let config =
            config.with_no_client_auth().with_cert_resolver(self.reload_handle.certificate.clone());
        Ok(Self { tls: Some(config.into()), ..self })
    }

    /// Says where a fleet's other workers reach this listener: a host, or a host and a port. By
    /// default that is its address or, if it listens on all, the one from which DynamoDB is reached.
    ///
    /// # Errors
    ///
    /// It is neither `HOST` nor `HOST:PORT`.
    pub fn advertise(self, address: &str) -> Result<Self> {
        let port = self.address.port();
        let advertised = match (address.parse::<IpAddr>(), address.parse::<Authority>()) {
            (Ok(ip), _) => Some(SocketAddr::new(ip, port).to_string()),
            (_, Ok(given)) if given.host() == address => Some(format!("{address}:{port}")),
            (_, Ok(given)) => given.port_u16().map(|port| format!("{}:{port}", given.host())),
            _ => None,
        };
        let is_for_all =
            |it: &str| it.parse::<SocketAddr>().is_ok_and(|it| it.ip().is_unspecified());
        match advertised
            .filter(|it| !is_for_all(it) && !it.starts_with(':') && !address.contains(['@', '$']))
        {
            Some(advertised) => Ok(Self { advertised: Some(advertised), ..self }),
            None => Err(Error::invalid(format_args!(
                "cannot advertise \"{}\"; give this machine's name or address, with a port or without",
                crate::text::printable(address)
            ))),
        }
    }

    /// Each certificate that it serves, from the present one on.
    pub(super) fn certificates(&self) -> watch::Receiver<Option<Certificate>> {
        self.reload_handle.certificate.0.subscribe()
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
    type Client = (TcpStream, Peer);

    async fn accept(&self) -> io::Result<(TcpStream, Peer)> {
        let (client, address) = Accept::accept(&&self.listener).await?;
        Ok((client, address.into()))
    }
}
