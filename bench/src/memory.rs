//! Giving each turn the same start.

/// Uses and frees more memory than a turn's `bytes` will take in the page cache.
///
/// A virtual machine can hand free memory back to its host within seconds, and whoever touches it
/// next pays for getting it again. A peer that writes files would then be dear or cheap according
/// to who went before it. A log that has reached its size limit reuses the pages that it frees.
pub fn warm(bytes: u64) {
    drop(std::hint::black_box(vec![1_u8; (bytes + bytes / 2) as usize]));
}
