//! The log's behaviour, through its public API.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod catalog;
mod cursors;
mod directory;
mod lookup;
mod reading;
mod retention;
mod support;
