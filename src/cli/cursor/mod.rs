//! `fanlog cursor`: lists, creates, moves, copies, renames, pauses, limits and deletes cursors.

mod delete;
mod export;
mod import;
mod seek;

use std::num::NonZeroU32;
use std::time::Duration;

use fanlog_storage::CursorName;
use http::Method;

use seek::{Consent, Within};

use super::Location;
use super::output::{self, count, span, table};
use super::which::Kept;
use crate::CursorStatus;
use crate::outcome::Outcome;
use crate::server::wire::{Create, Cursors, Limit, Nothing, Rename};
use crate::tools::client::{Client, Purpose};

#[derive(Debug, clap::Subcommand)]
pub(super) enum Command {
    /// Show each cursor and its lag
    #[command(after_help = "Example:
  fanlog cursor list --data-dir ./orders")]
    List {
        #[command(flatten)]
        location: Location,
        /// Print a JSON object a line
        #[arg(long)]
        json: bool,
    },
    /// Make a cursor, so that it gets every record from there on
    #[command(after_help = "Examples:
  fanlog cursor create audit --data-dir ./orders
  fanlog cursor create alerts --at latest --data-dir ./orders")]
    Create {
        /// The cursor
        name: CursorName,
        /// Where it starts: oldest, latest, a time, or a sequence number with --shard
        #[arg(long, alias = "to", value_name = "WHERE", default_value = "oldest")]
        at: String,
        #[command(flatten)]
        within: Within,
        /// Print the outcome as one JSON object
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        kept: Kept,
    },
    /// Move a cursor back or ahead, even while it is in use
    #[command(after_help = "Shows how many records would be replayed or skipped, and asks.

Examples:
  fanlog cursor seek billing --to 2026-03-01T02:05:00Z --data-dir ./orders
  fanlog cursor seek billing --to '15m ago' --dry-run --data-dir ./orders
  fanlog cursor seek billing --to 4968147139 --shard 3 --yes --data-dir ./orders")]
    Seek {
        #[command(flatten)]
        location: Location,
        /// The cursor
        name: CursorName,
        /// What comes next: oldest, latest, a time, or a sequence number with --shard
        #[arg(long, value_name = "WHERE")]
        to: String,
        #[command(flatten)]
        within: Within,
        #[command(flatten)]
        consent: Consent,
    },
    /// Print a cursor's positions as JSON, or write them to KCL's lease table
    Export(Box<export::Args>),
    /// Move a cursor to exported positions, or to where a KCL application stopped
    Import(Box<import::Args>),
    /// Give a cursor another name, with its positions, pause, limit and dead letters
    #[command(
        after_help = "A processor of that name is stopped first, on the whole fleet. Then give it \
its new name in the configuration, and run `fanlog reload`.

Example:
  fanlog cursor rename billing invoicing --data-dir ./orders"
    )]
    Rename {
        /// The cursor
        name: CursorName,
        /// Its new name
        new_name: CursorName,
        #[command(flatten)]
        kept: Kept,
    },
    /// Forget that a cursor is a processor's, so that it can be consumed or deleted
    #[command(
        after_help = "For a KCL application, this also forgets what its lease table last said.

Example:
  fanlog cursor disown billing --data-dir ./orders"
    )]
    Disown {
        /// The cursor
        name: CursorName,
        #[command(flatten)]
        kept: Kept,
    },
    /// Delete a cursor, and with it the record of what it has read
    #[command(after_help = "Shows what is unread, and asks.

Examples:
  fanlog cursor delete audit --data-dir ./orders
  fanlog cursor delete audit --dry-run --data-dir ./orders")]
    Delete {
        #[command(flatten)]
        location: Location,
        /// The cursor
        name: CursorName,
        #[command(flatten)]
        consent: Consent,
    },
    /// Stop a cursor's deliveries, through restarts and on the whole fleet
    #[command(after_help = "Isolating, setting aside, redriving and replaying still work.

Example:
  fanlog cursor pause billing --data-dir ./orders")]
    Pause {
        /// The cursor
        name: CursorName,
        #[command(flatten)]
        kept: Kept,
    },
    /// End a cursor's pause
    #[command(after_help = "Example:
  fanlog cursor resume billing --data-dir ./orders")]
    Resume {
        /// The cursor
        name: CursorName,
        #[command(flatten)]
        kept: Kept,
    },
    /// Limit the records a second that a cursor delivers, through restarts and over the whole fleet
    #[command(after_help = "Examples:
  fanlog cursor limit billing 500 --data-dir ./orders
  fanlog cursor limit billing off --data-dir ./orders")]
    Limit {
        /// The cursor
        name: CursorName,
        /// Records a second over all shards, or off
        rate: Rate,
        #[command(flatten)]
        kept: Kept,
    },
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Rate(pub Option<NonZeroU32>);

impl std::str::FromStr for Rate {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.trim().eq_ignore_ascii_case("off") {
            return Ok(Self(None));
        }
        let number = text.trim().trim_end_matches("/s").parse();
        number.map(|it| Self(Some(it))).or(Err("expected a whole number from 1 up, or off"))
    }
}

pub(super) async fn run(command: Command) -> Outcome {
    match command {
        Command::List { location, json } => {
            let Cursors { cursors } =
                Client::with(&location.instance()?, Purpose::Look, async |client| {
                    client.get("cursors").await
                })
                .await?;
            if json {
                output::print_json(cursors).await
            } else {
                output::print(render(&cursors)).await
            }
        }
        Command::Create { kept, name, at, within, json } => {
            let (path, request) = (format!("cursors/{name}"), Create { at: within.target(&at)? });
            let plan = kept.change(async |client| client.post(&path, &request).await).await?;
            if json {
                output::print_json([plan]).await
            } else {
                output::print(seek::render(&plan, true)).await
            }
        }
        Command::Seek { location, name, to, within, consent } => {
            seek::run(&location.instance()?, &name, within.target(&to)?, consent).await
        }
        Command::Export(args) => export::run(*args).await,
        Command::Import(args) => import::run(*args).await,
        Command::Delete { location, name, consent } => {
            delete::run(&location.instance()?, &name, consent).await
        }
        Command::Rename { kept, name, new_name } => {
            let said = format!(
                "Renamed {name} to {new_name}. Use that name in the configuration, then reload or start `fanlog run`."
            );
            control(kept, &format!("{name}/rename"), &Rename { to: new_name }, said).await
        }
        Command::Disown { kept, name } => {
            let said = format!("{name} is nobody's now, until a processor of that name starts.");
            control(kept, &format!("{name}/disown"), &Nothing {}, said).await
        }
        Command::Pause { kept, name } => {
            let said = format!(
                "Paused {name}; what it has been given already goes on. `fanlog cursor resume {name}` ends that."
            );
            control(kept, &format!("{name}/pause"), &Nothing {}, said).await
        }
        Command::Resume { kept, name } => {
            control(kept, &format!("{name}/resume"), &Nothing {}, format!("Resumed {name}.")).await
        }
        Command::Limit { kept, name, rate: Rate(rate) } => {
            let said = match rate {
                Some(rate) => format!(
                    "{name} gets at most {} records a second, until `fanlog cursor limit {name} off`.",
                    count(rate.get().into())
                ),
                None => format!("{name} has no limit now, but for any in its own settings."),
            };
            control(kept, &format!("{name}/limit"), &Limit { max_records_per_second: rate }, said)
                .await
        }
    }
}

async fn control(kept: Kept, path: &str, body: &impl serde::Serialize, said: String) -> Outcome {
    let send = async |client: &mut Client| {
        client.send(Method::POST, &format!("cursors/{path}"), Some(body)).await.map(drop)
    };
    kept.change(send).await?;
    output::print(said + "\n").await
}

fn render(cursors: &[CursorStatus]) -> String {
    let row = |cursor: &CursorStatus| {
        let missing = match cursor.missing_records {
            0 => String::new(),
            missing => format!(" ({} not in the log)", count(missing)),
        };
        [
            cursor.name.clone(),
            super::status::with_control(
                if cursor.in_use { "in use" } else { "idle" },
                cursor.paused,
                cursor.max_records_per_second,
            ),
            format!("{:?}", cursor.when_full).to_lowercase(),
            format!("{}{missing}", count(cursor.lag_records)),
            cursor.lag_ms.map_or("?".into(), |lag| span(Duration::from_millis(lag))),
        ]
    };
    table(["CURSOR", "STATE", "WHEN FULL", "UNREAD", "BEHIND"], cursors.iter().map(row))
}
