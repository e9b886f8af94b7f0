//! `fanlog consume`: gives a cursor's records to a command or to stdout, and acknowledges them.

mod args;
mod exec;
mod feed;
mod sink;
mod source;

use std::time::{Duration, Instant};

pub(super) use args::Args;
use sink::Sink;
use source::Source;

use super::output;
use crate::outcome::CommandError::{Lost, Unavailable};
use crate::outcome::Outcome;
use crate::server::wire::Cursors;
use crate::text;
use crate::tools::client::{Client, Purpose};

/// `run` can hear that a holder has left after its successor has started.
const HANDOVER: Duration = Duration::from_secs(1);

pub(super) async fn run(args: Args, stop: impl Future<Output = ()>) -> Outcome {
    let (instance, sink) = (args.location.instance()?, Sink::new(&args).await?);
    Client::with(&instance, Purpose::Change, async |client| {
        look_first(client, args.cursor.as_str()).await?;
        feed::run(Source::open(client, &args).await?, &sink, stop).await
    })
    .await
}

/// Warns of a name that looks mistyped, and gives a holder that is leaving the time to.
async fn look_first(client: &mut Client, name: &str) -> Outcome {
    let started = Instant::now();
    loop {
        let known = match client.get::<Cursors>("cursors").await {
            // The fetches wait until fanlog can be reached.
            Err(Unavailable(_) | Lost) if client.is_remote() => return Ok(()),
            answer => answer?.cursors,
        };
        match known.iter().find(|cursor| cursor.name == name) {
            Some(cursor)
                if cursor.in_use && !client.is_remote() && started.elapsed() < HANDOVER =>
            {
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
