//! Other processes, and speaking to them in lines of JSON.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::clock;
use crate::outcome::Outcome;

/// A peer that has not had every record by then has lost one.
const PATIENCE: Duration = Duration::from_secs(180);

/// A command that runs under `wrapper`, if there is one. It inherits only `PATH`, so that no
/// setting can lead it off this machine.
pub fn command(wrapper: &[String], program: impl AsRef<OsStr>) -> Command {
    let mut words = wrapper.iter().map(OsStr::new).chain([program.as_ref()]);
    let mut command = Command::new(words.next().unwrap_or_default());
    command.args(words).env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command.env("AWS_EC2_METADATA_DISABLED", "true");
    command.envs([("AWS_CONFIG_FILE", "/dev/null"), ("AWS_SHARED_CREDENTIALS_FILE", "/dev/null")]);
    command
}

/// This program in another role.
pub fn own_command(wrapper: &[String], role: &str) -> Outcome<Command> {
    let mut command = command(wrapper, std::env::current_exe()?);
    command.arg(role);
    Ok(command)
}

/// Looks until `look` finds something.
pub fn wait_for<T>(what: &str, look: impl FnMut() -> Outcome<Option<T>>) -> Outcome<T> {
    wait_every(Duration::from_millis(5), what, look)
}

pub fn wait_every<T>(
    interval: Duration,
    what: &str,
    mut look: impl FnMut() -> Outcome<Option<T>>,
) -> Outcome<T> {
    let give_up = clock::now() + PATIENCE;
    while clock::now() < give_up {
        if let Some(found) = look()? {
            return Ok(found);
        }
        std::thread::sleep(interval);
    }
    Err(format!("waited {PATIENCE:?} for {what}").into())
}

/// Is killed when dropped.
#[derive(Debug)]
pub struct Process(pub std::process::Child);

impl Process {
    pub fn start(command: &mut Command) -> Outcome<Self> {
        let process = command.spawn();
        Ok(Self(
            process.map_err(|error| format!("cannot run {:?}: {error}", command.get_program()))?,
        ))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A process that answers each line with a result, and ends when its input does.
#[derive(Debug)]
pub struct Child {
    role: &'static str,
    process: Process,
    lines: Receiver<std::io::Result<String>>,
}

impl Child {
    pub fn start(role: &'static str, command: &mut Command) -> Outcome<Self> {
        let mut process = Process::start(command.stdin(Stdio::piped()).stdout(Stdio::piped()))?;
        let output = process.0.stdout.take().ok_or("no pipe")?;
        let (sender, lines) = channel();
        std::thread::spawn(move || {
            BufReader::new(output).lines().try_for_each(|it| sender.send(it))
        });
        Ok(Self { role, process, lines })
    }

    pub fn id(&self) -> u32 {
        self.process.0.id()
    }

    pub fn send(&mut self, message: &impl Serialize) -> Outcome {
        let input = self.process.0.stdin.as_mut().ok_or("no pipe")?;
        let sent = writeln!(input, "{}", serde_json::to_string(message)?);
        Ok(sent.map_err(|_| format!("{} has ended", self.role))?)
    }

    pub fn receive<T: DeserializeOwned>(&mut self) -> Outcome<T> {
        let line = self.lines.recv_timeout(PATIENCE).map_err(|error| match error {
            RecvTimeoutError::Timeout => format!("{} did not finish in {PATIENCE:?}", self.role),
            RecvTimeoutError::Disconnected => format!("{} ended without an answer", self.role),
        })?;
        let answer: Option<Result<T, String>> =
            line.ok().and_then(|line| serde_json::from_str(&line).ok());
        let stray = "something else wrote to the output of";
        let answer = answer.ok_or_else(|| format!("{stray} {}; perf needs -o FILE", self.role))?;
        Ok(answer?)
    }

    pub fn ask<T: DeserializeOwned>(&mut self, message: &impl Serialize) -> Outcome<T> {
        self.send(message)?;
        self.receive()
    }
}

impl Drop for Child {
    /// A profiler around the child has to see it end, and then write its file.
    fn drop(&mut self) {
        drop(self.process.0.stdin.take());
        let _ = wait_for(self.role, || Ok(self.process.0.try_wait()?));
    }
}

/// The parent's next message, in a child. The child ends here once the parent has gone.
pub fn listen<T: DeserializeOwned>() -> Outcome<T> {
    let Some(line) = std::io::stdin().lines().next() else { std::process::exit(0) };
    Ok(serde_json::from_str(&line?)?)
}

/// Answers the parent, in a child.
pub fn reply(answer: Outcome<impl Serialize>) -> Outcome {
    let answer = answer.map_err(|error| error.to_string());
    Ok(writeln!(std::io::stdout(), "{}", serde_json::to_string(&answer)?)?)
}
