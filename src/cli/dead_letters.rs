//! `fanlog dead-letters`: lists, redrives and purges the records that a processor gave up on.

use fanlog_storage::CursorName;
use http::Method;

use super::client::{Client, body_of};
use super::output::{self, count};
use super::{DataDir, Outcome};
use crate::processor::DeadLetter;
use crate::server::wire::{DeadLetterIds, Redriven};
use crate::text;

#[derive(Debug, clap::Subcommand)]
pub(super) enum Command {
    /// Show dead letters, oldest record first
    List {
        #[command(flatten)]
        letters: Letters,
        /// Print each as `consume` prints a record, with its id, error and attempts added
        #[arg(long)]
        json: bool,
    },
    /// Give dead letters to the running processor again, and delete those that succeed
    Redrive(Letters),
    /// Delete dead letters for good
    Purge {
        #[command(flatten)]
        letters: Letters,
        /// Delete every dead letter of the cursor
        #[arg(long, conflicts_with = "ids", required_unless_present = "ids")]
        all: bool,
    },
}

#[derive(Debug, clap::Args)]
pub(super) struct Letters {
    #[command(flatten)]
    dir: DataDir,
    /// The processor's cursor
    #[arg(long, value_name = "NAME")]
    cursor: CursorName,
    /// Only these dead letters
    #[arg(value_name = "ID", value_parser = id)]
    ids: Vec<String>,
}

fn id(text: &str) -> Result<String, &'static str> {
    let valid = crate::processor::is_dead_letter_id(text);
    valid.then(|| text.into()).ok_or("expected an id that `fanlog dead-letters list` shows")
}

pub(super) async fn run(command: Command) -> Outcome {
    let (Command::List { letters, .. }
    | Command::Redrive(letters)
    | Command::Purge { letters, .. }) = &command;
    Client::with(&letters.dir.data_dir, async |client| {
        let base = format!("cursors/{}/dead-letters", letters.cursor);
        let ids = match letters.ids.is_empty() {
            true => client.get::<DeadLetterIds>(&base).await?.ids,
            false => letters.ids.clone(),
        };
        match command {
            Command::List { json, .. } => list(client, &base, &ids, json).await,
            Command::Redrive(_) => redrive(client, &base, &ids).await,
            Command::Purge { .. } => {
                for id in &ids {
                    client.call(Method::DELETE, &format!("{base}/{id}")).await?;
                }
                output::print(format!("Purged: {}.\n", count(ids.len() as u64))).await
            }
        }
    })
    .await
}

async fn list(client: &mut Client, base: &str, ids: &[String], json: bool) -> Outcome {
    if ids.is_empty() && !json {
        return output::print("There are no dead letters.\n".into()).await;
    }
    let mut result = Ok(());
    for id in ids {
        // One that cannot be read must not hide the others.
        match client.get::<DeadLetter>(&format!("{base}/{id}")).await {
            Ok(letter) if json => output::print_json([letter]).await?,
            Ok(letter) => output::print(describe(&letter)).await?,
            Err(error) => {
                if let Err(earlier) = std::mem::replace(&mut result, Err(error)) {
                    output::warn(earlier);
                }
            }
        }
    }
    result
}

fn describe(letter: &DeadLetter) -> String {
    let start = String::from_utf8_lossy(&letter.data()[..letter.data().len().min(60)]);
    format!(
        "{}\n  key {}, {} bytes: {}\n  attempts: {}, the last at {}: {}\n",
        letter.id(),
        letter.partition_key().map_or("(none)".into(), text::printable),
        count(letter.data().len() as u64),
        text::printable(&start),
        letter.attempts(),
        text::time(letter.failed_at()),
        text::printable(letter.error()),
    )
}

async fn redrive(client: &mut Client, base: &str, ids: &[String]) -> Outcome {
    let mut failed = 0;
    for id in ids {
        let reply = client.send(Method::POST, &format!("{base}/{id}/redrive"), None::<&()>).await?;
        if let Some(error) = serde_json::from_slice::<Redriven>(&body_of(reply).await?)?.error {
            output::warn(format_args!("{id} failed again: {error}"));
            failed += 1;
        }
    }
    let total = ids.len() as u64;
    let printed =
        output::print(format!("Redriven: {} of {}.\n", count(total - failed), count(total))).await;
    if failed > 0 { Err("those that failed again are still dead letters".into()) } else { printed }
}
