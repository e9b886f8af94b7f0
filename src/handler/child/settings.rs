//! The keys of a handler that runs a program, and finding that program.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use serde::de::Error as _;
use toml::de::{Error, ValueDeserializer};

use super::credentials::OTHER_SOURCES;
use super::program::Program;
use super::tmp::Tmp;
use crate::handler::kind::CommonSettings;
use crate::secret::Secret;
use crate::settings::values::{TimeSpan, UserPath};
use crate::settings::{Mistake, Value, mistake, settings};

/// What an interval between two things that are done to a child may be.
pub(crate) const INTERVALS: RangeInclusive<TimeSpan> =
    TimeSpan(Duration::from_millis(100))..=TimeSpan(Duration::from_secs(86_400));

settings! {
    pub(crate) struct ProgramSettings {
        working_dir: UserPath;
        env: BTreeMap<String, Secret>;
    }
}

/// A program and its arguments.
#[derive(Clone, Debug)]
pub(crate) struct Words(pub Vec<String>);

impl Value for Words {
    /// One string is refused, since no shell is there to split it.
    fn read(value: ValueDeserializer<'_>, _: &Path) -> Result<Self, Error> {
        match toml::Value::deserialize(value)? {
            toml::Value::String(_) => Err(Error::custom(
                r#"give the program and its arguments as a list, such as ["python3", "handler.py"]"#,
            )),
            value => value.try_into().map(Self).map_err(|error| Error::custom(error.message())),
        }
    }
}

impl ProgramSettings {
    /// `words` are the value of `key`.
    pub fn find(
        &self,
        key: &'static str,
        words: Option<&Words>,
        processor: &CommonSettings<'_>,
    ) -> Result<Program, Mistake> {
        let env = self.environment(processor)?;
        let dir = self.dir(processor).map_err(|why| mistake("working_dir", why))?;
        let Some((name, args)) = words.and_then(|words| words.0.split_first()) else {
            return Err(mistake(key, "is empty; give a program and its arguments"));
        };
        let absolute = |dir: &Path| {
            let dir = std::path::absolute(dir.join("."));
            dir.map_err(|error| mistake(key, format_args!("has no directory to run in: {error}")))
        };
        let (dir, beside) = (absolute(&dir)?, absolute(processor.dir)?);
        let typed_dir = self.working_dir.as_ref().map(|typed| typed.0.to_string_lossy().into());
        Ok(Program {
            path: find_file(name, &env, &dir, &beside).map_err(|why| mistake(key, why))?,
            typed: [typed_dir.unwrap_or_default(), name.clone()],
            args: args.into(),
            dir,
            beside,
            hidden: Vec::new(),
            env,
            tmp: Tmp::Shared,
            credentials: None,
        })
    }

    /// By default a program runs beside the file that names it or, as under KCL, where fanlog was
    /// started.
    fn dir(&self, processor: &CommonSettings<'_>) -> Result<PathBuf, String> {
        match self.working_dir.as_ref().map(|typed| typed.within(processor.dir)).transpose()? {
            None if processor.is_from_kcl => Ok(PathBuf::new()),
            None => Ok(processor.dir.into()),
            Some(dir) if dir.is_dir() => Ok(dir),
            Some(dir) => Err(format!("names {dir:?}, which is not a directory")),
        }
    }

    fn environment(
        &self,
        processor: &CommonSettings<'_>,
    ) -> Result<BTreeMap<String, Secret>, Mistake> {
        let env = self.env.clone().unwrap_or_default();
        let is_invalid = |(name, value): &(&String, &Secret)| {
            name.is_empty() || name.contains(['=', '\0']) || value.expose().contains('\0')
        };
        if let Some((name, _)) = env.iter().find(is_invalid) {
            return Err(mistake("env", format_args!("cannot set {name:?} to that")));
        }
        match OTHER_SOURCES.into_iter().find(|variable| env.contains_key(*variable)) {
            Some(variable) if processor.assumes_role => Err(mistake(
                "role_arn",
                format_args!(
                    "and env.{variable} both say whose credentials its children use; keep one"
                ),
            )),
            _ => Ok(env),
        }
    }
}

/// Looks for a program as a shell in `dir` would, then in `dir` itself, and then `beside` the file
/// that names it.
fn find_file(
    name: &str,
    env: &BTreeMap<String, Secret>,
    dir: &Path,
    beside: &Path,
) -> Result<PathBuf, String> {
    let typed = UserPath(name.into());
    let file = if name.starts_with("~/") { typed.within(dir)? } else { typed.0 };
    let search_path = env.get("PATH").map(|path| path.expose().into()).or(std::env::var_os("PATH"));
    let search_path = search_path.unwrap_or_default();
    let places = std::env::split_paths(&search_path).map(|place| dir.join(place));
    let places = std::env::join_paths(places.chain([dir.into(), beside.into()])).ok();
    let find = |from| which::which_in(&file, places.as_ref(), from);
    find(dir).or_else(|_| find(beside)).map_err(|_| {
        match [dir, beside].map(|it| it.join(&file)).into_iter().find(|path| path.is_file()) {
            Some(path) => format!("names {path:?}, which is not executable; use chmod +x"),
            None => format!("names the program {name:?}, which is not in PATH or in {dir:?}"),
        }
    })
}
