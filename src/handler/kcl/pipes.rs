//! Noticing a handler whose stderr does not reach us.
//!
//! KCL's Python and Ruby libraries swallow a handler's exception, and report it only on stderr. If a
//! wrapper sends that to a file, a call that failed looks like one that succeeded.

use std::os::fd::AsRawFd;
use std::path::PathBuf;

use tokio::process::{ChildStderr, ChildStdin, ChildStdout};

use crate::sys::processes::{descendants, open_file};

pub(super) const REDIRECTED: &str = "the handler's stderr is redirected, so an exception that \
    KCL's Python or Ruby library swallows goes unseen, and its records are lost; take the \
    redirection out, as fanlog logs all that a handler prints";

/// A child's pipes, by the names that both their ends have.
#[derive(Clone, Debug)]
pub(super) struct Pipes {
    reaper: u32,
    input: PathBuf,
    outputs: [PathBuf; 2],
}

impl Pipes {
    pub fn of(
        reaper: u32,
        input: &ChildStdin,
        out: &ChildStdout,
        err: &ChildStderr,
    ) -> Option<Self> {
        let name = |descriptor| open_file(std::process::id(), descriptor);
        let outputs = [name(out.as_raw_fd())?, name(err.as_raw_fd())?];
        Some(Self { reaper, input: name(input.as_raw_fd())?, outputs })
    }

    /// Whether a process that reads our messages has its stderr elsewhere. This blocks.
    pub fn is_stderr_redirected(&self) -> bool {
        descendants(self.reaper).into_iter().any(|pid| {
            open_file(pid, 0).as_ref() == Some(&self.input)
                && open_file(pid, 2).is_some_and(|stderr| !self.outputs.contains(&stderr))
        })
    }
}
