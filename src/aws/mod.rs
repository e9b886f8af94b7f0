//! What calls to any AWS service share: clients, credentials, deadlines and errors.

mod arn;
pub(crate) mod client;
mod deadline;
mod error;
pub(crate) mod identity;
#[cfg(feature = "cli")]
pub(crate) mod partition;
mod retry;
#[cfg(feature = "cli")]
pub(crate) mod signed;

pub(crate) use arn::Arn;
pub(crate) use client::AwsSettings;
pub(crate) use error::{CallError, Cause};
pub(crate) use retry::{RetryDelays, retry};
