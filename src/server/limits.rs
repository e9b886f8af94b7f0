//! Every limit of the API. `docs/http-api.md` and `docs/openapi.yaml` state them.

use std::time::Duration;

/// An import has [its own](super::wire::MAX_POSITIONS).
pub(super) const BODY_BYTES: usize = 64 << 10;
pub(super) const HEAD_BYTES: usize = 16 << 10;
/// For a connection's first request line and headers, and again for each body.
pub(super) const READ_TIME: Duration = Duration::from_secs(10);
/// From a reply to the end of the next request's headers.
pub(super) const IDLE_TIME: Duration = Duration::from_secs(30);

/// These are counted apart, so that the network cannot lock the owner's commands out.
pub(super) const TCP_CONNECTIONS: usize = 256;
pub(super) const SOCKET_CONNECTIONS: usize = 128;
/// For each cursor, so that one reader's long polls cannot take every connection.
pub(super) const WAITING_FETCHES: usize = 100;
pub(super) const MIN_TOKEN: usize = 16;
pub(super) const MAX_TOKEN: usize = 1024;

pub(super) const DEFAULT_WAIT: Duration = Duration::from_secs(20);
pub(super) const MAX_WAIT: Duration = Duration::from_secs(60);
pub(super) const MAX_WINDOW: Duration = Duration::from_secs(300);
pub(super) const DEFAULT_ACK_TIME: Duration = Duration::from_secs(60);
pub(super) const MAX_ACK_TIME: Duration = Duration::from_secs(3600);

/// JSON makes a batch up to six times as long.
pub(super) const BATCH_BYTES: usize = 1 << 20;
pub(super) const RELEASED_BATCHES: usize = 10_000;
/// How long a pulled cursor stays open unused. Opening it starts again at the first shard.
pub(super) const LINGER: Duration = Duration::from_secs(10);
/// How long a shard sits out after a record of its did not decode.
pub(super) const REST: Duration = Duration::from_secs(1);
/// How long a read may be silent. Only a write finds out that some clients have gone.
pub(super) const HEARTBEAT: Duration = Duration::from_secs(10);
/// How long a shutdown waits for acknowledgements.
pub(super) const SHUTDOWN_GRACE: Duration = Duration::from_secs(5);
/// How long a connection that is closing has to take its last reply.
pub(super) const CLOSE_TIME: Duration = Duration::from_secs(1);

/// Has status say that a listener, with `most` connections open, has turned another away.
pub(super) fn note_refusal(
    warnings: &crate::status::Warnings,
    listener: &'static str,
    most: usize,
) {
    let reason = format!("it has its limit of {most} connections, and turns further clients away");
    warnings.note(listener, reason, Duration::from_secs(60));
}
