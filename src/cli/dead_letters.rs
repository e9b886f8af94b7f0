//! `fanlog dead-letters`: sets records aside, and lists, redrives and purges those that a processor
//! gave up on.

use std::collections::BTreeSet;

use fanlog_storage::{CursorName, SequenceNumber, ShardId};
use http::Method;

use super::Location;
use super::output::{self, count};
use crate::config::values;
use crate::outcome::Outcome;
use crate::processor::DeadLetter;
use crate::server::wire::{
    DeadLetterCursors, DeadLetterIds, Isolated, MAX_REDRIVES, Nothing, Redrives, SetAside,
};
use crate::tools::client::{Client, Purpose};
use crate::{Stall, text};

#[derive(Debug, clap::Subcommand)]
pub(super) enum Command {
    /// Find the record that a processor or a pull client is stuck on, by splitting what fails
    #[command(after_help = "The records before the one at fault are handled on the way.

Example:
  fanlog dead-letters isolate --data-dir ./orders --cursor billing")]
    Isolate {
        #[command(flatten)]
        processor: Processor,
        /// Print a JSON object a line
        #[arg(long)]
        json: bool,
    },
    /// Make a dead letter of a record that a processor or a pull client is stuck on, so that it goes on
    #[command(after_help = "`fanlog status` and `fanlog dead-letters isolate` name the record.

Example:
  fanlog dead-letters set-aside --data-dir ./orders --cursor billing --shard 3 --sequence 4968147139")]
    SetAside {
        #[command(flatten)]
        processor: Processor,
        /// The record's shard, by its id or its number
        #[arg(long, value_parser = values::shard)]
        shard: ShardId,
        /// The record's sequence number
        #[arg(long, value_name = "NUMBER")]
        sequence: SequenceNumber,
        /// Its place in its aggregate, if several records of that aggregate fail together
        #[arg(long, value_name = "N")]
        sub_sequence: Option<u32>,
        /// Print the dead letter as `list --json` does
        #[arg(long)]
        json: bool,
    },
    #[command(flatten)]
    Kept(Kept),
}

/// The commands for letters that are there already.
#[derive(Debug, clap::Subcommand)]
pub(super) enum Kept {
    /// Show dead letters, oldest record first
    #[command(after_help = "Example:
  fanlog dead-letters list --data-dir ./orders")]
    List {
        #[command(flatten)]
        location: Location,
        /// Only this cursor's
        #[arg(long, value_name = "NAME")]
        cursor: Option<CursorName>,
        /// Only these dead letters; the start of an id is enough
        #[arg(value_name = "ID", value_parser = id)]
        ids: Vec<String>,
        /// Print each as `consume` prints a record, with its id, error and attempts added
        #[arg(long)]
        json: bool,
    },
    /// Give dead letters to the running processor again, and delete those that succeed
    #[command(after_help = "Example:
  fanlog dead-letters redrive --data-dir ./orders --cursor billing")]
    Redrive(Letters),
    /// Delete dead letters for good
    #[command(after_help = "Example:
  fanlog dead-letters purge --data-dir ./orders --cursor billing --all")]
    Purge {
        #[command(flatten)]
        letters: Letters,
        /// Delete every dead letter of the cursor
        #[arg(long, conflicts_with = "ids", required_unless_present = "ids")]
        all: bool,
    },
}

#[derive(Debug, clap::Args)]
pub(super) struct Processor {
    #[command(flatten)]
    location: Location,
    /// The processor's cursor
    #[arg(long, value_name = "NAME")]
    cursor: CursorName,
}

#[derive(Debug, clap::Args)]
pub(super) struct Letters {
    #[command(flatten)]
    processor: Processor,
    /// Only these dead letters; the start of an id is enough
    #[arg(value_name = "ID", value_parser = id)]
    ids: Vec<String>,
}

fn id(text: &str) -> Result<String, &'static str> {
    let valid = crate::processor::is_dead_letter_id(text);
    valid.then(|| text.into()).ok_or("expected an id that `fanlog dead-letters list` shows")
}

pub(super) async fn run(command: Command) -> Outcome {
    match command {
        Command::Isolate { processor: Processor { location, cursor }, json } => {
            let path = format!("cursors/{cursor}/isolate");
            let isolate = async |client: &mut Client| client.post(&path, &Nothing {}).await;
            let Isolated { stalls } =
                Client::with(&location.instance()?, Purpose::Look, isolate).await?;
            if json {
                output::print_json(stalls).await
            } else if stalls.is_empty() {
                output::print(format!("No record fails alone: {cursor} has gone on.\n")).await
            } else {
                output::print(stalls.iter().map(|stall| advise(&cursor, stall)).collect()).await
            }
        }
        Command::SetAside { processor, shard, sequence, sub_sequence, json } => {
            let path = format!("cursors/{}/set-aside", processor.cursor);
            let record = SetAside {
                shard_id: shard.to_string(),
                sequence_number: sequence.to_string(),
                sub_sequence_number: sub_sequence,
            };
            let set_aside = async |client: &mut Client| client.post(&path, &record).await;
            let letter: DeadLetter =
                Client::with(&processor.location.instance()?, Purpose::Look, set_aside).await?;
            match json {
                true => output::print_json([letter]).await,
                false => output::print(format!("Set aside as {}", describe(&letter))).await,
            }
        }
        Command::Kept(command) => manage(command).await,
    }
}

/// A record that fails alone, with the commands to look at it and to set it aside.
fn advise(cursor: &CursorName, stall: &Stall) -> String {
    let (shard, number) = (&stall.shard_id, stall.sequence_number.as_deref().unwrap_or_default());
    let sub = stall.sub_sequence_number.unwrap_or(0);
    let inside = if sub > 0 { format!(" --sub-sequence {sub}") } else { String::new() };
    format!(
        "{stall}\n  fanlog read --shard {shard} --sequence {number}\n  \
         fanlog dead-letters set-aside --cursor {cursor} --shard {shard} --sequence {number}{inside}\n"
    )
}

/// The ids of a cursor's letters, or with none named of every cursor's.
async fn find(
    client: &mut Client,
    cursor: Option<&CursorName>,
    starts: &[String],
) -> Outcome<Vec<(String, String)>> {
    let cursors = match cursor {
        Some(cursor) => [cursor.to_string()].into(),
        None => client.get::<DeadLetterCursors>("dead-letters").await?.cursors,
    };
    let mut all = Vec::new();
    for cursor in cursors {
        let DeadLetterIds { ids } = client.get(&format!("cursors/{cursor}/dead-letters")).await?;
        all.extend(ids.into_iter().map(|id| (cursor.clone(), id)));
    }
    if starts.is_empty() {
        return Ok(all);
    }
    let mut found = Vec::new();
    for start in starts {
        // Several cursors can have a letter of the same record, and so with the same id.
        let matches = all.iter().filter(|(_, id)| id.starts_with(start));
        let ids: BTreeSet<_> = matches.clone().map(|(_, id)| id).collect();
        let id = match (ids.get(start).or(ids.first()), ids.len()) {
            (Some(id), count) if count == 1 || *id == start => *id,
            (None, _) => {
                return Err(format!("there is no dead letter whose id starts with {start}").into());
            }
            (_, count) => {
                return Err(format!(
                    "{count} ids start with {start}; give more of the one that you mean"
                )
                .into());
            }
        };
        found.extend(Vec::from_iter(
            matches.filter(|it| it.1 == *id && !found.contains(*it)).cloned(),
        ));
    }
    Ok(found)
}

async fn manage(command: Kept) -> Outcome {
    let (location, cursor, starts) = match &command {
        Kept::List { location, cursor, ids, .. } => (location, cursor.as_ref(), ids),
        Kept::Redrive(Letters { processor, ids })
        | Kept::Purge { letters: Letters { processor, ids }, .. } => {
            (&processor.location, Some(&processor.cursor), ids)
        }
    };
    let access =
        if matches!(command, Kept::Purge { .. }) { Purpose::Change } else { Purpose::Look };
    Client::with(&location.instance()?, access, async |client| {
        let letters = find(client, cursor, starts).await?;
        match &command {
            Kept::List { json, .. } => list(client, &letters, *json).await,
            Kept::Redrive(Letters { processor, .. }) => {
                redrive(client, &processor.cursor, letters.into_iter().map(|it| it.1).collect())
                    .await
            }
            Kept::Purge { .. } => {
                for (cursor, id) in &letters {
                    client
                        .call(Method::DELETE, &format!("cursors/{cursor}/dead-letters/{id}"))
                        .await?;
                }
                output::print(format!("Purged: {}.\n", count(letters.len() as u64))).await
            }
        }
    })
    .await
}

async fn list(client: &mut Client, letters: &[(String, String)], json: bool) -> Outcome {
    if letters.is_empty() && !json {
        return output::print("There are no dead letters.\n".into()).await;
    }
    let mut result = Ok(());
    for (cursor, id) in letters {
        // One that cannot be read must not hide the others.
        match client.get::<DeadLetter>(&format!("cursors/{cursor}/dead-letters/{id}")).await {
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
        "{}\n  cursor {}, key {}, {} bytes: {}\n  attempts: {}, the last at {}: {}\n",
        letter.id(),
        letter.cursor(),
        letter.partition_key().map_or("(none)".into(), text::printable),
        count(letter.data().len() as u64),
        text::printable(&start),
        letter.attempts(),
        text::time(letter.failed_at()),
        text::printable(letter.error()),
    )
}

async fn redrive(client: &mut Client, cursor: &CursorName, ids: Vec<String>) -> Outcome {
    let mut failed = 0;
    for ids in ids.chunks(MAX_REDRIVES) {
        let Redrives { errors } = client
            .post(&format!("cursors/{cursor}/redrive"), &DeadLetterIds { ids: ids.into() })
            .await?;
        for (id, error) in ids.iter().zip(errors).filter_map(|(id, error)| Some((id, error?))) {
            output::warn(format_args!("{id} failed again: {error}"));
            failed += 1;
        }
    }
    let total = ids.len() as u64;
    let printed =
        output::print(format!("Redriven: {} of {}.\n", count(total - failed), count(total))).await;
    if failed > 0 { Err("those that failed again are still dead letters".into()) } else { printed }
}
