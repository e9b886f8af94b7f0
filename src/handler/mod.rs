//! The handlers that `fanlog run` offers. Each is a [`Handler`](crate::processor::Handler) like any
//! library user's, and uses nothing of a processor that is not public.

pub(crate) mod kcl;
mod lambda_event;
mod pieces;
pub(crate) mod webhook;
