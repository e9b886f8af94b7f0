//! Tests that use fanlog from outside: the library, the binary and the simulator.

mod aws;
mod cli;
mod downtime;
mod dynamo;
mod library;
mod seed;
mod seeds;
mod sim;
