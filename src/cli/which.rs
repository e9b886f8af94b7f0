//! The flags that several commands share with `run`.

use super::flags::{Aws, Flags};
use super::{DataDir, Location};
use crate::config::Settings;
use crate::outcome::Outcome;
use crate::tools::client::{Client, Purpose};
use crate::tools::visit::Visit;

/// The settings of `run` that say which stream and which consumer are meant.
#[derive(Debug, clap::Args)]
pub(super) struct Which {
    #[command(flatten)]
    dir: DataDir,
    /// The consumer, if `run` was given its name or the directory is gone
    #[arg(long, env = "FANLOG_CONSUMER_NAME", value_name = "NAME")]
    consumer_name: Option<String>,
    /// The fleet's lease table, if the directory is gone
    #[arg(long, env = "FANLOG_LEASE_TABLE", value_name = "TABLE")]
    lease_table: Option<String>,
    #[command(flatten)]
    aws: Flags<Aws>,
}

impl Which {
    pub async fn settings(self) -> Outcome<Settings> {
        let mut given = self.aws.settings;
        given.stream.lease_table = self.lease_table;
        given.stream.consumer_name = self.consumer_name;
        self.dir.settings(given).await
    }
}

/// The settings of `run` that say where a cursor is kept.
#[derive(Debug, clap::Args)]
pub(super) struct Kept {
    #[command(flatten)]
    location: Location,
    #[command(flatten, next_help_heading = "For a fleet, if no worker is up here")]
    fleet: Box<Fleet>,
}

#[derive(Debug, clap::Args)]
struct Fleet {
    /// The lease table; needed only if the directory is gone
    #[arg(long, env = "FANLOG_LEASE_TABLE", value_name = "TABLE")]
    lease_table: Option<String>,
    #[command(flatten)]
    aws: Flags<Aws>,
}

impl Kept {
    /// Runs `work` with a client that can change cursors.
    pub async fn change<T>(self, work: impl AsyncFnOnce(&mut Client) -> Outcome<T>) -> Outcome<T> {
        let mut given = self.fleet.aws.settings;
        given.stream.lease_table = self.fleet.lease_table;
        let instance = self.location.instance()?;
        match Visit::unless_running(&instance, self.location.settings(given)).await? {
            Some(visit) => visit.change(work).await,
            None => Client::with(&instance, Purpose::Change, work).await,
        }
    }
}
