//! A log's settings.

use std::sync::Arc;
use std::time::Duration;

use crate::fs::{Disk, FileSystem};

/// The options that can be [changed](crate::Log::set_limits) while a log is open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// As [`Options::max_disk`].
    pub max_disk: u64,
    /// As [`Options::tip_size`].
    pub tip_size: usize,
    /// As [`Options::sync_interval`].
    pub sync_interval: Duration,
    /// As [`Options::flush_interval`].
    pub flush_interval: Duration,
}

/// How to open a log. None of this is stored.
#[derive(Clone, Debug)]
pub struct Options {
    /// What metrics call the log. `None` takes its stream's name.
    pub name: Option<String>,
    /// The span that its threads log in.
    pub span: tracing::Span,
    /// The most bytes that the segments may take together.
    pub max_disk: u64,
    /// Segments older than this are deleted once every cursor has read them.
    pub max_age: Option<Duration>,
    /// The room for frames in each segment. `None` takes a 16th of `max_disk`, up to 64 MiB.
    pub segment_size: Option<u64>,
    /// How long records and commits gather for one sync, when nothing waits for them.
    pub sync_interval: Duration,
    /// The least time between the syncs that several callers' flushes cause.
    pub flush_interval: Duration,
    /// The most bytes of written records that stay in memory for readers at the tip.
    pub tip_size: usize,
    /// How long a full log still counts a reader that does nothing as asking, and as advancing.
    pub patience: Duration,
    /// How long to wait for another process to release the directory.
    pub lock_wait: Duration,
    /// Whether to keep the catalogue. Without it a look-up reads each segment's summary in turn.
    /// sled uses the real disk whatever `fs` is.
    pub catalog: bool,
    /// The file system.
    pub fs: Arc<dyn FileSystem>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            name: None,
            span: tracing::Span::none(),
            max_disk: 10 << 30,
            max_age: None,
            segment_size: None,
            sync_interval: Duration::from_millis(100),
            flush_interval: Duration::from_millis(10),
            tip_size: 16 << 20,
            patience: Duration::from_secs(60),
            lock_wait: Duration::ZERO,
            catalog: true,
            fs: Arc::new(Disk),
        }
    }
}

impl Options {
    /// The limits that a log is opened with.
    pub fn limits(&self) -> Limits {
        let Self { max_disk, tip_size, sync_interval, flush_interval, .. } = *self;
        Limits { max_disk, tip_size, sync_interval, flush_interval }
    }

    /// These options, with other limits.
    pub fn with_limits(self, limits: Limits) -> Self {
        let Limits { max_disk, tip_size, sync_interval, flush_interval } = limits;
        Self { max_disk, tip_size, sync_interval, flush_interval, ..self }
    }

    /// The room for frames in each segment, whether or not it is given.
    pub fn segment_size(&self) -> u64 {
        self.segment_size.unwrap_or((self.max_disk / 16).clamp(64 << 10, 64 << 20))
    }
}
