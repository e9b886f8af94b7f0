//! Working out the salt of a segment whose header is damaged.

use std::collections::BTreeMap;

use super::frame::header_checksum;
use super::{HEADER_LEN, Scan, Segment, array, is_intact};
use crate::Result;

/// The true salt turns up among the first few.
const MAX_CANDIDATES: usize = 4096;

impl Segment {
    /// Takes the salt that most frames agree on. Bytes inside a record can look like a frame, but
    /// are seen only if the frame around them is damaged too.
    pub fn recover_salt(&mut self) -> Result<()> {
        let mut header = [0; HEADER_LEN as usize];
        if self.size()? >= HEADER_LEN {
            self.read(&mut header, 0)?;
        }
        if is_intact(&header) {
            // The file is another segment, and none of its frames may pass for this one's.
            self.salt = u64::from_le_bytes(array(&header, 20)) ^ 1;
            return Ok(());
        }
        let (mut scan, mut votes) = (Scan::new(self)?, BTreeMap::<u64, u64>::new());
        while let Some((offset, header)) = scan.next_unsalted()? {
            let salt = solve(offset, &header);
            if votes.len() < MAX_CANDIDATES || votes.contains_key(&salt) {
                *votes.entry(salt).or_default() += 1;
            }
        }
        self.salt = votes.into_iter().max_by_key(|(_, votes)| *votes).map_or(0, |(salt, _)| salt);
        Ok(())
    }
}

/// A salt that makes this frame header's checksum right. A CRC is linear, so the salt's share in
/// it can be run backwards, and any salt with the same share does for every other frame too.
fn solve(offset: u64, header: &[u8]) -> u64 {
    const POLYNOMIAL: u32 = 0xedb8_8320;
    const COVERED_BITS: usize = 28 * 8;
    let share = u32::from_le_bytes(array(header, 12)) ^ header_checksum(0, offset, header);
    let back = |crc: u32, _| if crc >> 31 == 1 { (crc ^ POLYNOMIAL) << 1 | 1 } else { crc << 1 };
    (0..COVERED_BITS).fold(share, back).into()
}
