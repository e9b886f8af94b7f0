//! Reads an Amazon Kinesis stream with enhanced fan-out into a write-ahead log on local disk,
//! which any number of named cursors read, each at its own pace.
//!
//! ```
//! # #[cfg(feature = "sim")]
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let kinesis = fanlog::sim::Simulator::builder().start().await?;
//! # kinesis.create_stream("orders", 1)?.put("user-7", "2 apples")?;
//! # let (config, dir) = (kinesis.sdk_config(), tempfile::tempdir()?);
//! # async fn bill(_: &[u8]) -> std::io::Result<()> { Ok(()) }
//! # let data_dir = dir.path();
//! let consumer = fanlog::Consumer::builder("orders", data_dir).aws_config(&config).start().await?;
//! let mut billing = consumer.cursor("billing").open().await?;
//! while let Some(batch) = billing.recv().await? {
//!     for record in batch.records() {
//!         bill(record.data()).await?;
//!     }
//!     batch.ack();
//! #   break;
//! }
//! # Ok(()) }
//! # #[cfg(not(feature = "sim"))] fn main() {}
//! ```
//!
//! # Promises
//!
//! 1. The log holds each Kinesis record once, through renewals, faults and crashes.
//! 2. Each [`Cursor`] gets every record at least once. Only what it had not durably acknowledged
//!    comes again.
//! 3. Each cursor gets a shard in order, and finishes all parents before a child, so each key
//!    stays in order across splits and merges.
//! 4. Nothing is skipped or stalled silently. What cannot be had is reported as a [`Gap`].
//! 5. Memory and disk stay within limits given in bytes.
//! 6. With a lease table, losing the machine and its disk costs repeats, never records that Kinesis
//!    still holds.
//!
//! # Features
//!
//! | Feature | Adds |
//! |---|---|
//! | `fleet` | `ConsumerBuilder::lease_table`: leases and checkpoints in DynamoDB, for many machines and temporary disks |
//! | `sim` | `fanlog::sim`, a Kinesis endpoint on loopback with faults on demand, for tests |
//! | `server` | `fanlog::server`, the HTTP API through which commands and other programs reach a consumer |
//! | `cli` (default) | The `fanlog` binary, with all of the above |
//!
//! A library user wants `default-features = false`. The library runs on Tokio, logs through
//! `tracing` and counts through `metrics`.
//!
//! # Compatibility
//!
//! What these pages show keeps working in later releases; hidden items, the text of messages and
//! the crate `fanlog-storage` do not. Enums, and structs with public fields, can grow, and so can
//! their JSON. The API names types of `aws-config`, `bytes` and `serde`, each at version 1, and the
//! `Stream` trait of `futures-core` 0.3. A metrics recorder has to use the same version of
//! `metrics` as fanlog does.

// The core has no feature gates, so a smaller build has parts that only the missing features call.
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports))]

mod aws;
mod backoff;
mod budget;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
#[cfg(feature = "cli")]
mod config;
mod consumer;
mod cursor;
#[cfg(feature = "cli")]
mod daemon;
mod durable;
mod error;
#[cfg(feature = "fleet")]
mod fleet;
// The fleet draws it, and the server reads it.
#[cfg_attr(not(all(feature = "fleet", feature = "server")), allow(dead_code))]
mod fleet_map;
#[cfg(feature = "cli")]
mod handler;
mod host;
mod ingest;
mod kinesis;
mod lineage;
mod mode;
mod net;
#[cfg(feature = "cli")]
mod outcome;
mod position;
pub mod processor;
mod reader;
mod record;
mod secret;
#[cfg(feature = "server")]
pub mod server;
#[cfg(feature = "cli")]
mod settings;
#[cfg(feature = "sim")]
pub mod sim;
mod status;
#[cfg(feature = "server")]
mod sys;
mod text;
#[cfg(feature = "cli")]
mod tools;
mod transform;
mod wakeups;

pub use consumer::{Consumer, ConsumerBuilder, StartFrom};
pub use cursor::{Batch, Cursor, CursorBuilder, Flusher, OnGap, Receipt};
pub use error::{Error, ErrorKind, Result};
pub use fanlog_storage::{GapReason, WhenFull};
pub use host::{Host, HostBuilder};
pub use mode::Mode;
pub use position::{Position, SeekPlan, SeekTo, ShardSeek};
pub use record::{Aggregates, Record};
pub use status::{
    ClientStatus, Configuration, CursorStatus, FleetCursorStatus, FleetStatus, Gap, LeaseStatus,
    LogStatus, Problem, ProcessorStatus, ReadStatus, ReplayStatus, ShardState, ShardStatus, Stall,
    StallKind, Status, Trouble, WorkerStatus,
};
pub use transform::{Decode, Filter};
