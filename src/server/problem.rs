//! Errors as HTTP replies.

use axum::Json;
use axum::body::Bytes;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::de::DeserializeOwned;

use super::wire::Problem;
use crate::{Error, ErrorKind, text};

#[derive(Debug)]
pub(super) struct Refusal(Error);

pub(super) type Reply<T = Response> = Result<T, Refusal>;

impl<E: Into<Error>> From<E> for Refusal {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let (status, kind) = match self.0.kind() {
            ErrorKind::InvalidInput => (StatusCode::BAD_REQUEST, "invalid_input"),
            ErrorKind::NotFound => (StatusCode::NOT_FOUND, "not_found"),
            ErrorKind::InUse => (StatusCode::CONFLICT, "in_use"),
            ErrorKind::Gap => (StatusCode::CONFLICT, "gap"),
            ErrorKind::Damaged => (StatusCode::INTERNAL_SERVER_ERROR, "damaged"),
            ErrorKind::Closed => (StatusCode::SERVICE_UNAVAILABLE, "closed"),
            ErrorKind::Unavailable => (StatusCode::SERVICE_UNAVAILABLE, "unavailable"),
            _ => (StatusCode::INTERNAL_SERVER_ERROR, "failed"),
        };
        (status, Json(Problem { kind: kind.into(), message: self.0.to_string() })).into_response()
    }
}

/// Reads a request's JSON. No body at all stands for the defaults.
pub(super) fn parse<T: DeserializeOwned + Default>(body: &Bytes) -> Reply<T> {
    if body.is_empty() {
        return Ok(T::default());
    }
    serde_json::from_slice(body).map_err(|error| {
        let error = text::printable(&error.to_string());
        Error::invalid(format_args!("the request's body is not valid: {error}")).into()
    })
}
