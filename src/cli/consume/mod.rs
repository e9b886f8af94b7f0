//! `fanlog consume`: gives a cursor's records to a command or to stdout, and acknowledges them.

mod args;
mod exec;
mod feed;
mod sink;

use std::time::{Duration, Instant};

pub(super) use args::Args;
use http::Method;
use sink::Sink;

use super::lines::note_fleet;
use super::output;
use crate::outcome::Outcome;
use crate::server::wire::Options;
use crate::tools::client::{Client, Purpose};
use crate::{Status, text};

/// `run` can hear that a holder has left after its successor has started.
const HANDOVER: Duration = Duration::from_secs(1);

pub(super) async fn run(args: Args, stop: impl Future<Output = ()>) -> Outcome {
    let (dir, sink) = (args.dir.path()?, Sink::new(&args).await?);
    Client::with(&dir, Purpose::Change, async |client| {
        look_first(client, args.cursor.as_str()).await?;
        let options = Options {
            aggregates: args.aggregates.0,
            on_gap: args.on_gap.0,
            when_full: args.when_full.map(|choice| choice.0),
            unsynced: args.unsynced,
        };
        let cursor = format!("cursors/{}", args.cursor);
        note_fleet(&client.send(Method::POST, &format!("{cursor}/hold"), Some(&options)).await?);
        feed::run(client, &cursor, &args, &sink, stop).await
    })
    .await
}

/// Warns of a name that looks mistyped, and gives a holder that is leaving the time to.
async fn look_first(client: &mut Client, name: &str) -> Outcome {
    let started = Instant::now();
    loop {
        let known = client.get::<Status>("status").await?.cursors;
        match known.iter().find(|cursor| cursor.name == name) {
            Some(cursor) if cursor.in_use && started.elapsed() < HANDOVER => {
                tokio::time::sleep(HANDOVER / 20).await;
            }
            Some(cursor) => {
                if cursor.paused {
                    output::warn(format_args!(
                        "cursor {name} is paused, until `fanlog cursor resume {name}`"
                    ));
                }
                return Ok(());
            }
            None => {
                if let Some(meant) = text::nearest(name, known.iter().map(|it| &it.name)) {
                    output::warn(format_args!("cursor {name} is new; did you mean {meant}?"));
                }
                return Ok(());
            }
        }
    }
}
