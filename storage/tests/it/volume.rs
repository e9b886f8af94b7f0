//! A log on a volume that is smaller than its limit.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use fanlog_storage::fs::{Disk, FileSystem};
use fanlog_storage::*;
use tempfile::tempdir;

use crate::support::*;

const MIB: u64 = 1 << 20;

/// The real disk, which says that it has only so many bytes for the segments and all else.
#[derive(Debug)]
struct Volume(AtomicU64);

impl Volume {
    fn free_bytes(&self, dir: &Path) -> Option<u64> {
        let used = Disk.list(&dir.join("segments")).ok()?.iter().map(|(_, len)| len).sum();
        Some(self.0.load(SeqCst).saturating_sub(used))
    }
}

fn volume(mebibytes: u64) -> (Arc<Volume>, Options) {
    let volume = Arc::new(Volume((mebibytes * MIB).into()));
    let asked = volume.clone();
    let disk = HookedDisk::default().with_free_bytes(move |dir| asked.free_bytes(dir));
    (volume, Options { fs: Arc::new(disk), ..Options::default() })
}

/// Appends records of 1 MiB, each of which the cursor `a` has read.
fn append_and_read(log: &Log, numbers: std::ops::Range<u64>) {
    for number in numbers {
        log.append(&shard(0), records([number], MIB as usize), None).unwrap();
        let tip = log.state(|state| LogPosition::at(&state.shards[&shard(0)].tip));
        log.commit(&name("a"), &shard(0), tip).unwrap();
        sync(log);
    }
}

#[test]
fn a_new_log_is_refused_where_even_the_smallest_would_not_fit() {
    let dir = tempdir().unwrap();
    let directory = Directory::lock_or_create(dir.path(), volume(31).1).unwrap();
    assert!(matches!(directory.create(stream(), DAY), Err(Error::NoRoom { .. })));
}

#[test]
fn the_log_leaves_an_eighth_free_and_gives_way_to_other_files_a_little_at_a_time() {
    let (dir, (volume, options)) = (tempdir().unwrap(), volume(40));
    let log = create(dir.path(), options, 1);
    log.create_cursor(&name("a"), None).unwrap();
    append_and_read(&log, 0..50);
    assert!((30 * MIB..=35 * MIB).contains(&log.usage().bytes), "{:?}", log.usage());

    volume.0.store(0, SeqCst);
    append_and_read(&log, 50..54);
    assert!((20 * MIB..33 * MIB).contains(&log.usage().bytes), "{:?}", log.usage());
}
