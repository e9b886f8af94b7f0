//! What a check or a repair has found.

use std::path::PathBuf;

use crate::Damage;

/// What a look at every segment found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// Each damaged place, in the log's order. A torn tail is not one.
    pub damage: Vec<Damage>,
    /// How many segment files there are.
    pub segments: u64,
    /// How many sound records they hold.
    pub records: u64,
    /// How long they are together.
    pub bytes: u64,
    /// The files in which a repair has put the damaged bytes.
    pub set_aside: Vec<PathBuf>,
}
