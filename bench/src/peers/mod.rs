//! A peer's process: it does one task, and reports what that cost.

mod bare;
mod library;
pub mod log;
mod processor;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::payload::Tally;
use crate::server::Load;
use crate::{Outcome, child, clock};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Reader {
    /// A loop on the stock SDK that stores nothing.
    Bare,
    /// The library, with one cursor that sees records once they are synced.
    Synced,
    /// The library, with one cursor that sees records as soon as they are received.
    Received,
    /// The library in the least memory that it allows, beside a cursor that never acknowledges.
    Squeezed,
    /// A processor whose handler takes `millis` for each record.
    Processor { lanes: usize, millis: u32, beside_stuck: bool },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Task {
    Read {
        reader: Reader,
        load: Load,
        dir: PathBuf,
    },
    /// Appends and syncs a plain file at the load's rate.
    Sync {
        load: Load,
        dir: PathBuf,
    },
    Open {
        dir: PathBuf,
        records: u64,
    },
}

/// Figures by their names, which carry their units.
pub type Figures = BTreeMap<String, f64>;

pub const CPU: &str = "CPU s/GB";
pub const RATE: &str = "MB/s";
pub const RECORD_RATE: &str = "Records/s";
pub const RSS: &str = "Peak RSS, MiB";
pub const P50: &str = "p50, ms";
pub const P99: &str = "p99, ms";
pub const TIME: &str = "Time, ms";

/// The memory limit of [`Reader::Squeezed`], in MiB.
pub const LEAST_MEMORY: u64 = 64;

pub fn serve() -> Outcome {
    let task = child::listen()?.ok_or("there is no task")?;
    let mut figures = match task {
        Task::Read { reader, load, dir } => read(reader, load, dir)?,
        Task::Sync { load, dir } => latencies(&log::sync(load, &dir)?).into(),
        Task::Open { dir, records } => [(TIME.into(), millis(log::open(&dir, records)?))].into(),
    };
    figures.extend(clock::peak_rss().map(|rss| (RSS.into(), rss)));
    child::reply(&figures)
}

/// A backlog is not timed by record, and a steady load's first tenth is a warm-up.
fn tally(load: Load) -> Outcome<Tally> {
    Tally::new(load.records, if load.rate.is_some() { load.records / 10 } else { u64::MAX })
}

fn read(reader: Reader, load: Load, dir: PathBuf) -> Outcome<Figures> {
    let (started, tally) = (clock::now(), tally(load)?);
    let runtime = tokio::runtime::Runtime::new()?;
    // On the runtime's own threads, where a program's tasks would be.
    let tally = runtime.block_on(runtime.spawn(async move {
        match reader {
            Reader::Bare => bare::read(tally).await,
            Reader::Synced => library::read(tally, dir, fanlog::Visibility::Synced).await,
            Reader::Received => library::read(tally, dir, fanlog::Visibility::Received).await,
            Reader::Squeezed => library::read_squeezed(tally, dir).await,
            Reader::Processor { lanes, millis, beside_stuck } => {
                processor::read(
                    tally,
                    dir,
                    lanes,
                    Duration::from_millis(millis.into()),
                    beside_stuck,
                )
                .await
            }
        }
    }))??;
    let bytes = tally.bytes as f64;
    let cost = [
        (RECORD_RATE.into(), load.records as f64 / (clock::now() - started).as_secs_f64()),
        (CPU.into(), clock::cpu().as_secs_f64() / (bytes / 1e9)),
        (RATE.into(), bytes / 1e6 / (clock::now() - started).as_secs_f64()),
    ];
    Ok(cost.into_iter().chain(latencies(&tally)).collect())
}

fn latencies(tally: &Tally) -> [(String, f64); 2] {
    let at = |quantile| millis(Duration::from_nanos(tally.latencies.value_at_quantile(quantile)));
    [(P50.into(), at(0.5)), (P99.into(), at(0.99))]
}

fn millis(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e3
}
