//! The flags by which a command finds a fanlog: by its directory, or at a URL.

use std::path::PathBuf;

use clap::{ArgMatches, Args, Command, FromArgMatches};

use super::data_dir::{DataDir, Layout};
use crate::config::Settings;
use crate::config::directories::Root;
use crate::outcome::{CommandError, Outcome};
use crate::secret::SecretUrl;
use crate::settings::values::path;
use crate::tools::instance::{Address, Instance};
use crate::tools::overview::Subject;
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
    fn remote(&self) -> Outcome<Option<Instance>> {
        let RemoteFlags { url, token_file, ca_file } = &self.remote;
        match url {
            Some(url) => {
                let remote = Remote::new(url, token_file.as_deref(), ca_file.as_deref())?;
                Ok(Some(Instance {
                    address: Address::Url(remote),
                    stream: self.dir.stream.clone(),
                }))
            }
            None if self.dir.is_given() => Ok(None),
            None => {
                Err(CommandError::Usage("give --data-dir, a --config that has data_dir, or --url"))
            }
        }
    }

    /// A stream that is named is held against the directory's own.
    fn in_dir(&self, dir: PathBuf) -> Instance {
        let stream =
            self.dir.stream.clone().filter(|name| Some(name) != Root::name_of_home(&dir).as_ref());
        Instance { stream, ..Instance::in_dir(dir) }
    }

    /// The one stream that is meant.
    pub fn instance(&self) -> Outcome<Instance> {
        match self.remote()? {
            Some(instance) => Ok(instance),
            None if let Layout::One(dir) = self.dir.layout()? => Ok(self.in_dir(dir)),
            None => Ok(Instance::in_dir(self.dir.path()?)),
        }
    }

    /// All streams, unless one is named.
    pub fn subject(&self) -> Outcome<Subject> {
        match self.remote()? {
            Some(instance) if instance.stream.is_some() => Ok(Subject::One(instance)),
            Some(process) => Ok(Subject::Several { process, dirs: Vec::new(), only: None }),
            None => match self.dir.layout()? {
                Layout::One(dir) => Ok(Subject::One(self.in_dir(dir))),
                Layout::Several(several) => several.subject(self.dir.stream.as_deref()),
            },
        }
    }

    pub fn is_remote(&self) -> bool {
        self.remote.url.is_some()
    }

    /// As [`DataDir::settings`]. A fanlog at a URL finds the stream by itself.
    pub async fn settings(&self, given: Settings) -> Outcome<Settings> {
        let mut settings = self.dir.settings(given).await?;
        settings.stream.name.take_if(|_| self.is_remote());
        Ok(settings)
    }
}

/// What is typed wins over a variable. Among variables the URL wins, since an image sets the
/// directory for all its commands.
impl FromArgMatches for Location {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let dir = DataDir::from_arg_matches(matches)?;
        let is_typed = |id| dir.typed.has(id);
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
            !is_typed("url") && ["data_dir", "config", "lease_table"].into_iter().any(is_typed)
        });
        Ok(Self { dir, remote })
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
