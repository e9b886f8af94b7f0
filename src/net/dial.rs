//! Opening a socket to an origin: through a proxy where one is set, and with TLS for `https://`.

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use aws_smithy_runtime_api::box_error::BoxError;
use http::Uri;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio::sync::OnceCell;
use tokio_rustls::TlsConnector;
use tower_service::Service;

/// rustls reads a few kilobytes at a time; this buffer turns those into fewer system calls.
const READ_BUFFER: usize = 64 << 10;

pub(crate) trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

pub(crate) struct Dialed {
    pub socket: Box<dyn Socket>,
    /// Whether TLS has agreed on HTTP/2.
    pub is_http2: bool,
    pub local_ip: IpAddr,
}

/// A setting that no retry can mend.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct BadSetting(pub String);

impl BadSetting {
    /// It does not quote the URL, since a token can be anywhere in one that is mistyped.
    pub fn of_url() -> Self {
        Self("the endpoint is not a URL of the form http://HOST:PORT/PATH or https://HOST".into())
    }
}

#[derive(Debug)]
pub(crate) struct Dialer {
    proxies: Matcher,
    ca_pem: Option<Vec<u8>>,
    ca_file: Option<PathBuf>,
    /// Loading the system's certificates takes a while, so it waits for the first `https://`.
    tls: OnceCell<Arc<ClientConfig>>,
}

impl Dialer {
    /// Trusts `ca_pem`, or else `AWS_CA_BUNDLE`, `SSL_CERT_FILE` or the system's certificates.
    pub fn new(ca_pem: Option<Vec<u8>>) -> Self {
        let bundle = std::env::var_os("AWS_CA_BUNDLE").filter(|path| !path.is_empty());
        Self { ca_file: bundle.map(Into::into), ..Self::for_others(ca_pem) }
    }

    /// For servers that are not AWS's, and to which `AWS_CA_BUNDLE` does not apply.
    pub fn for_others(ca_pem: Option<Vec<u8>>) -> Self {
        Self { proxies: Matcher::from_env(), ca_pem, ca_file: None, tls: OnceCell::new() }
    }

    /// A proxy cannot reach this machine's own addresses, nor its metadata service.
    pub(super) fn proxy_for(&self, origin: &Uri) -> Option<Intercept> {
        let local = match host(origin).parse() {
            Ok(IpAddr::V4(address)) => address.is_loopback() || address.is_link_local(),
            Ok(IpAddr::V6(address)) => {
                address.is_loopback() || address.segments().starts_with(&[0xfd00, 0xec2])
            }
            Err(_) => host(origin) == "localhost",
        };
        if local { None } else { self.proxies.intercept(origin) }
    }

    pub(crate) async fn dial(
        &self,
        origin: &Uri,
        offer_http2: bool,
        limit: Duration,
    ) -> Result<Dialed, BoxError> {
        let secure = origin.scheme_str() == Some("https");
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        // A NAT gateway drops a connection that is silent for minutes, as in a long invocation.
        tcp.set_keepalive(Some(Duration::from_secs(60)));
        tcp.set_keepalive_interval(Some(Duration::from_secs(10)));
        // This is shared out among the name's addresses, so that one dead zone does not take it all.
        tcp.set_connect_timeout(Some(limit));
        let socket = match self.proxy_for(origin) {
            None => tcp.call(origin.clone()).await?,
            Some(proxy) if proxy.uri().scheme_str() != Some("http") => {
                return Err(BadSetting("only http:// proxies are supported".into()).into());
            }
            Some(proxy) if !secure => tcp.call(proxy.uri().clone()).await?,
            Some(proxy) => {
                let mut tunnel = Tunnel::new(proxy.uri().clone(), tcp);
                if let Some(auth) = proxy.basic_auth() {
                    tunnel = tunnel.with_auth(auth.clone());
                }
                tunnel.call(origin.clone()).await?
            }
        };
        let socket = socket.into_inner();
        let local_ip = socket.local_addr()?.ip();
        if !secure {
            return Ok(Dialed { socket: Box::new(socket), is_http2: false, local_ip });
        }

        let mut config = ClientConfig::clone(self.tls.get_or_try_init(|| self.load_tls()).await?);
        let protocols: &[&[u8]] = if offer_http2 { &[b"h2", b"http/1.1"] } else { &[b"http/1.1"] };
        config.alpn_protocols = protocols.iter().map(|name| name.to_vec()).collect();
        let name = ServerName::try_from(host(origin).to_owned())?;
        let socket = BufReader::with_capacity(READ_BUFFER, socket);
        let socket = TlsConnector::from(Arc::new(config)).connect(name, socket).await?;
        let is_http2 = socket.get_ref().1.alpn_protocol() == Some(b"h2");
        Ok(Dialed { socket: Box::new(socket), is_http2, local_ip })
    }

    async fn load_tls(&self) -> Result<Arc<ClientConfig>, BoxError> {
        let (ca_pem, ca_file) = (self.ca_pem.clone(), self.ca_file.clone());
        let roots = tokio::task::spawn_blocking(|| load_roots(ca_pem, ca_file)).await??;
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        Ok(Arc::new(config))
    }
}

fn host(uri: &Uri) -> &str {
    uri.host().unwrap_or_default().trim_matches(['[', ']'])
}

pub(crate) fn load_roots(
    ca_pem: Option<Vec<u8>>,
    ca_file: Option<PathBuf>,
) -> Result<RootCertStore, BadSetting> {
    let parse = |pem: &[u8]| CertificateDer::pem_slice_iter(pem).flatten().collect();
    let (certificates, source) = match (ca_pem, ca_file) {
        (Some(pem), _) => (parse(&pem), "the given CA bundle".into()),
        (None, Some(path)) => {
            let source = format!("AWS_CA_BUNDLE ({path:?})");
            let unreadable = |error| BadSetting(format!("cannot read {source}: {error}"));
            (parse(&std::fs::read(&path).map_err(unreadable)?), source)
        }
        (None, None) => {
            let source = "SSL_CERT_FILE or the system's store".into();
            (rustls_native_certs::load_native_certs().certs, source)
        }
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    if roots.is_empty() {
        return Err(BadSetting(format!("{source} holds no certificates in PEM form")));
    }
    Ok(roots)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loopback_and_metadata_addresses_are_never_given_to_a_proxy() {
        let proxies = Matcher::builder().all("http://127.0.0.1:1").build();
        let dialer = Dialer { proxies, ..Dialer::for_others(None) };
        let is_proxied =
            |host| dialer.proxy_for(&format!("http://{host}/").parse().unwrap()).is_some();
        let local = ["localhost", "127.0.0.2", "[::1]", "169.254.170.2", "[fd00:ec2::23]"];
        assert!(is_proxied("kinesis.invalid") && !local.into_iter().any(is_proxied));
    }
}
