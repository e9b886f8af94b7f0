//! The HTTP client under the SDK, which webhooks use too.
//!
//! Kinesis allows few streams on a connection, and the SDK's own pool queues the next request
//! behind them without a word. This one never queues: a request takes a free stream on an open
//! connection, or a new connection is opened for it.

mod connection;
mod dial;
mod pool;

use std::collections::HashMap;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use aws_smithy_runtime_api::box_error::BoxError;
use aws_smithy_runtime_api::client::http::{
    HttpClient, HttpConnector, HttpConnectorFuture, HttpConnectorSettings, SharedHttpConnector,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_runtime_api::client::runtime_components::RuntimeComponents;
use aws_smithy_types::body::SdkBody;
use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use parking_lot::Mutex;

#[cfg(feature = "cli")]
pub(crate) use dial::load_roots;
pub(crate) use dial::{BadSetting, Dialer};
use pool::{Origin, Seat};

/// Which protocols to offer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Protocols {
    /// HTTP/2 where the server takes it, else HTTP/1.1.
    Any,
    /// For credential endpoints, which need no probing.
    Http1,
}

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

    fn origin(&self, uri: &http::Uri) -> Result<Arc<Origin>, BoxError> {
        let (Some(scheme @ ("http" | "https")), Some(authority)) =
            (uri.scheme_str(), uri.authority())
        else {
            return Err(BadSetting(format!("{uri} is not an http:// or https:// URL")).into());
        };
        let root: http::Uri = format!("{scheme}://{authority}/").parse()?;
        let new = || Arc::new(Origin::new(root.clone(), self.dialer.clone(), self.protocols));
        Ok(self.origins.lock().entry(root.clone()).or_insert_with(new).clone())
    }

    pub async fn request(
        &self,
        request: http::Request<SdkBody>,
    ) -> Result<http::Response<SdkBody>, BoxError> {
        let (response, seat) = self.origin(request.uri())?.send(request, &self.settings).await?;
        Ok(response.map(|body| SdkBody::from_body_1_x(Seated { body, _seat: seat })))
    }

    async fn send(self, request: HttpRequest) -> Result<HttpResponse, BoxError> {
        Ok(self.request(request.try_into_http1x()?).await?.try_into()?)
    }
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
struct Seated {
    body: Incoming,
    _seat: Seat,
}

impl Body for Seated {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        Pin::new(&mut self.body).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
