//! `fanlog gaps`: lists gaps, and accepts them.

use http::Method;

use super::{DataDir, output};
use crate::outcome::Outcome;
use crate::tools::client::{self, Client, Purpose};
use crate::{Gap, Status};

#[derive(Debug, clap::Subcommand)]
#[command(after_help = "Examples:
  fanlog gaps list --data-dir ./orders
  fanlog gaps accept --data-dir ./orders 1 2")]
pub(super) enum Command {
    /// Show each gap, with its shard and its range of time
    #[command(after_help = "Examples:
  fanlog gaps list --data-dir ./orders --json")]
    List {
        #[command(flatten)]
        dir: DataDir,
        /// Print a JSON object a line
        #[arg(long)]
        json: bool,
    },
    /// Accept the loss, so that cursors go on
    #[command(after_help = "Examples:
  fanlog gaps accept --data-dir ./orders 1
  fanlog gaps accept --data-dir ./orders --all")]
    Accept {
        #[command(flatten)]
        dir: DataDir,
        /// The gaps, by number
        #[arg(required_unless_present = "all", value_name = "GAP")]
        ids: Vec<u64>,
        /// Accept every gap that is recorded now
        #[arg(long, conflicts_with = "ids")]
        all: bool,
        /// Print a JSON object for each gap that is accepted
        #[arg(long)]
        json: bool,
    },
}

pub(super) async fn run(command: Command) -> Outcome {
    match command {
        Command::List { dir, json } => {
            let gaps = client::status(&dir.path()?).await?.gaps;
            let line =
                |gap: &Gap| format!("{gap}{}\n", if gap.accepted { " (accepted)" } else { "" });
            match json {
                true => output::print_json(gaps).await,
                false if gaps.is_empty() => output::print("There are no gaps.\n".into()).await,
                false => output::print(gaps.iter().map(line).collect()).await,
            }
        }
        Command::Accept { dir, mut ids, all, json } => {
            Client::with(&dir.path()?, Purpose::Change, async |client| {
                if all {
                    let gaps = client.get::<Status>("status").await?.gaps.into_iter();
                    ids = gaps.filter(|gap| !gap.accepted).map(|gap| gap.id).collect();
                }
                for id in ids {
                    client.call(Method::POST, &format!("gaps/{id}/accept")).await?;
                    match json {
                        true => {
                            output::print_json([serde_json::json!({ "id": id, "accepted": true })])
                                .await?
                        }
                        false => output::print(format!("Accepted gap {id}.\n")).await?,
                    }
                }
                Ok(())
            })
            .await
        }
    }
}
