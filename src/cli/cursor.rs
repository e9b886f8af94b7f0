//! `fanlog cursor`: lists and deletes cursors.

use std::num::NonZeroU32;

use fanlog_storage::CursorName;
use http::Method;

use super::client::{self, Client};
use super::output::{self, count, table};
use super::{DataDir, Outcome};
use crate::CursorStatus;
use crate::server::wire::Limit;

#[derive(Debug, clap::Subcommand)]
pub(super) enum Command {
    /// Show each cursor and its lag
    List {
        #[command(flatten)]
        dir: DataDir,
        /// Print a JSON object a line
        #[arg(long)]
        json: bool,
    },
    /// Delete a cursor, so that it no longer holds records in the log
    Delete {
        #[command(flatten)]
        dir: DataDir,
        /// The cursor
        name: CursorName,
    },
    /// Limit the records a second that a running processor gets, until it is started again
    #[command(after_help = "Examples:
  fanlog cursor limit billing 500 --data-dir ./orders
  fanlog cursor limit billing off --data-dir ./orders")]
    Limit {
        #[command(flatten)]
        dir: DataDir,
        /// The processor's cursor
        name: CursorName,
        /// Records a second over all shards, or off
        rate: Rate,
    },
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Rate(Option<NonZeroU32>);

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
        Command::List { dir, json } => {
            let cursors = client::status(&dir.data_dir).await?.cursors;
            if json {
                output::print_json(cursors).await
            } else {
                output::print(render(&cursors)).await
            }
        }
        Command::Delete { dir, name } => {
            let path = format!("cursors/{name}");
            Client::with(&dir.data_dir, async |client| client.call(Method::DELETE, &path).await)
                .await
        }
        Command::Limit { dir, name, rate: Rate(rate) } => {
            let (path, limit) =
                (format!("cursors/{name}/limit"), Limit { max_records_per_second: rate });
            let send =
                async |client: &mut Client| client.send(Method::POST, &path, Some(&limit)).await;
            Client::with(&dir.data_dir, send).await?;
            let rate =
                rate.map(|it| format!("at most {} records a second", count(it.get().into())));
            let rate = rate.unwrap_or("records as fast as it takes them".into());
            output::print(format!("Until it is started again, {name} gets {rate}.\n")).await
        }
    }
}

pub(super) fn render(cursors: &[CursorStatus]) -> String {
    let row = |cursor: &CursorStatus| {
        let missing = match cursor.missing_records {
            0 => String::new(),
            missing => format!(" ({} not in the log)", count(missing)),
        };
        [
            cursor.name.clone(),
            if cursor.in_use { "in use" } else { "idle" }.into(),
            format!("{:?}", cursor.when_full).to_lowercase(),
            format!("{}{missing}", count(cursor.lag_records)),
        ]
    };
    table(["CURSOR", "STATE", "WHEN FULL", "RECORDS BEHIND"], cursors.iter().map(row))
}
