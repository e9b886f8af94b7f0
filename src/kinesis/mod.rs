//! All that speaks to Kinesis.
//!
//! The SDK resolves endpoints, signs requests and reports refusals. The connections under it and
//! the decoding of records are ours. Nothing here retries unasked or touches the log: each call
//! is made once, within a deadline, and a [`CallError`](crate::aws::CallError) says what to do about it.

pub(crate) mod aggregate;
mod api;
pub(crate) mod consumers;
mod decode;
mod events;
mod pace;
mod placement;
mod poll;
#[cfg(feature = "cli")]
pub(crate) mod probe;
mod registration;
pub(crate) mod schedule;
pub(crate) mod stand_in;
mod stream_ref;
mod subscription;
mod tap;
pub(crate) mod timing;

pub(crate) use api::{Api, Description, Listed, Start};
pub(crate) use decode::Event;
#[cfg(feature = "server")]
pub(crate) use pace::Spacing;
pub(crate) use poll::Poller;
pub(crate) use registration::ConsumerRef;
#[cfg(feature = "server")]
pub(crate) use stream_ref::is_name;
pub(crate) use stream_ref::{StreamRef, check_own_name};
pub(crate) use subscription::{Step, Subscription};
