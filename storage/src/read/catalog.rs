//! The catalogue: a sled database that maps a shard's indexes, numbers and times to segments.
//!
//! It holds nothing that the segments do not, so any doubt about it means a rebuild. A thread of
//! its own fills it, off the append path, and opens it only once a sealed segment matters.

use std::error::Error;
use std::io::{self, Read};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::{Condvar, Mutex, RwLock};

use super::Key;
use crate::ShardId;

/// Holds a checksum of sled's files, from a clean close until the next open. sled does not survive
/// a power cut and can abort on garbage, so it is shown only files that match.
const SEAL: &str = "closed";
/// Its value is the first segment that is not entered yet.
pub(super) const NEXT_SEGMENT: &[u8] = b"\0next";
pub(super) const RETRY_DELAY: Duration = Duration::from_secs(60);

pub(super) type Outcome<T = ()> = Result<T, Box<dyn Error>>;

#[derive(Debug, Default)]
pub(crate) struct Catalog {
    pub(super) db: RwLock<Option<sled::Db>>,
    pub(super) next_segment: AtomicU64,
    pub(super) signal: Mutex<Signal>,
    wake: Condvar,
}

#[derive(Debug, Default)]
pub(super) struct Signal {
    poked: bool,
    pub(super) stopped: bool,
}

impl Catalog {
    /// Asks for the catalogue to be brought up to date.
    pub fn poke(&self) {
        self.signal.lock().poked = true;
        self.wake.notify_one();
    }

    pub fn stop(&self) {
        self.signal.lock().stopped = true;
        self.wake.notify_one();
    }

    /// The segment, from `first` on, at which to start looking for `key`.
    pub fn hint(&self, shard: &ShardId, key: Key<'_>, first: u64) -> u64 {
        let next_segment = self.next_segment.load(Ordering::Acquire);
        let Some(db) = &*self.db.read() else {
            self.poke();
            return first;
        };
        let (from, prefix_len) = encode(shard, key);
        let entries = db.range(&from[..]..).keys().map_while(Result::ok);
        let entries = entries.take_while(|entry| entry.starts_with(&from[..prefix_len]));
        entries.map(|entry| segment_of(&entry)).find(|&id| id >= first).unwrap_or(next_segment)
    }

    /// Deletes whatever is at `path`.
    pub fn erase(path: &Path) -> io::Result<()> {
        match std::fs::remove_dir_all(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            Err(error) if error.kind() == io::ErrorKind::NotADirectory => {
                std::fs::remove_file(path)
            }
            result => result,
        }
    }

    /// Waits for a poke, or gives false when stopped.
    pub(super) fn wait(&self) -> bool {
        let mut signal = self.signal.lock();
        self.wake.wait_while(&mut signal, |signal| !signal.poked && !signal.stopped);
        signal.poked = false;
        !signal.stopped
    }
}

/// An entry's key without its segment, and the length of the part that names kind and shard.
pub(super) fn encode(shard: &ShardId, key: Key<'_>) -> (Vec<u8>, usize) {
    let (kind, place) = match key {
        Key::Index(index) => (1, index.to_be_bytes().to_vec()),
        Key::Time(time) => (2, time.as_millis().to_be_bytes().to_vec()),
        Key::Sequence(number) => {
            let digits = number.as_str().trim_start_matches('0').as_bytes();
            (3, [&[digits.len() as u8], digits].concat())
        }
    };
    let shard = shard.as_str().as_bytes();
    ([&[kind], shard, &[0], &place].concat(), shard.len() + 2)
}

pub(super) fn segment_of(entry: &[u8]) -> u64 {
    entry.last_chunk().copied().map_or(0, u64::from_be_bytes)
}

pub(super) fn open(path: &Path) -> Outcome<sled::Db> {
    let seal = std::fs::read(path.join(SEAL)).ok();
    let unsealed = std::fs::remove_file(path.join(SEAL)).is_ok();
    if !unsealed || seal != checksum(path).ok().map(Vec::from) {
        Catalog::erase(path)?;
    }
    let config = sled::Config::new().path(path).cache_capacity(1 << 20).flush_every_ms(None);
    Ok(config.segment_size(64 << 10).open()?)
}

pub(super) fn close(db: sled::Db, path: &Path) -> Outcome {
    db.flush()?;
    drop(db);
    Ok(std::fs::write(path.join(SEAL), checksum(path)?)?)
}

/// A checksum of the names and contents of everything under `dir`.
fn checksum(dir: &Path) -> io::Result<[u8; 4]> {
    let mut entries = std::fs::read_dir(dir)?.collect::<io::Result<Vec<_>>>()?;
    entries.sort_by_key(std::fs::DirEntry::file_name);
    let (mut hasher, mut buffer) = (crc32fast::Hasher::new(), vec![0; 64 << 10]);
    for entry in entries {
        hasher.update(entry.file_name().as_encoded_bytes());
        if entry.file_type()?.is_dir() {
            hasher.update(&checksum(&entry.path())?);
            continue;
        }
        let mut file = std::fs::File::open(entry.path())?;
        while let len @ 1.. = file.read(&mut buffer)? {
            hasher.update(&buffer[..len]);
        }
    }
    Ok(hasher.finalize().to_le_bytes())
}
