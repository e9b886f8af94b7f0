//! Files and directories, each as a process sees it and as the disk has it.

use std::collections::BTreeMap;

use fastrand::Rng;

/// The disk stores this much whole or not at all.
const SECTOR: usize = 512;

#[derive(Clone, Debug)]
enum FileChange {
    /// A sector's start, and its content just after a write.
    Sector(usize, Vec<u8>),
    Cut(usize),
    Grow(usize),
}

#[derive(Clone, Debug, Default)]
pub struct FileData {
    pub cached: Vec<u8>,
    stored: Vec<u8>,
    unsynced: Vec<FileChange>,
}

impl FileData {
    pub fn write(&mut self, bytes: &[u8], offset: usize) {
        let end = offset + bytes.len();
        self.grow(end);
        self.cached[offset..end].copy_from_slice(bytes);
        for start in (offset / SECTOR * SECTOR..end).step_by(SECTOR) {
            let content = &self.cached[start..self.cached.len().min(start + SECTOR)];
            self.unsynced.push(FileChange::Sector(start, content.into()));
        }
    }

    pub fn grow(&mut self, len: usize) {
        if len > self.cached.len() {
            resize(&mut self.cached, len);
            self.unsynced.push(FileChange::Grow(len));
        }
    }

    pub fn cut(&mut self, len: usize) {
        resize(&mut self.cached, len);
        self.unsynced.push(FileChange::Cut(len));
    }

    fn store(&mut self, mut keeps: impl FnMut(&FileChange) -> bool) {
        for change in self.unsynced.drain(..).filter(|change| keeps(change)) {
            match change {
                FileChange::Sector(start, content) => {
                    let stored = self.stored.get_mut(start..).unwrap_or_default();
                    let len = stored.len().min(content.len());
                    stored[..len].copy_from_slice(&content[..len]);
                }
                FileChange::Cut(len) => resize(&mut self.stored, len),
                FileChange::Grow(len) if len > self.stored.len() => resize(&mut self.stored, len),
                FileChange::Grow(_) => {}
            }
        }
    }

    pub fn sync(&mut self) {
        self.store(|_| true);
    }

    /// As on Linux, the sectors that were not stored stay readable, and no later sync stores them.
    pub fn fail_sync(&mut self, rng: &mut Rng) {
        self.store(|change| !matches!(change, FileChange::Sector(..)) || rng.bool());
    }

    /// Drops the cache if it counts as clean.
    pub fn evict(&mut self) {
        if self.unsynced.is_empty() {
            self.cached.clone_from(&self.stored);
        }
    }

    pub fn cut_power(&mut self, rng: &mut Rng) {
        let share = surviving_share(rng);
        self.store(|_| rng.f32() < share);
        self.evict();
    }

    /// Changes the bytes behind the log's back.
    pub fn corrupt(&mut self, change: impl FnOnce(&mut Vec<u8>)) {
        change(&mut self.cached);
        self.stored.clone_from(&self.cached);
        self.unsynced.clear();
    }
}

/// `Vec::resize` goes byte by byte in a debug build.
fn resize(bytes: &mut Vec<u8>, len: usize) {
    bytes.truncate(len);
    bytes.extend_from_slice(&vec![0; len - bytes.len()]);
}

fn surviving_share(rng: &mut Rng) -> f32 {
    [0.0, 0.5, 0.5, 0.9, 1.0][rng.usize(..5)]
}

/// A file's or a directory's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Node {
    File(usize),
    Dir(usize),
}

/// Takes a name from a node, gives it one, or does both at once.
#[derive(Clone, Debug)]
struct Naming {
    node: Node,
    old: Option<String>,
    new: Option<String>,
}

impl Naming {
    fn apply(&self, entries: &mut BTreeMap<String, Node>) {
        entries.retain(|name, node| *node != self.node || Some(name) != self.old.as_ref());
        entries.extend(self.new.clone().map(|name| (name, self.node)));
    }
}

#[derive(Clone, Debug, Default)]
pub struct DirData {
    pub cached: BTreeMap<String, Node>,
    stored: BTreeMap<String, Node>,
    unsynced: Vec<Naming>,
}

impl DirData {
    pub fn name(&mut self, node: Node, old: Option<String>, new: Option<String>) {
        let naming = Naming { node, old, new };
        naming.apply(&mut self.cached);
        self.unsynced.push(naming);
    }

    pub fn sync(&mut self) {
        self.unsynced.clear();
        self.stored.clone_from(&self.cached);
    }

    pub fn cut_power(&mut self, rng: &mut Rng) {
        let share = surviving_share(rng);
        for naming in self.unsynced.drain(..).filter(|_| rng.f32() < share) {
            naming.apply(&mut self.stored);
        }
        self.cached.clone_from(&self.stored);
    }
}
