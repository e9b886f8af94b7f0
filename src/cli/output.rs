//! Writing to stdout, and laying out tables and figures.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::sync::Arc;

use anstyle::{AnsiColor, Style};
use bytes::Bytes;

use crate::outcome::CommandError::ReaderLeft;
use crate::outcome::Outcome;
use crate::server::lines;
use crate::text::printable;
pub(super) use crate::text::{count, span};

/// Stdout without a buffer: what is written has left the process.
#[derive(Clone, Debug)]
pub(super) struct Stdout(Arc<File>);

impl Stdout {
    pub fn new() -> Outcome<Self> {
        Ok(Self(Arc::new(io::stdout().as_fd().try_clone_to_owned()?.into())))
    }

    pub fn is_pipe_or_socket(&self) -> Outcome<bool> {
        let kind = self.0.metadata()?.file_type();
        Ok(kind.is_fifo() || kind.is_socket())
    }

    pub async fn write(&self, bytes: impl Into<Bytes>) -> Outcome {
        self.write_then(vec![bytes.into()], |_| Ok(())).await
    }

    /// If stdout is a file, also syncs it, so that it is as durable as an acknowledgement.
    pub async fn write_durably(&self, pieces: Vec<Bytes>) -> Outcome {
        self.write_then(pieces, |file| match file.metadata()?.is_file() {
            true => file.sync_data(),
            false => Ok(()),
        })
        .await
    }

    async fn write_then(&self, pieces: Vec<Bytes>, then: fn(&File) -> io::Result<()>) -> Outcome {
        let file = self.0.clone();
        let write = move || {
            pieces.iter().try_for_each(|piece| (&*file).write_all(piece)).and_then(|()| then(&file))
        };
        written(tokio::task::spawn_blocking(write).await?)
    }
}

/// What the result of a write to stdout means for a command.
fn written(result: io::Result<()>) -> Outcome {
    match result {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(ReaderLeft),
        result => result.map_err(|error| format!("cannot write to stdout: {error}").into()),
    }
}

pub(super) async fn print(text: String) -> Outcome {
    Stdout::new()?.write(text).await
}

/// How much a line should stand out. Its words say the same without colour.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Tone {
    Plain,
    Heading,
    Faint,
    Warning,
    Alarm,
}

/// One row of a screen, which holds no control character.
#[derive(Clone, Debug)]
pub(super) struct Line {
    pub tone: Tone,
    text: String,
}

impl Line {
    pub fn new(tone: Tone, text: &str) -> Self {
        Self { tone, text: printable(text) }
    }

    pub fn text(&self) -> &str {
        &self.text
    }
}

pub(super) fn has_colour(stream: &impl IsTerminal) -> bool {
    stream.is_terminal()
        && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && std::env::var_os("TERM").is_none_or(|name| name != "dumb")
}

pub(super) async fn print_lines(lines: &[Line]) -> Outcome {
    let colour = has_colour(&io::stdout());
    let paint = |Line { tone, text }: &Line| {
        let style = match tone {
            _ if !colour => Style::new(),
            Tone::Plain => Style::new(),
            Tone::Heading => Style::new().bold(),
            Tone::Faint => Style::new().dimmed(),
            Tone::Warning => AnsiColor::Yellow.on_default(),
            Tone::Alarm => AnsiColor::Red.on_default(),
        };
        format!("{style}{text}{style:#}\n")
    };
    print(lines.iter().map(paint).collect()).await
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

pub(super) fn records(how_many: u64) -> String {
    format!("{} record{}", count(how_many), if how_many == 1 { "" } else { "s" })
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
