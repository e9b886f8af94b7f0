//! Giving a batch to a command. The batch is done if the command has read all of it, and every part
//! of the command's pipeline has exited with 0.

use std::io::{self, PipeReader, PipeWriter, Write};
use std::process::Stdio;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use bytes::Bytes;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{ioctl_fionread, retry_on_intr};
use tokio::process::Command;
use tokio::task::spawn_blocking;

use crate::outcome::Outcome;

/// Without `pipefail` a pipeline's status is that of its last part. Debian's `sh` lacks the option.
const SHELLS: [&[&str]; 2] = [&["/bin/sh"], &["bash", "--posix"]];

pub(super) struct Exec {
    shell: &'static [&'static str],
    script: String,
}

impl Exec {
    pub async fn new(script: &str) -> Outcome<Self> {
        for shell in SHELLS {
            let mut trial = Self { shell, script: ":".into() }.command();
            let ended = trial.stdin(Stdio::null()).stderr(Stdio::null()).status().await;
            if ended.is_ok_and(|status| status.success()) {
                return Ok(Self { shell, script: script.into() });
            }
        }
        Err("--exec needs a shell with `-o pipefail`, which /bin/sh lacks; install bash".into())
    }

    fn command(&self) -> Command {
        let mut command = Command::new(self.shell[0]);
        command.args(&self.shell[1..]).args(["-o", "pipefail", "-c", &self.script]);
        command.kill_on_drop(true);
        command
    }

    /// Dropping the future kills the command's shell.
    pub async fn run(&self, lines: Vec<Bytes>, attempt: &str) -> Outcome {
        if lines.iter().all(Bytes::is_empty) {
            return Ok(());
        }
        let (input, writer) = io::pipe()?;
        let started =
            self.command().env("FANLOG_ATTEMPT", attempt).stdin(input.try_clone()?).spawn();
        let mut child = started.map_err(|error| format!("cannot start the shell: {error}"))?;
        // The thread ends with its last write, or with an error once `input` is dropped.
        let input = Arc::new(input);
        let read_end = Arc::downgrade(&input);
        let feeding = spawn_blocking(move || feed(writer, &read_end, lines));
        let status = child.wait().await?;
        if !status.success() {
            return Err(format!("the command ended with {status}").into());
        }
        if spawn_blocking(move || has_more(&input)).await?? {
            return Err("the command exited with 0, but had not read all of its input".into());
        }
        Ok(feeding.await??)
    }
}

/// Most programs read far more than the line that they want. So the last line goes in only once the
/// rest has been taken, and stays in the pipe unless the program comes back for it.
fn feed(
    mut writer: PipeWriter,
    read_end: &Weak<PipeReader>,
    mut lines: Vec<Bytes>,
) -> io::Result<()> {
    let last = split_off_last_line(&mut lines);
    lines.iter().try_for_each(|piece| writer.write_all(piece))?;
    // No event tells of an empty pipe, so this looks, less and less often.
    let began = Instant::now();
    // Only the read end tells on every system how much a pipe holds.
    while ioctl_fionread(read_end.upgrade().ok_or(io::ErrorKind::BrokenPipe)?)? > 0 {
        let pause = began.elapsed() / 8;
        std::thread::sleep(pause.clamp(Duration::from_micros(50), Duration::from_millis(20)));
    }
    writer.write_all(&last)
}

/// Waits until the pipe has either something to read or no writer, and says which.
fn has_more(input: &PipeReader) -> io::Result<bool> {
    retry_on_intr(|| poll(&mut [PollFd::new(input, PollFlags::IN)], None))?;
    Ok(ioctl_fionread(input)? > 0)
}

fn split_off_last_line(pieces: &mut Vec<Bytes>) -> Vec<u8> {
    let mut last = Vec::new();
    while let Some(mut piece) = pieces.pop() {
        let searched = piece.len().saturating_sub(last.iter().all(Bytes::is_empty).into());
        if let Some(end) = memchr::memrchr(b'\n', &piece[..searched]) {
            last.push(piece.split_off(end + 1));
            pieces.push(piece);
            break;
        }
        last.push(piece);
    }
    last.reverse();
    last.concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_line_is_found_however_the_pieces_fall() {
        for (text, last) in [("a\nbb\nccc\n", "ccc\n"), ("one\n", "one\n"), ("", "")] {
            for len in 1..10 {
                let mut pieces = text.as_bytes().chunks(len).map(Bytes::from).collect();
                assert_eq!(split_off_last_line(&mut pieces), last.as_bytes());
                assert_eq!(pieces.concat(), text.trim_end_matches(last).as_bytes());
            }
        }
    }
}
