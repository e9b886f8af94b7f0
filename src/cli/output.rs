//! Writing to stdout, and laying out tables and figures.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::Outcome;
use crate::server::lines;

/// Stdout's reader has gone, as `head` does. That ends a command quietly.
#[derive(Debug, thiserror::Error)]
#[error("stdout is closed")]
pub(super) struct ReaderLeft;

/// Stdout without a buffer: what is written has left the process.
#[derive(Clone, Debug)]
pub(super) struct Stdout(Arc<File>);

impl Stdout {
    pub fn new() -> Outcome<Self> {
        Ok(Self(Arc::new(io::stdout().as_fd().try_clone_to_owned()?.into())))
    }

    pub async fn write(&self, bytes: impl Into<Bytes>) -> Outcome {
        self.write_then(bytes.into(), |_| Ok(())).await
    }

    /// If stdout is a file, also syncs it, so that it is as durable as an acknowledgement.
    pub async fn write_durably(&self, bytes: Bytes) -> Outcome {
        self.write_then(bytes, |file| match file.metadata()?.is_file() {
            true => file.sync_data(),
            false => Ok(()),
        })
        .await
    }

    async fn write_then(&self, bytes: Bytes, then: fn(&File) -> io::Result<()>) -> Outcome {
        let file = self.0.clone();
        let write = move || (&*file).write_all(&bytes).and_then(|()| then(&file));
        match tokio::task::spawn_blocking(write).await? {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(ReaderLeft.into()),
            result => result.map_err(|error| format!("cannot write to stdout: {error}").into()),
        }
    }
}

pub(super) async fn print(text: String) -> Outcome {
    Stdout::new()?.write(text).await
}

/// Prints each value as a line of JSON.
pub(super) async fn print_json<T: serde::Serialize>(
    values: impl IntoIterator<Item = T>,
) -> Outcome {
    let mut out = Vec::new();
    values.into_iter().for_each(|value| lines::write_json(&mut out, &value));
    Stdout::new()?.write(out).await
}

pub(super) fn warn(message: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "fanlog: {message}");
}

/// Lines up rows under a header.
pub(super) fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let rows: Vec<_> = [header.map(String::from)].into_iter().chain(rows).collect();
    let width = |i: usize| rows.iter().map(|row| row[i].chars().count()).max().unwrap_or(0);
    let widths: [usize; N] = std::array::from_fn(width);
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
        format!("{}\n", cells.collect::<String>().trim_end())
    };
    rows.iter().map(line).collect()
}

/// A count with its thousands set apart.
pub(super) fn count(count: u64) -> String {
    match count {
        0..1000 => count.to_string(),
        _ => format!("{},{:03}", self::count(count / 1000), count % 1000),
    }
}

/// A duration in its two largest units.
pub(super) fn span(duration: Duration) -> String {
    let whole = match duration.as_secs() {
        0 => Duration::from_millis(duration.subsec_millis().into()),
        seconds => Duration::from_secs(seconds),
    };
    humantime::format_duration(whole).to_string().split(' ').take(2).collect::<Vec<_>>().join(" ")
}
