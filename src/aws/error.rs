//! What went wrong with a call or a subscription, sorted by what to do about it.

use std::error::Error as StdError;
use std::fmt;

use aws_credential_types::provider::error::CredentialsError;
use aws_sdk_kinesis::error::{ProvideErrorMetadata, SdkError};

use crate::net::BadSetting;
use crate::text::printable;
use crate::{Error, ErrorKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    /// A fault of the network or the service, or an event that cannot be decoded. Try again.
    Transient,
    Throttled,
    /// The shard has a subscription that is too young to replace, or the consumer is not active.
    InUse,
    /// Someone else subscribes as our consumer.
    Rival,
    /// The shard, the stream or the consumer is gone; this does not say which.
    NotFound,
    /// The request will fail again unless it changes.
    Invalid,
    ExpiredIterator,
    /// The stream's key cannot be used until someone mends it.
    Kms,
    Denied,
    /// There are none, or they were refused.
    Credentials,
    /// The endpoint, the proxy or the certificates are set wrongly.
    Setting,
}

/// How AWS begins to say that a time of ours is too far from its own. The SDK corrects its signatures
/// after the first such reply, and a start that is in Kinesis's future soon is not.
const CLOCKS_DIFFER: [&str; 3] = [
    "Signature expired",
    "Signature not yet current",
    "The timestampInMillis parameter cannot be greater",
];

impl Cause {
    fn of(code: &str, message: &str) -> Self {
        match code.strip_suffix("Exception").unwrap_or(code) {
            _ if CLOCKS_DIFFER.iter().any(|start| message.starts_with(start)) => Self::Transient,
            "ResourceInUse" => Self::InUse,
            "ResourceNotFound" => Self::NotFound,
            "InvalidArgument" | "Validation" | "DryRunOperation" | "UnknownOperation" => {
                Self::Invalid
            }
            "ExpiredIterator" => Self::ExpiredIterator,
            "LimitExceeded"
            | "ProvisionedThroughputExceeded"
            | "RequestLimitExceeded"
            | "Throttling"
            | "TooManyRequests"
            | "SlowDown"
            | "KMSThrottling" => Self::Throttled,
            "AccessDenied" | "AuthorizationError" | "NotAuthorized" | "OptInRequired" => {
                Self::Denied
            }
            "ExpiredToken"
            | "UnrecognizedClient"
            | "InvalidClientTokenId"
            | "InvalidAccessKeyId"
            | "InvalidSignature"
            | "IncompleteSignature"
            | "MissingAuthenticationToken"
            | "SignatureDoesNotMatch" => Self::Credentials,
            code if code.starts_with("KMS") => Self::Kms,
            _ => Self::Transient,
        }
    }

    /// Whether someone has to act before a retry can work.
    pub fn needs_attention(self) -> bool {
        use Cause::*;
        matches!(self, Rival | Invalid | Kms | Denied | Credentials | Setting)
    }

    /// The value of a metric's label.
    pub fn label(self) -> &'static str {
        match self {
            Self::Transient => "transient",
            Self::Throttled => "throttled",
            Self::InUse => "in_use",
            Self::Rival => "rival",
            Self::NotFound => "not_found",
            Self::Invalid => "invalid",
            Self::ExpiredIterator => "expired_iterator",
            Self::Kms => "kms",
            Self::Denied => "denied",
            Self::Credentials => "credentials",
            Self::Setting => "setting",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct CallError {
    /// Another service's has its prefix, as in `dynamodb:Scan`.
    pub operation: &'static str,
    pub cause: Cause,
    message: String,
}

impl CallError {
    pub fn new(operation: &'static str, cause: Cause, message: impl fmt::Display) -> Self {
        // A refused signature is explained with the whole request, session token included.
        let mut message = message.to_string();
        for secret in ["The Canonical String", "x-amz-security-token"] {
            message.truncate(message.find(secret).unwrap_or(message.len()));
        }
        Self { operation, cause, message: printable(message.trim_end().trim_end_matches('.')) }
    }

    pub fn transient(operation: &'static str, message: impl fmt::Display) -> Self {
        Self::new(operation, Cause::Transient, message)
    }

    /// An exception that Kinesis named, in a reply or in mid-stream.
    pub fn exception(operation: &'static str, code: &str, message: &str) -> Self {
        // Some servers send `namespace#Name`, and event streams can start it in lower case.
        let mut code = code.rsplit('#').next().unwrap_or(code).to_owned();
        if code.get(..3).is_some_and(|start| start.eq_ignore_ascii_case("kms")) {
            code.replace_range(..3, "KMS");
        } else if let Some(first) = code.get_mut(..1) {
            first.make_ascii_uppercase();
        }
        let separator = if message.is_empty() { "" } else { ": " };
        Self::new(operation, Cause::of(&code, message), format_args!("{code}{separator}{message}"))
    }

    pub fn from_sdk<E>(operation: &'static str, error: &SdkError<E>) -> Self
    where
        E: StdError + ProvideErrorMetadata + 'static,
    {
        if let Some(code) = error.code() {
            return Self::exception(operation, code, error.message().unwrap_or_default());
        }
        let status = error.raw_response().map(|response| response.status());
        match status.filter(|status| !status.is_success()).map(|status| status.as_u16()) {
            Some(403) => Self::new(operation, Cause::Denied, "HTTP status 403"),
            Some(status) => Self::transient(operation, format_args!("HTTP status {status}")),
            // The outermost layers say no more than "dispatch failure".
            None => Self::from_chain(operation, error.source().unwrap_or(error)),
        }
    }

    pub fn from_chain(operation: &'static str, error: &(dyn StdError + 'static)) -> Self {
        let chain = || std::iter::successors(Some(error), |&error| error.source());
        if let Some(setting) = chain().find_map(|error| error.downcast_ref::<BadSetting>()) {
            return Self::new(operation, Cause::Setting, setting);
        }
        let credentials = chain().find_map(|error| error.downcast_ref::<CredentialsError>());
        if let Some(CredentialsError::CredentialsNotLoaded(_)) = credentials {
            return Self::new(operation, Cause::Credentials, "no AWS credentials were found");
        }
        // The SDK quotes the URL, which can end with a token.
        if chain().any(|error| error.to_string().starts_with("failed to apply endpoint")) {
            return Self::new(operation, Cause::Setting, BadSetting::of_url());
        }
        let mut texts: Vec<_> = chain().map(ToString::to_string).collect();
        texts.retain(|text| !["", "io error", "other"].contains(&text.as_str()));
        texts.dedup();
        let cause = credentials.map_or(Cause::Transient, |_| Cause::Credentials);
        Self::new(operation, cause, texts.join(": "))
    }

    /// What Kinesis said, without our advice.
    #[cfg(feature = "cli")]
    pub fn message(&self) -> &str {
        &self.message
    }

    pub fn into_rival(self) -> Self {
        let message = "another process is subscribing to this shard as the same consumer";
        Self::new(self.operation, Cause::Rival, message)
    }

    /// The SDK has learnt the service's time from such a refusal, so the next try can work.
    pub fn is_for_the_clock(&self) -> bool {
        CLOCKS_DIFFER[..2].iter().any(|words| self.message.contains(words))
    }

    /// A full stream and a rate limit have the same exception.
    fn may_lack_a_slot(&self) -> bool {
        (self.operation, self.cause) == ("RegisterStreamConsumer", Cause::Throttled)
            && !["Rate exceeded", "CREATING"].iter().any(|words| self.message.contains(words))
    }

    fn lacks_fan_out(&self) -> bool {
        let unknown = ["UnknownOperation", "InvalidAction", "NotImplemented", "HTTP status 501"];
        (self.operation.contains("Consumer") || self.operation == "SubscribeToShard")
            && unknown.iter().any(|code| self.message.starts_with(code))
    }
}

impl fmt::Display for CallError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { operation, cause, message } = self;
        write!(f, "{operation} failed: {message}")?;
        match cause {
            Cause::Denied if operation.contains(':') => {
                write!(f, "; allow {operation} for these credentials")
            }
            Cause::Denied => write!(f, "; allow kinesis:{operation} for these credentials"),
            Cause::Credentials => f.write_str(
                "; set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, to valid \
                 credentials, or run with a role",
            ),
            Cause::Kms if !operation.contains(':') => {
                f.write_str("; check the stream's KMS key, and allow kms:Decrypt on it")
            }
            Cause::Rival => f.write_str("; give each deployment a consumer name of its own"),
            _ if self.may_lack_a_slot() => f.write_str(
                "; if the stream has no free consumer slot, deregister one or use polling mode",
            ),
            _ if self.lacks_fan_out() => {
                f.write_str("; this endpoint has no enhanced fan-out, so use --mode polling")
            }
            _ => Ok(()),
        }
    }
}

impl From<CallError> for Error {
    fn from(failure: CallError) -> Self {
        let new = |kind| Self::new(kind, &failure);
        let error = match failure.cause {
            Cause::Denied | Cause::Kms => new(ErrorKind::AccessDenied),
            Cause::Credentials => new(ErrorKind::Credentials),
            Cause::NotFound => new(ErrorKind::NotFound),
            Cause::Invalid | Cause::Setting => new(ErrorKind::InvalidInput),
            Cause::Transient => {
                let remedy = "check the network, the region and the endpoint";
                Self::new(ErrorKind::Unavailable, format_args!("{failure}; {remedy}"))
            }
            Cause::Throttled | Cause::InUse if !failure.may_lack_a_slot() => Self::busy(&failure),
            _ => new(ErrorKind::Unavailable),
        };
        error.caused_by(std::sync::Arc::from(Box::<dyn StdError + Send + Sync>::from(
            failure.message,
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_difference_of_clocks_is_not_taken_for_bad_credentials_or_a_bad_position() {
        let (signature, argument) = ("InvalidSignatureException", "InvalidArgumentException");
        let cases = [
            (signature, "Signature expired: 20260301T020000Z is now earlier", Cause::Transient),
            (signature, "Signature not yet current: 20260301T020000Z is", Cause::Transient),
            (signature, "The request signature we calculated does not match", Cause::Credentials),
            (argument, "The timestampInMillis parameter cannot be greater than", Cause::Transient),
            (argument, "StartingSequenceNumber 17 is invalid", Cause::Invalid),
        ];
        for (code, message, cause) in cases {
            assert_eq!(CallError::exception("GetShardIterator", code, message).cause, cause);
        }
    }
}
