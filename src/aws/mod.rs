//! What calls to any AWS service share: clients, credentials, deadlines and errors.

mod arn;
mod backoff;
pub(crate) mod client;
mod deadline;
mod error;
pub(crate) mod identity;
#[cfg(feature = "cli")]
pub(crate) mod partition;
#[cfg(feature = "cli")]
pub(crate) mod signed;

pub(crate) use arn::Arn;
pub(crate) use backoff::{Backoff, retry};
pub(crate) use client::AwsSettings;
pub(crate) use error::{CallError, Cause};
