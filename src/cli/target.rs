//! The stream and the consumer that a command is about, from its settings and its directory.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use fanlog_storage::CursorName;

use super::client::Access;
use super::config::Settings;
use super::reach::{self, Reach};
use super::{Outcome, client};
use crate::kinesis::schedule::Timing;
use crate::kinesis::{Api, StreamRef};
use crate::server::socket;
use crate::{Consumer, ErrorKind, Status};

/// Another command can have the directory for a moment, and so can a `run` that has no socket yet.
const LOCK_WAIT: Duration = Duration::from_secs(5);

/// The settings of `run` that say which stream and which consumer are meant.
#[derive(Debug, clap::Args)]
pub(super) struct Which {
    /// The configuration of `run`, for the settings below
    #[arg(long, env = "FANLOG_CONFIG", value_name = "FILE", value_parser = super::values::path())]
    config: Option<PathBuf>,
    /// The directory that holds the log
    #[arg(long, env = "FANLOG_DATA_DIR", value_name = "DIR", value_parser = super::values::path())]
    data_dir: Option<PathBuf>,
    /// The stream; needed only if the directory is gone
    #[arg(long, env = "FANLOG_STREAM", value_name = "NAME_OR_ARN")]
    stream: Option<String>,
    /// The consumer, if `run` was given its name or the directory is gone
    #[arg(long, env = "FANLOG_CONSUMER_NAME", value_name = "NAME")]
    consumer_name: Option<String>,
    /// The fleet's lease table, if the directory is gone
    #[arg(long, env = "FANLOG_LEASE_TABLE", value_name = "TABLE")]
    lease_table: Option<String>,
    #[command(flatten)]
    reach: Reach,
}

impl Which {
    pub fn settings(self) -> Outcome<Settings> {
        let mut given = Settings::from(self.reach);
        (given.data_dir, given.stream) = (self.data_dir, self.stream);
        (given.lease_table, given.consumer_name) = (self.lease_table, self.consumer_name);
        Ok(given.or(self.config.as_deref().map(Settings::read).transpose()?.unwrap_or_default()))
    }
}

/// What a data directory holds.
#[derive(Debug)]
pub(super) enum Found {
    Nothing,
    /// Unless it is only looked at, no `run` can start while this is open.
    Stopped(Consumer),
    Running(Box<Status>),
}

impl Found {
    pub async fn in_dir(dir: Option<&Path>, access: Access) -> Outcome<Self> {
        let Some(dir) = dir else { return Ok(Self::Nothing) };
        let started = Instant::now();
        loop {
            if socket::connect(dir).await.is_ok() {
                return Ok(Self::Running(Box::new(client::status(dir).await?)));
            }
            match access.open(dir).await {
                Ok(consumer) => return Ok(Self::Stopped(consumer)),
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Self::Nothing),
                Err(error) if error.kind() == ErrorKind::InUse && started.elapsed() < LOCK_WAIT => {
                    tokio::time::sleep(Duration::from_millis(50)).await;
                }
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// The name that the directory's consumer goes by, if that is known.
    pub fn consumer_name(&self) -> Option<String> {
        match self {
            Self::Nothing => None,
            Self::Stopped(consumer) => Some(consumer.stream().consumer_name),
            Self::Running(status) => {
                let (_, consumer) = status.consumer_arn.as_ref()?.split_once("/consumer/")?;
                consumer.split(':').next().map(Into::into)
            }
        }
    }

    pub fn has_cursor(&self, name: &CursorName) -> bool {
        match self {
            Self::Nothing => false,
            Self::Stopped(consumer) => consumer.registry().has(name),
            Self::Running(status) => status.cursors.iter().any(|it| it.name == name.as_str()),
        }
    }

    /// The lease table that the directory is tied to.
    pub fn lease_table(&self) -> Option<String> {
        match self {
            Self::Nothing => None,
            Self::Stopped(consumer) => consumer.lease_table(),
            Self::Running(status) => status.fleet.as_ref().map(|fleet| fleet.table.clone()),
        }
    }

    /// The directory's stream, which the settings may name too, or else the one that they name.
    pub fn stream(&self, settings: &Settings) -> Outcome<StreamRef> {
        let named = settings.stream.as_deref().map(StreamRef::parse).transpose()?;
        let held = match self {
            Self::Nothing => {
                let problem = match &settings.data_dir {
                    Some(dir) => format!("{dir:?} holds no log; name a stream with --stream"),
                    None => "no stream is known; give --stream or --data-dir".into(),
                };
                return Ok(named.ok_or(problem)?);
            }
            Self::Stopped(consumer) => consumer.stream().arn,
            Self::Running(status) => status.stream_arn.clone(),
        };
        held_stream(held, named)
    }
}

/// A directory's stream, unless another is named.
pub(super) fn held_stream(held: String, named: Option<StreamRef>) -> Outcome<StreamRef> {
    match named.map(|named| named.to_string()) {
        Some(named) if named != held && !held.ends_with(&format!(":stream/{named}")) => {
            Err(format!("the data directory holds {held}, not {named}").into())
        }
        _ => Ok(StreamRef::Arn(held)),
    }
}

/// A client for `stream`, which has made no call yet.
pub(super) async fn api(stream: StreamRef, settings: &Settings) -> Outcome<Api> {
    Ok(Api::new(stream, reach::kinesis(settings)?, Timing::default()).await?)
}
