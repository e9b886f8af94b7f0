//! Decoding what Kinesis sends into the log's own form, with one buffer an event and no
//! allocation a record.
//!
//! No input panics, and none allocates more than a small multiple of its own length.

mod frame;
mod json;
mod page;
#[cfg(test)]
mod tests;

pub(super) use frame::{Message, PRELUDE_LEN, frame_len};
pub(crate) use page::Page;

/// Says what is wrong with the bytes.
pub(super) type Decoded<T> = Result<T, &'static str>;
