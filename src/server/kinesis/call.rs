//! A client's call, as it comes from the client itself or from another worker.

use aws_smithy_types::body::SdkBody;
use bytes::Bytes;
use http::{HeaderValue, Response, header};
use serde::Deserialize;

use super::fault::Fault;
use super::reply;
use super::request::{Encoding, Request};
use crate::server::caller::Caller;

pub(super) const EVENT_STREAM: &str = "application/vnd.amazon.eventstream";

pub(in crate::server) struct Call<'a> {
    pub operation: &'a str,
    pub form: Form,
    pub body: Bytes,
    pub caller: Caller,
}

/// What counts of a call's headers. On a link it is the query.
#[derive(Clone, Debug, Deserialize)]
pub(in crate::server) struct Form {
    cbor: bool,
    /// The application's id, or else its SDK. It has only characters that are plain in a URL.
    pub(super) app: String,
}

impl Form {
    pub(super) fn new(content_type: &str, user_agent: &str) -> Self {
        let app = user_agent.split(' ').find_map(|word| word.strip_prefix("app/"));
        let is_plain = |it: &char| it.is_ascii_alphanumeric() || "-_.".contains(*it);
        let app = app.unwrap_or(user_agent).chars().take_while(is_plain).take(50).collect();
        Self { cbor: content_type.contains("cbor"), app }
    }

    pub(super) fn encoding(&self) -> Encoding {
        if self.cbor { Encoding::Cbor } else { Encoding::Json }
    }
}

impl Call<'_> {
    pub(super) fn request(&self) -> Result<Request, Fault> {
        let request = Request::parse(&self.body, self.form.encoding());
        request.map_err(|why| Fault::new("SerializationException", why))
    }

    /// Its route on a link.
    pub(super) fn path(&self) -> String {
        let Self { operation, form: Form { cbor, app }, .. } = self;
        format!("/kinesis/{operation}?cbor={cbor}&app={app}")
    }
}

pub(super) enum Answer {
    Whole(Bytes),
    /// With its length.
    InPieces(SdkBody, usize),
    Events(SdkBody),
    /// Another worker's.
    Forwarded(Response<SdkBody>),
}

pub(super) fn respond(answer: Result<Answer, Fault>, encoding: Encoding) -> Response<SdkBody> {
    let (mut response, kind) = match answer {
        Ok(Answer::Forwarded(response)) => return response,
        Ok(Answer::Whole(body)) => (Response::new(body.into()), encoding.content_type()),
        Ok(Answer::InPieces(body, len)) => {
            let mut response = Response::new(body);
            response.headers_mut().insert(header::CONTENT_LENGTH, len.into());
            (response, encoding.content_type())
        }
        Ok(Answer::Events(body)) => (Response::new(body), EVENT_STREAM),
        Err(fault) => {
            let mut response = Response::new(reply::encode(&fault.to_value(), encoding).into());
            *response.status_mut() = fault.status;
            response.headers_mut().insert("x-amzn-errortype", HeaderValue::from_static(fault.kind));
            (response, encoding.content_type())
        }
    };
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(kind));
    response.headers_mut().insert("x-amzn-requestid", fastrand::u64(..).into());
    response
}
