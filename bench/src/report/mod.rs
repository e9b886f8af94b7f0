//! The results. A scenario's [`Report`] is its JSON file, from which Markdown and plots are made.

mod folder;
mod machine;
pub mod markdown;
mod plot;
mod target;
#[cfg(test)]
mod tests;

pub use folder::Folder;
pub use machine::Machine;
use serde::{Deserialize, Serialize};
pub use target::Target;

use crate::figures::Figures;
use crate::scenarios::Scenario;

/// The name of the baseline's second row.
pub const AGAIN: &str = "again";

#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    scenario: Scenario,
    machine: Machine,
    /// The percentage of the cores' time that a virtual machine's host gave to others.
    pub stolen: Option<f64>,
    smoke: bool,
    /// Why there is no table. A single peer's failure is in its row.
    failure: Option<String>,
    #[serde(flatten)]
    table: Table,
}

impl Report {
    pub fn new(
        scenario: Scenario,
        machine: Machine,
        smoke: bool,
        table: Result<Table, String>,
    ) -> Self {
        let (failure, mut table) = (table.as_ref().err().cloned(), table.unwrap_or_default());
        let targets = std::mem::take(&mut table.targets).into_iter();
        table.targets = targets.map(|target| target.judge(&table, smoke)).collect();
        Self { scenario, machine, stolen: None, smoke, failure, table }
    }

    pub fn failures(&self) -> impl Iterator<Item = String> {
        let rows = self.table.rows.iter().filter_map(|row| match &row.absence {
            Some(Absence::Failed(why)) => Some(format!("{}: {why}", row.label)),
            _ => None,
        });
        self.failure.clone().into_iter().chain(rows).map(|why| format!("{}: {why}", self.scenario))
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Table {
    about: String,
    /// The figures that are also given as ratios to the first row, and the others that are shown.
    compared: Vec<String>,
    others: Vec<String>,
    targets: Vec<Target>,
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
    fn ratios(&self, row: &Row, figure: &str) -> Vec<f64> {
        let baseline = self.rows.first().map(|row| row.samples(figure)).unwrap_or_default();
        divide(row.samples(figure), baseline)
    }

    /// The baseline against itself, in a figure that others are compared with it by.
    fn noise(&self, figure: &str) -> Option<Spread> {
        let again = self.row(AGAIN).filter(|_| self.compared.iter().any(|it| it == figure))?;
        Spread::of(&self.ratios(again, figure))
    }
}

fn divide(values: Vec<f64>, by: Vec<f64>) -> Vec<f64> {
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
    fn samples(&self, figure: &str) -> Vec<f64> {
        let samples: Option<_> = self.rounds.iter().map(|round| round.get(figure)).collect();
        samples.filter(|_| self.absence.is_none()).unwrap_or_default()
    }

    fn median(&self, figure: &str) -> Option<f64> {
        Some(Spread::of(&self.samples(figure))?.median)
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Absence {
    NotRun(String),
    Failed(String),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Spread {
    median: f64,
    least: f64,
    most: f64,
}

impl Spread {
    fn of(samples: &[f64]) -> Option<Self> {
        let mut sorted = samples.to_vec();
        sorted.sort_by(f64::total_cmp);
        let (least, most) = (*sorted.first()?, *sorted.last()?);
        let median = sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2]);
        Some(Self { median, least, most })
    }

    fn range(self) -> String {
        format!("{}–{}", rounded(self.least), rounded(self.most))
    }
}

impl std::fmt::Display for Spread {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} ({})", rounded(self.median), self.range())
    }
}

/// To two or three figures, or to the unit.
fn rounded(value: f64) -> String {
    match value {
        100.0.. => grouped(value.round() as u64),
        10.0.. => format!("{value:.1}"),
        0.1.. => format!("{value:.2}"),
        _ => format!("{value:.3}"),
    }
}

/// With commas between the thousands.
pub fn grouped(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}
