//! Tests that use fanlog from outside.
mod sim;
