//! The log's behaviour, through its public API.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod catalog;
mod crashes;
mod cursors;
mod directory;
mod disk_errors;
mod lookup;
mod reading;
mod retention;
mod sim;
mod support;
