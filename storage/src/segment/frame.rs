//! Frames: writing a group of them, and reading one.
//!
//! A frame's header is its body's length u32, its kind u8, the bytes `flg`, the body's CRC-32, and
//! a CRC-32 of the segment's salt, the frame's offset and the twelve bytes before.

use std::io::IoSlice;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Segment, array};
use crate::error::Context;
use crate::state::{Append, Change, MAX_ENTRIES};
use crate::{Error, Records, Result, ShardId, State};

pub(crate) const FRAME_HEADER_LEN: usize = 16;
pub(super) const FRAME_MAGIC: &[u8; 3] = b"flg";
pub(super) const FRAME_MAGIC_AT: usize = 5;

/// Shorter records are copied beside their header; longer ones are written from where they are.
const COPY_BELOW: usize = 2048;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Kind {
    /// The state at the segment's start.
    Snapshot = 1,
    /// Says that every byte before it was synced before it was written. It has no body.
    Stamp = 2,
    /// A shard id, the first record's index and packed records.
    Records = 3,
    Change = 4,
    /// Where one shard's batches lie in a sealed segment.
    Batches = 5,
    Summary = 6,
    /// The last frame of a sealed segment: where the summary is.
    Footer = 7,
    /// Stands where a repair took damaged bytes out of a sealed segment. It has no body.
    Scar = 8,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Header {
    pub kind: Kind,
    pub len: usize,
    checksum: u32,
}

pub(super) fn header_checksum(salt: u64, offset: u64, header: &[u8]) -> u32 {
    let mut covered = [0; 28];
    covered[..8].copy_from_slice(&salt.to_le_bytes());
    covered[8..16].copy_from_slice(&offset.to_le_bytes());
    covered[16..].copy_from_slice(&header[..12]);
    crc32fast::hash(&covered)
}

impl Header {
    pub fn parse(salt: u64, offset: u64, bytes: &[u8]) -> Option<Self> {
        use Kind::*;
        let header: &[u8; FRAME_HEADER_LEN] = bytes.first_chunk()?;
        let len = u32::from_le_bytes(array(header, 0));
        let intact = header[FRAME_MAGIC_AT..8] == *FRAME_MAGIC
            && len.checked_add(FRAME_HEADER_LEN as u32).is_some()
            && header_checksum(salt, offset, header) == u32::from_le_bytes(array(header, 12));
        let kinds = [Snapshot, Stamp, Records, Change, Batches, Summary, Footer, Scar];
        Some(Self {
            kind: kinds.into_iter().find(|&kind| intact && kind as u8 == header[4])?,
            len: len as usize,
            checksum: u32::from_le_bytes(array(header, 8)),
        })
    }
}

/// A frame whose checksums are right.
#[derive(Debug)]
pub(crate) struct Frame {
    pub offset: u64,
    pub kind: Kind,
    pub body: Bytes,
}

impl Frame {
    pub(super) fn check(offset: u64, header: Header, body: Bytes) -> Option<Self> {
        let intact = body.len() == header.len && crc32fast::hash(&body) == header.checksum;
        intact.then_some(Self { offset, kind: header.kind, body })
    }

    /// The frame's length with its header.
    pub fn len(&self) -> u32 {
        (FRAME_HEADER_LEN + self.body.len()) as u32
    }

    /// The offset after the frame.
    pub fn end(&self) -> u64 {
        self.offset + u64::from(self.len())
    }

    pub(super) fn decode<T: DeserializeOwned>(&self, segment: &Segment) -> Result<T> {
        postcard::from_bytes(&self.body).map_err(|_| self.malformed(segment))
    }

    /// The state in a [`Kind::Snapshot`] frame.
    pub fn snapshot(&self, segment: &Segment) -> Result<State> {
        let state: State = self.decode(segment)?;
        state.is_possible_in(segment.id).then_some(state).ok_or_else(|| self.malformed(segment))
    }

    /// The change in a [`Kind::Change`] frame.
    pub fn change(&self, segment: &Segment) -> Result<Change> {
        let change: Change = self.decode(segment)?;
        change.is_possible_in(segment.id).then_some(change).ok_or_else(|| self.malformed(segment))
    }

    /// The shard, first index and records of a [`Kind::Records`] frame.
    pub fn records(&self, segment: &Segment) -> Result<(ShardId, u64, Records)> {
        let ((shard, index), packed) =
            postcard::take_from_bytes(&self.body).map_err(|_| self.malformed(segment))?;
        let records = Records::parse(self.body.slice_ref(packed), self.len() as usize)
            .filter(|records| !records.is_empty() && index < MAX_ENTRIES - records.len() as u64);
        Ok((shard, index, records.ok_or_else(|| self.malformed(segment))?))
    }

    /// The same, ready to be applied.
    pub fn append(&self, segment: &Segment) -> Result<Append> {
        let (shard, index, records) = self.records(segment)?;
        Append::new(shard, index, records).ok_or_else(|| self.malformed(segment))
    }

    pub fn malformed(&self, segment: &Segment) -> Error {
        segment.damaged(self.offset, "a frame's content makes no sense")
    }
}

impl Segment {
    /// Reads a frame whose place and length a table gave.
    pub fn read_frame(&self, kind: Kind, offset: u64, len: u32) -> Result<Frame> {
        // A short read is not worth a second system call, and fails by itself.
        let end = offset.saturating_add(len.into());
        if end > i64::MAX as u64 || (len > 64 << 10 && end > self.size()?) {
            return Err(self.damaged(offset, "the file ends early"));
        }
        let mut buffer = vec![0; len as usize];
        self.read(&mut buffer, offset)?;
        let bytes = Bytes::from(buffer);
        Header::parse(self.salt, offset, &bytes)
            .filter(|header| header.kind == kind)
            .and_then(|header| Frame::check(offset, header, bytes.slice(FRAME_HEADER_LEN..)))
            .ok_or_else(|| self.damaged(offset, "a frame's checksum is wrong"))
    }
}

/// Frames that are written with one call and synced together.
#[derive(Debug)]
pub(crate) struct Group {
    salt: u64,
    start: u64,
    end: u64,
    copied: Vec<u8>,
    /// Buffers written from where they are, each after so many bytes of `copied`.
    shared: Vec<(usize, Bytes)>,
}

impl Group {
    fn new(segment: &Segment, start: u64) -> Self {
        Self { salt: segment.salt, start, end: start, copied: Vec::new(), shared: Vec::new() }
    }

    /// A new segment's first group, which opens with its header.
    pub fn first(segment: &Segment) -> Self {
        let header = segment.header();
        Self { end: header.len() as u64, copied: header.into(), ..Self::new(segment, 0) }
    }

    /// A group at `synced`, the offset below which everything is synced. It opens with a stamp.
    pub fn stamped(segment: &Segment, synced: u64) -> Self {
        let mut group = Self::new(segment, synced);
        group.copied.resize(FRAME_HEADER_LEN, 0);
        group.close_frame(Kind::Stamp, 0, 0, crc32fast::hash(&[]));
        group
    }

    /// The offset of the next frame.
    pub fn end(&self) -> u64 {
        self.end
    }

    /// How many bytes the group has.
    pub fn len(&self) -> u64 {
        self.end - self.start
    }

    /// Adds a frame, and gives its offset and length.
    pub fn push(&mut self, kind: Kind, value: &impl Serialize) -> Result<(u64, u32)> {
        self.push_with_tail(kind, value, &Bytes::new())
    }

    pub fn push_records(&mut self, append: &Append) -> Result<(u64, u32)> {
        self.push_with_tail(Kind::Records, &(&append.shard, append.index), append.records.bytes())
    }

    /// Adds a frame that was read from another place.
    pub fn push_copy(&mut self, frame: &Frame) -> Result<(u64, u32)> {
        // Sharing a short body would keep the whole buffer that it was read into.
        self.push_with_tail(frame.kind, &(), &Bytes::copy_from_slice(&frame.body))
    }

    fn push_with_tail(
        &mut self,
        kind: Kind,
        value: &impl Serialize,
        tail: &Bytes,
    ) -> Result<(u64, u32)> {
        let (at, offset) = (self.copied.len(), self.end);
        self.copied.resize(at + FRAME_HEADER_LEN, 0);
        postcard::to_io(value, &mut self.copied)
            .map_err(|error| Error::Internal(format!("cannot encode a frame: {error}")))?;
        let len = u32::try_from(self.copied.len() - at + tail.len())
            .map_err(|_| Error::Internal("a frame is longer than 4 GiB".into()))?;

        let mut checksum = crc32fast::Hasher::new();
        checksum.update(&self.copied[at + FRAME_HEADER_LEN..]);
        checksum.update(tail);
        self.close_frame(kind, at, len - FRAME_HEADER_LEN as u32, checksum.finalize());
        if tail.len() < COPY_BELOW {
            self.copied.extend_from_slice(tail);
        } else {
            self.shared.push((self.copied.len(), tail.clone()));
        }
        Ok((offset, len))
    }

    /// Fills in the header at `at` in `copied`.
    fn close_frame(&mut self, kind: Kind, at: usize, body_len: u32, body_checksum: u32) {
        let header = &mut self.copied[at..at + FRAME_HEADER_LEN];
        header[..4].copy_from_slice(&body_len.to_le_bytes());
        header[4] = kind as u8;
        header[FRAME_MAGIC_AT..8].copy_from_slice(FRAME_MAGIC);
        header[8..12].copy_from_slice(&body_checksum.to_le_bytes());
        let checksum = header_checksum(self.salt, self.end, header);
        header[12..].copy_from_slice(&checksum.to_le_bytes());
        self.end += FRAME_HEADER_LEN as u64 + u64::from(body_len);
    }

    /// Writes the group without syncing it. Writing it again is harmless.
    pub fn write(&self, segment: &Segment) -> Result<()> {
        let mut parts = Vec::with_capacity(self.shared.len() * 2 + 1);
        let mut from = 0;
        for (at, bytes) in &self.shared {
            parts.extend([IoSlice::new(&self.copied[from..*at]), IoSlice::new(bytes)]);
            from = *at;
        }
        parts.push(IoSlice::new(&self.copied[from..]));
        segment.file.write_at(&mut parts, self.start).context("write", &segment.path)
    }
}
