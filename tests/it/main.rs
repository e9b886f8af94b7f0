//! Tests that use fanlog from outside.
mod library;
mod sim;
