//! Signed requests to Lambda, S3, SQS and SNS. fanlog makes one call to each, and their SDK crates
//! would add minutes to a build.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use aws_config::{Region, SdkConfig};
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_sigv4::http_request::{
    self as sigv4, PayloadChecksumKind, PercentEncodingMode, SignableBody, SignableRequest,
    SigningSettings, UriPathNormalizationMode,
};
use aws_smithy_runtime_api::box_error::BoxError;
use aws_smithy_types::DateTime;
use aws_smithy_types::body::SdkBody;
use aws_smithy_types::date_time::Format;
use aws_types::service_config::ServiceConfigKey;
use http::{Request, Response, header};
use http_body_util::{BodyExt, Limited};
use jiff::SignedDuration;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use sha2::{Digest, Sha256};
use tokio::sync::Mutex;

use super::client::{Clients, Service};
use super::partition::{self, Variant};
use super::{AwsSettings, CallError, Cause};
use crate::Result;
use crate::net::Protocols;

const LOAD_TIME: Duration = Duration::from_secs(10);
/// Credentials are loaded again this long before they expire, but no more often than `RELOAD`.
const MARGIN: Duration = Duration::from_secs(300);
const RELOAD: Duration = Duration::from_secs(30);

/// AWS refuses a signature from five minutes off. A smaller difference is the network's delay.
const SKEW: SignedDuration = SignedDuration::from_secs(60);
const MAX_REPLY: usize = 1 << 20;

/// One segment of a path.
pub(crate) fn escape(text: &str) -> impl std::fmt::Display {
    const RESERVED: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    utf8_percent_encode(text, RESERVED)
}

/// A request's body, with what a signature needs to know of it.
pub(crate) struct Payload {
    pub body: SdkBody,
    pub len: usize,
    pub hash: Sha256,
}

impl From<Vec<u8>> for Payload {
    fn from(bytes: Vec<u8>) -> Self {
        Self { len: bytes.len(), hash: Sha256::new_with_prefix(&bytes), body: bytes.into() }
    }
}

#[derive(Clone, Debug)]
struct Signer {
    shared: SdkConfig,
    /// With the time at which they were last asked for.
    credentials: Arc<Mutex<Option<(Credentials, SystemTime)>>>,
}

impl Service for Signer {
    const PROTOCOLS: Protocols = Protocols::Http1;

    fn build(shared: &SdkConfig, _: Option<&str>) -> Self {
        Self { shared: shared.clone(), credentials: Arc::default() }
    }

    fn region(&self) -> Option<&Region> {
        self.shared.region()
    }
}

impl Signer {
    /// It goes on with the last ones while their source is down.
    async fn credentials(&self) -> Result<Credentials, BoxError> {
        let (mut kept, now) = (self.credentials.lock().await, SystemTime::now());
        let is_fresh = |(it, asked): &&(Credentials, SystemTime)| {
            now < *asked + RELOAD || it.expiry().is_none_or(|expiry| now + MARGIN < expiry)
        };
        if let Some((credentials, _)) = kept.as_ref().filter(is_fresh) {
            return Ok(credentials.clone());
        }
        let loading = async {
            let provider = self.shared.credentials_provider().ok_or("there are no credentials")?;
            Ok(tokio::time::timeout(LOAD_TIME, provider.provide_credentials()).await??)
        };
        let loaded: Result<_, BoxError> = loading.await;
        let credentials = loaded.or_else(|error| kept.take().map(|it| it.0).ok_or(error))?;
        Ok(kept.insert((credentials, now)).0.clone())
    }
}

#[derive(Debug)]
pub(crate) struct Signed {
    clients: Clients<Signer>,
    /// How far AWS's clock was ahead of ours at its last reply, if that was far.
    skew: parking_lot::Mutex<SignedDuration>,
}

impl Signed {
    /// `region` is the stream's.
    pub async fn new(settings: AwsSettings, region: &str) -> Result<Self> {
        let clients = Clients::new(settings, Some(region), LOAD_TIME).await?;
        Ok(Self { clients, skew: SignedDuration::ZERO.into() })
    }

    pub fn region(&self) -> &str {
        self.clients.region()
    }

    /// The URL that the environment or the profile gives a service, with no slash at its end.
    pub async fn given_endpoint(&self, service: &str) -> Option<String> {
        let shared = self.clients.get().await.shared;
        let key = ServiceConfigKey::builder().service_id(service).env("AWS_ENDPOINT_URL");
        let key = key.profile("endpoint_url").build().ok()?;
        let own = shared.service_config().and_then(|it| it.load_config(key));
        Some(own.as_deref().or(shared.endpoint_url())?.trim_end_matches('/').into())
    }

    /// AWS's own host for a service.
    pub async fn host(&self, service: &str, region: &str) -> String {
        let shared = self.clients.get().await.shared;
        let (is_fips, is_dual_stack) =
            (shared.use_fips() == Some(true), shared.use_dual_stack() == Some(true));
        partition::host(service, region, Variant { is_fips, is_dual_stack })
    }

    /// They are fresh unless their source is down. `operation` is what an error says they were for.
    pub async fn credentials(&self, operation: &'static str) -> Result<Credentials, CallError> {
        let loaded = self.clients.get().await.credentials().await;
        loaded.map_err(|error| CallError::from_chain(operation, &*error))
    }

    pub async fn endpoint(&self, service: &str, region: &str) -> String {
        match self.given_endpoint(service).await {
            Some(url) => url,
            None => format!("https://{}", self.host(service, region).await),
        }
    }

    /// Gives any response, with no deadline. `operation` is named as in a policy.
    pub async fn send(
        &self,
        operation: &'static str,
        region: &str,
        request: http::request::Builder,
        payload: Payload,
    ) -> Result<Response<SdkBody>, CallError> {
        let credentials = self.credentials(operation).await?;
        let sending = async {
            let Payload { body, len, hash } = payload;
            let mut request = request.header(header::CONTENT_LENGTH, len).body(body)?;
            let service = operation.split(':').next().unwrap_or_default();
            let now = jiff::Timestamp::now().checked_add(*self.skew.lock())?.try_into()?;
            sign(&mut request, hash, credentials, (service, region), now)?;
            let response = self.clients.transport.request(request).await?;
            self.note_date(response.headers());
            Ok(response)
        };
        sending.await.map_err(|error: BoxError| CallError::from_chain(operation, &*error))
    }

    /// For a short request that can be repeated. Gives the body of a success.
    pub async fn ask(
        &self,
        operation: &'static str,
        region: &str,
        request: impl Fn() -> http::request::Builder,
        body: Vec<u8>,
    ) -> Result<Vec<u8>, CallError> {
        loop {
            let skew = *self.skew.lock();
            let response = self.send(operation, region, request(), body.clone().into()).await?;
            let (head, reply) = response.into_parts();
            let reply = Limited::new(reply, MAX_REPLY).collect().await;
            let reply =
                reply.map_err(|error| CallError::from_chain(operation, &*error))?.to_bytes();
            if head.status.is_success() {
                return Ok(reply.into());
            }
            // The first reply has put the clock right.
            if !skew.is_zero() || self.skew.lock().is_zero() {
                return Err(self.refusal(operation, &head, &reply));
            }
        }
    }

    /// As the SDK's clients do, later requests are signed by AWS's clock if ours is off.
    fn note_date(&self, headers: &http::HeaderMap) {
        let date = headers.get(header::DATE).and_then(|date| date.to_str().ok());
        let Some(date) = date.and_then(|date| DateTime::from_str(date, Format::HttpDate).ok())
        else {
            return;
        };
        let skew = SignedDuration::from_secs(date.secs() - jiff::Timestamp::now().as_second());
        *self.skew.lock() = if skew.abs() > SKEW { skew } else { SignedDuration::ZERO };
    }

    /// Reads an error in any of these services' forms.
    pub fn refusal(
        &self,
        operation: &'static str,
        head: &http::response::Parts,
        body: &[u8],
    ) -> CallError {
        let (json, text) = (serde_json::from_slice(body), String::from_utf8_lossy(body));
        let json: serde_json::Value = json.unwrap_or_default();
        let element =
            |name: &str| Some(text.split_once(&format!("<{name}>"))?.1.split_once('<')?.0);
        let kind = head.headers.get("x-amzn-errortype").and_then(|it| it.to_str().ok());
        let code = kind.and_then(|it| it.split(':').next()).or(json["__type"].as_str());
        let message = json["message"].as_str().or(json["Message"].as_str()).or(element("Message"));
        let error = match (code.or(element("Code")), head.status) {
            (Some(code), _) => CallError::exception(operation, code, message.unwrap_or_default()),
            (None, status) => CallError::transient(operation, format_args!("HTTP status {status}")),
        };
        if error.cause == Cause::Credentials {
            self.clients.distrust_credentials();
        }
        error
    }
}

fn sign(
    request: &mut Request<SdkBody>,
    hash: Sha256,
    credentials: Credentials,
    (service, region): (&str, &str),
    now: SystemTime,
) -> Result<(), BoxError> {
    let mut settings = SigningSettings::default();
    if service == "s3" {
        settings.payload_checksum_kind = PayloadChecksumKind::XAmzSha256;
        settings.percent_encoding_mode = PercentEncodingMode::Single;
        settings.uri_path_normalization_mode = UriPathNormalizationMode::Disabled;
    }
    let identity = credentials.into();
    let params = aws_sigv4::sign::v4::SigningParams::builder().identity(&identity).region(region);
    let params = params.name(service).time(now).settings(settings).build()?;
    let hash = hash.finalize().iter().map(|byte| format!("{byte:02x}")).collect();
    let headers = request.headers().iter();
    let headers = headers.map(|(name, value)| (name.as_str(), value.to_str().unwrap_or_default()));
    let (method, uri) = (request.method().as_str(), request.uri().to_string());
    let signable = SignableRequest::new(method, uri, headers, SignableBody::Precomputed(hash))?;
    let (instructions, _) = sigv4::sign(signable, &params.into())?.into_parts();
    instructions.apply_to_request_http1x(request);
    Ok(())
}
