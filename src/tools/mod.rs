//! What commands do beside a daemon, or without one. Nothing here prints.

pub(crate) mod check;
pub(crate) mod client;
mod handlers;
pub(crate) mod instance;
pub(crate) mod leases;
pub(crate) mod overview;
pub(crate) mod policy;
pub(crate) mod remote;
pub(crate) mod takeover;
pub(crate) mod target;
pub(crate) mod visit;
