//! The errors of the binary's commands. Most are only ever printed.

use crate::{Error, ErrorKind};

pub(crate) type Outcome<T = ()> = Result<T, CommandError>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum CommandError {
    #[error(transparent)]
    Library(#[from] Error),
    #[error("the connection to `fanlog run` is lost; start it, then this command again")]
    Lost,
    /// A batch could not be acknowledged, which need not end its holder.
    #[error("{0}")]
    NotInFlight(String),
    /// A fanlog cannot be reached or cannot answer, which may pass.
    #[error("{0}")]
    Unavailable(String),
    /// A fanlog's certificate is refused. At first contact that is the user's to mend; later it is
    /// one worker's, and may pass.
    #[error("{0}")]
    Untrusted(String),
    /// Stdout's reader has gone, as `head` does. That ends a command quietly.
    #[error("stdout is closed")]
    ReaderLeft,
    /// The command line is wrong in a way that its parser cannot see.
    #[error("{0}")]
    Usage(&'static str),
    #[error("{0}")]
    Other(String),
}

impl CommandError {
    pub fn is(&self, kind: ErrorKind) -> bool {
        matches!(self, Self::Library(error) if error.kind() == kind)
    }

    /// Whether the same request may succeed later, or at another worker.
    pub fn may_pass(&self) -> bool {
        matches!(self, Self::Unavailable(_) | Self::Untrusted(_))
    }
}

macro_rules! only_printed {
    ($($error:ty),*) => {$(
        impl From<$error> for CommandError {
            fn from(error: $error) -> Self {
                Self::Other(error.to_string())
            }
        }
    )*};
}

only_printed!(
    String,
    &str,
    std::io::Error,
    serde_json::Error,
    std::fmt::Error,
    http::Error,
    http::header::ToStrError,
    base64_simd::Error,
    hdrhistogram::CreationError,
    indicatif::style::TemplateError,
    fanlog_storage::Error,
    tokio::task::JoinError,
    fanlog_storage::InvalidName,
    crate::sim::SimError
);
