//! The flags by which a command finds a stream's directory.

use std::path::{Path, PathBuf};

use fanlog_storage::{Directory, Options};

use super::flags::Typed;
use crate::config::directories::Root;
use crate::config::{self, Settings, StreamTables};
use crate::outcome::{CommandError, Outcome};
use crate::settings::values::path;
use crate::tools::instance::{Address, Instance};
use crate::tools::overview::Subject;
use crate::{daemon, text};

#[derive(Debug, clap::Args)]
pub(super) struct DataDir {
    // This comes first, because clap takes each field that it reads out of the matches.
    #[command(flatten)]
    pub typed: Typed,
    /// The directory that holds the log
    #[arg(long, env = "FANLOG_DATA_DIR", value_name = "DIR", value_parser = path())]
    data_dir: Option<PathBuf>,
    /// The configuration of `run`, in place of --data-dir
    #[arg(long, env = "FANLOG_CONFIG", value_name = "FILE", value_parser = path())]
    config: Option<PathBuf>,
    /// The stream; needed only if there are several, or if there is no log yet
    #[arg(long, env = "FANLOG_STREAM", value_name = "NAME_OR_ARN")]
    pub stream: Option<String>,
}

/// What the flags lead to.
pub(super) enum Layout {
    /// A directory with one stream.
    One(PathBuf),
    Several(Several),
}

/// Streams that share a directory. There are no tables if there is no configuration.
pub(super) struct Several {
    pub root: Root,
    tables: StreamTables,
}

impl DataDir {
    pub fn is_given(&self) -> bool {
        self.data_dir.is_some() || self.config.is_some()
    }

    fn given(&self, mut given: Settings) -> Settings {
        (given.stream.data_dir, given.stream.name) = (self.data_dir.clone(), self.stream.clone());
        given
    }

    pub fn layout(&self) -> Outcome<Layout> {
        let read = |file| config::read_directories(file, self.given(Settings::default()));
        let (settings, tables) = match (&self.data_dir, &self.config) {
            (Some(dir), _) if is_one_streams(dir) => return Ok(Layout::One(dir.clone())),
            (Some(_), Some(file)) if let Ok(read) = read(file) => read,
            (Some(dir), _) => {
                let several =
                    Root::at(dir).map(|root| Several { root, tables: Default::default() });
                return Ok(several.map_or_else(|| Layout::One(dir.clone()), Layout::Several));
            }
            (None, Some(file)) => read(file)?,
            (None, None) => {
                return Err(CommandError::Usage(
                    "give --data-dir, or a --config that has data_dir",
                ));
            }
        };
        match (tables.root.clone(), settings.stream.data_dir) {
            (Some(root), _) => Ok(Layout::Several(Several { root, tables })),
            (None, Some(dir)) => Ok(Layout::One(dir)),
            (None, None) => {
                let file = self.config.as_deref().unwrap_or(Path::new(""));
                Err(format!("{file:?} has no data_dir; give --data-dir").into())
            }
        }
    }

    /// The directory of the stream that is meant.
    pub fn path(&self) -> Outcome<PathBuf> {
        match self.layout()? {
            Layout::One(dir) => Ok(dir),
            Layout::Several(several) => several.dir_of(&several.choose(self.stream.as_deref())?),
        }
    }

    /// `given` with the stream and its directory, and with the configuration's settings for what is
    /// still unset. A stream's own table wins over a variable, as it does for `run`, but not over a flag.
    pub async fn settings(&self, given: Settings) -> Outcome<Settings> {
        let (typed, given) = (self.typed.of(&given), self.given(given));
        let (mut settings, mut tables) = match &self.config {
            Some(file) => config::read_settings(file, given)?,
            None => (given, StreamTables::default()),
        };
        let name = match self.layout() {
            Ok(Layout::Several(several)) => {
                let name = several.choose(self.stream.as_deref())?;
                (settings.stream.data_dir, settings.stream.name) =
                    (Some(several.dir_of(&name)?), None);
                Some(name)
            }
            Ok(Layout::One(dir)) => {
                let name = Root::name_of_home(&dir);
                settings.stream.name.take_if(|given| Some(&*given) == name.as_ref());
                name
            }
            Err(_) if tables.is_empty() => None,
            Err(_) => Some(choose(self.stream.as_deref(), tables.names(), |_| None)?),
        };
        if let Some(name) = name.filter(|name| tables.get(name).is_some()) {
            let data_dir = settings.stream.data_dir;
            tables.overrule(&name, typed);
            settings = daemon::settings_of(&tables, &name).await?;
            settings.stream.data_dir = data_dir;
        } else if !tables.is_empty() {
            // The file's is only the start of its name, and the directory knows the whole.
            settings.stream.lease_table = typed.stream.lease_table;
        }
        Ok(settings)
    }
}

fn is_one_streams(dir: &Path) -> bool {
    Root::at(dir).is_none() && Directory::size_of(dir, Options::default()) > 0
}

/// A command never guesses which of several streams is meant. `by_arn` gives a name for any other text.
fn choose(
    given: Option<&str>,
    mut names: Vec<String>,
    by_arn: impl Fn(&str) -> Option<String>,
) -> Outcome<String> {
    let all = names.join(", ");
    match given {
        None if names.len() == 1 => Ok(names.remove(0)),
        None => Err(format!("there are several streams: {all}; name one with --stream").into()),
        Some(name) if names.iter().any(|it| it == name) => Ok(name.into()),
        Some(other) => Ok(by_arn(other).ok_or_else(|| {
            format!("there is no stream {} here, only {all}", text::printable(other))
        })?),
    }
}

impl Several {
    fn names(&self) -> Vec<String> {
        if self.tables.is_empty() { self.root.names() } else { self.tables.names() }
    }

    /// A stream that is no longer configured can be named too.
    fn choose(&self, given: Option<&str>) -> Outcome<String> {
        choose(given, self.names(), |given| {
            let holds_it = |name: &String| {
                let held = Directory::stream_in(&self.root.home_of(name), Options::default());
                name == given || held.ok().flatten().is_some_and(|held| held.arn == given)
            };
            self.root.names().into_iter().find(holds_it)
        })
    }

    fn dir_of(&self, name: &str) -> Outcome<PathBuf> {
        let configured = self.tables.get(name).map(|_| self.tables.dir_of(name)).transpose()?;
        Ok(configured.flatten().unwrap_or_else(|| self.root.home_of(name)))
    }

    pub fn subject(&self, given: Option<&str>) -> Outcome<Subject> {
        let only = given.map(|_| self.choose(given)).transpose()?;
        let names = only.clone().map_or_else(|| self.names(), |name| vec![name]);
        let dirs = names.into_iter().map(|name| self.dir_of(&name).map(|dir| (name, dir)));
        let process = Instance { address: Address::Shared(self.root.0.clone()), stream: None };
        Ok(Subject::Several { process, dirs: dirs.collect::<Outcome<_>>()?, only })
    }
}
