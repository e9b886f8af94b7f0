//! A child that runs, under its reaper.

use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use super::reaper;

/// How long a child has to exit once its output is closed, or it is killed.
pub(in crate::handler) const EXIT_GRACE: Duration = Duration::from_secs(2);

/// Dropping it kills the child, and all that the child has started.
pub(in crate::handler) struct Process {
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
