//! Segments with right checksums around any content, and all that a log can be asked to do with
//! them. The fuzzer shares this file.

use std::io::IoSlice;
use std::path::Path;

use fanlog_storage::fs::{Access, FileSystem};
use fanlog_storage::*;

use crate::sim::Sim;
use crate::support::*;

const NEXT_SEGMENT: u8 = 0;
const RAW: u8 = 9;
const SALT: u64 = 7;

/// A frame's kind and body.
pub type Part = (u8, Vec<u8>);

/// Each part is its kind, its length in two bytes and its body.
pub fn decode(mut input: &[u8]) -> Vec<Part> {
    let mut parts = Vec::new();
    while let Some((&[kind, low, high], rest)) = input.split_first_chunk() {
        let (body, rest) = rest.split_at(rest.len().min(u16::from_le_bytes([low, high]).into()));
        parts.push((kind % 10, body.to_vec()));
        input = rest;
    }
    parts
}

/// The parts of a small log that has every kind of frame.
pub fn sample() -> Vec<Part> {
    let sim = Sim::new(0);
    let log = create(Path::new("/data"), Options { segment_size: Some(2000), ..sim.options() }, 2);
    log.create_cursor(&name("a"), None).unwrap();
    for n in 1..8 {
        log.append(&shard(n as usize % 2), records([n * 2, n * 2 + 1], 1), None).unwrap();
        log.commit(&name("a"), &shard(0), LogPosition::at(&shard_state(&log, 0).tip)).unwrap();
        sync(&log);
    }
    log.add_gap(gap(&shard(0))).unwrap();
    log.accept_gap(1).unwrap();
    log.advance(&shard(0), Progress { continuation: Some(number(99)), time: arrival(99) }).unwrap();
    log.end_shard(&shard(1)).unwrap();
    log.set_retention(2 * DAY).unwrap();
    log.close().unwrap();

    let mut parts = Vec::new();
    for id in 1..=log.usage().segments {
        let bytes = sim.machine().file(&segment_path(Path::new("/data"), id)).cached.clone();
        parts.extend((id > 1).then(|| (NEXT_SEGMENT, Vec::new())));
        for (at, kind) in frames(&bytes) {
            let end = if kind == FOOTER { at.start + 16 } else { at.end };
            parts.push((kind, bytes[at.start + 16..end].to_vec()));
        }
    }
    parts
}

fn segment(id: u64, parts: &[Part]) -> Vec<u8> {
    let (version, salt) = (FORMAT_VERSION.to_le_bytes(), SALT.to_le_bytes());
    let mut bytes = [&b"FANLOG\r\n"[..], &version, &id.to_le_bytes(), &salt].concat();
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    let mut summary = Vec::new();
    for (kind, body) in parts {
        // An empty footer is made to point to the summary.
        let body = if *kind == FOOTER && body.is_empty() { summary.clone() } else { body.clone() };
        let (offset, len) = ((bytes.len() as u64).to_le_bytes(), body.len() as u32);
        if *kind == SUMMARY {
            summary = [&offset[..], &(len + 16).to_le_bytes()].concat();
        }
        if *kind != RAW {
            let checksum = crc32fast::hash(&body).to_le_bytes();
            let header = [&len.to_le_bytes()[..], &[*kind], b"flg", &checksum].concat();
            bytes.extend(&header);
            bytes.extend(crc32fast::hash(&[&salt[..], &offset, &header].concat()).to_le_bytes());
        }
        bytes.extend(body);
    }
    bytes
}

/// How far a log got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    Opened,
    OpenedAfterRepair,
    Refused,
}

/// Panics if the log does, if it reads out of proportion, or if a repair leaves it unsound.
pub fn exercise(parts: &[Part]) -> Fate {
    let (sim, path) = (Sim::new(0), Path::new("/data"));
    sim.create_dir(path).and_then(|()| sim.create_dir(&path.join("segments"))).unwrap();
    for (id, parts) in (1..6).zip(parts.split(|(kind, _)| *kind == NEXT_SEGMENT)) {
        let file = sim.open(&segment_path(path, id), Access::Create).unwrap();
        file.write_at(&mut [IoSlice::new(&segment(id, parts))], 0).unwrap();
    }
    let lock = |sim: &Sim| {
        let options = Options { segment_size: Some(2000), max_disk: 4000, ..sim.options() };
        Directory::lock(path, options).unwrap()
    };

    let unrepaired = sim.copy();
    let has_opened = lock(&unrepaired).open().map(|log| use_fully(&log)).is_ok();
    let is_repaired = lock(&sim).repair(|_, _| {}).is_ok();
    if is_repaired {
        assert_eq!(lock(&sim).verify(|_, _| {}).unwrap().damage, []);
        use_fully(&lock(&sim).open().unwrap());
    }
    for machine in [unrepaired.machine(), sim.machine()] {
        assert!(machine.longest_read <= 1 << 20, "a read of {} bytes", machine.longest_read);
    }
    match (has_opened, is_repaired) {
        (true, _) => Fate::Opened,
        (false, true) => Fate::OpenedAfterRepair,
        (false, false) => Fate::Refused,
    }
}

fn use_fully(log: &Log) {
    let state = state(log);
    let _ = log.create_cursor(&name("a"), None);
    for (id, shard) in state.shards.iter().take(4) {
        let tip = shard.tip.index;
        for index in (0..8).chain([shard.trimmed.index, tip.saturating_sub(1), tip, u64::MAX]) {
            if let Err(error) = log.read(id, index, Visibility::Synced, usize::MAX) {
                error.to_string();
            }
        }
        let _ = [0, 5, 14].map(|n| (log.find(id, &number(n)), log.find_time(id, arrival(n))));
        let _ = log.append(id, records([100], 1500), None);
        let _ = log.add_gap(gap(id));
        for cursor in state.cursors.keys().chain([&name("a")]) {
            let _ = log.commit(cursor, id, at(tip));
        }
        let _ = log.forget_shard(id);
    }
    let closed = log.close();
    assert!(!matches!(closed, Err(Error::Internal(_))), "{closed:?}");
}
