//! Why the log takes no records for now.

use std::fmt;

use crate::CursorName;

/// Why the log takes no records for now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pause {
    /// Why it does not delete its oldest segment.
    pub reason: Reason,
    /// The cursors that it waits for.
    pub cursors: Vec<CursorName>,
    /// The disk is full, rather than the log at its limit.
    pub disk_full: bool,
}

/// The sort of a [`Pause`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// The cursors have chosen [`WhenFull::Block`](crate::WhenFull::Block).
    Blocked,
    /// No reader is waiting for more.
    NobodyWaits,
    /// The cursors are working through records that they could not refetch.
    OldBacklog,
    /// The disk is full, and deleting would not help.
    NoSpace,
    /// No file can be opened.
    NoDescriptors,
}

impl Pause {
    pub(crate) fn new(reason: Reason) -> Self {
        Self { reason, cursors: Vec::new(), disk_full: reason == Reason::NoSpace }
    }
}

impl fmt::Display for Pause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const NAMED: usize = 5;
        let full = if self.disk_full { "the disk is full" } else { "the log is at its size limit" };
        let why = match self.reason {
            Reason::NoSpace => return f.write_str(full),
            Reason::NoDescriptors => return f.write_str("the process is out of file descriptors"),
            Reason::Blocked => " (when_full is block)",
            Reason::NobodyWaits => " (no reader is waiting for more)",
            Reason::OldBacklog => ", which Kinesis is about to drop",
        };
        let names: Vec<_> = self.cursors.iter().take(NAMED).map(CursorName::as_str).collect();
        let who = match (names.join(", "), self.cursors.len()) {
            (_, 0) => return write!(f, "{full}, and there is no cursor to read it"),
            (name, 1) => format!("cursor {name} has"),
            (names, ..=NAMED) => format!("cursors {names} have"),
            (names, all) => format!("cursors {names} and {} more have", all - NAMED),
        };
        write!(f, "{full}, and {who} not read its oldest records{why}")
    }
}
