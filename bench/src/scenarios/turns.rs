//! How peers take turns.

use std::path::{Path, PathBuf};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

use crate::child;
use crate::child::Child;
use crate::external::Installed;
use crate::figures::Figures;
use crate::outcome::Outcome;
use crate::peers::Task;
use crate::report::{AGAIN, Absence, Row, Table, grouped};

/// The settings of a run.
#[derive(Debug)]
pub struct Bench {
    pub dir: PathBuf,
    pub rounds: u32,
    pub smoke: bool,
    pub fanlog: PathBuf,
    /// The one peer to run, and the command to run its process under.
    pub only: Option<String>,
    pub wrapper: Vec<String>,
    pub installed: Installed,
}

/// A row to fill, and what its turn is to do.
#[derive(Debug)]
pub struct Peer<P>(Row, P);

impl<P> Peer<P> {
    pub fn new(name: &str, label: impl Into<String>, part: P) -> Self {
        Self(
            Row { name: name.into(), label: label.into(), absence: None, rounds: Vec::new() },
            part,
        )
    }

    /// One that gives its own label if it is installed, and otherwise says why not.
    pub fn external(name: &str, label: &str, found: Result<String, String>, part: P) -> Self {
        let mut peer = Self::new(name, found.as_deref().unwrap_or(label), part);
        peer.0.absence = found.err().map(Absence::NotRun);
        peer
    }

    pub fn map<Q>(self, change: impl FnOnce(P) -> Q) -> Peer<Q> {
        Peer(self.0, change(self.1))
    }
}

/// A duration as the manual writes one.
pub fn in_ms(duration: Duration) -> String {
    format!("{} ms", grouped(duration.as_millis() as u64))
}

impl Bench {
    pub fn sized<T>(&self, full: T, smoke: T) -> T {
        if self.smoke { smoke } else { full }
    }

    /// Gives each peer a turn in each round. Who goes first rotates. If the table has ratios, the
    /// first peer is their baseline, and takes a second turn to show the noise. A peer that fails
    /// drops out, and the others go on.
    pub fn take_turns<P: Clone>(
        &self,
        mut table: Table,
        peers: impl Into<Vec<Peer<P>>>,
        mut turn: impl FnMut(P) -> Outcome<Figures>,
    ) -> Outcome<Table> {
        let mut peers = peers.into();
        if let Some(only) = &self.only {
            let names: Vec<_> = peers.iter().map(|peer| peer.0.name.clone()).collect();
            peers.retain(|peer| peer.0.name == *only);
            if peers.is_empty() {
                return Err(format!("it has no peer {only:?}, only {}", names.join(", ")).into());
            }
            table.drop_comparisons();
        } else if let Some(Peer(row, part)) = peers.first().filter(|_| table.has_ratios()) {
            peers.insert(1, Peer::new(AGAIN, format!("{}, again", row.label), part.clone()));
        }

        let (rounds, count) = (self.rounds as usize, peers.len());
        let style = ProgressStyle::with_template("{bar:30} {elapsed} {msg}")?;
        let progress = ProgressBar::new((rounds * count) as u64).with_style(style);
        progress.enable_steady_tick(Duration::from_secs(1));
        for (round, place) in (0..rounds * count).map(|it| (it / count, it % count)) {
            let Peer(row, part) = &mut peers[(round + place) % count];
            if row.absence.is_none() {
                let message = format!("round {} of {rounds}: {}", round + 1, row.label);
                if progress.is_hidden() {
                    eprintln!("  {message}");
                }
                progress.set_message(message);
                match turn(part.clone()) {
                    Ok(figures) => row.rounds.push(figures),
                    Err(error) => row.absence = Some(Absence::Failed(error.to_string())),
                }
            }
            progress.inc(1);
        }
        progress.finish_and_clear();
        table.rows = peers.into_iter().map(|peer| peer.0).collect();
        Ok(table)
    }

    /// Lends a directory. The file system frees it now, and not during the next peer's turn.
    pub fn with_scratch<T>(&self, work: impl FnOnce(&Path) -> Outcome<T>) -> Outcome<T> {
        let scratch = tempfile::tempdir_in(&self.dir)?;
        let outcome = work(scratch.path());
        drop(scratch);
        std::fs::File::open(&self.dir)?.sync_all()?;
        outcome
    }

    /// Has a process of its own do a task that needs no Kinesis.
    pub fn offline(&self, task: &Task) -> Outcome<Figures> {
        Child::start("the peer", &mut child::own_command(&self.wrapper, "peer")?)?.ask(task)
    }
}
