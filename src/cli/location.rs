//! The flags by which a command finds a fanlog: by its directory, or at a URL.

use std::path::PathBuf;

use clap::parser::ValueSource;
use clap::{ArgMatches, Args, Command, FromArgMatches};

use super::DataDir;
use crate::config::Settings;
use crate::outcome::{CommandError, Outcome};
use crate::secret::SecretUrl;
use crate::settings::values::path;
use crate::tools::client::Instance;
use crate::tools::remote::Remote;

#[derive(Debug)]
pub(super) struct Location {
    dir: DataDir,
    remote: RemoteFlags,
}

#[derive(Debug, Args)]
struct RemoteFlags {
    /// The --listen of a running fanlog, or of any of a fleet's workers, in place of --data-dir
    #[arg(long, env = "FANLOG_URL", value_name = "URL")]
    url: Option<SecretUrl>,
    /// A file with the token for --url; or put the token itself in FANLOG_TOKEN
    #[arg(long, env = "FANLOG_TOKEN_FILE", value_name = "FILE", value_parser = path())]
    token_file: Option<PathBuf>,
    /// The certificates that an https URL is trusted by, as PEM [default: the system's]
    #[arg(long, env = "FANLOG_CA_FILE", value_name = "FILE", value_parser = path())]
    ca_file: Option<PathBuf>,
}

impl Location {
    pub fn instance(&self) -> Outcome<Instance> {
        let RemoteFlags { url, token_file, ca_file } = &self.remote;
        match url {
            Some(url) => {
                Ok(Instance::Url(Remote::new(url, token_file.as_deref(), ca_file.as_deref())?))
            }
            None if !self.dir.is_given() => {
                Err(CommandError::Usage("give --data-dir, a --config that has data_dir, or --url"))
            }
            None => Ok(Instance::Dir(self.dir.path()?)),
        }
    }

    pub fn is_remote(&self) -> bool {
        self.remote.url.is_some()
    }

    /// As [`DataDir::settings`].
    pub fn settings(&self, given: Settings) -> Outcome<Settings> {
        self.dir.settings(given)
    }
}

/// What is typed wins over a variable. Among variables the URL wins, since an image sets the
/// directory for all its commands.
impl FromArgMatches for Location {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let is_typed = |id| {
            matches.ids().any(|it| it == id)
                && matches.value_source(id) == Some(ValueSource::CommandLine)
        };
        let mut remote = RemoteFlags::from_arg_matches(matches)?;
        if is_typed("url")
            && let Some(other) = ["data_dir", "lease_table"].into_iter().find(|it| is_typed(it))
        {
            let kind = clap::error::ErrorKind::ArgumentConflict;
            return Err(clap::Error::raw(
                kind,
                format!("give --url or --{}, not both", other.replace('_', "-")),
            ));
        }
        remote.url.take_if(|_| {
            !is_typed("url")
                && ["data_dir", "config", "lease_table", "stream"].into_iter().any(is_typed)
        });
        Ok(Self { dir: DataDir::from_arg_matches(matches)?, remote })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|location| *self = location)
    }
}

impl Args for Location {
    fn augment_args(command: Command) -> Command {
        RemoteFlags::augment_args(DataDir::augment_args(command))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}
