//! The catalogue: a sled database that maps a shard's indexes, numbers and times to segments.
//!
//! It holds nothing that the segments do not, so any doubt about it means a rebuild. A thread of
//! its own fills it, off the append path, and opens it only once a sealed segment matters.

use std::error::Error;
use std::io::{self, Read};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, RwLock};

use super::Key;
use crate::ShardId;
use crate::shared::Shared;

/// Holds a checksum of sled's files, from a clean close until the next open. sled does not survive
/// a power cut and can abort on garbage, so it is shown only files that match.
const SEAL: &str = "closed";
/// Its value is the first segment that is not entered yet.
const NEXT_SEGMENT: &[u8] = b"\0next";
const RETRY_DELAY: Duration = Duration::from_secs(60);

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

#[derive(Debug, Default)]
pub(crate) struct Catalog {
    db: RwLock<Option<sled::Db>>,
    next_segment: AtomicU64,
    signal: Mutex<Signal>,
    wake: Condvar,
}

#[derive(Debug, Default)]
struct Signal {
    poked: bool,
    stopped: bool,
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

    /// The thread's work.
    pub fn keep(shared: &Shared) {
        let (catalog, path) = (&shared.catalog, &shared.dir.catalog);
        let (mut pruned_at, mut failed_at) = (0, None::<Instant>);
        while catalog.wait() {
            if failed_at.is_some_and(|at| at.elapsed() < RETRY_DELAY) {
                continue;
            }
            let update = catch_unwind(AssertUnwindSafe(|| catalog.update(shared, &mut pruned_at)));
            if let Err(error) = update.unwrap_or_else(|_| Err("sled panicked".into())) {
                tracing::warn!(?path, %error, "look-ups are slower until the catalogue is rebuilt");
                catalog.db.write().take();
                failed_at = Some(Instant::now());
            }
        }
        if let Some(db) = catalog.db.write().take()
            && let Err(error) = close(db, path)
        {
            tracing::debug!(?path, %error, "the catalogue will be rebuilt");
        }
    }

    /// Waits for a poke, or gives false when stopped.
    fn wait(&self) -> bool {
        let mut signal = self.signal.lock();
        self.wake.wait_while(&mut signal, |signal| !signal.poked && !signal.stopped);
        signal.poked = false;
        !signal.stopped
    }

    fn update(&self, shared: &Shared, pruned_at: &mut u64) -> Outcome {
        let ids = shared.sealed_ids();
        let opened = self.db.read().clone();
        let db = opened.map_or_else(|| open(&shared.dir.catalog), Ok)?;
        let mut next = db.get(NEXT_SEGMENT)?.map_or(0, |value| segment_of(&value));
        if next > ids.end {
            db.clear()?;
            next = 0;
        }
        self.next_segment.store(next, Ordering::Release);
        *self.db.write() = Some(db.clone());

        for id in next.max(ids.start)..ids.end {
            if self.signal.lock().stopped {
                return Ok(());
            }
            // Readers meet a segment that cannot be read, and report it, by themselves.
            let summary = shared.open_segment(id).and_then(|segment| segment.read_summary());
            for (shard, span) in summary.iter().flat_map(|summary| &summary.spans) {
                let index = Key::Index(span.to.index.saturating_sub(1));
                let number = span.to.highest.as_ref().map(Key::Sequence);
                for key in [index, Key::Time(span.to.latest)].into_iter().chain(number) {
                    db.insert([&encode(shard, key).0[..], &id.to_be_bytes()].concat(), &[])?;
                }
            }
            db.insert(NEXT_SEGMENT, &(id + 1).to_be_bytes())?;
            self.next_segment.store(id + 1, Ordering::Release);
        }

        // Pruning reads every entry, so it waits until a fair share of them is stale.
        if ids.start.saturating_sub(*pruned_at) > ids.end.saturating_sub(ids.start) / 4 {
            for entry in db.range(&[1u8][..]..).keys() {
                let entry = entry?;
                if segment_of(&entry) < ids.start {
                    db.remove(entry)?;
                }
            }
            *pruned_at = ids.start;
        }
        Ok(())
    }
}

/// An entry's key without its segment, and the length of the part that names kind and shard.
fn encode(shard: &ShardId, key: Key<'_>) -> (Vec<u8>, usize) {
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

fn segment_of(entry: &[u8]) -> u64 {
    entry.last_chunk().copied().map_or(0, u64::from_be_bytes)
}

fn open(path: &Path) -> Outcome<sled::Db> {
    let seal = std::fs::read(path.join(SEAL)).ok();
    let unsealed = std::fs::remove_file(path.join(SEAL)).is_ok();
    if !unsealed || seal != checksum(path).ok().map(Vec::from) {
        Catalog::erase(path)?;
    }
    let config = sled::Config::new().path(path).cache_capacity(1 << 20).flush_every_ms(None);
    Ok(config.segment_size(64 << 10).open()?)
}

fn close(db: sled::Db, path: &Path) -> Outcome {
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
