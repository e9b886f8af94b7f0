//! The peers that are other people's programs. One that is not installed is reported as not run.

mod installed;
mod kcl;
mod moto;
mod programs;
mod redis;

pub use installed::Installed;
pub use kcl::{Flavour, Kcl};
pub use moto::Moto;
pub use programs::{await_output, tail};
pub use redis::Redis;
