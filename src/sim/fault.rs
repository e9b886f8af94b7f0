//! Failures that a test asks for.

use std::time::Duration;

use parking_lot::Mutex;

use super::{Call, SimError, clock};

/// Something that goes wrong with API calls; see [`Simulator::inject`](super::Simulator::inject).
///
/// A fault hits every call, until it is narrowed down. When several match a call, the one injected
/// first applies.
///
/// ```
/// # use fanlog::sim::Fault;
/// let fault = Fault::error("LimitExceededException").operation("SubscribeToShard").times(3);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Fault {
    effect: Effect,
    operation: Option<String>,
    shard: Option<String>,
    access_key: Option<String>,
    times: Option<usize>,
}

#[derive(Clone, Debug)]
pub(super) enum Effect {
    Error(SimError),
    Delay(Duration),
    Hang,
}

impl Fault {
    /// Refuses calls with the named exception. `InternalFailure` gets HTTP 500 and
    /// `ServiceUnavailable` 503, with or without the suffix `Exception`; most others get 400.
    ///
    /// Narrowed to both `PutRecords` and a shard, it fails single entries bound for that shard.
    pub fn error(name: impl Into<String>) -> Self {
        Self::new(Effect::Error(SimError::new(name.into(), "injected fault")))
    }

    /// Gives an error this message, in place of `injected fault`.
    pub fn message(mut self, message: impl Into<String>) -> Self {
        if let Effect::Error(error) = &mut self.effect {
            *error = SimError::new(error.name().to_owned(), message.into());
        }
        self
    }

    /// Waits before serving calls.
    pub fn delay(duration: Duration) -> Self {
        Self::new(Effect::Delay(clock::bounded(duration)))
    }

    /// Never answers calls. Clearing the fault does not release those already caught.
    pub fn hang() -> Self {
        Self::new(Effect::Hang)
    }

    /// Hits only this operation, such as `SubscribeToShard`.
    pub fn operation(mut self, name: impl Into<String>) -> Self {
        self.operation = Some(name.into());
        self
    }

    /// Hits only calls that name this shard, directly or through an iterator.
    pub fn shard(mut self, shard_id: impl Into<String>) -> Self {
        self.shard = Some(shard_id.into());
        self
    }

    /// Hits only calls signed with this access key.
    pub fn access_key(mut self, id: impl Into<String>) -> Self {
        self.access_key = Some(id.into());
        self
    }

    /// Hits only this many calls, counting each of an SDK's retries. Without it, the fault lasts
    /// until [`Simulator::clear_faults`](super::Simulator::clear_faults).
    pub fn times(mut self, count: usize) -> Self {
        self.times = Some(count);
        self
    }

    fn new(effect: Effect) -> Self {
        Self { effect, operation: None, shard: None, access_key: None, times: None }
    }

    fn matches(&self, call: &Call, shard: Option<&str>) -> bool {
        let allows = |wanted: &Option<String>, got| wanted.is_none() || wanted.as_deref() == got;
        allows(&self.operation, Some(call.operation()))
            && allows(&self.shard, shard)
            && allows(&self.access_key, call.access_key_id())
    }
}

/// Something that goes wrong inside a live subscription; see
/// [`SimStream::interrupt`](super::SimStream::interrupt).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Interruption {
    /// Sends the named exception, and ends.
    Exception(String),
    /// Sends a message of type `error`, which the API does not model, and ends.
    ErrorMessage {
        /// The `:error-code` header.
        code: String,
        /// The `:error-message` header.
        message: String,
    },
    /// Resets the HTTP/2 stream, or aborts the HTTP/1.1 connection.
    Reset,
    /// Ends cleanly, as on expiry.
    End,
    /// Sends the first half of an event, and ends.
    CutFrame,
    /// Sends the next event at once with a wrong checksum, and carries on.
    BadChecksum,
    /// Sends an event of a type that no SDK knows, and carries on.
    UnknownEvent,
    /// Stays open but sends nothing more: no records, heartbeats, expiry or notice of a takeover.
    /// Another interruption still gets through.
    Silence,
}

#[derive(Default)]
pub(super) struct Faults(Mutex<Vec<Fault>>);

impl Faults {
    pub fn add(&self, fault: Fault) {
        if fault.times != Some(0) {
            self.0.lock().push(fault);
        }
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }

    pub fn for_call(&self, call: &Call) -> Option<Effect> {
        self.take(|fault| fault.matches(call, call.shard_id()))
    }

    /// The error for one entry of a `PutRecords` call.
    pub fn for_entry(&self, call: &Call, shard_id: &str) -> Option<SimError> {
        let effect = self.take(|fault| {
            matches!(fault.effect, Effect::Error(_))
                && fault.operation.is_some()
                && fault.shard.is_some()
                && fault.matches(call, Some(shard_id))
        });
        if let Some(Effect::Error(error)) = effect { Some(error) } else { None }
    }

    fn take(&self, applies: impl Fn(&Fault) -> bool) -> Option<Effect> {
        let mut faults = self.0.lock();
        let (index, fault) = faults.iter_mut().enumerate().find(|(_, fault)| applies(fault))?;
        let effect = fault.effect.clone();
        match &mut fault.times {
            Some(1) => drop(faults.remove(index)),
            Some(times) => *times -= 1,
            None => {}
        }
        Some(effect)
    }
}
