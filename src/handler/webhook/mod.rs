//! A handler behind a URL, which is given Lambda's Kinesis event and answers as a Lambda does.

pub(crate) mod settings;

use std::sync::Arc;

use aws_smithy_types::body::SdkBody;
use http::{HeaderMap, HeaderValue, Method, Request, StatusCode, Uri, header};

use super::invoker::Target;
use super::lambda_event::Event;
use super::reply::{self, Form, MAX_RETURNED};
use crate::net::{Dialer, Protocols, RequestError, Route, Transport};
use crate::processor::{DeadLetter, Failure};
use crate::secret::SecretUrl;

/// How much of an error's reply is read.
const MAX_ERROR: usize = 64 << 10;
/// How many characters of an error's reply are shown.
const SHOWN: usize = 200;
/// Shorter text is no secret, and would be found all over a reply.
const MIN_SECRET: usize = 6;

/// Where to post. Its errors name the host alone, because a path or a query can be a secret.
#[derive(Clone)]
pub(crate) struct Endpoint {
    url: Uri,
    headers: HeaderMap,
    transport: Transport,
    route: Route,
}

impl std::fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Endpoint").field(&self.url()).finish()
    }
}

impl Endpoint {
    /// Trusts `ca_pem`, or else `SSL_CERT_FILE` or the system's certificates.
    pub fn new(
        url: &SecretUrl,
        mut headers: HeaderMap,
        ca_pem: Option<Vec<u8>>,
    ) -> Result<Self, &'static str> {
        let not_a_url = "is not an http:// or https:// URL";
        let url: Uri = url.expose().trim().parse().or(Err(not_a_url))?;
        let (Some("http" | "https"), Some(authority)) = (url.scheme_str(), url.authority()) else {
            return Err(not_a_url);
        };
        if authority.as_str().contains('@') {
            return Err("has a user name; send credentials in `headers`");
        }
        if authority.host().is_empty()
            || (authority.as_str() != authority.host() && url.port().is_none())
        {
            return Err("has no valid host and port");
        }
        headers.entry(header::CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
        let agent = HeaderValue::from_static(concat!("fanlog/", env!("CARGO_PKG_VERSION")));
        headers.entry(header::USER_AGENT).or_insert(agent);
        let transport = Transport::new(Arc::new(Dialer::for_others(ca_pem)), Protocols::Http1);
        let route = transport.route(url.clone()).or(Err(not_a_url))?;
        Ok(Self { url, headers, transport, route })
    }

    pub fn url(&self) -> SecretUrl {
        self.url.to_string().into()
    }

    /// Gives the body of a 2xx reply, or as much of it as came within the limit. Redirects are not
    /// followed.
    async fn post(&self, body: SdkBody, len: usize) -> Result<Vec<u8>, Failure> {
        let mut request = Request::new(body);
        (*request.method_mut(), *request.headers_mut()) = (Method::POST, self.headers.clone());
        request.headers_mut().insert(header::CONTENT_LENGTH, len.into());
        let (head, body) = match self.route.request(request).await {
            Err(RequestError::CannotConnect(error)) => return Err(Failure::from(error).unsent()),
            response => response?.into_parts(),
        };
        let (reply, read) =
            reply::read(body, if head.status.is_success() { MAX_RETURNED } else { MAX_ERROR })
                .await;
        if !head.status.is_success() {
            let failure = Failure::new(format_args!(
                "the webhook answered {}{}",
                head.status,
                self.quote(&reply)
            ));
            let is_too_large = head.status == StatusCode::PAYLOAD_TOO_LARGE;
            return Err(if is_too_large { failure.too_large() } else { failure });
        }
        if head.headers.contains_key("x-amz-function-error") {
            return Err(Failure::new(format_args!(
                "the function reported an error{}",
                self.quote(&reply)
            )));
        }
        if head.headers.get(header::CONTENT_ENCODING).is_some_and(|it| it != "identity") {
            return Err(Failure::new("the webhook's reply is compressed, so it cannot be judged"));
        }
        read.map_err(|error| Failure::new(format_args!("the reply broke off: {error}")))?;
        Ok(reply)
    }

    /// The end of a message, with the start of a reply. Error pages often repeat the request, so the
    /// path, the query and the headers that we sent are left out.
    fn quote(&self, reply: &[u8]) -> String {
        let headers = self.headers.values().filter(|it| it.is_sensitive());
        let headers = headers.map(|it| String::from_utf8_lossy(it.as_bytes())).collect::<Vec<_>>();
        let (path, query) = (self.url.path(), self.url.query().unwrap_or_default());
        let whole = [path, query].into_iter().chain(headers.iter().map(|it| &**it));
        let parts = whole.clone().flat_map(|it| it.split(['/', '&', '=', ' ', ';']));
        let secrets =
            whole.chain(parts.filter(|it| !is_a_word(it))).filter(|it| it.len() >= MIN_SECRET);
        let text = secrets
            .fold(String::from_utf8_lossy(reply).into_owned(), |text, it| text.replace(it, "…"));
        let mut words = text.split_whitespace().flat_map(|word| [" ", word]).flat_map(str::chars);
        let start: String = words.by_ref().take(SHOWN + 1).collect();
        match (start.is_empty(), words.next()) {
            (true, _) => start,
            (false, None) => format!(":{start}"),
            (false, Some(_)) => format!(":{start}…"),
        }
    }

    /// Whether it is an SQS queue's, which takes only signed requests in a form of its own.
    pub fn is_a_queue(&self) -> bool {
        self.url.host().and_then(super::destination::queue_region).is_some()
    }

    /// Connects, and sends nothing.
    pub async fn probe(&self) -> Result<(), Failure> {
        Ok(self.transport.probe(&self.url).await?)
    }

    pub async fn forward(&self, letter: &DeadLetter) -> Result<(), Failure> {
        let json = serde_json::to_vec(letter)?;
        let len = json.len();
        self.post(json.into(), len).await.map(drop)
    }
}

/// As in the path `/billing/events`, whose words an error's own text is likely to have.
fn is_a_word(text: &str) -> bool {
    text.len() < 16 && text.bytes().all(|byte| byte.is_ascii_lowercase())
}

impl Target for Endpoint {
    type Reservation = ();
    const REPLY: Form = Form::Body;
    const KEEPS_OWN_DEADLINES: bool = false;

    async fn reserve(&self) -> Result<(), Failure> {
        Ok(())
    }

    async fn invoke(&self, (): (), event: Event) -> Result<Vec<u8>, Failure> {
        let (body, len) = event.body()?;
        self.post(body, len).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_errors_reply_is_quoted_on_one_line_and_without_what_we_sent() {
        let mut token = HeaderValue::from_static("Bearer t0ken-123");
        token.set_sensitive(true);
        let headers = HeaderMap::from_iter([(header::AUTHORIZATION, token)]);
        let endpoint = Endpoint::new(
            &"http://localhost/billing/K3yK3y?sig=abc123".parse().unwrap(),
            headers,
            None,
        )
        .unwrap();
        let quote = |reply: &str| endpoint.quote(reply.as_bytes());
        assert_eq!(quote(" \n"), "");
        assert_eq!(quote("billing:\r\n  no such row\n"), ": billing: no such row");
        assert_eq!(quote("Cannot POST /billing/K3yK3y?sig=abc123"), ": Cannot POST …?…");
        assert_eq!(quote("t0ken-123 and abc123 have expired"), ": … and … have expired");
        assert_eq!(quote(&"é".repeat(500)), format!(": {}…", "é".repeat(SHOWN)));
    }
}
