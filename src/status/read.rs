//! What a client has read.

use serde::{Deserialize, Serialize};

/// What one client has been sent in one way.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ReadStatus {
    /// The name of its token, if it has one.
    pub token: Option<String>,
    /// Its IP address, or for a client on the socket its user and process.
    pub address: String,
    /// `cursor NAME`, `consumer NAME`, `poller APPLICATION` or `read`.
    pub through: String,
    /// An aggregate is one on the Kinesis endpoint.
    pub records: u64,
    /// About how many bytes those were.
    pub bytes: u64,
}
