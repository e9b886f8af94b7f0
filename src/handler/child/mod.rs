//! A handler's process, which never outlives fanlog.

pub(crate) mod credentials;
pub(super) mod family;
mod lines;
pub(crate) mod reaper;
pub(crate) mod settings;
pub(crate) mod tmp;

use std::collections::BTreeMap;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

pub(crate) use lines::VERBATIM;
pub(super) use lines::{Lines, log};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tmp::Tmp;
use tokio::process::{ChildStderr, ChildStdout, Command};

use crate::processor::Failure;
use crate::secret::Secret;

/// How long a child has to exit once its output is closed, or it is killed.
pub(super) const EXIT_GRACE: Duration = Duration::from_secs(2);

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
}

impl std::fmt::Debug for Program {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Program").field(&self.path).finish()
    }
}

impl Program {
    pub fn identity(&self) -> Vec<String> {
        [&self.typed[..], &self.args].concat()
    }

    /// The value that its children get.
    pub fn variable(&self, name: &str) -> Option<String> {
        let inherited =
            || std::env::var(name).ok().filter(|_| !self.hidden.iter().any(|it| it == name));
        self.env.get(name).map(|value| value.expose().to_owned()).or_else(inherited)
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
    pub(super) fn start(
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
}

/// Dropping it kills the child, and all that the child has started.
pub(super) struct Process {
    /// It has the child's pipes, and ends as the child does.
    pub reaper: tokio::process::Child,
}

impl Process {
    /// `None` once it has been waited for, when the id may be another's.
    fn pid(&self) -> Option<Pid> {
        Pid::from_raw(self.reaper.id()?.try_into().ok()?)
    }

    /// Waits until it exits, and says how it did. It is cancel-safe.
    pub async fn exited(&mut self) -> String {
        let (group, ended) = (self.pid(), self.reaper.wait().await);
        // The reaper has left nothing, unless it was killed itself.
        let _ = group.map(|group| kill_process_group(group, Signal::KILL));
        match ended {
            Ok(status) => format!("the child ended with {status}"),
            Err(error) => format!("the child is lost: {error}"),
        }
    }

    fn begin_killing(&self) {
        // A child that stops its process group stops the reaper too.
        for signal in [reaper::KILL, Signal::CONT] {
            let _ = self.pid().map(|pid| kill_process(pid, signal));
        }
    }

    /// Returns once it is gone, and `reader` has logged its last output.
    pub async fn kill(&mut self, reader: impl Future) {
        self.begin_killing();
        let _ =
            tokio::time::timeout(EXIT_GRACE, async { tokio::join!(self.exited(), reader) }).await;
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.begin_killing();
    }
}
