//! This program in another role, spoken to in lines of JSON.

use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStdin, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Outcome;

/// A peer that has not had every record by then has lost one.
const PATIENCE: Duration = Duration::from_secs(300);

/// Is killed when dropped.
#[derive(Debug)]
pub struct Child {
    role: &'static str,
    process: std::process::Child,
    input: ChildStdin,
    lines: Receiver<std::io::Result<String>>,
}

impl Child {
    /// The child sees only `environment`, so nothing can lead it off this machine.
    pub fn start(role: &'static str, environment: &[(&str, String)]) -> Outcome<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command.arg(role).env_clear().envs(environment.iter().cloned());
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let (input, output) = process.stdin.take().zip(process.stdout.take()).ok_or("no pipes")?;
        let (sender, lines) = channel();
        std::thread::spawn(move || {
            BufReader::new(output).lines().try_for_each(|it| sender.send(it))
        });
        Ok(Self { role, process, input, lines })
    }

    pub fn send(&mut self, message: &impl Serialize) -> Outcome {
        Ok(writeln!(self.input, "{}", serde_json::to_string(message)?)?)
    }

    pub fn receive<T: DeserializeOwned>(&mut self) -> Outcome<T> {
        let line = self.lines.recv_timeout(PATIENCE);
        let line = line.map_err(|error| format!("the {} did not finish: {error}", self.role))?;
        Ok(serde_json::from_str(&line?)?)
    }

    pub fn ask<T: DeserializeOwned>(&mut self, message: &impl Serialize) -> Outcome<T> {
        self.send(message)?;
        self.receive()
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// The parent's next message, in a child; `None` once the parent has gone.
pub fn listen<T: DeserializeOwned>() -> Outcome<Option<T>> {
    let line = std::io::stdin().lines().next().transpose()?;
    Ok(line.map(|line| serde_json::from_str(&line)).transpose()?)
}

/// Answers the parent, in a child.
pub fn reply(message: &impl Serialize) -> Outcome {
    Ok(writeln!(std::io::stdout(), "{}", serde_json::to_string(message)?)?)
}
