//! Logs on stderr, as text or as JSON lines.
//!
//! Only fanlog's own events are written, whatever `FANLOG_LOG` says. At their lower levels the AWS
//! SDK and the HTTP crates print signed headers, URLs and bodies, and what matters of theirs is in
//! our own messages.

use std::io::{self, Write, stderr};
use std::sync::OnceLock;

use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{EnvFilter, Layer, fmt};

use super::output;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Format {
    #[default]
    Text,
    Json,
}

static STARTED: OnceLock<Format> = OnceLock::new();

/// Only the first call counts. `FANLOG_LOG` overrides `level`.
pub(super) fn start(level: &str, format: Format) {
    if STARTED.set(format).is_err() {
        return;
    }
    let given = std::env::var("FANLOG_LOG").ok().filter(|given| !given.trim().is_empty());
    let layer =
        fmt::layer().with_writer(|| Redacting).with_target(false).log_internal_errors(false);
    let layer = match format {
        Format::Text => layer.with_ansi(output::has_colour(&stderr())).boxed(),
        Format::Json => layer.json().flatten_event(true).with_current_span(false).boxed(),
    };
    let is_ours = |event: &tracing::Metadata<'_>| {
        matches!(event.target().split("::").next(), Some("fanlog" | "fanlog_storage"))
    };
    let filter = EnvFilter::new(given.as_deref().unwrap_or(level));
    // It fails only if a subscriber is installed, which then gets the events.
    let _ =
        tracing_subscriber::registry().with(layer).with(filter).with(filter_fn(is_ours)).try_init();
}

/// Says why a command has failed, in the form that its logs have.
pub(super) fn last_words(error: impl std::fmt::Display) {
    match STARTED.get() {
        Some(Format::Json) if tracing::enabled!(tracing::Level::ERROR) => {
            tracing::error!("{error}")
        }
        _ => output::warn(redact(&error.to_string())),
    }
}

/// Stderr, for a layer that writes each event whole.
struct Redacting;

impl Write for Redacting {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        stderr().write_all(redact(&String::from_utf8_lossy(event)).as_bytes())?;
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        stderr().flush()
    }
}

/// When AWS refuses a signature, its message quotes the request's headers, session token and all.
fn redact(text: &str) -> String {
    const HEADER: &str = "x-amz-security-token:";
    let is_of_token = |it: char| it.is_ascii_alphanumeric() || "+/=_-.%".contains(it);
    let mut parts = text.split(HEADER);
    let start = parts.next().unwrap_or_default().to_owned();
    parts
        .fold(start, |all, part| all + HEADER + "(redacted)" + part.trim_start_matches(is_of_token))
}
