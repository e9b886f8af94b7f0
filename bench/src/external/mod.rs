//! The peers that are other people's programs. One that is not installed is reported as not run.

mod kcl;
mod redis;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

pub use kcl::{Flavour, Kcl};
pub use redis::Redis;

use crate::Outcome;
use crate::child::{self, Process};

/// Where they are.
#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Peers")]
pub struct Installed {
    /// The folder with KCL 3's jars and those that it needs. Without it, KCL is not run
    #[arg(long, value_name = "DIR", value_parser = kcl::jars)]
    kcl_jars: Option<kcl::Jars>,
    /// A Python that has the package kcl-rs. Without it, kcl-rs is not run
    #[arg(long, value_name = "PROGRAM")]
    kcl_rs_python: Option<PathBuf>,
    /// moto's server, which stands in for KCL's DynamoDB
    #[arg(long, value_name = "PROGRAM", default_value = "moto_server")]
    moto: PathBuf,
    /// Redis's server, version 6.2 or later
    #[arg(long, value_name = "PROGRAM", default_value = "redis-server")]
    redis: PathBuf,
}

/// What a program prints when given `args`, or why it is not to be had.
fn probe(program: &Path, args: &[&str]) -> Result<String, String> {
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
fn start_server<T>(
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
