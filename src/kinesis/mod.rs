//! All that speaks to Kinesis.
//!
//! The SDK resolves endpoints, signs requests and reports refusals. The connections under it and
//! the decoding of records are ours. Nothing here retries unasked or touches the log: each call
//! is made once, within a deadline, and a [`Failure`] says what to do about it.

pub(crate) mod aggregate;
mod api;
mod backoff;
pub(crate) mod client;
pub(crate) mod consumers;
mod deadline;
mod decode;
mod events;
mod failure;
pub(crate) mod identity;
mod pace;
mod placement;
mod poll;
#[cfg(feature = "cli")]
pub(crate) mod probe;
mod registration;
pub(crate) mod schedule;
mod subscription;
pub(crate) mod transport;

pub(crate) use api::{Api, Description, Listed, Start, StreamRef};
pub(crate) use backoff::Backoff;
pub(crate) use client::AwsSettings;
pub(crate) use decode::Page;
pub(crate) use failure::{Cause, Failure};
pub(crate) use poll::Poller;
pub(crate) use registration::ConsumerRef;
pub(crate) use subscription::{Step, Subscription};
