//! Refusals, named as Kinesis names them.

use std::borrow::Cow;

use super::options::ACCOUNT;

pub(super) type Result<T> = std::result::Result<T, SimError>;

/// Why the simulator refused something. An SDK would see the same name and message.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{name}: {message}")]
pub struct SimError {
    name: Cow<'static, str>,
    message: String,
}

impl SimError {
    /// The exception's name, such as `ResourceNotFoundException`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What was wrong.
    pub fn message(&self) -> &str {
        &self.message
    }

    pub(super) fn new(name: impl Into<Cow<'static, str>>, message: impl Into<String>) -> Self {
        Self { name: name.into(), message: message.into() }
    }

    pub(super) fn not_found(message: impl Into<String>) -> Self {
        Self::new("ResourceNotFoundException", message)
    }

    pub(super) fn in_use(message: impl Into<String>) -> Self {
        Self::new("ResourceInUseException", message)
    }

    pub(super) fn invalid(message: impl Into<String>) -> Self {
        Self::new("InvalidArgumentException", message)
    }

    /// A member breaks a constraint of the API model, whatever the stream's state.
    pub(super) fn validation(message: impl Into<String>) -> Self {
        Self::new("ValidationException", message)
    }

    pub(super) fn limit(message: impl Into<String>) -> Self {
        Self::new("LimitExceededException", message)
    }

    pub(super) fn throughput(message: impl Into<String>) -> Self {
        Self::new("ProvisionedThroughputExceededException", message)
    }

    pub(super) fn status(&self) -> http::StatusCode {
        use http::StatusCode as Status;
        match self.name.strip_suffix("Exception").unwrap_or(&self.name) {
            "InternalFailure" | "InternalError" | "InternalServerError" => {
                Status::INTERNAL_SERVER_ERROR
            }
            "BadGateway" => Status::BAD_GATEWAY,
            "ServiceUnavailable" => Status::SERVICE_UNAVAILABLE,
            "GatewayTimeout" => Status::GATEWAY_TIMEOUT,
            "RequestTimeout" => Status::REQUEST_TIMEOUT,
            "RequestEntityTooLarge" => Status::PAYLOAD_TOO_LARGE,
            "MissingAuthenticationToken" | "InvalidClientTokenId" => Status::FORBIDDEN,
            _ => Status::BAD_REQUEST,
        }
    }

    pub(super) fn to_json(&self) -> Vec<u8> {
        serde_json::json!({ "__type": self.name, "message": self.message }).to_string().into()
    }
}

pub(super) fn no_stream(name: &str) -> SimError {
    SimError::not_found(format!("Stream {name} under account {ACCOUNT} not found."))
}
