//! Reads an Amazon Kinesis stream with enhanced fan-out into a write-ahead log on local disk,
//! which any number of named cursors read, each at its own pace.
//!
//! ```no_run
//! # async fn bill(_: &[u8]) -> Result<(), fanlog::Error> { Ok(()) }
//! # #[tokio::main] async fn main() -> Result<(), fanlog::Error> {
//! let consumer = fanlog::Consumer::builder("orders", "/var/lib/orders").start().await?;
//! let mut billing = consumer.cursor("billing").open().await?;
//! while let Some(batch) = billing.recv().await? {
//!     for record in batch.records() {
//!         bill(record.data()).await?;
//!     }
//!     batch.ack();
//! }
//! # Ok(()) }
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

#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod consumer;
mod cursor;
mod decode;
mod error;
#[cfg(feature = "fleet")]
mod fleet;
mod ingest;
mod json;
mod kinesis;
mod memory;
mod mode;
pub mod processor;
#[cfg(feature = "server")]
pub mod server;
#[cfg(feature = "sim")]
pub mod sim;
mod status;
mod text;

pub use consumer::{Consumer, ConsumerBuilder, StartFrom};
pub use cursor::{
    Aggregates, Batch, Cursor, CursorBuilder, OnGap, Position, Receipt, Record, SeekPlan, SeekTo,
    ShardSeek,
};
pub use decode::Decode;
pub use error::{Error, ErrorKind, Result};
pub use fanlog_storage::{GapReason, Visibility, WhenFull};
pub use mode::Mode;
pub use status::{
    CursorStatus, FleetCursorStatus, FleetStatus, Gap, LeaseStatus, LogStatus, ProcessorStatus,
    ShardState, ShardStatus, Stall, StallKind, Status, Trouble, WorkerStatus,
};
