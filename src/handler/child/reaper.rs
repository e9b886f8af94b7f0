//! The small process between fanlog and each child, which sees to it that nothing outlives fanlog.
//!
//! It is the child's parent and a subreaper, so whatever the child starts stays below it, even after
//! `setsid` or a double fork. It reaps those as they end. It kills them all, and removes the child's
//! `/tmp`, when the child exits, when fanlog sends [`KILL`], or when fanlog dies in any way, which
//! closes the other end of its stderr. It then ends as the child did.

use std::ffi::OsString;
use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{self, Pid, Signal, WaitOptions, WaitStatus};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM};

use super::scratch;
use crate::sys::processes;

/// The hidden command that runs [`main`].
pub(crate) const COMMAND: &str = "reaper";
/// Not SIGTERM, which a child may send to its own process group.
pub(super) const KILL: Signal = Signal::USR1;
/// What a shell exits with for a program that it cannot start.
pub(super) const CANNOT_START: u8 = 127;

#[derive(Debug, clap::Parser)]
pub(crate) struct Args {
    /// A directory to make for the child, and to remove after it
    #[arg(long)]
    scratch: Option<PathBuf>,
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

/// Starts this program again.
pub(super) fn own_command(hidden: &str) -> Command {
    let mut command = Command::new(processes::own_program());
    command.arg0("fanlog").arg(hidden);
    command
}

pub(crate) fn main(Args { scratch, command }: Args) -> ExitCode {
    let ended =
        scratch.as_deref().map_or(Ok(()), scratch::create).and_then(|()| supervise(&command));
    kill_all();
    scratch.as_deref().into_iter().for_each(scratch::remove);
    match ended {
        Ok(Some(status)) => end_as(status),
        Ok(None) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("cannot start {:?}: {error}", command[0]);
            CANNOT_START.into()
        }
    }
}

/// Runs the child until it ends, or gives `None` once it is to be killed.
fn supervise(command: &[OsString]) -> io::Result<Option<WaitStatus>> {
    processes::adopt_orphans()?;
    let (mut woken, waker) = UnixStream::pair()?;
    let must_kill = Arc::new(AtomicBool::new(false));
    signal_hook::flag::register(KILL.as_raw(), must_kill.clone())?;
    // The last three are the child's to act on, and must only not end this process.
    for signal in [KILL.as_raw(), SIGCHLD, SIGTERM, SIGINT, SIGHUP] {
        signal_hook::low_level::pipe::register(signal, waker.try_clone()?)?;
    }
    let child = Pid::from_child(&Command::new(&command[0]).args(&command[1..]).spawn()?);
    // fanlog is to notice when the child closes either of these.
    let nothing = std::fs::File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&nothing)?;
    rustix::stdio::dup2_stdout(&nothing)?;

    let stderr = io::stderr();
    loop {
        while let Some((pid, status)) = process::wait(WaitOptions::NOHANG)? {
            if pid == child {
                return Ok(Some(status));
            }
        }
        let mut events = [PollFd::new(&stderr, PollFlags::HUP), PollFd::new(&woken, PollFlags::IN)];
        retry_on_intr(|| poll(&mut events, None))?;
        if must_kill.load(SeqCst) || !events[0].revents().is_empty() {
            // These come first: on macOS they are no longer ours once the child has ended.
            kill_descendants();
            process::kill_process(child, Signal::KILL)?;
            retry_on_intr(|| process::waitpid(Some(child), WaitOptions::empty()))?;
            return Ok(None);
        }
        let _wakings = woken.read(&mut [0; 64])?;
    }
}

/// Returns once no descendant is left. As each dies, any that it has just started comes to us.
fn kill_all() {
    loop {
        match process::wait(WaitOptions::NOHANG) {
            Ok(Some(_)) | Err(Errno::INTR) => continue,
            Ok(None) => {}
            Err(_) => return,
        }
        kill_descendants();
        let _ = process::wait(WaitOptions::empty());
    }
}

fn kill_descendants() {
    for pid in processes::descendants(std::process::id()) {
        let pid = pid.try_into().ok().and_then(Pid::from_raw);
        let _ = pid.map(|pid| process::kill_process(pid, Signal::KILL));
    }
}

fn end_as(status: WaitStatus) -> ExitCode {
    if let Some(signal) = status.terminating_signal() {
        // Any core dump is the child's.
        let _ = processes::forbid_core_dump();
        let _ = signal_hook::low_level::emulate_default_handler(signal);
    }
    status.exit_status().map_or(ExitCode::FAILURE, |code| (code as u8).into())
}
