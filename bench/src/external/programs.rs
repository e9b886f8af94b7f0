//! Trying another's program, starting it as a server, and reading what it prints.

use std::fs::File;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::child;
use crate::child::Process;
use crate::outcome::Outcome;

/// What a program prints when given `args`, or why it is not to be had.
pub(super) fn probe(program: &Path, args: &[&str]) -> Result<String, String> {
    let name = program.file_name().unwrap_or_default().display();
    match child::command(&[], program).args(args).stdin(Stdio::null()).output() {
        Ok(output) if output.status.success() => Ok(String::from_utf8_lossy(&output.stdout).into()),
        Ok(output) => Err(format!("{name} {} ended with {}", args.join(" "), output.status)),
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
            Err(format!("{name} is not installed"))
        }
        Err(error) => Err(format!("cannot run {name}: {error}")),
    }
}

/// Starts a server, and waits until `look` finds in its output that it is ready.
pub(super) fn start_server<T>(
    command: &mut Command,
    log: &Path,
    look: impl Fn(&str) -> Option<T>,
) -> Outcome<(Process, T)> {
    let (name, file) = (format!("{:?}", command.get_program()), File::create(log)?);
    command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file);
    let mut process = Process::start(command)?;
    let found = await_output(&mut process, &name, log, look)?;
    Ok((process, found))
}

/// Waits until `look` finds something in a process's log.
pub fn await_output<T>(
    process: &mut Process,
    name: &str,
    log: &Path,
    look: impl Fn(&str) -> Option<T>,
) -> Outcome<T> {
    child::wait_for(name, || match process.0.try_wait()? {
        Some(status) => Err(format!("{name} ended with {status}: {}", tail(log)).into()),
        None => Ok(look(&String::from_utf8_lossy(&std::fs::read(log)?))),
    })
}

/// A log's last lines, without those of stack traces.
pub fn tail(log: &Path) -> String {
    let text = std::fs::read(log).unwrap_or_default();
    let text = String::from_utf8_lossy(&text);
    let lines: Vec<_> = text.lines().filter(|line| !line.starts_with(['\t', ' '])).collect();
    lines[lines.len().saturating_sub(3)..].join(" ")
}
