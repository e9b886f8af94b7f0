//! The format of a segment file.
//!
//! A segment is a header, a snapshot, then groups of frames; each group opens with a stamp. A
//! sealed segment ends with a table of each shard's batches. Every checksum covers the segment's
//! random salt and the frame's offset, so a frame is valid only where it was written.

mod contents;
mod frame;
mod open;
mod salt;
mod scan;
mod table;

use std::path::{Path, PathBuf};

pub(crate) use contents::{Last, read_frames, read_last, read_snapshot};
pub(crate) use frame::{FRAME_HEADER_LEN, Frame, Group, Kind};
pub(crate) use open::{Active, OpenSegment, begin_segment};
pub(crate) use scan::Scan;
pub(crate) use table::{Batch, OpenSpan, Span, Summary};

use crate::error::Context;
use crate::format::FORMAT_VERSION;
use crate::fs::{Access, File, FileSystem};
use crate::{Error, Result};

pub(crate) const HEADER_LEN: u64 = 32;
pub(crate) const MISSING: &str = "the file is missing";
const MAGIC: &[u8; 8] = b"FANLOG\r\n";

pub(crate) fn file_name(id: u64) -> String {
    format!("{id:016}.seg")
}

pub(crate) fn parse_file_name(name: &str) -> Option<u64> {
    let id = name.strip_suffix(".seg")?.parse().ok()?;
    (file_name(id) == name && (1..10u64.pow(16)).contains(&id)).then_some(id)
}

/// An open segment file.
#[derive(Debug)]
pub(crate) struct Segment {
    pub id: u64,
    pub salt: u64,
    pub path: PathBuf,
    pub file: Box<dyn File>,
}

impl Segment {
    /// Opens segment `id` in `dir` and checks its header.
    pub fn open(fs: &dyn FileSystem, dir: &Path, id: u64, access: Access) -> Result<Self> {
        let mut segment = Self::open_unchecked(fs, dir, id, access)?;
        segment.read_header()?;
        Ok(segment)
    }

    /// Opens the file, whose salt is not known until its header is read.
    pub fn open_unchecked(
        fs: &dyn FileSystem,
        dir: &Path,
        id: u64,
        access: Access,
    ) -> Result<Self> {
        let path = dir.join(file_name(id));
        match fs.open(&path, access) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
                Err(Error::damaged(&path, 0, MISSING))
            }
            file => Ok(Self { id, salt: 0, file: file.context("open", &path)?, path }),
        }
    }

    pub fn read_header(&mut self) -> Result<()> {
        let mut header = [0; HEADER_LEN as usize];
        self.read(&mut header, 0)?;
        let found = u32::from_le_bytes(array(&header, 8));
        if is_intact(&header) && found > FORMAT_VERSION {
            return Err(Error::NewerFormat { path: self.path.clone(), found });
        }
        self.salt = u64::from_le_bytes(array(&header, 20));
        if header != self.header() {
            return Err(self.damaged(0, "the header is not this segment's"));
        }
        Ok(())
    }

    pub fn header(&self) -> [u8; HEADER_LEN as usize] {
        let mut header = [0; HEADER_LEN as usize];
        header[..8].copy_from_slice(MAGIC);
        header[8..12].copy_from_slice(&FORMAT_VERSION.to_le_bytes());
        header[12..20].copy_from_slice(&self.id.to_le_bytes());
        header[20..28].copy_from_slice(&self.salt.to_le_bytes());
        let checksum = crc32fast::hash(&header[..28]);
        header[28..].copy_from_slice(&checksum.to_le_bytes());
        header
    }

    pub fn size(&self) -> Result<u64> {
        self.file.size().context("measure", &self.path)
    }

    #[track_caller]
    pub fn sync(&self) -> Result<()> {
        self.file.sync().context("sync", &self.path)
    }

    pub fn read(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        match self.file.read_at(buffer, offset) {
            Err(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => {
                Err(self.damaged(offset, "the file ends early"))
            }
            result => result.context("read", &self.path),
        }
    }

    pub fn damaged(&self, offset: u64, what: &'static str) -> Error {
        Error::damaged(&self.path, offset, what)
    }
}

/// The magic, the version and the checksum keep their places in every version.
fn is_intact(header: &[u8; HEADER_LEN as usize]) -> bool {
    header.starts_with(MAGIC)
        && crc32fast::hash(&header[..28]) == u32::from_le_bytes(array(header, 28))
}

/// The `N` bytes at `offset`, which the caller knows to be there.
fn array<const N: usize>(bytes: &[u8], offset: usize) -> [u8; N] {
    std::array::from_fn(|i| bytes[offset + i])
}
