//! A handler behind a URL, which is given Lambda's Kinesis event and answers as a Lambda does.

use std::sync::Arc;

use aws_smithy_types::body::SdkBody;
use http::{HeaderMap, HeaderValue, Request, Uri, header};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use serde_json::{Map, Value};

use super::lambda_event::EventWriter;
use crate::net::{Dialer, Protocols, RequestError, Transport};
use crate::processor::{Call, Checkpointer, DeadLetter, Failure, Handled, Handler};

const MAX_REPLY: usize = 1 << 20;

/// Where to post. Its errors name the host alone, because a path or a query can be a secret.
#[derive(Clone, Debug)]
pub(crate) struct Endpoint {
    url: Uri,
    headers: HeaderMap,
    transport: Transport,
}

impl Endpoint {
    /// Trusts `ca_pem`, or else `SSL_CERT_FILE` or the system's certificates.
    pub fn new(
        url: &str,
        mut headers: HeaderMap,
        ca_pem: Option<Vec<u8>>,
    ) -> Result<Self, &'static str> {
        let not_a_url = "is not an http:// or https:// URL";
        let url: Uri = url.trim().parse().or(Err(not_a_url))?;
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
        Ok(Self { url, headers, transport })
    }

    /// Gives the body of a 2xx reply, or as much of it as came within the limit. Redirects are not
    /// followed.
    async fn post(&self, body: SdkBody, len: usize) -> Result<Vec<u8>, Failure> {
        let mut request = Request::post(&self.url).body(body)?;
        *request.headers_mut() = self.headers.clone();
        request.headers_mut().insert(header::CONTENT_LENGTH, len.into());
        let (head, mut body) = match self.transport.request(request).await {
            Err(RequestError::CannotConnect(error)) => return Err(Failure::from(error).unsent()),
            response => response?.into_parts(),
        };
        let (mut reply, mut read) = (Vec::new(), Ok(()));
        while read.is_ok()
            && reply.len() < MAX_REPLY
            && let Some(frame) = body.frame().await
        {
            read = frame.map(|frame| reply.extend(frame.into_data().unwrap_or_default()));
        }
        if !head.status.is_success() {
            return Err(Failure::new(format_args!("the webhook answered {}", head.status)));
        }
        if head.headers.contains_key("x-amz-function-error") {
            return Err(Failure::new("the function reported an error"));
        }
        if head.headers.get(header::CONTENT_ENCODING).is_some_and(|it| it != "identity") {
            return Err(Failure::new("the webhook's reply is compressed, so it cannot be judged"));
        }
        read.map_err(|error| Failure::new(format_args!("the reply broke off: {error}")))?;
        Ok(reply)
    }

    pub async fn forward(&self, letter: DeadLetter) -> Result<(), Failure> {
        let json = serde_json::to_vec(&letter)?;
        let len = json.len();
        self.post(json.into(), len).await.map(drop)
    }
}

#[derive(Debug)]
pub(crate) struct Webhook {
    endpoint: Endpoint,
    events: EventWriter,
}

impl Webhook {
    pub fn new(endpoint: Endpoint, stream_arn: &str) -> Self {
        Self { endpoint, events: EventWriter::new(stream_arn) }
    }
}

impl Handler for Webhook {
    type State = ();

    async fn start(&self, _: Checkpointer) -> Result<(), Failure> {
        Ok(())
    }

    async fn handle(&self, (): &mut (), call: Call) -> Result<Handled, Failure> {
        let mut event = self.events.event(call.clone());
        let (len, body) = match event.whole().transpose()? {
            Some(json) => (json.len(), json.into()),
            None => {
                let len = event.total_len()?;
                let frames = event.map(|piece| piece.map(|it| Frame::data(bytes::Bytes::from(it))));
                (len, SdkBody::from_body_1_x(StreamBody::new(futures_util::stream::iter(frames))))
            }
        };
        let reply = self.endpoint.post(body, len).await?;
        judge(&reply, call.records().map(|record| record.sequence_number())).map(|()| Handled::Done)
    }
}

/// Reads the reply to a call whose records have these sequence numbers.
fn judge<'a>(reply: &[u8], numbers: impl IntoIterator<Item = &'a str>) -> Result<(), Failure> {
    let malformed = |why| Failure::new(format_args!("the webhook's reply is malformed: {why}"));
    let reply = reply.strip_prefix("\u{feff}".as_bytes()).unwrap_or(reply).trim_ascii();
    if !reply.starts_with(b"{") {
        // A report can be encoded twice, or follow a warning that the handler's runtime printed.
        return match memchr::memmem::find(reply, b"itemIdentifier") {
            Some(_) => Err(malformed("it names an itemIdentifier, and is not a JSON object")),
            None => Ok(()),
        };
    }
    let mut reply: Map<String, Value> = serde_json::from_slice(reply)
        .map_err(|_| malformed("it starts as a JSON object, and is not one of at most 1 MiB"))?;
    let failures = reply.remove("batchItemFailures");
    // Taking either of these for a success would lose records.
    if reply
        .keys()
        .any(|key| key.replace(['_', '-'], "").to_lowercase().starts_with("batchitemfail"))
    {
        return Err(malformed("batchItemFailures is misspelt"));
    }
    if let Some(message) = reply.get("errorMessage").filter(|message| !message.is_null()) {
        return Err(Failure::new(format_args!("the function failed: {message}")));
    }
    let failures = match failures {
        None | Some(Value::Null) => return Ok(()),
        Some(Value::Array(failures)) => failures,
        Some(_) => return Err(malformed("batchItemFailures is not a list")),
    };
    let numbers = Vec::from_iter(numbers);
    let mut first = None::<usize>;
    for failure in &failures {
        let number = failure.get("itemIdentifier").and_then(Value::as_str);
        let index = numbers.iter().position(|&it| Some(it) == number);
        let index = index.ok_or_else(|| {
            malformed("an itemIdentifier is not one of the call's sequence numbers")
        })?;
        first = Some(first.map_or(index, |first| first.min(index)));
    }
    let Some(first) = first else { return Ok(()) };
    // An aggregate's inner records share their number, so any of them may be meant.
    let len = numbers[first..].iter().take_while(|&&it| it == numbers[first]).count();
    Err(Failure::among(first..first + len, "the webhook reported it in batchItemFailures"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn blamed(reply: &str) -> Option<std::ops::Range<usize>> {
        judge(reply.as_bytes(), ["10", "20", "20", "30"]).err().map(|failure| failure.blamed(4))
    }

    #[test]
    fn a_reply_that_reports_no_failure_is_a_success() {
        for reply in [
            "",
            " \n",
            "null",
            "OK",
            "[]",
            "true",
            r#""handled 3""#,
            "<html></html>",
            "{}",
            r#"{"batchItemFailures":null}"#,
            r#"{"batchItemFailures":[]}"#,
        ] {
            assert_eq!(blamed(reply), None, "{reply}");
        }
    }

    #[test]
    fn the_earliest_listed_record_is_blamed_with_the_rest_of_its_aggregate() {
        let reply = r#"{"batchItemFailures":[{"itemIdentifier":"30"},{"itemIdentifier":"20"}]}"#;
        assert_eq!(blamed(reply), Some(1..3));
    }

    #[test]
    fn a_malformed_reply_fails_the_whole_call() {
        let items =
            [r#"{"itemIdentifier":""}"#, r#"{"itemIdentifier":null}"#, r#"{"id":"30"}"#, r#""30""#];
        let items =
            items.into_iter().chain([r#"{"itemIdentifier":30}"#, r#"{"itemIdentifier":"31"}"#]);
        let lists = items
            .map(|item| format!(r#"{{"batchItemFailures":[{{"itemIdentifier":"30"}},{item}]}}"#));
        let others = [
            r#"[{"itemIdentifier":"30"}]"#,
            r#""{\"batchItemFailures\":[{\"itemIdentifier\":\"30\"}]}""#,
            "\u{feff}{'batchItemFailures': []}",
            "{",
            r#"{"batchItemFailures":{}}"#,
            r#"{"batch_item_failures":[]}"#,
        ];
        for reply in lists.chain(others.map(String::from)).chain([r#"{"errorMessage":{}}"#.into()])
        {
            assert_eq!(blamed(&reply), Some(0..4), "{reply}");
        }
    }
}
