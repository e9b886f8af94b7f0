//! Changing a fleet's cursors from a machine where no worker is up.
//!
//! A start that is refused names such a command, so it must work while the whole fleet is down. The
//! command opens the lease table as a worker would, on a scratch log.

use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::client::{Client, Purpose};
use super::instance::Instance;
use super::leases;
use super::target::{Found, Target};
use crate::config::Settings;
use crate::fleet::Table;
use crate::outcome::Outcome;
use crate::{ConsumerBuilder, daemon};

pub(crate) struct Visit {
    pub table: Table,
    settings: Settings,
    dir: PathBuf,
}

impl Visit {
    /// `None` if `run` is up there, or there is no fleet. The settings are read only if they are
    /// needed, since they can name variables that only `run` has.
    pub async fn unless_running(
        instance: &Instance,
        settings: impl Future<Output = Outcome<Settings>>,
    ) -> Outcome<Option<Self>> {
        let Some(dir) = instance.dir() else { return Ok(None) };
        // Looking at a running process would cost it a whole status.
        if instance.may_be_running().await {
            return Ok(None);
        }
        let found = Found::in_dir(Some(dir), Purpose::Look).await?;
        let settings = match &found {
            Found::Running(_) => return Ok(None),
            Found::Stopped(_) if found.lease_table().is_none() => return Ok(None),
            Found::Stopped(_) | Found::Nothing => settings.await?,
        };
        if found.lease_table().is_none() && settings.stream.lease_table.is_none() {
            return Ok(None);
        }
        let target = Target::new(found, &settings).await?;
        Ok(target.fixed().await?.zip(target.table).map(|(stream, table)| {
            let mut settings = settings;
            settings.stream.name = Some(stream.arn);
            settings.stream.lease_table = Some(table.name.clone());
            Self { table, settings, dir: dir.into() }
        }))
    }

    /// For a worker whose log lasts as long as the directory that comes with it.
    pub fn worker(&self) -> Outcome<(ConsumerBuilder, TempDir)> {
        // It is on the volume that the user has chosen for records.
        let dir = Path::new(".").join(&self.dir);
        let scratch = tempfile::tempdir_in(dir.ancestors().find(|it| it.is_dir()).unwrap_or(&dir))?;
        let mut settings = self.settings.clone();
        settings.stream.data_dir = Some(scratch.path().into());
        settings.stream.encrypted_volume = Some(true);
        Ok((daemon::builder(settings)?, scratch))
    }

    /// Runs `work` with a client, and takes no shard.
    pub async fn change<T>(self, work: impl AsyncFnOnce(&mut Client) -> Outcome<T>) -> Outcome<T> {
        leases::evict_the_dead(&self.table).await?;
        let (builder, _scratch) = self.worker()?;
        let launch = builder.prepare().await?;
        let result = work(&mut Client::of(&launch.consumer).await?).await;
        launch.close().await;
        result
    }
}
