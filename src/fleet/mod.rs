//! Leases and checkpoints in DynamoDB.

#![allow(dead_code)]

pub(crate) mod client;
#[cfg(feature = "cli")]
pub(crate) mod kcl;
