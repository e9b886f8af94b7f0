//! The flags of `fanlog consume`.

use fanlog_storage::CursorName;

use crate::cli::Location;
use crate::cli::read::Decoding;
use crate::settings::values::{Choice, TimeSpan};
use crate::{Aggregates, OnGap, WhenFull};

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Follows a running `fanlog run`; with none running, stops at the log's end. \
To look at a few records and make no cursor, use `fanlog read --limit`.

Examples:
  fanlog consume --data-dir ./orders --cursor billing --exec ./bill --batch-window 5s
  fanlog consume --data-dir ./orders --cursor archive >> orders.jsonl"
)]
pub(in crate::cli) struct Args {
    #[command(flatten)]
    pub(super) location: Location,
    /// The cursor; a new one starts at the log's oldest record
    #[arg(long, value_name = "NAME")]
    pub(super) cursor: CursorName,
    /// Run this shell command for each batch, with the records on its stdin, and acknowledge them
    /// when it has read them all and exits with 0. FANLOG_ATTEMPT says which try it is
    #[arg(long, value_name = "COMMAND", value_parser = command)]
    pub(super) exec: Option<String>,
    /// Write to a pipe or a socket, and acknowledge each batch once it is written, whatever its
    /// reader does with it
    #[arg(long, conflicts_with = "exec")]
    pub(super) ack_on_write: bool,
    /// Let a batch that is not full wait for more records until its first is this old, up to 5m
    #[arg(long, value_name = "DURATION")]
    pub(super) batch_window: Option<TimeSpan>,
    /// Stop after exactly this many records
    #[arg(long, value_name = "N")]
    pub(super) limit: Option<usize>,
    /// Print all data as base64, not only what is not UTF-8
    #[arg(long)]
    pub(super) base64: bool,
    /// Print JSON lines, as is done anyway
    #[arg(long)]
    json: bool,
    /// What to do with KPL aggregates: expand, expand-in-range or raw
    #[arg(long, value_name = "HOW", default_value = "expand")]
    pub(super) aggregates: Choice<Aggregates>,
    /// What to do at records that are gone: stop or continue
    #[arg(long, value_name = "HOW", default_value = "stop")]
    pub(super) on_gap: Choice<OnGap>,
    /// What happens when this cursor holds back a full log: refetch, block or skip; it is stored
    #[arg(long, value_name = "HOW")]
    pub(super) when_full: Option<Choice<WhenFull>>,
    /// Print records as soon as they are received; with false, only once they are synced
    #[arg(long, value_name = "BOOL", default_value_t = true, action = clap::ArgAction::Set)]
    #[arg(num_args = 0..=1, default_missing_value = "true")]
    pub(super) unsynced: bool,
    #[command(flatten)]
    pub(super) decoding: Decoding,
}

/// An empty one, as from a variable that is not set, would acknowledge everything.
fn command(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() { Err("expected a command") } else { Ok(text.into()) }
}
