//! Stdout as a pipe or a socket: what its reader has taken, and whether it is still there.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use rustix::event::{PollFd, PollFlags, poll};

use super::trail::{RECORD_TIME, Trail};
use crate::cli::output;
use crate::outcome::Outcome;

/// A socket does not tell what its reader has yet to take. Linux keeps up to about this much.
const SOCKET_BUFFER: u64 = 256 << 10;

#[derive(Clone, Debug)]
pub(super) struct Pipe {
    file: Arc<File>,
    is_socket: bool,
}

impl Pipe {
    /// `None` if stdout is a file or a terminal.
    pub fn of_stdout() -> Outcome<Option<Self>> {
        let file = Arc::new(File::from(io::stdout().as_fd().try_clone_to_owned()?));
        let kind = file.metadata()?.file_type();
        Ok((kind.is_fifo() || kind.is_socket())
            .then_some(Self { file, is_socket: kind.is_socket() }))
    }

    fn untaken(&self) -> io::Result<u64> {
        if self.is_socket { Ok(0) } else { Ok(rustix::io::ioctl_fionread(&self.file)?) }
    }

    /// Waits for `time`, or for ever, and fails as soon as the reader has gone.
    fn watch(&self, time: Option<Duration>) -> io::Result<()> {
        let time = time.map(TryInto::try_into).transpose().map_err(io::Error::other)?;
        let mut fds = [PollFd::new(&self.file, PollFlags::empty())];
        match rustix::io::retry_on_intr(|| poll(&mut fds, time.as_ref()))? {
            0 => Ok(()),
            _ => Err(io::ErrorKind::BrokenPipe.into()),
        }
    }

    /// No event tells of this, so it looks, less and less often.
    fn wait_until_taken(&self) -> io::Result<()> {
        let mut pause = Duration::from_micros(50);
        while self.untaken()? > 0 {
            self.watch(Some(pause))?;
            pause = (pause * 2).min(Duration::from_millis(20));
        }
        Ok(())
    }

    async fn blocking(
        &self,
        work: impl FnOnce(Self) -> io::Result<()> + Send + 'static,
    ) -> Outcome {
        let pipe = self.clone();
        output::written(tokio::task::spawn_blocking(|| work(pipe)).await?)
    }

    /// The last line goes in only once the rest has been taken. Most readers take more only when
    /// they have finished all they had, so at the end no more than that line can be unfinished.
    pub async fn write(&self, mut lines: Vec<Bytes>) -> Outcome {
        let last = split_off_last_line(&mut lines);
        self.blocking(move |pipe| {
            lines.iter().try_for_each(|piece| (&*pipe.file).write_all(piece))?;
            pipe.wait_until_taken()?;
            (&*pipe.file).write_all(&last)
        })
        .await
    }

    /// Fails once the reader has gone.
    pub async fn until_closed(&self) -> Outcome {
        self.blocking(|pipe| pipe.watch(None)).await
    }

    /// Succeeds if the reader takes all that was written, and lives through its last record.
    pub async fn finish(&self) -> Outcome {
        self.blocking(|pipe| pipe.wait_until_taken().and_then(|()| pipe.watch(Some(RECORD_TIME))))
            .await
    }

    /// The batches that may be acknowledged now. Fails if the reader has gone.
    pub fn due(&self, trail: &mut Trail) -> Outcome<Vec<String>> {
        let unseen = if self.is_socket { SOCKET_BUFFER } else { 0 };
        let due = trail.due(self.untaken()?, unseen, Instant::now());
        if !due.is_empty() {
            output::written(self.watch(Some(Duration::ZERO)))?;
        }
        Ok(due)
    }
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
