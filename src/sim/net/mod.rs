//! The socket side: listening, TLS, HTTP, and the control route.
//!
//! - Every task is tracked and stops with the server; a request's task stops with its connection.
//! - Request bodies are bounded before they are read.

mod connections;
mod control;
mod route;
mod server;
mod tls;

pub(super) use server::Server;
