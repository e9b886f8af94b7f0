//! Leases and checkpoints in DynamoDB.

#![allow(dead_code)]

pub(crate) mod client;
