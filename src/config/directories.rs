//! Where each of several streams has its log.
//!
//! 1. `streams/NAME` in the data directory is that stream's own directory, or a link to it.
//! 2. No stream starts anew while a log of it is there. If it was the directory's only stream, it goes
//!    on in the directory itself, and if its table had another name, its directory takes the new one.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use fanlog_storage::{Directory, Options, Stream};

use super::settings::StreamSettings;
use crate::aws::Arn;
use crate::kinesis::{StreamRef, check_own_name};
use crate::outcome::Outcome;

const STREAMS: &str = "streams";

/// A data directory that several streams share.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Root(pub PathBuf);

pub(crate) fn is_same(one: &Path, other: &Path) -> bool {
    one.canonicalize().is_ok_and(|one| other.canonicalize().is_ok_and(|other| one == other))
}

fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

/// Whether the settings can lead to the stream that a log holds. Only Kinesis knows for sure.
fn may_be(settings: &StreamSettings, held: &Stream) -> bool {
    let arn = Arn::of(&held.arn);
    let role = settings.role_arn.as_deref().filter(|it| it.starts_with("arn:"));
    match settings.name.as_deref().map(StreamRef::parse) {
        Some(Ok(named @ StreamRef::Arn(_))) => named.may_be(held),
        Some(Ok(named)) => {
            named.may_be(held)
                && settings.region.as_ref().is_none_or(|region| region == arn.region)
                && role.is_none_or(|role| Arn::of(role).account == arn.account)
        }
        _ => false,
    }
}

impl Root {
    /// `dir`, if several streams have been run in it.
    pub fn at(dir: &Path) -> Option<Self> {
        let root = Self(dir.into());
        // The stream that is in the directory itself is reached by a link that leads back to it.
        let is_link_back = dir.parent().is_some_and(|parent| is_same(parent, &root.streams()));
        (!is_link_back && !root.names().is_empty()).then_some(root)
    }

    /// The stream whose home `dir` is, if it is spelled as one.
    pub fn name_of_home(dir: &Path) -> Option<String> {
        let is_home = dir.parent()?.file_name()? == STREAMS;
        Some(dir.file_name().filter(|_| is_home)?.to_str()?.into())
    }

    pub fn streams(&self) -> PathBuf {
        self.0.join(STREAMS)
    }

    pub fn home_of(&self, name: &str) -> PathBuf {
        self.streams().join(name)
    }

    /// Each stream that has a directory here, configured or not, in order.
    pub fn names(&self) -> Vec<String> {
        let entries = fs::read_dir(self.streams()).into_iter().flatten().flatten();
        let names =
            entries.filter(|it| it.path().is_dir()).flat_map(|it| it.file_name().into_string());
        let mut names = Vec::from_iter(names.filter(|name| check_own_name(name).is_ok()));
        names.sort_unstable();
        names
    }

    /// Whether `dir` is this directory itself.
    pub fn is(&self, dir: &Path) -> bool {
        is_same(&self.0, dir)
    }

    /// Where the log of a stream that has no `data_dir` of its own is now, or will be made.
    pub(super) fn find(
        &self,
        name: &str,
        all: &BTreeMap<&str, &StreamSettings>,
    ) -> Outcome<PathBuf> {
        let home = self.home_of(name);
        if exists(&home) {
            return Ok(home);
        }
        let dir_of = |(name, it): (&&str, &&StreamSettings)| {
            it.data_dir.clone().unwrap_or_else(|| self.home_of(name))
        };
        let claim = |it| Some((dir_of(it).canonicalize().ok()?, it));
        let claimed = BTreeMap::from_iter(all.iter().filter_map(claim));
        let new =
            all.iter().filter(|(name, it)| it.data_dir.is_none() && !exists(&self.home_of(name)));
        let homes = self.names().into_iter().map(|name| self.home_of(&name));
        for dir in homes.chain([self.0.clone()]) {
            let held = Directory::stream_in(&dir, Options::default());
            if let Some((other, theirs)) = dir.canonicalize().ok().and_then(|it| claimed.get(&it)) {
                let is_ours = |held: &Stream| {
                    !may_be(theirs, held) && all.get(name).is_some_and(|ours| may_be(ours, held))
                };
                let Some(Stream { arn, .. }) = held.ok().flatten().filter(is_ours) else {
                    continue;
                };
                let whose = format_args!("which is now called {name} and not {other}");
                return Err(format!("{dir:?} holds {arn}, {whose}; move it to {home:?}").into());
            }
            let Some(held) = held? else { continue };
            let heirs =
                Vec::from_iter(new.clone().filter(|it| may_be(it.1, &held)).map(|it| *it.0));
            match heirs[..] {
                _ if !heirs.contains(&name) => {}
                [_] => return Ok(dir),
                _ => {
                    let (arn, heirs) = (held.arn, heirs.join(" or "));
                    let remedy = "give each of them its ARN as stream";
                    return Err(
                        format!("{dir:?} holds {arn}, which can be {heirs}; {remedy}").into()
                    );
                }
            }
        }
        Ok(home)
    }

    /// Makes the stream's home lead to `dir`, where its log was found. Gives the directory to open.
    /// One that its table names is never moved.
    pub fn settle(&self, name: &str, dir: PathBuf, is_named: bool) -> Outcome<PathBuf> {
        let home = self.home_of(name);
        let failed = |error| format!("cannot make {home:?} lead to {dir:?}: {error}");
        if dir == home || is_same(&dir, &home) {
            return Ok(dir);
        }
        let is_of_another_name = !is_named && dir.parent() == home.parent() && exists(&dir);
        if is_of_another_name && !exists(&home) {
            fs::rename(&dir, &home).map_err(failed)?;
            tracing::info!("the stream goes on in {dir:?}, which is now {home:?}");
            return Ok(home);
        }
        if home.is_symlink() {
            fs::remove_file(&home).map_err(failed)?;
        } else if exists(&home) {
            let remedy = "take its data_dir out, or move one of them away";
            return Err(format!("the stream has both {home:?} and {dir:?}; {remedy}").into());
        }
        let target = if self.is(&dir) { Ok("..".into()) } else { std::path::absolute(&dir) };
        target.and_then(|target| symlink(target, &home)).map_err(failed)?;
        Ok(dir)
    }
}
