//! The catalogue speeds look-ups, and nothing depends on it.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use fanlog_storage::*;
use tempfile::tempdir;

use crate::support::*;

/// The real disk, counting the files that readers and the catalogue's thread open.
#[derive(Debug, Default)]
struct Counting {
    by_readers: AtomicUsize,
    by_catalog: AtomicUsize,
}

impl Counting {
    fn count_open(&self) {
        let catalog = std::thread::current().name() == Some("fanlog-catalog");
        if catalog { &self.by_catalog } else { &self.by_readers }.fetch_add(1, Ordering::SeqCst);
    }
}

const COUNT: u64 = 400;

fn counted(path: &Path) -> (Log, Arc<Counting>) {
    let fs = Arc::new(Counting::default());
    let counting = fs.clone();
    let disk = HookedDisk::default().before_open(move || counting.count_open());
    (open(path, Options { fs: Arc::new(disk), catalog: true, ..small() }), fs)
}

/// Opens the log, and waits until its catalogue is rebuilt.
fn complete(path: &Path, sealed: usize) -> (Log, Arc<Counting>) {
    let (log, fs) = counted(path);
    log.find(&shard(0), &number(0)).unwrap();
    until(|| (fs.by_catalog.load(Ordering::SeqCst) == sealed).then_some(()));
    (log, fs)
}

/// A closed log with a complete catalogue, and how many sealed segments it has.
fn prepare(path: &Path) -> usize {
    let log = create(path, small(), 1);
    fill(&log, 0, 0..COUNT);
    sync(&log);
    let sealed = log.usage().segments as usize - 1;
    drop(log);
    complete(path, sealed);
    sealed
}

#[test]
fn with_the_catalogue_a_look_up_opens_only_the_segment_it_needs() {
    let dir = tempdir().unwrap();
    let sealed = prepare(dir.path());
    std::fs::remove_dir_all(dir.path().join("catalog")).unwrap();
    let (log, fs) = complete(dir.path(), sealed);
    fs.by_readers.store(0, Ordering::SeqCst);
    assert_eq!(log.find(&shard(0), &number(300)).unwrap(), Lookup::Found(300));
    assert_eq!(log.find_time(&shard(0), arrival(200)).unwrap(), Lookup::Found(200));
    log.read(&shard(0), 100, Visibility::Synced, 1).unwrap();
    // Each reads a summary, a list of batches and the records.
    assert_eq!(fs.by_readers.load(Ordering::SeqCst), 9);
}

#[test]
fn the_catalogue_survives_a_clean_close() {
    let dir = tempdir().unwrap();
    prepare(dir.path());
    let seal = dir.path().join("catalog/closed");
    for round in 0..10 {
        assert!(seal.exists(), "in round {round}");
        let (log, fs) = counted(dir.path());
        let before = log.usage().segments;
        fill(&log, 0, (0..20).map(|n| COUNT + round * 20 + n));
        sync(&log);
        let new = (log.usage().segments - before) as usize;
        until(|| (fs.by_catalog.load(Ordering::SeqCst) >= new).then_some(()));
        assert_eq!(log.find(&shard(0), &number(300)).unwrap(), Lookup::Found(300));
        drop(log);
        assert_eq!(fs.by_catalog.load(Ordering::SeqCst), new, "it was rebuilt in round {round}");
    }
}

#[test]
fn a_lost_or_garbled_catalogue_is_rebuilt_and_loses_nothing() {
    let dir = tempdir().unwrap();
    let sealed = prepare(dir.path());
    let harms: [fn(&Path); 5] = [
        |path| std::fs::remove_dir_all(path).unwrap(),
        |path| std::fs::remove_file(path.join("closed")).unwrap(),
        |path| edit(&path.join("db"), |bytes| bytes[100] ^= 1),
        |path| files(path).keys().for_each(|file| edit(file, |bytes| fastrand::fill(bytes))),
        |path| {
            std::fs::remove_dir_all(path).unwrap();
            std::fs::write(path, "not a directory").unwrap();
        },
    ];
    for harm in harms {
        harm(&dir.path().join("catalog"));
        let (log, _) = complete(dir.path(), sealed);
        assert_holds(&log, 0, 0..COUNT);
        assert_eq!(log.find(&shard(0), &number(300)).unwrap(), Lookup::Found(300));
    }
}
