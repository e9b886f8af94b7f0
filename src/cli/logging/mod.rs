//! Logs on stderr, as text or as JSON lines.
//!
//! Only fanlog's own events are written, whatever `FANLOG_LOG` says. At their lower levels the AWS
//! SDK and the HTTP crates print signed headers, URLs and bodies, and what matters of theirs is in
//! our own messages.
//!
//! The daemon never waits for stderr: its lines go through a bounded queue, or are dropped.

mod queue;
mod verbatim;

use std::backtrace::Backtrace;
use std::io::{self, Write, stderr};
use std::sync::OnceLock;
use std::time::Duration;

use queue::Queue;
use tracing::{Level, Metadata};
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{EnvFilter, Layer, fmt};
use verbatim::Verbatim;

use super::output;
use crate::config::LogFormat;
use crate::daemon::DROPPED_LINES;
use crate::handler::child::VERBATIM;

const QUEUE_BYTES: usize = 4 << 20;
/// How long the process stays for its last lines.
const LAST_WAIT: Duration = Duration::from_secs(2);

static STARTED: OnceLock<LogFormat> = OnceLock::new();
static QUEUE: OnceLock<Queue> = OnceLock::new();

/// A command's few lines go straight to stderr, in order with what else it says there.
pub(super) fn start_for_command() {
    start("warn", LogFormat::Text);
}

/// This does nothing if logging has been started.
pub(super) fn start_for_daemon(format: LogFormat) {
    if STARTED.get().is_some() {
        return;
    }
    let queue = QUEUE.get_or_init(|| Queue::new(QUEUE_BYTES));
    std::thread::spawn(|| {
        loop {
            let dropped = queue.write_next(|lines| drop(stderr().write_all(lines.as_bytes())));
            if dropped > 0 {
                tracing::warn!(
                    dropped,
                    "lines were dropped, because stderr is not read fast enough"
                );
            }
        }
    });
    start("info", format);
    std::panic::set_hook(Box::new(
        |panic| tracing::error!(backtrace = %Backtrace::capture(), "{panic}"),
    ));
}

/// Gives queued lines a moment to be written.
pub(super) fn finish() {
    QUEUE.get().inspect(|queue| queue.drain(LAST_WAIT));
}

/// `FANLOG_LOG` overrides `level`.
fn start(level: &str, format: LogFormat) {
    STARTED.get_or_init(|| format);
    let given = std::env::var("FANLOG_LOG").ok().filter(|given| !given.trim().is_empty());
    let layer =
        fmt::layer().with_writer(Stderr(Level::INFO)).with_target(false).log_internal_errors(false);
    let layer = match format {
        LogFormat::Text => {
            layer.with_ansi(output::has_colour(&stderr())).map_event_format(Verbatim).boxed()
        }
        LogFormat::Json => layer
            .json()
            .flatten_event(true)
            .with_current_span(false)
            .map_event_format(Verbatim)
            .boxed(),
    };
    let is_ours = |event: &Metadata<'_>| {
        matches!(event.target().split("::").next(), Some("fanlog" | "fanlog_storage"))
    };
    // Metrics can be made of a child's JSON lines, so a quieter level must not stop those.
    let filter = EnvFilter::new(format!("{},{VERBATIM}=info", given.as_deref().unwrap_or(level)));
    // It fails only if a subscriber is installed, which then gets the events.
    let _ =
        tracing_subscriber::registry().with(layer).with(filter).with(filter_fn(is_ours)).try_init();
}

/// Says why a command has failed, in the form that its logs have.
pub(super) fn last_words(error: impl std::fmt::Display) {
    match STARTED.get() {
        Some(LogFormat::Json) if tracing::enabled!(Level::ERROR) => {
            tracing::error!("{error}")
        }
        _ => drop(Stderr(Level::ERROR).write(format!("fanlog: {error}\n").as_bytes())),
    }
}

/// Takes whole events of one level.
#[derive(Clone, Copy)]
struct Stderr(Level);

impl MakeWriter<'_> for Stderr {
    type Writer = Self;

    fn make_writer(&self) -> Self {
        *self
    }

    fn make_writer_for(&self, event: &Metadata<'_>) -> Self {
        Self(*event.level())
    }
}

impl Write for Stderr {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let line = String::from_utf8_lossy(event).into_owned();
        match QUEUE.get() {
            None => stderr().write_all(line.as_bytes())?,
            Some(queue) => {
                if !queue.push((tracing::Span::current().id(), self.0), line) {
                    metrics::counter!(DROPPED_LINES).increment(1);
                }
            }
        }
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
