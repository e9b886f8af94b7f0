//! `fanlog cursor`: lists and deletes cursors.

use fanlog_storage::CursorName;
use http::Method;

use super::client::{self, Client};
use super::output::{self, count, table};
use super::{DataDir, Outcome};
use crate::CursorStatus;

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
