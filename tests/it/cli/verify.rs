//! Damage on disk, from finding it to reading on as if it had not happened.

use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use super::{World, snapshot};

const RECORDS: usize = 5000;

/// A stopped log of several segments, which a cursor has begun.
fn filled() -> (World, Vec<String>, Vec<PathBuf>) {
    let mut world = World::with(fanlog::sim::Simulator::builder().event_records(50), 2);
    world.put_padded(RECORDS, 1000);
    let run = world.run("--max-disk 32MiB");
    world.await_records(RECORDS);
    let begun = world.ok("consume --cursor a --limit 10").data();
    run.stop();
    let segments = snapshot(&world.dir.join("segments")).into_keys();
    let segments: Vec<_> = segments.filter(|path| path.extension().is_some()).collect();
    assert!(segments.len() > 2);
    (world, begun, segments)
}

fn overwrite(path: &PathBuf, offset: u64) {
    std::fs::File::options()
        .write(true)
        .open(path)
        .unwrap()
        .write_all_at(b"damage", offset)
        .unwrap();
}

fn repair_and_read_on(world: &World, mut got: Vec<String>) {
    let repaired = world.ok("verify --repair --json").records().remove(0);
    assert_eq!(repaired["repaired"], true);
    assert!(world.ok("verify").stdout.contains("No damage"));
    let run = world.run("--max-disk 32MiB");
    got.extend(world.ok(&format!("consume --cursor a --limit {}", RECORDS - got.len())).data());
    run.stop();
    got.extend(world.ok("consume --cursor a").data());
    world.check(&got);
}

#[test]
fn damage_in_an_old_segment_is_named_never_delivered_and_refetched_after_a_repair() {
    let (world, mut got, segments) = filled();
    assert!(world.ok("verify").stdout.contains("Sound records: 5,000"));
    overwrite(&segments[1], 500_000);

    let name = segments[1].file_name().unwrap().to_str().unwrap();
    let causes = [name, "at offset", "shardId-00000000000", "fanlog verify --repair"];
    got.extend(world.start("consume --cursor a").finish().failed(&causes).data());
    let before = snapshot(&world.dir);
    let report = world.start("verify").finish().failed(&["damaged", "--repair"]).stdout;
    assert!(report.contains(name) && report.contains("affects shardId-"), "{report}");
    assert_eq!(snapshot(&world.dir), before);
    repair_and_read_on(&world, got);
}

#[test]
fn damage_in_the_last_segment_keeps_the_log_closed_until_a_repair() {
    let (world, got, segments) = filled();
    overwrite(segments.last().unwrap(), 20_000);
    world.start("run").finish().failed(&["is damaged at offset", "fanlog verify --repair"]);
    repair_and_read_on(&world, got);
}

#[test]
fn a_missing_segment_is_refetched_after_a_repair() {
    let (world, got, segments) = filled();
    std::fs::remove_file(&segments[1]).unwrap();
    world.start("verify").finish().failed(&["damaged"]);
    repair_and_read_on(&world, got);
}
