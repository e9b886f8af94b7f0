//! The results. A scenario's [`Report`] is its JSON file, from which Markdown and plots are made.

mod folder;
mod machine;
pub mod markdown;
mod numbers;
mod plot;
mod table;
mod target;
#[cfg(test)]
mod tests;

pub use folder::Folder;
pub use machine::Machine;
pub use numbers::grouped;
use serde::{Deserialize, Serialize};
pub use table::{AGAIN, Absence, Row, Table};
pub use target::Target;

use crate::scenarios::Scenario;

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
