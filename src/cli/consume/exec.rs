//! Giving a batch to a command, whose exit status says whether it is done.

use std::process::Stdio;

use bytes::Bytes;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use crate::outcome::Outcome;

/// Dropping the future kills the command's shell.
pub(super) async fn run(command: &str, lines: Vec<Bytes>, attempt: &str) -> Outcome {
    if lines.iter().all(Bytes::is_empty) {
        return Ok(());
    }
    let mut shell = Command::new("/bin/sh");
    shell.env("FANLOG_ATTEMPT", attempt);
    let started = shell.arg("-c").arg(command).stdin(Stdio::piped()).kill_on_drop(true).spawn();
    let mut child = started.map_err(|error| format!("cannot start /bin/sh: {error}"))?;
    let mut input = child.stdin.take().ok_or("the command has no input")?;
    let feed = async move {
        for piece in lines {
            // It need not read everything: its exit status is its answer.
            let _ = input.write_all(&piece).await;
        }
        drop(input);
        std::future::pending().await
    };
    let status = tokio::select! {
        status = child.wait() => status?,
        never = feed => never,
    };
    match status.success() {
        true => Ok(()),
        false => Err(format!("the command ended with {status}").into()),
    }
}
