//! The HTTP client under the SDK, which webhooks use too.
//!
//! Kinesis allows few streams on a connection, and the SDK's own pool queues the next request
//! behind them without a word. This one never queues: a request takes a free stream on an open
//! connection, or a new connection is opened for it.

mod connection;
mod dial;
mod pool;
pub(crate) mod serve;

use std::collections::HashMap;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use aws_smithy_runtime_api::box_error::BoxError;
use aws_smithy_runtime_api::client::http::{
    HttpClient, HttpConnector, HttpConnectorFuture, HttpConnectorSettings, SharedHttpConnector,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_runtime_api::client::runtime_components::RuntimeComponents;
use aws_smithy_types::body::SdkBody;
use bytes::Bytes;
#[cfg(feature = "cli")]
pub(crate) use dial::load_roots;
pub(crate) use dial::{BadSetting, Dialer};
use hyper::body::{Body, Frame, Incoming, SizeHint};
use parking_lot::Mutex;
use pool::{Origin, Permit};
pub(crate) use pool::{Protocols, RequestError};

/// A response that is dropped after this much silence counts against its connection.
const SUSPECT_SILENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub(crate) struct Transport {
    dialer: Arc<Dialer>,
    protocols: Protocols,
    origins: Arc<Mutex<HashMap<http::Uri, Arc<Origin>>>>,
    settings: HttpConnectorSettings,
}

impl Transport {
    pub fn new(dialer: Arc<Dialer>, protocols: Protocols) -> Self {
        Self { dialer, protocols, origins: Arc::default(), settings: Default::default() }
    }

    /// Connects to a URL's host, with any TLS, and hangs up.
    #[cfg(feature = "cli")]
    pub async fn probe(&self, uri: &http::Uri) -> Result<(), BoxError> {
        self.dialer.dial(uri, false, pool::CONNECT_TIMEOUT).await.map(drop)
    }

    /// The address from which its last connection was made.
    #[cfg(feature = "fleet")]
    pub fn local_ip(&self) -> Option<std::net::IpAddr> {
        self.origins.lock().values().find_map(|origin| origin.local_ip())
    }

    fn origin(&self, uri: &http::Uri) -> Result<Arc<Origin>, BoxError> {
        let (Some(scheme @ ("http" | "https")), Some(authority)) =
            (uri.scheme_str(), uri.authority())
        else {
            return Err(BadSetting::of_url().into());
        };
        // A port that is no number would otherwise stand for the default one.
        let has_bad_port = authority.as_str() != authority.host() && authority.port().is_none();
        if has_bad_port || authority.as_str().contains('@') {
            return Err(BadSetting::of_url().into());
        }
        let root: http::Uri = format!("{scheme}://{authority}/").parse()?;
        let new = || Arc::new(Origin::new(root.clone(), self.dialer.clone(), self.protocols));
        Ok(self.origins.lock().entry(root.clone()).or_insert_with(new).clone())
    }

    /// For any number of requests to one URL.
    pub fn route(&self, uri: http::Uri) -> Result<Route, BoxError> {
        let uri = without_default_port(uri)?;
        Ok(Route { origin: self.origin(&uri)?, uri, settings: self.settings.clone() })
    }

    pub async fn request(
        &self,
        request: http::Request<SdkBody>,
    ) -> Result<http::Response<SdkBody>, RequestError> {
        let response = self.route(request.uri().clone())?.request(request).await?;
        Ok(response.map(SdkBody::from_body_1_x))
    }

    async fn send(self, request: HttpRequest) -> Result<HttpResponse, BoxError> {
        match self.request(request.try_into_http1x()?).await {
            Ok(response) => Ok(response.try_into()?),
            Err(RequestError::CannotConnect(error)) => Err(error.into()),
            Err(RequestError::Other(error)) => Err(error),
        }
    }
}

/// A URL, and the connections that lead to it.
#[derive(Clone)]
pub(crate) struct Route {
    origin: Arc<Origin>,
    uri: http::Uri,
    settings: HttpConnectorSettings,
}

impl Route {
    /// The request's own URL is replaced.
    pub async fn request(
        &self,
        mut request: http::Request<SdkBody>,
    ) -> Result<http::Response<PermittedBody>, RequestError> {
        *request.uri_mut() = self.uri.clone();
        let (response, permit) = self.origin.send(request, &self.settings).await?;
        Ok(response.map(|body| PermittedBody { body, permit, heard: Instant::now() }))
    }
}

/// SigV4 signs the host without its scheme's default port, so that is how it must be sent.
fn without_default_port(uri: http::Uri) -> Result<http::Uri, BoxError> {
    let default = if uri.scheme_str() == Some("https") { ":443" } else { ":80" };
    let mut parts = uri.into_parts();
    if let Some(host) = parts.authority.as_ref().and_then(|it| it.as_str().strip_suffix(default)) {
        parts.authority = Some(host.parse()?);
    }
    Ok(parts.try_into()?)
}

impl HttpClient for Transport {
    fn http_connector(
        &self,
        settings: &HttpConnectorSettings,
        _: &RuntimeComponents,
    ) -> SharedHttpConnector {
        SharedHttpConnector::new(Self { settings: settings.clone(), ..self.clone() })
    }
}

impl HttpConnector for Transport {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let sent = self.clone().send(request);
        HttpConnectorFuture::new(async { sent.await.map_err(ConnectorError::io) })
    }
}

/// A response's body, which keeps its place on the connection for as long as it lives.
pub(crate) struct PermittedBody {
    body: Incoming,
    permit: Permit,
    heard: Instant,
}

impl Drop for PermittedBody {
    fn drop(&mut self) {
        self.permit.is_suspect |= self.heard.elapsed() > SUSPECT_SILENCE;
    }
}

impl Body for PermittedBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        self.heard = Instant::now();
        self.permit.is_suspect |= matches!(frame, Some(Err(_)));
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_schemes_own_default_port_is_left_out() {
        let sent = |url: &str| super::without_default_port(url.parse().unwrap()).unwrap();
        assert_eq!(sent("https://host:443/a?b"), "https://host/a?b");
        assert_eq!(sent("http://host:443/"), "http://host:443/");
        assert_eq!(sent("http://host:8080/"), "http://host:8080/");
    }
}
