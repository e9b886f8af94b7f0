//! Reading a segment from front to back, for recovery and verification.

use bytes::Bytes;

use super::frame::{FRAME_MAGIC, FRAME_MAGIC_AT, Header};
use super::{FRAME_HEADER_LEN, Frame, HEADER_LEN, Kind, Segment, array};
use crate::Result;

const WINDOW_LEN: usize = 1 << 20;
static ZEROS: [u8; 4096] = [0; 4096];

/// Walks over a segment's frames.
#[derive(Debug)]
pub(crate) struct Scan<'a> {
    segment: &'a Segment,
    size: u64,
    offset: u64,
    window: Bytes,
    window_offset: u64,
}

impl<'a> Scan<'a> {
    pub fn new(segment: &'a Segment) -> Result<Self> {
        let size = segment.size()?;
        Ok(Self { segment, size, offset: HEADER_LEN, window: Bytes::new(), window_offset: 0 })
    }

    /// Where the next frame is expected.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// The next frame, or `None`, without moving, if there is no valid one here.
    pub fn next(&mut self) -> Result<Option<Frame>> {
        let offset = self.offset;
        let bytes = self.bytes(offset, FRAME_HEADER_LEN)?;
        let Some(header) = Header::parse(self.segment.salt, offset, &bytes) else {
            return Ok(None);
        };
        if offset + (FRAME_HEADER_LEN + header.len) as u64 > self.size {
            return Ok(None);
        }
        let body = self.bytes(offset + FRAME_HEADER_LEN as u64, header.len)?;
        let frame = Frame::check(offset, header, body);
        self.offset += frame.as_ref().map_or(0, |frame| u64::from(frame.len()));
        Ok(frame)
    }

    /// Moves past invalid bytes to the next valid frame, and gives it.
    pub fn resume(&mut self) -> Result<Option<Frame>> {
        while self.seek_magic()? {
            match self.next()? {
                Some(frame) => return Ok(Some(frame)),
                None => self.offset += 1,
            }
        }
        Ok(None)
    }

    /// Moves to the next place that looks like a frame's start, and says whether there is one.
    fn seek_magic(&mut self) -> Result<bool> {
        loop {
            let ahead = self.buffered(self.offset + FRAME_MAGIC_AT as u64, FRAME_HEADER_LEN)?;
            if ahead.len() < FRAME_MAGIC.len() {
                return Ok(false);
            }
            if let Some(found) = memchr::memmem::find(&ahead, FRAME_MAGIC) {
                self.offset += found as u64;
                return Ok(true);
            }
            self.offset += (ahead.len() - (FRAME_MAGIC.len() - 1)) as u64;
        }
    }

    /// The offset and header of the next frame whose body is intact, whatever the salt.
    pub(super) fn next_unsalted(&mut self) -> Result<Option<(u64, Bytes)>> {
        while self.seek_magic()? {
            let (offset, body) = (self.offset, self.offset + FRAME_HEADER_LEN as u64);
            self.offset += 1;
            let header = self.bytes(offset, FRAME_HEADER_LEN)?;
            if header.len() < FRAME_HEADER_LEN {
                break;
            }
            let [len, checksum] = [0, 8].map(|at| u32::from_le_bytes(array(&header, at)));
            if body + u64::from(len) <= self.size
                && crc32fast::hash(&self.bytes(body, len as usize)?) == checksum
            {
                self.offset = body + u64::from(len);
                return Ok(Some((offset, header)));
            }
        }
        Ok(None)
    }

    /// Whether a stamp lies ahead, which proves that the bytes here were once synced. `each` sees
    /// every valid frame from here on.
    pub fn finds_stamp(&mut self, mut each: impl FnMut(&Frame)) -> Result<bool> {
        let mut found = false;
        while let Some(frame) = self.resume()? {
            found |= frame.kind == Kind::Stamp;
            each(&frame);
        }
        Ok(found)
    }

    /// Whether the file holds only zeros from `offset` on.
    pub fn is_blank_from(&mut self, mut offset: u64) -> Result<bool> {
        while offset < self.size {
            let bytes = self.buffered(offset, 1)?;
            if bytes.chunks(ZEROS.len()).any(|chunk| *chunk != ZEROS[..chunk.len()]) {
                return Ok(false);
            }
            offset += bytes.len() as u64;
        }
        Ok(true)
    }

    /// `len` bytes at `offset`, or fewer at the file's end.
    fn bytes(&mut self, offset: u64, len: usize) -> Result<Bytes> {
        let mut bytes = self.buffered(offset, len)?;
        bytes.truncate(len);
        Ok(bytes)
    }

    /// At least `len` bytes at `offset`, or fewer at the file's end.
    fn buffered(&mut self, offset: u64, len: usize) -> Result<Bytes> {
        let left = usize::try_from(self.size.saturating_sub(offset)).unwrap_or(usize::MAX);
        let window_end = self.window_offset + self.window.len() as u64;
        if offset < self.window_offset || offset + len.min(left) as u64 > window_end {
            let mut window = vec![0; len.max(WINDOW_LEN).min(left)];
            if left > 0 {
                self.segment.read(&mut window, offset)?;
            }
            (self.window, self.window_offset) = (window.into(), offset);
        }
        Ok(self.window.slice((offset - self.window_offset) as usize..))
    }
}
