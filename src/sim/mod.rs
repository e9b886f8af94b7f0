//! A Kinesis endpoint on loopback, with faults on demand.
//!
//! Any AWS SDK can talk to it over a socket. The owner of the [`Simulator`] can also write records,
//! reshard, let time pass and break things directly. It is written from AWS's documentation and
//! from public reports, and has not been compared with the real service.
//!
//! - It listens on loopback only, because it does not verify signatures.
//! - It shares no code with the rest of the crate, so one mistake cannot pass on both sides.
//! - Memory is bounded: streams by retention and a cap in bytes, subscriptions by back-pressure.
//! - Every task and socket ends when the [`Simulator`] is dropped.
//!
//! ```
//! use fanlog::sim::{Fault, Simulator};
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let sim = Simulator::builder().start().await?;
//! let orders = sim.create_stream("orders", 2)?;
//! let stored = orders.put("customer-7", "one apple")?;
//! orders.split(stored.shard_id())?;
//!
//! let kinesis = aws_sdk_kinesis::Client::new(&sim.sdk_config());
//! let listing = kinesis.list_shards().stream_name("orders").send().await?;
//! assert_eq!(listing.shards().len(), 4);
//!
//! sim.inject(Fault::error("AccessDeniedException").operation("ListShards").times(1));
//! assert!(kinesis.list_shards().stream_name("orders").send().await.is_err());
//! # Ok(())
//! # }
//! ```

mod api;
mod builder;
mod calls;
mod clock;
mod error;
mod fault;
mod model;
mod net;
mod options;
mod push;
mod service;
mod sim_stream;
mod simulator;

pub use builder::SimulatorBuilder;
pub use calls::Call;
pub use error::SimError;
pub use fault::{Fault, Interruption};
pub use model::Stored;
pub use options::{Continuation, EarlyRepeat, Takeover, TrimmedStart};
pub use sim_stream::SimStream;
pub use simulator::Simulator;
