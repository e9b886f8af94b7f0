//! A handler's process, which never outlives fanlog.

pub(crate) mod credentials;
mod lines;
mod process;
mod program;
pub(crate) mod reaper;
pub(crate) mod scratch;
pub(crate) mod settings;
pub(crate) mod tmp;

pub(crate) use lines::VERBATIM;
pub(super) use lines::{Lines, log};
pub(super) use process::{EXIT_GRACE, Process};
pub(crate) use program::Program;
