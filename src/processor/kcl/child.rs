//! A handler's process, and its pipes.

use std::process::Stdio;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, Command};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tracing::Instrument;

use super::Kcl;
use super::messages::{FromChild, ToChild};
use super::reaper::Group;
use crate::processor::Failure;
use crate::text::printable;

/// Longer lines are read in pieces, and so are never taken for messages.
const LONGEST_LINE: u64 = 64 << 10;
/// How long a child has to exit once its input or output is closed.
const EXIT_GRACE: Duration = Duration::from_secs(2);

/// Dropping it kills the process, and all that the process has started.
pub(super) struct Child {
    group: Group,
    process: tokio::process::Child,
    input: Option<ChildStdin>,
    messages: mpsc::Receiver<Result<FromChild, String>>,
    /// Output is always being read, so that a child that prints never blocks.
    readers: JoinSet<()>,
}

async fn next_line(pipe: &mut BufReader<impl AsyncRead + Unpin>) -> Option<Vec<u8>> {
    let mut line = Vec::new();
    let len = pipe.take(LONGEST_LINE).read_until(b'\n', &mut line).await.ok()?;
    (len > 0).then_some(line)
}

fn log_line(pipe: &str, line: &[u8]) {
    if !line.trim_ascii().is_empty() {
        tracing::info!("{pipe}: {}", printable(&String::from_utf8_lossy(line.trim_ascii_end())));
    }
}

impl Child {
    pub fn start(Kcl { program, reaper }: &Kcl) -> Result<Self, Failure> {
        let mut command = Command::new(&program.path);
        command.args(&program.args).current_dir(&program.dir).env_remove("FANLOG_TOKEN");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // In a group of its own, Ctrl-C does not reach it before it is asked to shut down.
        let started = command.process_group(0).kill_on_drop(true).spawn();
        let mut process =
            started.map_err(|error| format!("cannot start {:?}: {error}", program.path))?;
        let group = reaper.watch(process.id())?;

        let (sender, messages) = mpsc::channel(16);
        let (stdout, stderr) =
            process.stdout.take().zip(process.stderr.take()).ok_or("the child has no pipes")?;
        let (mut stdout, mut stderr) = (BufReader::new(stdout), BufReader::new(stderr));
        let read_stdout = async move {
            while let Some(line) = next_line(&mut stdout).await {
                match FromChild::find(&line) {
                    Some(message) => drop(sender.send(message).await),
                    None => log_line("stdout", &line),
                }
            }
        };
        let read_stderr = async move {
            while let Some(line) = next_line(&mut stderr).await {
                log_line("stderr", &line);
            }
        };
        let mut readers = JoinSet::new();
        readers.spawn(read_stdout.in_current_span());
        readers.spawn(read_stderr.in_current_span());
        Ok(Self { group, input: process.stdin.take(), process, messages, readers })
    }

    pub async fn send(&mut self, message: &ToChild<'_>) -> Result<(), Failure> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        match self.input.as_mut().ok_or("the child's input is closed")?.write_all(&line).await {
            Ok(()) => Ok(()),
            Err(_) => Err(self.hung_up().await),
        }
    }

    pub async fn receive(&mut self) -> Result<FromChild, Failure> {
        let message = tokio::select! {
            biased;
            message = self.messages.recv() => message,
            // Its last words may still be in the pipe, which its own children can keep open.
            _ = self.process.wait() => {
                self.group.kill();
                timeout(EXIT_GRACE, self.messages.recv()).await.unwrap_or_default()
            }
        };
        match message {
            Some(message) => Ok(message?),
            None => Err(self.hung_up().await),
        }
    }

    pub fn try_receive(&mut self) -> Option<Result<FromChild, String>> {
        self.messages.try_recv().ok()
    }

    async fn hung_up(&mut self) -> Failure {
        timeout(EXIT_GRACE, self.exited())
            .await
            .unwrap_or_else(|_| "the child closed a pipe".into())
    }

    /// Waits until it exits. It is cancel-safe.
    pub async fn exited(&mut self) -> Failure {
        let status = self.process.wait().await;
        status.map_or_else(Failure::from, |status| {
            Failure::new(format_args!("the child ended with {status}"))
        })
    }

    /// Closes its input, and gives it a moment to exit by itself.
    pub async fn dismiss(mut self) {
        self.input = None;
        let _ = timeout(EXIT_GRACE, self.process.wait()).await;
        self.kill().await;
    }

    /// Returns once it is gone and its last output is logged.
    pub async fn kill(mut self) {
        self.group.kill();
        self.messages.close();
        let gone = async {
            let _ = self.process.kill().await;
            while self.readers.join_next().await.is_some() {}
        };
        let _ = timeout(EXIT_GRACE, gone).await;
    }
}
