//! One `fanlog run`.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use fanlog::Status;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::Deserialize;
use serde_json::Value;

use crate::child::Process;
use crate::outcome::Outcome;
use crate::server::{STREAM, Server};
use crate::{child, external};

#[derive(Debug)]
pub struct Daemon {
    /// The daemon, or the wrapper around it.
    process: Process,
    pub pid: u32,
    program: PathBuf,
    dir: PathBuf,
}

impl Daemon {
    /// Starts it on `dir/data` with `config`, and waits until it is running.
    pub fn start(
        program: &Path,
        wrapper: &[String],
        server: &Server,
        dir: &Path,
        config: &str,
    ) -> Outcome<Self> {
        let (file, log) = (dir.join("fanlog.toml"), dir.join("fanlog.log"));
        std::fs::write(&file, config)?;
        // The shell says its process id, which the daemon then has, under any wrapper.
        let mut command = child::command(wrapper, "sh");
        command.args(["-c", r#"echo $$; exec "$0" "$@""#]).arg(program);
        command.args(["run", "--data-dir"]).arg(dir.join("data"));
        let tables = config.matches("[streams.").count();
        command.args(["--stream", STREAM].into_iter().filter(|_| tables == 0));
        command.arg("--config").arg(file).envs(server.environment());
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(File::create(&log)?);
        let mut process = Process::start(&mut command)?;
        let mut pid = String::new();
        BufReader::new(process.0.stdout.as_mut().ok_or("no pipe")?).read_line(&mut pid)?;
        let pid = pid.trim().parse()?;
        let mut daemon = Self { process, pid, program: program.into(), dir: dir.into() };
        let all_run = |log: &str| log.matches("running").nth(tables.saturating_sub(1)).map(drop);
        external::await_output(&mut daemon.process, "fanlog run", &log, all_run)?;
        Ok(daemon)
    }

    /// Another command on the daemon's directory.
    pub fn command(&self, name: &str) -> Command {
        let mut command = child::command(&[], &self.program);
        command.args([name, "--data-dir"]).arg(self.data_dir()).stdin(Stdio::null());
        command
    }

    pub fn data_dir(&self) -> PathBuf {
        self.dir.join("data")
    }

    pub fn config_file(&self) -> PathBuf {
        self.dir.join("fanlog.toml")
    }

    /// The URL of its Kinesis endpoint.
    pub fn endpoint(&self) -> Outcome<String> {
        Ok(format!("http://{}", self.address_after("Kinesis's API address=")?))
    }

    /// The address of its HTTP API.
    pub fn api(&self) -> Outcome<String> {
        self.address_after("listening address=")
    }

    fn address_after(&self, words: &str) -> Outcome<String> {
        let log = std::fs::read_to_string(self.dir.join("fanlog.log"))?;
        let address = log.split(words).nth(1).and_then(|it| it.lines().next());
        Ok(address.ok_or("fanlog run has no such listener")?.into())
    }

    pub fn fleet_status(&self) -> Outcome<Status> {
        let mut command = child::command(&[], &self.program);
        command.args(["status", "--json", "--url", &format!("http://{}", self.api()?)]);
        serde_json::from_slice(&command.output()?.stdout).map_err(|_| self.failure("has stopped"))
    }

    pub fn status(&self) -> Outcome<Status> {
        self.statuses()?.pop().ok_or_else(|| self.failure("has no stream"))
    }

    /// One for each stream.
    pub fn statuses(&self) -> Outcome<Vec<Status>> {
        let output = self.command("status").arg("--json").output()?;
        let shown: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
        let several = shown["streams"]
            .as_array()
            .map(|all| Vec::from_iter(all.iter().map(|it| &it["status"])));
        let running = |status| match Status::deserialize(status) {
            Ok(status) if status.mode.is_some() => Ok(status),
            _ => Err(self.failure("has stopped")),
        };
        several.unwrap_or(vec![&shown]).into_iter().map(running).collect()
    }

    pub fn stop(mut self) -> Outcome {
        self.signal(Signal::SIGTERM)?;
        self.process.0.wait()?;
        match std::fs::read_to_string(self.dir.join("fanlog.log"))?.contains("fanlog: ") {
            true => Err(self.failure("has failed")),
            false => Ok(()),
        }
    }

    fn signal(&self, signal: Signal) -> Outcome {
        Ok(kill(Pid::from_raw(self.pid.try_into()?), signal)?)
    }

    fn failure(&self, what: &str) -> Box<dyn std::error::Error + Send + Sync> {
        format!("fanlog run {what}: {}", external::tail(&self.dir.join("fanlog.log"))).into()
    }
}

impl Drop for Daemon {
    /// Killing a wrapper would leave the daemon behind.
    fn drop(&mut self) {
        if matches!(self.process.0.try_wait(), Ok(None)) {
            let _ = self.signal(Signal::SIGKILL);
        }
    }
}
