//! The library's one error type.

use std::fmt;
use std::sync::Arc;

use crate::Gap;

/// A result whose error is fanlog's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What failed, on what, and what to do next. Branch on [`Error::kind`], not on the text.
///
/// The text is whole by itself. Its `source` is the system's `std::io::Error`, or the call to AWS.
///
/// ```
/// # #[cfg(feature = "sim")]
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let kinesis = fanlog::sim::Simulator::builder().start().await?;
/// # kinesis.create_stream("orders", 1)?.put("user-7", "2 apples")?;
/// # let (config, dir) = (kinesis.sdk_config(), tempfile::tempdir()?);
/// use fanlog::{Consumer, ErrorKind};
///
/// let misspelt = Consumer::builder("odrers", dir.path()).aws_config(&config).start().await;
/// assert_eq!(misspelt.err().map(|error| error.kind()), Some(ErrorKind::NotFound));
/// # Ok(()) }
/// # #[cfg(not(feature = "sim"))] fn main() {}
/// ```
#[derive(Clone)]
pub struct Error(Arc<Inner>);

#[derive(Clone)]
struct Inner {
    kind: ErrorKind,
    message: String,
    gap: Option<Gap>,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
    /// The service is there, and has asked to be tried later.
    is_busy: bool,
}

/// The sort of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// A name, a setting or a position is not valid, or no region is set.
    InvalidInput,
    /// There are no AWS credentials, or AWS does not accept them.
    Credentials,
    /// A permission is missing.
    AccessDenied,
    /// The stream, the given consumer, the log or the gap does not exist.
    NotFound,
    /// The directory or the position belongs to another stream, perhaps one of the same name.
    WrongStream,
    /// Kinesis cannot be reached, or cannot serve the request for now.
    Unavailable,
    /// Another process has the directory, or another holder has the cursor.
    InUse,
    /// A later release of fanlog wrote the directory.
    NewerFormat,
    /// The disk refused a call.
    Storage,
    /// Part of the log is damaged.
    Damaged,
    /// The cursor has reached records that are gone; see [`Error::gap`].
    Gap,
    /// The consumer has been shut down.
    Closed,
    /// A fault in fanlog itself.
    Internal,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        let (message, gap, source, is_busy) = (message.to_string(), None, None, false);
        Self(Arc::new(Inner { kind, message, gap, source, is_busy }))
    }

    fn with(mut self, change: impl FnOnce(&mut Inner)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }

    pub(crate) fn caused_by(self, source: Arc<dyn std::error::Error + Send + Sync>) -> Self {
        self.with(|it| it.source = Some(source))
    }

    /// Puts `context` before the message.
    pub(crate) fn context(self, context: impl fmt::Display) -> Self {
        self.with(|it| it.message = format!("{context}: {}", it.message))
    }

    pub(crate) fn busy(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Unavailable, message).with(|it| it.is_busy = true)
    }

    pub(crate) fn is_busy(&self) -> bool {
        self.0.is_busy
    }

    pub(crate) fn invalid(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    /// A task of ours panicked, or its runtime went away.
    pub(crate) fn task(error: tokio::task::JoinError) -> Self {
        let kind = if error.is_panic() { ErrorKind::Internal } else { ErrorKind::Closed };
        Self::new(kind, format_args!("a task of fanlog's stopped: {error}"))
            .caused_by(Arc::new(error))
    }

    pub(crate) fn at_gap(gap: Gap) -> Self {
        let message = format!("{gap}; to read on, accept it with `fanlog gaps accept {}`", gap.id);
        Self::new(ErrorKind::Gap, message).with(|it| it.gap = Some(gap))
    }

    /// The sort of error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The gap that the cursor has reached, for [`ErrorKind::Gap`].
    pub fn gap(&self) -> Option<&Gap> {
        self.0.gap.as_ref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.0.kind, self.0.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.0.source.as_deref()?)
    }
}

#[doc(hidden)]
impl From<fanlog_storage::Error> for Error {
    fn from(error: fanlog_storage::Error) -> Self {
        use fanlog_storage::Error::*;
        let kind = match &error {
            Locked(_) => ErrorKind::InUse,
            NoLog(_) | UnknownShard(_) => ErrorKind::NotFound,
            Occupied(_) | NoRoom { .. } | TooManyCursors(_) => ErrorKind::InvalidInput,
            NewerFormat { .. } => ErrorKind::NewerFormat,
            Io { cause, .. } => {
                return Self::new(ErrorKind::Storage, &error).caused_by(cause.clone());
            }
            Damaged(_) => ErrorKind::Damaged,
            Closed => ErrorKind::Closed,
            _ => ErrorKind::Internal,
        };
        Self::new(kind, error)
    }
}

#[doc(hidden)]
impl From<fanlog_storage::InvalidName> for Error {
    fn from(error: fanlog_storage::InvalidName) -> Self {
        Self::invalid(error)
    }
}

/// Runs work that waits for the disk, away from the async threads.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let span = tracing::Span::current();
    tokio::task::spawn_blocking(move || span.in_scope(work)).await.map_err(Error::task)?
}
