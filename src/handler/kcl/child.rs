//! A handler's process, and its pipes.

use std::io;
use std::process::Stdio;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::process::{ChildStdin, Command};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::messages::{FromChild, ToChild};
use super::reaper::Group;
use super::{Kcl, output};
use crate::processor::Failure;

/// How long a child has to exit once its output is closed, or it is killed.
const EXIT_GRACE: Duration = Duration::from_secs(2);

/// Dropping it kills the process, and all that the process has started.
pub(crate) struct Child {
    group: Group,
    process: tokio::process::Child,
    input: Option<ChildStdin>,
    messages: mpsc::Receiver<Result<FromChild, String>>,
    reader: AbortOnDropHandle<()>,
    /// How long it may take over each message.
    limit: Duration,
    /// How many messages it has sent.
    pub said: u64,
}

impl Child {
    pub fn start(Kcl { program, reaper, .. }: &Kcl) -> Result<Self, Failure> {
        let mut command = Command::new(&program.path);
        command.args(&program.args).current_dir(&program.dir);
        program.hidden.iter().for_each(|name| _ = command.env_remove(name));
        command.envs(&program.env);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // In a group of its own, Ctrl-C does not reach it before it is asked to shut down.
        let started = command.process_group(0).kill_on_drop(true).spawn();
        let mut process =
            started.map_err(|error| format!("cannot start {:?}: {error}", program.path))?;
        let group = reaper.watch(process.id())?;

        let (sender, messages) = mpsc::channel(16);
        let (stdout, stderr) =
            process.stdout.take().zip(process.stderr.take()).ok_or("the child has no pipes")?;
        let reading = output::read(stdout, stderr, sender).in_current_span();
        let reader = AbortOnDropHandle::new(tokio::spawn(reading));
        let (input, limit) = (process.stdin.take(), program.timeout.unwrap_or(Duration::MAX));
        Ok(Self { group, input, process, messages, reader, limit, said: 0 })
    }

    pub(super) async fn send(&mut self, message: &ToChild<'_>) -> Result<(), Failure> {
        let line = serde_json::to_string(message)? + "\n";
        self.write(std::iter::once(Ok(line.into()))).await
    }

    pub async fn write(
        &mut self,
        pieces: impl Iterator<Item = io::Result<Vec<u8>>>,
    ) -> Result<(), Failure> {
        let input = self.input.as_mut().ok_or("the child's input is closed")?;
        let writing = async move {
            for piece in pieces {
                input.write_all(&piece?).await?;
            }
            io::Result::Ok(())
        };
        match timeout(self.limit, writing).await.map_err(|_| Failure::late(self.limit))? {
            Ok(()) => Ok(()),
            Err(_) => Err(self.hung_up().await),
        }
    }

    pub(super) async fn receive(&mut self) -> Result<FromChild, Failure> {
        let message = tokio::select! {
            biased;
            message = timeout(self.limit, self.messages.recv()) => {
                message.map_err(|_| Failure::late(self.limit))?
            }
            // Its last words may still be in the pipe, which its own children can keep open.
            _ = self.process.wait() => {
                self.group.kill();
                timeout(EXIT_GRACE, self.messages.recv()).await.unwrap_or_default()
            }
        };
        self.said += u64::from(message.is_some());
        match message {
            Some(message) => Ok(message?),
            None => Err(self.hung_up().await),
        }
    }

    pub(super) fn try_receive(&mut self) -> Option<Result<FromChild, String>> {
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

    /// Closes its input, and gives it `grace` to exit by itself.
    pub async fn dismiss(&mut self, grace: Duration) {
        self.input = None;
        let _ = timeout(grace, self.process.wait()).await;
    }

    /// Returns once it is gone and its last output is logged.
    pub async fn kill(mut self) {
        self.group.kill();
        self.messages.close();
        let gone = async {
            let _ = self.process.kill().await;
            let _ = (&mut self.reader).await;
        };
        let _ = timeout(EXIT_GRACE, gone).await;
    }
}
