//! A child's output, a line at a time.

use std::borrow::Cow;

use serde::de::IgnoredAny;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::process::ChildStderr;

use crate::text::escaped;

/// The target of log events whose message is to be written as it is, with nothing around it.
pub(crate) const VERBATIM: &str = "fanlog::verbatim";
/// 256 KiB and a line ending. Longer lines are read in pieces, and so are never taken for messages.
const MAX_LINE: u64 = (256 << 10) + 2;

/// Puts a line in our log, and gives it as text.
///
/// A JSON object goes out unchanged, since CloudWatch makes metrics only of a line that is one.
pub(in crate::handler) fn log<'a>(pipe: &str, line: &'a [u8]) -> Cow<'a, str> {
    let line = String::from_utf8_lossy(line.trim_ascii_end());
    if is_json_object(&line) {
        tracing::info!(target: VERBATIM, "{line}");
    } else {
        // Lambda's Python client puts carriage returns between a traceback's lines.
        for part in line.split('\r').filter(|part| !part.is_empty()) {
            tracing::info!("{pipe}: {}", escaped(part));
        }
    }
    line
}

/// JSON has no raw control character but white space, of which a carriage return could hide text.
fn is_json_object(line: &str) -> bool {
    line.trim_ascii_start().starts_with('{')
        && !line.contains('\r')
        && serde_json::from_str::<IgnoredAny>(line).is_ok()
}

pub(in crate::handler) struct Lines<R> {
    pipe: BufReader<R>,
    /// The start of the next line.
    partial: Vec<u8>,
}

impl<R: AsyncRead + Unpin> Lines<R> {
    pub fn new(pipe: R) -> Self {
        Self { pipe: BufReader::new(pipe), partial: Vec::new() }
    }

    /// Reads to a line's end, or `most` bytes. It is cancel-safe.
    async fn fill(&mut self, most: u64) -> Option<u64> {
        let room = most.min(MAX_LINE - self.partial.len() as u64);
        let len = (&mut self.pipe).take(room).read_until(b'\n', &mut self.partial).await;
        len.ok().map(|len| len as u64)
    }

    pub async fn next(&mut self) -> Option<Vec<u8>> {
        self.fill(MAX_LINE).await?;
        Some(std::mem::take(&mut self.partial)).filter(|line| !line.is_empty())
    }
}

impl Lines<ChildStderr> {
    /// Takes all that has been written so far, and waits for no more.
    pub async fn catch_up(&mut self, mut each: impl FnMut(&[u8])) {
        let in_pipe = rustix::io::ioctl_fionread(self.pipe.get_ref()).unwrap_or(0);
        let mut left = in_pipe + self.pipe.buffer().len() as u64;
        while left > 0 || !self.partial.is_empty() {
            let Some(len) = self.fill(left).await else { return };
            left -= len;
            each(&std::mem::take(&mut self.partial));
        }
    }
}
