//! Streams, shards, records and consumers, apart from any protocol.
//!
//! - The open shards of a stream cover the hash space exactly once.
//! - A shard's records stay in storage order, and leave from the front only.
//! - Locks are taken in this order: a stream's trimming, its topology, one shard. Reading a shard
//!   takes that shard's lock alone, and only to clone handles to records that are already encoded.

mod consumers;
mod outline;
mod quota;
mod record;
mod sequence;
mod shard;
mod stream;
mod topology;

pub(super) use consumers::Consumer;
pub(super) use outline::shard_id;
pub(super) use quota::transfer_time;
pub use record::Stored;
pub(super) use record::{Draft, MAX_RECORD, hash_key};
pub(super) use shard::{Batch, Position, Shard, Start};
pub(super) use stream::Stream;
pub(super) use topology::Listed;

use super::error::{Result, SimError};

/// Streams and consumers follow the same rule.
pub(super) fn check_name(kind: &str, name: &str) -> Result<()> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte);
    if (1..=128).contains(&name.len()) && name.bytes().all(allowed) {
        return Ok(());
    }
    Err(SimError::validation(format!(
        "a {kind} name has 1 to 128 characters of a-z, A-Z, 0-9, '_', '.' and '-', unlike {name:?}"
    )))
}
