//! The messages to and from one child.

use std::io;
use std::process::Stdio;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::process::ChildStdin;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::messages::{FromChild, ToChild};
use super::output;
use super::pipes::Pipes;
use crate::handler::child::{EXIT_GRACE, Process, Program};
use crate::processor::Failure;

/// Dropping it kills the process.
pub(crate) struct Child {
    process: Process,
    input: Option<ChildStdin>,
    pipes: Option<Pipes>,
    messages: mpsc::Receiver<Result<FromChild, String>>,
    reader: AbortOnDropHandle<()>,
    /// How long it may take over each message.
    limit: Duration,
    /// How many messages it has sent.
    pub said: u64,
}

impl Child {
    pub fn start(program: &Program, timing: Timing) -> Result<Self, Failure> {
        let (mut process, stdout, stderr) = program.start(|it| it.stdin(Stdio::piped()))?;
        let ends = process.reaper.id().zip(process.reaper.stdin.as_ref());
        let pipes = ends.and_then(|(pid, stdin)| Pipes::of(pid, stdin, &stdout, &stderr));
        let (sender, messages) = mpsc::channel(16);
        let reading = output::read(stdout, stderr, sender).in_current_span();
        let reader = AbortOnDropHandle::new(tokio::spawn(reading));
        let (input, limit) = (process.reaper.stdin.take(), timing.timeout.unwrap_or(Duration::MAX));
        Ok(Self { input, pipes, process, messages, reader, limit, said: 0 })
    }

    /// Ask once the child has answered, since any wrapper has then started the handler.
    pub async fn is_stderr_redirected(&self) -> bool {
        let Some(pipes) = self.pipes.clone() else { return false };
        tokio::task::spawn_blocking(move || pipes.is_stderr_redirected()).await.unwrap_or(false)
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
            // Its last words may still be in the pipe.
            _ = self.process.exited() => {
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
        Failure::new(self.process.exited().await)
    }

    /// Closes its input, and gives it `grace` to exit by itself.
    pub async fn dismiss(&mut self, grace: Duration) {
        self.input = None;
        let _ = timeout(grace, self.process.exited()).await;
    }

    /// Returns once it is gone and its last output is logged.
    pub async fn kill(mut self) {
        self.messages.close();
        self.process.kill(&mut self.reader).await;
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Timing {
    /// How long a child may take over each message, and to exit once its input is closed.
    pub timeout: Option<Duration>,
    pub exit_grace: Duration,
    /// How long after a call one with no records follows, if at all.
    pub empty_calls: Option<Duration>,
}
