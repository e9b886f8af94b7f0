//! A peer's process: it does one task, checks every record, and reports what that cost.

mod append;
mod bare;
mod common;
mod floor;
mod library;
pub mod log;
mod processor;
pub mod pull;

use std::path::PathBuf;
use std::time::Duration;

pub use append::{RECORDS_A_COMMIT, Store};
use common::run;
pub use library::{RENEW_AFTER, SYNC_DELAY};
pub use processor::Processors;
use serde::{Deserialize, Serialize};

use crate::clock::Usage;
use crate::figures::{FIRST, Figures, RSS, millis};
use crate::load::Load;
use crate::outcome::Outcome;
use crate::tally::Tally;
use crate::{child, clock};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Reader {
    /// A loop on the stock SDK that stores nothing.
    Bare,
    /// The least that it takes to store the stream.
    Floor,
    /// So many bare loops, which only fanlog's endpoint allows under one consumer.
    Subscribers(usize),
    /// A client of the binary's HTTP API.
    Pull,
    /// The library, with so many cursors.
    Cursors(usize),
    /// The library, with one cursor, on a disk that is slow to sync or on the disk as it is. A
    /// `synced` cursor sees records only once they are synced.
    Cursor {
        synced: bool,
        slow_disk: bool,
    },
    /// The library, with one cursor, renewing its subscriptions often.
    Renewing,
    /// A live cursor, and perhaps another that keeps reading the backlog from disk.
    Live {
        beside_replay: bool,
    },
    /// A cursor that reads the backlog, and is then measured while it waits for so long.
    Idle(Duration),
    /// One of so many open cursors, which reads the backlog again after the log has deleted it.
    Refetching(usize),
    Processors(Processors),
}

impl Reader {
    /// So many processors with the default settings, whose handlers only check the records.
    pub fn processors(count: usize) -> Self {
        Self::Processors(Processors { count, ..Processors::default() })
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Reading {
    pub reader: Reader,
    pub load: Load,
    pub dir: PathBuf,
    /// The first record that an earlier run has not acknowledged.
    pub from: u64,
    /// Just before the process was started.
    pub started: Duration,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Task {
    /// With a live load, the peer answers twice: once it is ready, and with its figures.
    Read(Reading),
    /// Only registers the consumer.
    Register,
    /// Appends and syncs a plain file at the load's rate.
    Sync(Load, PathBuf),
    Append(Store, Load, PathBuf),
    Replay(Load, PathBuf),
    ReadFiles(PathBuf),
    Open(Load, PathBuf),
}

pub fn serve() -> Outcome {
    let task = child::listen()?;
    // This ends the process when the parent goes.
    std::thread::spawn(child::listen::<()>);
    let figures = match task {
        Task::Read(reading @ Reading { reader: Reader::Floor, .. }) => on_one_thread(reading),
        Task::Read(reading) => run(read(reading)),
        Task::Register => run(bare::register_only()).map(|_| Figures::default()),
        Task::Sync(load, dir) => append::time_syncs(load, &dir),
        Task::Append(store, load, dir) => append::measure(store, load, &dir),
        Task::Replay(load, dir) => run(log::replay(load, dir)),
        Task::ReadFiles(dir) => log::read_files(&dir),
        Task::Open(load, dir) => run(log::open(load, dir)),
    };
    child::reply(figures.map(|figures| figures.with(RSS, clock::peak_rss("self"))))
}

fn on_one_thread(Reading { load, dir, .. }: Reading) -> Outcome<Figures> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let tally = runtime.block_on(floor::read(Tally::new(load), &dir))?;
    Ok(Figures::of_cost(load, tally.timed_usage().ok_or("the floor needs a live load")?))
}

async fn read(reading: Reading) -> Outcome<Figures> {
    let Reading { reader, load, dir, from, started } = reading;
    clock::count_syncs()?;
    let (before, tally) = (Usage::now(), Tally::resuming(load, from));
    let builder = library::builder(dir);
    let tally = match reader {
        Reader::Bare => bare::read(tally, 1).await,
        Reader::Floor => Err("the floor has a runtime of its own".into()),
        Reader::Subscribers(count) => bare::read(tally, count).await,
        Reader::Pull => tokio::task::block_in_place(|| pull::read(tally)),
        Reader::Cursors(count) => library::read(builder, tally, count, false).await,
        Reader::Cursor { synced, slow_disk } => {
            let builder = if slow_disk { library::on_slow_disk(builder) } else { builder };
            library::read(builder, tally, 1, synced).await
        }
        Reader::Renewing => library::read(library::renewing(builder), tally, 1, false).await,
        Reader::Live { beside_replay } => {
            return library::live(builder, tally, beside_replay).await;
        }
        Reader::Idle(period) => return library::idle(builder, tally, period).await,
        Reader::Refetching(cursors) => return library::refetch(builder, tally, cursors).await,
        Reader::Processors(processors) => processors.read(builder, tally).await,
    }?;
    tally.check_complete()?;
    let used = tally.timed_usage().unwrap_or_else(|| Usage::now() - before);
    let first = tally.first_at.map(|at| millis(at - started));
    Ok(Figures::of_cost(load, used).with_latencies(tally.latencies).with(FIRST, first))
}
