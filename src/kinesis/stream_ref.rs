//! A stream as the user has named it.

use std::fmt;

use fanlog_storage::{ShardId, Stream};

use crate::aws::Arn;
use crate::{Error, Result, text};

/// A stream as the user named it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum StreamRef {
    Name(String),
    Arn(String),
}

impl StreamRef {
    pub fn parse(text: &str) -> Result<Self> {
        match Arn::of(text) {
            _ if is_name(text) => Ok(Self::Name(text.into())),
            Arn { partition, service: "kinesis", region, account, resource }
                if [partition, region, account].into_iter().all(is_name)
                    && resource.strip_prefix("stream/").is_some_and(is_name) =>
            {
                Ok(Self::Arn(text.into()))
            }
            _ => Err(Error::invalid(format_args!(
                "{:?} is not a stream: give a name of 1 to 128 letters, digits, '_', '.' or '-', \
                 or an ARN such as arn:aws:kinesis:us-east-1:123456789012:stream/orders",
                text::printable(text)
            ))),
        }
    }

    /// Whether this can be the stream that a log was made for.
    pub fn may_be(&self, stream: &Stream) -> bool {
        match self {
            Self::Name(name) => name == stream.name(),
            Self::Arn(arn) => *arn == stream.arn,
        }
    }

    /// The stream's name, however the stream was given.
    pub fn short_name(&self) -> &str {
        let (Self::Name(text) | Self::Arn(text)) = self;
        text.rsplit('/').next().unwrap_or(text)
    }

    pub(super) fn name(&self) -> Option<String> {
        if let Self::Name(name) = self { Some(name.clone()) } else { None }
    }

    pub fn arn(&self) -> Option<String> {
        if let Self::Arn(arn) = self { Some(arn.clone()) } else { None }
    }
}

impl fmt::Display for StreamRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Name(text) | Self::Arn(text)) = self;
        f.write_str(text)
    }
}

/// Streams and consumers are named by the rule for shard ids.
pub(crate) fn is_name(text: &str) -> bool {
    text.parse::<ShardId>().is_ok()
}

/// Fails unless fanlog can call a stream so. The name is also that of a directory.
pub(crate) fn check_own_name(name: &str) -> Result<()> {
    if is_name(name) && !name.starts_with('.') {
        return Ok(());
    }
    Err(Error::invalid(format_args!(
        "a stream cannot be called {:?} here: use 1 to 128 letters, digits, '_', '.' or '-', with no \
         '.' at the start",
        text::printable(name)
    )))
}
