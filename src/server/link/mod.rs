//! The links between a fleet's workers, over which any worker serves any shard.
//!
//! 1. A link comes in on a listener that the worker has anyway, and its first byte tells it from a
//!    client's connection. After a handshake it carries HTTP/2.
//! 2. Both ends prove that they have the lease table's secret, and neither sends it. The proofs name
//!    the worker that is called, so whoever comes to have a dead worker's address gets nothing.
//! 3. A link carries only what workers forward. A request on it has its client's rights.
//! 4. What comes in on a link is served here or refused, and is never forwarded again.

mod dialing;
mod handshake;
mod links;
mod pinned;

use std::time::Duration;

pub(super) use handshake::{Sorted, admit, sort};
pub(super) use links::{CLIENT_HEADER, Link, Links, Route, State};
pub(super) use pinned::fingerprint;

/// A worker that is frozen or cut off is given up after these two together.
pub(super) const PING_AFTER: Duration = Duration::from_secs(2);
pub(super) const PING_TIMEOUT: Duration = Duration::from_secs(3);
/// What a forwarded reply can leave in the memory of the worker whose client does not take it.
const WINDOW: u32 = 128 << 10;
/// The link's window holds all their windows, so that a stuck client starves no other.
pub(super) const MAX_REQUESTS: u32 = 16_000;
