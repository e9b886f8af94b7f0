//! Replies: errors, all of one form, and the marks that tell a connection how long to wait.

use std::fmt::Display;
use std::time::Duration;

use axum::Extension;
use axum::body::{Body, Bytes};
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::de::DeserializeOwned;

use super::body::Unread;
use super::wire::{NOT_OUT, Problem};
use crate::{Error, ErrorKind, text};

pub(super) const JSON: HeaderValue = HeaderValue::from_static("application/json");

#[derive(Debug)]
pub(super) struct ApiError(StatusCode, Problem);

pub(super) type Reply<T = Response> = Result<T, ApiError>;

/// Marks a reply that may take any time, and is its connection's last.
#[derive(Clone, Copy, Debug)]
pub(super) struct Streaming;

/// Marks a batch's reply, which its client may take this long to read and handle.
#[derive(Clone, Copy, Debug)]
pub(super) struct AckTime(pub Duration);

/// Marks the reply to a client that lacks the right, with the reason.
#[derive(Clone, Debug)]
pub(super) struct Refused(pub String);

pub(super) fn not_out(id: &str) -> ApiError {
    let message = format!(
        "batch {} is not out: it is settled, or its lease or connection has ended; what was not \
         acknowledged comes again",
        text::printable(id)
    );
    ApiError::new(StatusCode::CONFLICT, NOT_OUT, message)
}

impl ApiError {
    pub fn new(status: StatusCode, kind: &str, message: impl Display) -> Self {
        Self(status, Problem { kind: kind.into(), message: message.to_string() })
    }

    pub fn invalid(message: impl Display) -> Self {
        Error::invalid(message).into()
    }

    pub fn shutting_down() -> Self {
        Error::new(ErrorKind::Closed, "fanlog is shutting down").into()
    }

    pub fn to_json(&self) -> String {
        // Two strings always serialise.
        serde_json::to_string(&self.1).unwrap_or_default()
    }
}

impl From<Unread> for ApiError {
    fn from(why: Unread) -> Self {
        match why {
            Unread::TooLarge(_) => Self::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", why),
            Unread::Late => Self::new(StatusCode::REQUEST_TIMEOUT, "too_slow", why),
            Unread::Broken(_) => Self::invalid(why),
        }
    }
}

impl<E: Into<Error>> From<E> for ApiError {
    fn from(error: E) -> Self {
        let error: Error = error.into();
        let (status, kind) = match error.kind() {
            ErrorKind::InvalidInput => (StatusCode::BAD_REQUEST, "invalid_input"),
            ErrorKind::NotFound => (StatusCode::NOT_FOUND, "not_found"),
            ErrorKind::InUse => (StatusCode::CONFLICT, "in_use"),
            ErrorKind::WrongStream => (StatusCode::CONFLICT, "wrong_stream"),
            ErrorKind::Gap => (StatusCode::CONFLICT, "gap"),
            ErrorKind::Damaged => (StatusCode::INTERNAL_SERVER_ERROR, "damaged"),
            ErrorKind::Closed => (StatusCode::SERVICE_UNAVAILABLE, "closed"),
            ErrorKind::Unavailable => (StatusCode::SERVICE_UNAVAILABLE, "unavailable"),
            _ => (StatusCode::INTERNAL_SERVER_ERROR, "failed"),
        };
        Self::new(status, kind, error)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let challenge =
            (self.0 == StatusCode::UNAUTHORIZED).then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
        let is_refused = matches!(self.0, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN);
        let mark = is_refused.then(|| Extension(Refused(self.1.message.clone())));
        (self.0, challenge, mark, [(header::CONTENT_TYPE, JSON)], self.to_json()).into_response()
    }
}

/// Gives the router's own refusals the form that ours have.
pub(super) fn in_json(response: Response) -> Response {
    let status = response.status();
    if status.is_success() || response.headers().get(header::CONTENT_TYPE) == Some(&JSON) {
        return response;
    }
    let (kind, message) = match status {
        StatusCode::NOT_FOUND => ("no_route", "there is no such route; is it the same release?"),
        StatusCode::METHOD_NOT_ALLOWED => ("wrong_method", "use a method from the Allow header"),
        StatusCode::BAD_REQUEST => ("invalid_input", "the path or the query is not valid"),
        _ => ("failed", "the request failed"),
    };
    let (mut head, _) = response.into_parts();
    head.headers.remove(header::CONTENT_LENGTH);
    head.headers.insert(header::CONTENT_TYPE, JSON);
    Response::from_parts(head, Body::from(ApiError::new(status, kind, message).to_json()))
}

/// Reads a request's JSON. No body at all stands for an empty object.
pub(super) fn parse<T: DeserializeOwned>(body: &Bytes) -> Reply<T> {
    let json = match body.trim_ascii_start().first() {
        None => &b"{}"[..],
        Some(b'{') => body,
        // Serde would take an array's items for the fields, in order.
        Some(_) => return Err(ApiError::invalid("the request's body is not a JSON object")),
    };
    serde_json::from_slice(json).map_err(|error| {
        let error = text::printable(&error.to_string());
        ApiError::invalid(format_args!("the request's body is not valid: {error}"))
    })
}
