//! The handlers that `fanlog run` offers, and where it sends dead letters. Each handler is a
//! [`Handler`](crate::processor::Handler) like any library user's, and uses nothing of a processor
//! that is not public.

pub(crate) mod child;
pub(crate) mod destination;
pub(crate) mod function;
pub(crate) mod invoker;
pub(crate) mod kcl;
pub(crate) mod lambda;
mod lambda_event;
mod pieces;
mod reply;
pub(crate) mod webhook;
mod window;
