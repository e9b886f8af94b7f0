//! Where `consume` sends a batch, and when the batch counts as done there.

use bytes::Bytes;

use super::args::Args;
use super::exec::Exec;
use crate::cli::output::Stdout;
use crate::outcome::{CommandError, Outcome};

const NOT_INTO_A_PIPE: &str = "stdout is a pipe or a socket, which cannot say what its reader has \
    finished. Use `--exec COMMAND` to acknowledge each batch when a command succeeds, `fanlog read` \
    to look without moving a cursor, or `--ack-on-write` to acknowledge whatever was written";

pub(super) enum Sink {
    /// A batch is done once it is written.
    Stdout(Stdout),
    Command(Exec),
}

impl Sink {
    pub async fn new(args: &Args) -> Outcome<Self> {
        if let Some(script) = &args.exec {
            return Ok(Self::Command(Exec::new(script).await?));
        }
        let stdout = Stdout::new()?;
        if stdout.is_pipe_or_socket()? && !args.ack_on_write {
            return Err(CommandError::Usage(NOT_INTO_A_PIPE));
        }
        Ok(Self::Stdout(stdout))
    }

    pub async fn take(&self, lines: Vec<Bytes>, attempt: &str) -> Outcome {
        match self {
            Self::Stdout(stdout) => stdout.write_durably(lines).await,
            Self::Command(exec) => exec.run(lines, attempt).await,
        }
    }
}
