//! The stream and the consumer that a command is about, from its settings and its directory.

use std::path::Path;
use std::time::{Duration, Instant};

use fanlog_storage::{CursorName, Stream};

use super::client::Purpose;
use super::instance::{Instance, connect_to_stream};
use super::{client, leases};
use crate::config::{Settings, credentials};
use crate::cursor::control::{ControlFile, Controls};
use crate::fleet::Table;
use crate::kinesis::timing::Timing;
use crate::kinesis::{Api, StreamRef};
use crate::outcome::Outcome;
use crate::{Consumer, ErrorKind, Status};

/// Another command can have the directory for a moment, and so can a `run` that has no socket yet.
const LOCK_WAIT: Duration = Duration::from_secs(5);

pub(crate) struct Target {
    pub found: Found,
    pub api: Api,
    /// The table that the directory is tied to, or else the one that the settings name, if any.
    pub table: Option<Table>,
}

impl Target {
    pub async fn of(settings: &Settings, purpose: Purpose) -> Outcome<Self> {
        Self::new(Found::in_dir(settings.stream.data_dir.as_deref(), purpose).await?, settings)
            .await
    }

    pub async fn new(found: Found, settings: &Settings) -> Outcome<Self> {
        let api = api(found.stream(settings)?, settings).await?;
        let table = match (found.lease_table(), &settings.stream.lease_table) {
            (Some(tied), Some(named)) if tied != *named => {
                return Err(format!(
                    "the data directory belongs to lease table {tied}, not {named:?}"
                )
                .into());
            }
            (tied, named) => match tied.or(named.clone()) {
                Some(name) => {
                    Some(Table::connect(&name, credentials::dynamo(settings)?, api.region()).await?)
                }
                None => None,
            },
        };
        Ok(Self { found, api, table })
    }

    /// What the fleet's first worker fixed, if there was one.
    pub async fn fixed(&self) -> crate::Result<Option<Stream>> {
        match &self.table {
            Some(table) => leases::fixed(table, &self.api).await,
            None => Ok(None),
        }
    }

    /// What is stored with the cursors, in the fleet's table or else in `data_dir`.
    pub async fn controls(&self, data_dir: Option<&Path>) -> crate::Result<Controls> {
        match (&self.table, data_dir) {
            (Some(table), _) if self.found.is_in_fleet_or_new() => match table.is_ready().await? {
                Some(true) => table.controls().await,
                _ => Ok(Controls::new()),
            },
            (_, Some(dir)) => ControlFile::of(dir).read().await,
            (_, None) => Ok(Controls::new()),
        }
    }

    /// Whether the directory or its fleet has this cursor.
    pub async fn has_cursor(&self, name: &CursorName) -> crate::Result<bool> {
        match &self.table {
            _ if self.found.has_cursor(name) => Ok(true),
            Some(table) => table.has_cursor(name).await,
            None => Ok(false),
        }
    }

    /// The consumer of the fleet or the directory. One that starts a fleet brings its own along.
    pub fn own_consumer(&self, fixed: Option<Stream>) -> Option<String> {
        let name = fixed.map(|stream| stream.consumer_name).or_else(|| self.found.consumer_name());
        name.or_else(|| Some(self.table.as_ref()?.consumer_name()))
    }
}

/// What a data directory holds.
#[derive(Debug)]
pub(crate) enum Found {
    Nothing,
    /// Unless it is only looked at, no `run` can start while this is open.
    Stopped(Consumer),
    Running(Box<Status>),
}

impl Found {
    pub async fn in_dir(dir: Option<&Path>, purpose: Purpose) -> Outcome<Self> {
        let Some(dir) = dir else { return Ok(Self::Nothing) };
        let started = Instant::now();
        loop {
            if connect_to_stream(dir).await.is_ok() {
                return Ok(Self::Running(Box::new(client::status(&Instance::in_dir(dir)).await?)));
            }
            match purpose.open(dir).await {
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
            Self::Stopped(consumer) => Some(consumer.stream().clone().consumer_name),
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

    /// A directory that has run alone keeps its own controls until it joins a fleet.
    fn is_in_fleet_or_new(&self) -> bool {
        matches!(self, Self::Nothing) || self.lease_table().is_some()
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
        let named = settings.stream.name.as_deref().map(StreamRef::parse).transpose()?;
        let held = match self {
            Self::Nothing => {
                let problem = match &settings.stream.data_dir {
                    Some(dir) => format!("{dir:?} holds no log; name a stream with --stream"),
                    None => "no stream is known; give --stream or --data-dir".into(),
                };
                return Ok(named.ok_or(problem)?);
            }
            Self::Stopped(consumer) => consumer.stream().clone().arn,
            Self::Running(status) => status.stream_arn.clone(),
        };
        held_stream(held, named)
    }
}

/// A directory's stream, unless another is named.
pub(crate) fn held_stream(held: String, named: Option<StreamRef>) -> Outcome<StreamRef> {
    match named.map(|named| named.to_string()) {
        Some(named) if named != held && !held.ends_with(&format!(":stream/{named}")) => {
            Err(format!("the data directory holds {held}, not {named}").into())
        }
        _ => Ok(StreamRef::Arn(held)),
    }
}

/// A client for `stream`, which has made no call yet.
pub(crate) async fn api(stream: StreamRef, settings: &Settings) -> Outcome<Api> {
    Ok(Api::new(stream, credentials::kinesis(settings)?, Timing::default()).await?)
}
