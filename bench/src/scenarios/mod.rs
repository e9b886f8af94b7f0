//! The scenarios, and how peers take turns in them.

mod opening;
mod reading;

use std::path::PathBuf;

use indicatif::{ProgressBar, ProgressStyle};

use crate::Outcome;
use crate::peers::Figures;
use crate::report::Table;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Scenario {
    /// CPU per GB on a backlog
    Backlog,
    /// From put to cursor, at a steady rate
    Latency,
    /// Peak memory at the least limit, beside a cursor that never acknowledges
    Memory,
    /// A processor's rate with one lane and with eight
    Lanes,
    /// A processor's latency beside one that is stuck
    Stuck,
    /// Opening a 1 GiB and a 10 GiB log
    Open,
}

impl Scenario {
    pub fn run(self, bench: &Bench) -> Outcome<Table> {
        match self {
            Self::Backlog => reading::backlog(bench),
            Self::Latency => reading::latency(bench),
            Self::Memory => reading::memory(bench),
            Self::Lanes => reading::lanes(bench),
            Self::Stuck => reading::stuck(bench),
            Self::Open => opening::open(bench),
        }
    }
}

#[derive(Debug)]
pub struct Bench {
    pub dir: PathBuf,
    pub rounds: u32,
    pub smoke: bool,
}

impl Bench {
    /// `records`, or a few in a smoke run.
    fn scaled(&self, records: u64) -> u64 {
        if self.smoke { (records / 1000).max(records.isqrt() / 2) } else { records }
    }

    /// Gives each peer a turn in each round. The first is the baseline. Who goes first rotates, so
    /// that no peer always follows the same one.
    fn take_turns<P>(
        &self,
        mut table: Table,
        peers: &[(&'static str, P)],
        mut turn: impl FnMut(&P) -> Outcome<Figures>,
    ) -> Outcome<Table> {
        let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {msg}")?;
        let progress =
            ProgressBar::new(u64::from(self.rounds) * peers.len() as u64).with_style(style);
        table.rows = peers.iter().map(|(name, _)| (*name, Vec::new())).collect();
        for round in 0..self.rounds as usize {
            for i in (0..peers.len()).map(|i| (i + round) % peers.len()) {
                let (name, peer) = &peers[i];
                progress.set_message(*name);
                table.rows[i].1.push(turn(peer).map_err(|error| format!("{name}: {error}"))?);
                progress.inc(1);
            }
        }
        progress.finish_and_clear();
        Ok(table)
    }
}
