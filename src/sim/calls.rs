//! The history of API calls, for tests to make assertions on.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use parking_lot::{Mutex, RwLock, RwLockReadGuard};

const KEPT: usize = 20_000;

/// One API call that reached the simulator.
#[derive(Clone, Debug)]
pub struct Call {
    pub(super) operation: String,
    pub(super) shard_id: Option<String>,
    pub(super) starting_position_type: Option<String>,
    pub(super) starting_sequence_number: Option<String>,
    pub(super) access_key_id: Option<String>,
    pub(super) http2: bool,
    pub(super) at: Instant,
    pub(super) error: OnceLock<String>,
}

impl Call {
    /// The operation's name, such as `SubscribeToShard`.
    pub fn operation(&self) -> &str {
        &self.operation
    }

    /// The shard that the call named, directly or through its iterator.
    pub fn shard_id(&self) -> Option<&str> {
        self.shard_id.as_deref()
    }

    /// Where `SubscribeToShard` or `GetShardIterator` was asked to start, such as `TRIM_HORIZON`.
    pub fn starting_position_type(&self) -> Option<&str> {
        self.starting_position_type.as_deref()
    }

    /// The sequence number that came with the starting position.
    pub fn starting_sequence_number(&self) -> Option<&str> {
        self.starting_sequence_number.as_deref()
    }

    /// The access key that the call claimed to be signed with; `None` if it was unsigned.
    pub fn access_key_id(&self) -> Option<&str> {
        self.access_key_id.as_deref()
    }

    /// Whether the call came over HTTP/2.
    pub fn is_http2(&self) -> bool {
        self.http2
    }

    /// When the call arrived.
    pub fn at(&self) -> Instant {
        self.at
    }

    /// The exception that refused the call. `None` if it succeeded or a fault is still holding it
    /// up; what later happens inside a subscription does not show here.
    pub fn error(&self) -> Option<&str> {
        self.error.get().map(String::as_str)
    }
}

#[derive(Default)]
pub(super) struct History {
    calls: Mutex<VecDeque<Arc<Call>>>,
    serving: RwLock<()>,
}

impl History {
    /// Held while a call is served, so that a test never sees a call without its outcome, or an
    /// effect without its call. Calls do not wait for one another.
    pub fn serving(&self) -> RwLockReadGuard<'_, ()> {
        self.serving.read()
    }

    pub fn push(&self, call: &Arc<Call>) {
        let mut calls = self.calls.lock();
        if calls.len() == KEPT {
            calls.pop_front();
        }
        calls.push_back(Arc::clone(call));
    }

    pub fn snapshot(&self) -> Vec<Call> {
        let _settled = self.serving.write();
        self.calls.lock().iter().map(|call| Call::clone(call)).collect()
    }
}
