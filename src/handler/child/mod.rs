//! A handler's process, which never outlives fanlog.

pub(super) mod family;
mod lines;
pub(crate) mod reaper;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

pub(super) use lines::{Lines, log};
use reaper::{Group, Reaper};
use tokio::process::{ChildStderr, ChildStdout, Command};

use crate::processor::Failure;
use crate::secret::Secret;

/// How long a child has to exit once its output is closed, or it is killed.
pub(super) const EXIT_GRACE: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(crate) struct Program {
    pub path: PathBuf,
    pub args: Vec<String>,
    pub dir: PathBuf,
    /// The variables of ours that it does not get, and those that it gets besides.
    pub hidden: Vec<String>,
    pub env: BTreeMap<String, Secret>,
}

impl std::fmt::Debug for Program {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Program").field(&self.path).finish()
    }
}

/// Dropping it kills the process, and all that the process has started.
pub(super) struct Process {
    pub group: Group,
    pub child: tokio::process::Child,
}

impl Program {
    /// `prepare` has the last word on its environment, and says what its input is.
    pub(super) fn start(
        &self,
        reaper: &Arc<Reaper>,
        prepare: impl FnOnce(&mut Command) -> &mut Command,
    ) -> Result<(Process, ChildStdout, ChildStderr), Failure> {
        let mut command = Command::new(&self.path);
        command.args(&self.args).current_dir(&self.dir);
        self.hidden.iter().for_each(|name| _ = command.env_remove(name));
        command.envs(self.env.iter().map(|(name, value)| (name, value.expose())));
        prepare(&mut command).stdout(Stdio::piped()).stderr(Stdio::piped());
        // In a group of its own, Ctrl-C does not reach it before it is asked to shut down.
        let started = command.process_group(0).kill_on_drop(true).spawn();
        let mut child =
            started.map_err(|error| format!("cannot start {:?}: {error}", self.path))?;
        let group = reaper.watch(child.id())?;
        let pipes = child.stdout.take().zip(child.stderr.take());
        let (stdout, stderr) = pipes.ok_or("the child has no pipes")?;
        Ok((Process { group, child }, stdout, stderr))
    }
}

impl Process {
    /// Waits until it exits, and says how it did. It is cancel-safe.
    pub async fn exited(&mut self) -> String {
        match self.child.wait().await {
            Ok(status) => format!("the child ended with {status}"),
            Err(error) => format!("the child is lost: {error}"),
        }
    }

    /// Returns once it is gone, and `reader` has logged its last output.
    pub async fn kill(&mut self, reader: impl Future) {
        self.group.kill();
        let gone = async {
            let _ = self.child.kill().await;
            reader.await;
        };
        let _ = tokio::time::timeout(EXIT_GRACE, gone).await;
    }
}
