//! Where one record lies in the buffers of its slice.

use fanlog_storage::Timestamp;

/// A part of one buffer, whose length fits a u32.
#[derive(Clone, Copy, Debug)]
pub(super) struct ByteRange {
    pub start: u32,
    pub len: u32,
}

impl ByteRange {
    /// `part` is a slice of `buffer`.
    pub fn of(part: &[u8], buffer: &[u8]) -> Self {
        let start = part.as_ptr().addr().wrapping_sub(buffer.as_ptr().addr());
        Self { start: start as u32, len: part.len() as u32 }
    }

    pub(super) fn append(buffer: &mut Vec<u8>, part: &[u8]) -> Self {
        buffer.extend_from_slice(part);
        Self::of(&buffer[buffer.len() - part.len()..], buffer)
    }

    pub fn within(self, buffer: &[u8]) -> &[u8] {
        &buffer[self.start as usize..][..self.len as usize]
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Entry {
    pub buffer: u32,
    pub data: ByteRange,
    pub key: Option<ByteRange>,
    pub hash_key: Option<ByteRange>,
    pub digits: ByteRange,
    pub arrival: Timestamp,
    pub sub_sequence: u32,
    /// Whether more of the same aggregate, or envelope of log events, follows.
    pub partial: bool,
    pub is_log_event: bool,
    /// A refetched record has no index of its own, so a reader's stays where it is.
    pub is_in_log: bool,
    pub index: u64,
}

impl Entry {
    /// What limits count. An aggregate has a key once, and each of its records is sent with it.
    pub fn size(&self) -> usize {
        let len = |range: Option<ByteRange>| range.map_or(0, |it| it.len as usize);
        self.data.len as usize + len(self.key) + len(self.hash_key)
    }
}
