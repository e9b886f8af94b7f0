//! The flags by which a command finds the data directory.

use std::path::PathBuf;

use crate::config::{self, Settings};
use crate::outcome::{CommandError, Outcome};

#[derive(Debug, clap::Args)]
pub(super) struct DataDir {
    /// The directory that holds the log
    #[arg(long, env = "FANLOG_DATA_DIR", value_name = "DIR", value_parser = crate::settings::values::path())]
    data_dir: Option<PathBuf>,
    /// The configuration of `run`, in place of --data-dir
    #[arg(long, env = "FANLOG_CONFIG", value_name = "FILE", value_parser = crate::settings::values::path())]
    config: Option<PathBuf>,
}

impl DataDir {
    pub fn is_given(&self) -> bool {
        self.data_dir.is_some() || self.config.is_some()
    }

    pub fn path(&self) -> Outcome<PathBuf> {
        match (&self.data_dir, &self.config) {
            (Some(dir), _) => Ok(dir.clone()),
            (None, Some(file)) => Ok(config::read_data_dir(file)?
                .ok_or(format!("{file:?} has no data_dir; give --data-dir"))?),
            (None, None) => {
                Err(CommandError::Usage("give --data-dir, or a --config that has data_dir"))
            }
        }
    }

    /// `given` with the directory, and with the configuration's settings for what is still unset.
    pub fn settings(&self, mut given: Settings) -> Outcome<Settings> {
        let of_file = self.config.as_deref().map(config::read_settings).transpose()?;
        given.stream.data_dir = self.data_dir.clone();
        Ok(given.or(of_file.unwrap_or_default()))
    }
}
