//! What can go wrong with a log.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

use crate::{CursorName, Edge, FORMAT_VERSION, MAX_CURSORS, SequenceNumber, ShardId};

/// A result whose error is this crate's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure of the log. It can be cloned, because one failed sync fails every waiter.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// Another process, or another [`Log`](crate::Log) in this one, holds the directory.
    #[error("{0:?} is in use by another fanlog process; stop it, or choose another directory")]
    Locked(PathBuf),
    /// There is no log to open.
    #[error("{0:?} holds no log; check the path, or start one there with `fanlog run`")]
    NoLog(PathBuf),
    /// A new log would take over files that are not its own.
    #[error("{0:?} exists but belongs to no log; move it away, or choose another directory")]
    Occupied(PathBuf),
    /// A new log would not fit its volume.
    #[error(
        "{path:?} has {} MiB free, and a log with the smallest max_disk needs {} MiB; use a larger volume",
        free >> 20,
        needed >> 20
    )]
    NoRoom {
        /// The directory.
        path: PathBuf,
        /// The bytes that are free there.
        free: u64,
        /// The least that it needs.
        needed: u64,
    },
    /// A later release wrote the log.
    #[error(
        "{path:?} has format version {found}, and this release reads up to {FORMAT_VERSION}; \
         upgrade fanlog"
    )]
    NewerFormat {
        /// The segment.
        path: PathBuf,
        /// Its version.
        found: u32,
    },
    /// The file system refused a call.
    #[error("cannot {action} {path:?}: {cause}; {}", remedy(cause))]
    Io {
        /// What was being done.
        action: &'static str,
        /// To what.
        path: PathBuf,
        /// The system's error.
        cause: Arc<io::Error>,
    },
    /// Bytes that were synced are no longer what was written.
    #[error("{0}; stop fanlog and run `fanlog verify --repair`")]
    Damaged(Box<Damage>),
    /// The log was closed.
    #[error("the log is closed")]
    Closed,
    /// The log was opened only to be looked at.
    #[error("the log was opened for reading only")]
    ReadOnly,
    /// A new cursor would be one too many.
    #[error(
        "cannot create cursor {0}: there are {MAX_CURSORS} cursors, which is the limit; delete one \
         with `fanlog cursor delete`"
    )]
    TooManyCursors(CursorName),
    /// The log does not know the shard.
    #[error("the log has no shard {0}")]
    UnknownShard(ShardId),
    /// Something was appended after the shard's end.
    #[error("shard {0} has ended and takes no more records")]
    ShardEnded(ShardId),
    /// A value does not fit the format, or the writer's thread is gone.
    #[error("the log cannot go on: {0}")]
    Internal(String),
}

impl Error {
    pub(crate) fn damaged(path: &Path, offset: u64, what: &'static str) -> Self {
        Self::Damaged(Box::new(Damage { path: path.into(), offset, what, affected: Vec::new() }))
    }

    pub(crate) fn io_kind(&self) -> Option<io::ErrorKind> {
        match self {
            Self::Io { cause, .. } => Some(cause.kind()),
            _ => None,
        }
    }

    /// Whether the call can be tried again once there is room. A sync never can: whatever made it
    /// fail, the pages that it did not store may now count as clean.
    pub(crate) fn is_disk_full(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        !matches!(self, Self::Io { action: "sync", .. })
            && matches!(self.io_kind(), Some(StorageFull | QuotaExceeded))
    }

    /// Adds to a report of damage what it touches.
    pub(crate) fn affecting(mut self, affected: impl IntoIterator<Item = Affected>) -> Self {
        if let Self::Damaged(damage) = &mut self {
            damage.affected.extend(affected);
        }
        self
    }
}

fn remedy(cause: &io::Error) -> &'static str {
    use io::ErrorKind::*;
    match cause.kind() {
        _ if crate::fs::is_out_of_descriptors(cause) => "raise the limit on open files",
        PermissionDenied | ReadOnlyFilesystem => "choose a directory that this user can write to",
        StorageFull | QuotaExceeded => "free some space on that disk",
        NotADirectory | AlreadyExists | NotFound => "check the data directory's path",
        _ => "check the disk, then start again",
    }
}

/// Names the action and the path of a failed call.
pub(crate) trait Context<T> {
    fn context(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T> Context<T> for io::Result<T> {
    fn context(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::Io { action, path: path.into(), cause: Arc::new(cause) })
    }
}

/// Where a segment is damaged, and what that touches.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Damage {
    /// The segment.
    pub path: PathBuf,
    /// Where the damaged frame starts.
    pub offset: u64,
    /// What is wrong there.
    pub what: &'static str,
    /// The records that cannot be read.
    pub affected: Vec<Affected>,
}

/// Records of one shard that damage has made unreadable.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Affected {
    /// The shard.
    pub shard: ShardId,
    /// Their indexes. An empty range stands for any that the shard had from there on.
    pub indexes: Range<u64>,
    /// A sound record before them, if one is known.
    pub after: Option<SequenceNumber>,
    /// A sound record after them, if one is known.
    pub before: Option<SequenceNumber>,
}

impl Affected {
    /// Whatever records `shard` had past `tip`.
    pub(crate) fn past(shard: &ShardId, tip: &Edge) -> Self {
        let indexes = tip.index..tip.index;
        Self { shard: shard.clone(), indexes, after: tip.last.clone(), before: None }
    }
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 8;
        write!(f, "{:?} is damaged at offset {}: {}", self.path, self.offset, self.what)?;
        for (i, affected) in self.affected.iter().take(SHOWN).enumerate() {
            write!(f, "{} {affected}", if i == 0 { "; this affects" } else { "," })?;
        }
        match self.affected.len().saturating_sub(SHOWN) {
            0 => Ok(()),
            more => write!(f, " and {more} more"),
        }
    }
}

impl fmt::Display for Affected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Range { start, end } = self.indexes;
        if start < end {
            write!(f, "{} (records {start} to {} of the log", self.shard, end - 1)?;
        } else {
            write!(f, "{} (any records from {start} on", self.shard)?;
        }
        if let Some(after) = &self.after {
            write!(f, ", after sequence number {after}")?;
        }
        if let Some(before) = &self.before {
            write!(f, ", before sequence number {before}")?;
        }
        write!(f, ")")
    }
}
