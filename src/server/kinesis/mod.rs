//! Kinesis's read API, served from the log. `docs/kinesis-endpoint.md` is its reference.
//!
//! 1. Nothing that a client is given names a place in this log, so it works on any other.
//! 2. What the log lacks is fetched from Kinesis. Only records that neither has are passed.
//! 3. KCL takes `ResourceNotFoundException` for a shard's end. A reading call gets it only when
//!    Kinesis has said so twice, and the log does not know the shard.
//! 4. A client that is slow holds memory only from a budget for the slow, and one that is stuck holds
//!    none. So no client shortens another's pages, or keeps it from the disk.
//! 5. In a fleet, a shard is served from the log that is ingesting it, or that has its end. Any other
//!    worker forwards the call, and reads from Kinesis only if that fails.
//!
//! No encoding is shared with the simulator, so that one mistake cannot pass on both sides.

mod backend;
mod call;
mod checks;
mod connection;
mod consumers;
mod cork;
mod dispatch;
mod endpoint;
mod fault;
mod forwarding;
mod listing;
mod page;
mod parked;
mod polling;
mod position;
mod reading;
mod reply;
mod request;
mod start_shards;
mod subscription;
mod wakes;

pub(super) use call::{Call, Form};
pub(super) use connection::serve;
pub(super) use cork::Cork;
pub(super) use endpoint::Endpoint;
