//! Seeing to it that no child outlives us, even when we die by SIGKILL.
//!
//! One small helper process is told the process group of each child. Its input closes when we
//! end, however we end, and it then kills the groups that are left. The kernel's parent-death
//! signal would reach only the child itself, not what a wrapper script has started.

use std::collections::HashSet;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process_group};

/// The hidden command that runs [`serve`].
pub(crate) const COMMAND: &str = "reaper";

#[derive(Debug, Default)]
pub(crate) struct Reaper(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    helper: Option<std::process::Child>,
    groups: HashSet<Pid>,
}

impl State {
    /// Tells the helper of a change to `groups`. If it is not running, a new one is told of all.
    fn tell(&mut self, sign: char, group: Pid) -> io::Result<()> {
        let line = |sign, group: &Pid| format!("{sign}{}\n", group.as_raw_nonzero());
        let input = self.helper.as_mut().and_then(|helper| helper.stdin.as_mut());
        if input.is_some_and(|input| input.write_all(line(sign, &group).as_bytes()).is_ok()) {
            return Ok(());
        }
        if let Some(mut helper) = self.helper.take() {
            let _ = helper.try_wait();
        }
        // This is the running program even after its file was replaced or deleted.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("fanlog").arg(COMMAND).process_group(0).env_clear();
        let helper =
            command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        let all: String = self.groups.iter().map(|group| line('+', group)).collect();
        self.helper.insert(helper).stdin.as_mut().map_or(Ok(()), |it| it.write_all(all.as_bytes()))
    }
}

impl Reaper {
    /// `leader` is a child that leads a process group of its own.
    pub(super) fn watch(self: &Arc<Self>, leader: Option<u32>) -> io::Result<Group> {
        let pid = leader.and_then(|id| Pid::from_raw(id.try_into().ok()?));
        let pid = pid.ok_or_else(|| io::Error::other("the child has no process id"))?;
        let group = Group { reaper: self.clone(), pid: Some(pid) };
        let mut state = self.0.lock();
        state.groups.insert(pid);
        let told = state.tell('+', pid);
        drop(state);
        told.map(|()| group)
    }
}

/// A child's process group, which is killed when this is dropped.
pub(in crate::handler) struct Group {
    reaper: Arc<Reaper>,
    pid: Option<Pid>,
}

impl Group {
    /// Only the first call does anything, because the id may be reused afterwards.
    pub fn kill(&mut self) {
        if let Some(pid) = self.pid.take() {
            let _ = kill_process_group(pid, Signal::KILL);
            let mut state = self.reaper.0.lock();
            state.groups.remove(&pid);
            let _ = state.tell('-', pid);
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.kill();
    }
}

/// The helper's whole life.
pub(crate) fn serve() {
    let mut groups = HashSet::new();
    for line in io::stdin().lines().map_while(Result::ok) {
        let Ok(number) = line.parse::<i32>() else { continue };
        // Group 1 would stand for every process.
        match number.checked_abs().filter(|&id| id > 1).and_then(Pid::from_raw) {
            Some(group) if number > 0 => groups.insert(group),
            Some(group) => groups.remove(&group),
            None => continue,
        };
    }
    for group in groups {
        let _ = kill_process_group(group, Signal::KILL);
    }
}
