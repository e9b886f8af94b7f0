//! Enhanced fan-out: who is subscribed to a shard, and the events that they get.
//!
//! - A consumer has at most one live subscription to a shard.
//! - An event is built only when the connection asks for more, so nothing queues for a slow reader.
//! - An idle subscription sleeps until its own shard changes or one of its timers is due.

mod frame;
mod subscribers;
mod subscription;

pub(super) use subscribers::Subscribers;
pub(super) use subscription::Subscription;
