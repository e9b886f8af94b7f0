//! The program that a processor runs, and its environment.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Deserializer, de};

use super::values::UserPath;
use crate::handler::child::Program;
use crate::handler::child::tmp::Tmp;
use crate::secret::Secret;

/// Where a program runs.
pub(super) struct WorkingDir<'a> {
    pub typed: String,
    pub dir: PathBuf,
    /// The directory of the file that names the program.
    pub beside: &'a Path,
}

impl<'a> WorkingDir<'a> {
    /// `usual` is where it runs if no directory is typed.
    pub fn new(typed: Option<&UserPath>, usual: &Path, beside: &'a Path) -> Result<Self, String> {
        let Some(typed) = typed else {
            return Ok(Self { typed: String::new(), dir: usual.into(), beside });
        };
        match typed.within(beside)? {
            dir if dir.is_dir() => {
                Ok(Self { typed: typed.0.to_string_lossy().into(), dir, beside })
            }
            dir => Err(format!("names {dir:?}, which is not a directory")),
        }
    }
}

pub(super) fn find(
    words: &[String],
    env: BTreeMap<String, Secret>,
    place: &WorkingDir<'_>,
) -> Result<Program, String> {
    let (name, args) = words.split_first().ok_or("is empty; give a program and its arguments")?;
    let absolute = |dir: &Path| {
        let dir = std::path::absolute(dir.join("."));
        dir.map_err(|error| format!("has no directory to run in: {error}"))
    };
    let (dir, beside) = (absolute(&place.dir)?, absolute(place.beside)?);
    Ok(Program {
        path: find_file(name, &env, &dir, &beside)?,
        typed: [place.typed.clone(), name.clone()],
        args: args.into(),
        dir,
        beside,
        hidden: Vec::new(),
        env,
        tmp: Tmp::Shared,
    })
}

pub(super) fn check_environment(env: &BTreeMap<String, Secret>) -> Result<(), String> {
    match env.iter().find(|(name, value)| {
        name.is_empty() || name.contains(['=', '\0']) || value.expose().contains('\0')
    }) {
        Some((name, _)) => Err(format!("cannot set {name:?} to that")),
        None => Ok(()),
    }
}

/// A program and its arguments. One string is refused, since no shell is there to split it.
pub(super) fn words<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Vec<String>>, D::Error> {
    match toml::Value::deserialize(deserializer)? {
        toml::Value::String(_) => Err(de::Error::custom(
            r#"give the program and its arguments as a list, such as ["python3", "handler.py"]"#,
        )),
        value => value.try_into().map(Some).map_err(|error| de::Error::custom(error.message())),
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
