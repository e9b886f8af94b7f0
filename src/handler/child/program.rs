//! What a handler runs as its children.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Component, Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;

use tokio::process::{ChildStderr, ChildStdout, Command};
use tokio_util::task::AbortOnDropHandle;

use super::process::Process;
use super::tmp::{TMP, Tmp};
use crate::processor::Failure;
use crate::secret::Secret;

#[derive(Clone)]
pub(crate) struct Program {
    pub path: PathBuf,
    /// Its directory and its name as they were typed, which are the same on every worker.
    pub typed: [String; 2],
    pub args: Vec<String>,
    /// Where it runs, and where the file that names it is.
    pub dir: PathBuf,
    pub beside: PathBuf,
    /// The variables of ours that it does not get, and those that it gets besides.
    pub hidden: Vec<String>,
    pub env: BTreeMap<String, Secret>,
    pub tmp: Tmp,
    /// Serves the processor's role to its children, for as long as any can need it.
    pub credentials: Option<Arc<AbortOnDropHandle<()>>>,
}

impl std::fmt::Debug for Program {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Program").field(&self.path).finish()
    }
}

impl Program {
    /// The entries of `/tmp` that hold the program, its directory, or anything that it is told to load.
    pub fn code_in_tmp(&self) -> BTreeSet<OsString> {
        let variables = CODE_VARIABLES.iter().filter_map(|name| self.variable(name));
        let mut paths =
            Vec::from_iter(variables.flat_map(|list| Vec::from_iter(std::env::split_paths(&list))));
        paths.extend([self.path.clone(), self.dir.clone(), self.beside.clone()]);
        for argument in &self.args {
            paths.push(argument.into());
            // An argument can be a script or a list. A file that such text names may be scratch space.
            let words = argument.split([' ', '\t', '\n', '"', '\'', '=', ':', ';']);
            paths.extend(
                words
                    .map(Path::new)
                    .filter(|word| word.is_absolute())
                    .filter_map(Path::parent)
                    .map(Into::into),
            );
        }
        let existing =
            paths.into_iter().map(|path| self.dir.join(path)).filter(|path| path.exists());
        let with_targets = existing.flat_map(|path| path.canonicalize().into_iter().chain([path]));
        let entry = |path: PathBuf| match path.strip_prefix(TMP).ok()?.components().next()? {
            Component::Normal(name) => Some(name.to_owned()),
            _ => None,
        };
        with_targets.filter_map(entry).collect()
    }
    /// Sets a variable, unless the processor's `env` does.
    pub fn set_default(&mut self, name: &str, value: impl Into<String>) {
        self.env.entry(name.into()).or_insert_with(|| value.into().into());
    }

    /// Some clients would send what they ask of fanlog on loopback to a proxy.
    pub fn bypass_proxy(&mut self) {
        const NAMES: [&str; 2] = ["no_proxy", "NO_PROXY"];
        let exempt = NAMES.into_iter().find_map(|name| self.variable(name));
        let exempt = match exempt.filter(|hosts| !hosts.is_empty()) {
            Some(hosts) if hosts == "*" || hosts.ends_with("127.0.0.1") => hosts,
            Some(hosts) => hosts + ",127.0.0.1",
            None => "127.0.0.1".into(),
        };
        self.env.extend(NAMES.map(|name| (name.into(), exempt.clone().into())));
    }

    /// `prepare` has the last word on its environment, and says what its input is.
    pub(in crate::handler) fn start(
        &self,
        prepare: impl FnOnce(&mut Command) -> &mut Command,
    ) -> Result<(Process, ChildStdout, ChildStderr), Failure> {
        let cannot_start = |error| format!("cannot start {:?}: {error}", self.path);
        // The reaper could tell of this only on stderr, and status should have it.
        self.path.metadata().map_err(cannot_start)?;
        let mut launcher = self.tmp.launcher();
        // In a group of its own, Ctrl-C does not reach it before it is asked to shut down.
        launcher.arg(&self.path).args(&self.args).current_dir(&self.dir).process_group(0);
        let mut command = Command::from(launcher);
        self.hidden.iter().for_each(|name| _ = command.env_remove(name));
        command.envs(self.env.iter().map(|(name, value)| (name, value.expose())));
        prepare(&mut command).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut reaper = command.spawn().map_err(cannot_start)?;
        let pipes = reaper.stdout.take().zip(reaper.stderr.take());
        let (stdout, stderr) = pipes.ok_or("the child has no pipes")?;
        Ok((Process { reaper }, stdout, stderr))
    }

    pub fn identity(&self) -> Vec<String> {
        [&self.typed[..], &self.args].concat()
    }

    /// The value that its children get.
    pub fn variable(&self, name: &str) -> Option<String> {
        let inherited =
            || std::env::var(name).ok().filter(|_| !self.hidden.iter().any(|it| it == name));
        self.env.get(name).map(|value| value.expose().to_owned()).or_else(inherited)
    }
}

/// The variables that say where code or its settings are. Another one that names a place in `/tmp`
/// is more likely to mean scratch space, which must not be shared.
const CODE_VARIABLES: [&str; 16] = [
    "PATH",
    "HOME",
    "LD_LIBRARY_PATH",
    "PYTHONPATH",
    "PYTHONHOME",
    "NODE_PATH",
    "CLASSPATH",
    "JAVA_HOME",
    "GEM_HOME",
    "GEM_PATH",
    "LAMBDA_TASK_ROOT",
    "SSL_CERT_FILE",
    "AWS_CA_BUNDLE",
    "AWS_CONFIG_FILE",
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
];
