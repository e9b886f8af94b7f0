//! Giving each turn the same start.

use std::io::Write;
use std::path::Path;

use crate::outcome::Outcome;

/// Uses and frees more memory than a turn's `bytes` will take, on the heap and in the page cache.
///
/// A virtual machine gets memory from its host when it first touches it, at ten times the usual
/// cost, and can hand free memory back within seconds. A peer that writes files would then be dear
/// or cheap according to who went before it. A log that has reached its size limit reuses the pages
/// that it frees. The page cache takes larger blocks than the heap does, so both are warmed.
pub fn warm(dir: &Path, bytes: u64) -> Outcome {
    const MIB: u64 = 1 << 20;
    let heap = std::hint::black_box(vec![1_u8; (128 * MIB) as usize]);
    let mut file = tempfile::tempfile_in(dir)?;
    for _ in 0..(2 * bytes).div_ceil(4 * MIB) {
        file.write_all(&heap[..(4 * MIB) as usize])?;
    }
    Ok(())
}
