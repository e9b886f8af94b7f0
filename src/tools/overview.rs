//! Looking at all the streams of a process, or of a directory that several share.

use std::path::PathBuf;

use futures_util::future::join_all;

use super::client::{self, Client, Purpose};
use super::instance::Instance;
use crate::Trouble;
use crate::outcome::Outcome;
use crate::status::overview::{Overview, StreamOverview};

/// What a command that only looks is to look at.
#[derive(Clone, Debug)]
pub(crate) enum Subject {
    One(Instance),
    Several {
        process: Instance,
        /// Each stream's name and directory, for when no process runs.
        dirs: Vec<(String, PathBuf)>,
        /// The stream that is meant, unless all are.
        only: Option<String>,
    },
}

impl Subject {
    /// Whether a process may be there to ask.
    pub async fn may_be_running(&self) -> bool {
        let (Self::One(instance) | Self::Several { process: instance, .. }) = self;
        instance.may_be_running().await
    }

    /// With `whole_fleet`, and at any URL, it is that of all workers together.
    pub async fn look(&self, whole_fleet: bool) -> Outcome<Overview> {
        let (process, dirs, only) = match self {
            Self::One(instance) if whole_fleet => {
                return Ok(client::fleet_status(instance).await?.into());
            }
            Self::One(instance) => return Ok(client::status(instance).await?.into()),
            Self::Several { process, dirs, only } => (process, dirs, only),
        };
        let is_meant = |name: &String| only.as_ref().is_none_or(|only| only == name);
        if self.may_be_running().await {
            let path = format!("streams?fleet={}", whole_fleet || process.dir().is_none());
            let ask = async |client: &mut Client| client.get::<Overview>(&path).await;
            let mut overview = Client::with(process, Purpose::Look, ask).await?;
            overview.streams.retain(|stream| is_meant(&stream.name));
            // A stream that a reload has removed still has its directory.
            if only.is_none() || !overview.streams.is_empty() {
                return Ok(overview);
            }
        }
        let look = async |(name, dir): &(String, PathBuf)| {
            let (status, trouble) = match client::status(&Instance::in_dir(dir)).await {
                Ok(status) => (Some(crate::Status { name: name.clone(), ..status }), None),
                Err(error) if only.is_some() => return Err(error),
                Err(error) => (None, Some(Trouble::new(error.to_string()))),
            };
            Ok(StreamOverview { name: name.clone(), trouble, status })
        };
        let looks = join_all(dirs.iter().filter(|(name, _)| is_meant(name)).map(look)).await;
        Ok(Overview { streams: looks.into_iter().collect::<Outcome<_>>()?, configuration: None })
    }
}
