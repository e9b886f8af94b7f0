//! Passing a request to read the configuration again to `fanlog run`.

use std::path::PathBuf;
use std::sync::OnceLock;

use fanlog_storage::CursorName;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};
use tracing::Span;

use crate::{Error, ErrorKind, Result};

pub(crate) const NOT_RUNNING: &str =
    "`fanlog run` is not running here, so there is nothing to reload";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Reload {
    pub dry_run: bool,
    /// Processors to start again though their settings are the same.
    pub restart: Vec<CursorName>,
    /// Processors to stop until the next reload. If there are any, no file is read.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stop: Vec<CursorName>,
    /// Whether to leave the other workers of a fleet alone.
    pub local: bool,
    /// The stream that it came through. Processors are stopped only on that one.
    #[serde(skip)]
    pub stream: Option<String>,
}

/// What a reload did, or would do.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Reloaded {
    pub applied: bool,
    pub changes: Vec<Changed>,
    pub started: Vec<CursorName>,
    pub stopped: Vec<CursorName>,
    pub restarted: Vec<CursorName>,
    /// Those of the last two whose calls had not ended when this was sent.
    pub finishing: Vec<CursorName>,
    /// Why each of those that should have started has not. They are tried again.
    #[serde(default)]
    pub failures: Vec<String>,
    pub needs_restart: Vec<String>,
    #[serde(default)]
    pub streams: StreamsReloaded,
    pub other_workers: Vec<WorkerReloaded>,
}

/// The `[streams.NAME]` tables that have come, changed and gone.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct StreamsReloaded {
    pub added: Vec<String>,
    pub restarted: Vec<String>,
    pub removed: Vec<RemovedStream>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct RemovedStream {
    pub name: String,
    /// It is kept.
    pub data_dir: PathBuf,
    /// Whether fanlog may have a consumer registered on it.
    pub is_billed: bool,
}

impl RemovedStream {
    /// What the stream leaves behind.
    pub fn leftovers(&self) -> String {
        let dir = &self.data_dir;
        match self.is_billed {
            true => format!(
                "{dir:?} is kept, and its consumer is still billed until `fanlog deregister \
                 --data-dir {dir:?}` removes it"
            ),
            false => format!("{dir:?} is kept"),
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct WorkerReloaded {
    pub worker: String,
    pub reloaded: Option<Reloaded>,
    pub error: Option<String>,
}

/// A setting, with its values as they may be shown. `None` is for one that is not set.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Changed {
    pub setting: String,
    pub before: Option<String>,
    pub after: Option<String>,
}

/// With the span that says who asked, and the way to answer.
pub(crate) type Request = (Reload, Span, oneshot::Sender<Result<Reloaded>>);

/// It is set only in `fanlog run`.
#[derive(Debug, Default)]
pub(crate) struct Reloads(OnceLock<mpsc::Sender<Request>>);

impl Reloads {
    /// From now on requests go to the result.
    pub fn take_requests(&self) -> mpsc::Receiver<Request> {
        let (sender, receiver) = mpsc::channel(16);
        self.0.get_or_init(|| sender);
        receiver
    }

    /// Whether `fanlog run` gives the host its processors.
    pub fn are_taken(&self) -> bool {
        self.0.get().is_some()
    }

    pub async fn ask(&self, reload: Reload) -> Result<Reloaded> {
        let unable = || Error::new(ErrorKind::Unavailable, NOT_RUNNING);
        let (reply, answer) = oneshot::channel();
        let _ = self.0.get().ok_or_else(unable)?.send((reload, Span::current(), reply)).await;
        answer.await.map_err(|_| unable())?
    }

    pub async fn answer_worker(&self, reload: Reload) -> Result<Reloaded> {
        /// An answer has to fit a row.
        const MAX_CHANGES: usize = 100;
        let mut reloaded = self.ask(reload).await?;
        reloaded.changes.truncate(MAX_CHANGES);
        Ok(reloaded)
    }
}
