//! A scenario's figures, with a row for each peer.

use serde::{Deserialize, Serialize};

use super::numbers::Spread;
use super::target::{Target, Verdict};
use crate::figures::Figures;

/// The name of the baseline's second row.
pub const AGAIN: &str = "again";

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Table {
    pub(super) about: String,
    /// The figures that are also given as ratios to the first row, and the others that are shown.
    pub(super) compared: Vec<String>,
    pub(super) others: Vec<String>,
    pub(super) targets: Vec<Target>,
    pub rows: Vec<Row>,
}

impl Table {
    pub fn new(about: String, compared: &[&str], others: &[&str]) -> Self {
        let [compared, others] =
            [compared, others].map(|it| it.iter().map(|&it| it.into()).collect());
        Self { about, compared, others, ..Self::default() }
    }

    pub fn target(mut self, target: Target) -> Self {
        self.targets.push(target);
        self
    }

    pub fn has_ratios(&self) -> bool {
        !self.compared.is_empty()
    }

    pub fn drop_comparisons(&mut self) {
        self.others.splice(..0, self.compared.drain(..));
        self.targets.clear();
    }

    fn row(&self, name: &str) -> Option<&Row> {
        self.rows.iter().find(|row| row.name == name)
    }

    /// A row's figure over the baseline's, round by round.
    pub(super) fn ratios(&self, row: &Row, figure: &str) -> Vec<f64> {
        let baseline = self.rows.first().map(|row| row.samples(figure)).unwrap_or_default();
        divide(row.samples(figure), baseline)
    }

    /// The baseline against itself, in a figure that others are compared with it by.
    pub(super) fn noise(&self, figure: &str) -> Option<Spread> {
        let again = self.row(AGAIN).filter(|_| self.compared.iter().any(|it| it == figure))?;
        Spread::of(&self.ratios(again, figure))
    }
}

pub(super) fn divide(values: Vec<f64>, by: Vec<f64>) -> Vec<f64> {
    values.iter().zip(by).map(|(value, by)| value / by).filter(|it| it.is_finite()).collect()
}

/// One peer's turns.
#[derive(Debug, Serialize, Deserialize)]
pub struct Row {
    /// What `--peer` and targets call it.
    pub name: String,
    pub label: String,
    pub absence: Option<Absence>,
    pub rounds: Vec<Figures>,
}

impl Row {
    /// A figure in each round. A peer that failed in any has none.
    pub(super) fn samples(&self, figure: &str) -> Vec<f64> {
        let samples: Option<_> = self.rounds.iter().map(|round| round.get(figure)).collect();
        samples.filter(|_| self.absence.is_none()).unwrap_or_default()
    }

    pub(super) fn median(&self, figure: &str) -> Option<f64> {
        Some(Spread::of(&self.samples(figure))?.median)
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Absence {
    NotRun(String),
    Failed(String),
}

impl Target {
    pub(super) fn judge(self, table: &Table, smoke: bool) -> Self {
        let samples =
            |peer| table.row(peer).map(|row| row.samples(&self.figure)).unwrap_or_default();
        let terms = self.over.iter().map(|(weight, peer)| {
            samples(peer).iter().map(|sample| weight * sample).collect::<Vec<_>>()
        });
        let measured =
            match terms.reduce(|sum, it| sum.iter().zip(it).map(|(a, b)| a + b).collect()) {
                Some(sums) => divide(samples(&self.peer), sums),
                None => samples(&self.peer),
            };
        let measured = match &self.less {
            Some(peer) => measured.iter().zip(samples(peer)).map(|(a, b)| a - b).collect(),
            None => measured,
        };
        let mut rows = self.over.iter().filter_map(|(_, peer)| table.row(peer));
        let verdict = match Spread::of(&measured) {
            Some(_) if smoke => Verdict::NotJudged,
            Some(spread) if self.bound.admits(spread.median) => Verdict::Met,
            Some(_) => Verdict::Missed,
            None if rows.any(|row| matches!(row.absence, Some(Absence::NotRun(_)))) => {
                Verdict::NotRun
            }
            None => Verdict::Failed,
        };
        Self { measured, verdict, ..self }
    }
}
