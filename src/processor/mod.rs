//! Running a handler on a cursor, with retries, lanes and dead letters.
//!
//! ```
//! # #[cfg(feature = "sim")]
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let kinesis = fanlog::sim::Simulator::builder().start().await?;
//! # kinesis.create_stream("orders", 1)?.put("user-7", "2 apples")?;
//! # let (config, dir) = (kinesis.sdk_config(), tempfile::tempdir()?);
//! # let consumer = fanlog::Consumer::builder("orders", dir.path()).aws_config(&config).start().await?;
//! # static BILLED: tokio::sync::Notify = tokio::sync::Notify::const_new();
//! # async fn bill(_: &[u8]) -> std::io::Result<()> { BILLED.notify_one(); Ok(()) }
//! # let clone = consumer.clone();
//! # tokio::spawn(async move { BILLED.notified().await; clone.shutdown().await });
//! use fanlog::processor::{Call, Failure, OnExhausted};
//!
//! let billing = consumer.processor("billing").parallelism(8).max_attempts(5);
//! let billing = billing.on_exhausted(OnExhausted::DeadLetter).open().await?;
//! billing
//!     .run(|call: Call| async move {
//!         for (index, record) in call.records().enumerate() {
//!             bill(record.data()).await.map_err(|error| Failure::at(index, error))?;
//!         }
//!         Ok(())
//!     })
//!     .await?;
//! # Ok(()) }
//! # #[cfg(not(feature = "sim"))] fn main() {}
//! ```
//!
//! A [`Handler`] can also keep state for each shard, hear of a shard's end, and checkpoint later.
//!
//! 1. A record is finished when the handler has succeeded on it, when it is synced as a dead
//!    letter, or when it is skipped by choice. The cursor moves only over finished records, and
//!    over those that the handler left pending only with its checkpoint.
//! 2. A key's records are in one lane at a time, and a lane makes one call at a time.
//! 3. A failure holds up its own lane, and its shard once that has read ahead as far as it may.

mod builder;
mod call;
mod checkpointer;
mod dead_letters;
mod fd_permits;
pub(crate) mod forward;
mod handler;
mod lane;
mod lane_permit;
mod long_calls;
mod options;
mod peers;
mod pulled;
mod queue;
mod rate;
mod replay;
mod replay_progress;
#[cfg_attr(not(feature = "server"), allow(dead_code))]
mod resending;
mod runner;
mod running;
mod service;
mod session;
mod shards;
mod stall_report;
mod stalls;
mod state;
mod streaks;
mod table;
mod workers;

pub use builder::ProcessorBuilder;
pub use call::{Call, Failure, Handled};
pub use checkpointer::Checkpointer;
pub use dead_letters::{DeadLetter, DeadLetters};
pub(crate) use dead_letters::{DeadLetterStore, DeadLetterTable, Tally};
pub use handler::Handler;
pub use options::OnExhausted;
pub(crate) use peers::{CursorAnswer, CursorRequest, Peers, no_answer};
pub(crate) use pulled::{Cause, Pulled};
pub(crate) use rate::SharedPace;
pub use replay::Replay;
#[cfg(feature = "server")]
pub(crate) use resending::{Resending, Resent};
pub use runner::Processor;
pub(crate) use table::Processors;
pub(crate) use {
    dead_letters::is_id as is_dead_letter_id, fd_permits::FdLimit, options::ProcessorOptions,
};
