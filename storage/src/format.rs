//! The version of the format on disk.

/// The version of the on-disk format that this release writes.
pub const FORMAT_VERSION: u32 = 1;
