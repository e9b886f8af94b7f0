//! Decoding what Kinesis sends into the log's own form, with one buffer an event and no
//! allocation a record.
//!
//! No input panics, and none allocates more than a small multiple of its own length.

mod event;
mod frame;
mod json;
#[cfg(test)]
mod tests;

pub(crate) use event::Event;
pub(super) use frame::{Message, PRELUDE_LEN, frame_len};

/// Says what is wrong with the bytes.
pub(super) type Decoded<T> = Result<T, &'static str>;
