//! Errors, as Kinesis names them.

use std::fmt;

use fanlog_storage::ShardId;
use http::StatusCode;
use serde_json::{Value, json};

use crate::aws::{CallError, Cause};
use crate::{Error, text};

#[derive(Clone, Debug)]
pub(super) struct Fault {
    pub status: StatusCode,
    pub kind: &'static str,
    pub message: String,
}

impl Fault {
    pub fn new(kind: &'static str, message: impl fmt::Display) -> Self {
        Self {
            status: StatusCode::BAD_REQUEST,
            kind,
            message: text::printable(&message.to_string()),
        }
    }

    pub fn invalid(message: impl fmt::Display) -> Self {
        Self::new("InvalidArgumentException", message)
    }

    pub fn denied(message: impl fmt::Display) -> Self {
        Self::new("AccessDeniedException", message)
    }

    pub fn not_served(operation: &str) -> Self {
        Self::denied(format_args!(
            "this is fanlog, which serves only Kinesis's reading calls; send {operation} to Kinesis itself"
        ))
    }

    /// KCL takes this for the shard's end.
    pub fn no_shard(shard: &ShardId) -> Self {
        Self::new(
            "ResourceNotFoundException",
            format_args!("neither Kinesis nor fanlog has {shard}"),
        )
    }

    /// Every client tries again after this, from where it was.
    pub fn unavailable(message: impl fmt::Display) -> Self {
        Self {
            status: StatusCode::SERVICE_UNAVAILABLE,
            ..Self::new("InternalFailureException", message)
        }
    }

    /// Only another worker gets this, for a shard that is not ingested here.
    pub fn misdirected() -> Self {
        Self { status: StatusCode::MISDIRECTED_REQUEST, ..Self::unavailable("the shard has moved") }
    }

    /// As the frame that ends a subscription. An event stream has fewer kinds of error than a call.
    pub fn to_frame(&self) -> Vec<u8> {
        let kind = match self.kind {
            "ResourceNotFoundException" => self.kind,
            _ => "InternalFailureException",
        };
        super::reply::frame("exception", kind, &json!({ "message": self.message }))
    }

    pub fn to_value(&self) -> Value {
        json!({ "__type": self.kind, "message": self.message })
    }
}

/// Whatever keeps fanlog from answering is no fault of the client's.
impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::unavailable(format_args!("fanlog cannot answer for now: {error}"))
    }
}

impl From<CallError> for Fault {
    fn from(error: CallError) -> Self {
        match error.cause {
            Cause::Throttled if !error.operation.starts_with("List") => {
                Self::new("ProvisionedThroughputExceededException", error)
            }
            _ => Error::from(error).into(),
        }
    }
}
