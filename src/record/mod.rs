//! Records as users see them: views into a batch's shared buffers.

mod aggregates;
mod buffer;
mod entry;
pub(crate) mod json;
#[cfg(feature = "server")]
pub(crate) mod list_writer;
mod slice;

pub use aggregates::Aggregates;
pub(crate) use buffer::{Buffer, Cut};
pub use slice::Record;
pub(crate) use slice::{Envelope, Limit, RecordId, Slice};
