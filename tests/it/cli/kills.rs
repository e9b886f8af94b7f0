//! SIGKILL, again and again. `FANLOG_KILLS` sets how often.

use std::collections::HashSet;
use std::time::Duration;

use super::{World, until};

#[test]
fn killing_run_at_any_moment_loses_and_doubles_nothing() {
    let kills = std::env::var("FANLOG_KILLS").map_or(12, |count| count.parse().unwrap());
    fastrand::seed(crate::seed::first());
    let mut world = World::new(3);
    // The log is small, so that kills also land in rotations and deletions.
    let command = "run --stream orders --max-disk 32MiB";
    let run = world.run("--max-disk 32MiB");
    world.ok("consume --cursor audit --limit 0");
    world.ok("consume --cursor live --limit 0");
    world.ok("consume --cursor synced --limit 0 --when-full skip");
    run.kill();

    let (mut audited, mut followed) = (Vec::new(), Vec::new());
    // Kills that took records which `live` had seen, as a power cut would.
    let (mut kill, mut ahead) = (0, 0);
    while kill < kills || ahead == 0 {
        assert!(kill < kills + 100, "no kill comes between a delivery and its sync");
        let run = world.start(command);
        let live = world.start("consume --cursor live");
        // This one has the log sync at once, so it comes only now and then.
        let synced =
            (kill % 4 == 1).then(|| world.start("consume --cursor synced --unsynced false"));
        let mut on_disk = 0;
        for step in 0..fastrand::u32(..100) {
            world.put_padded(10, 1000);
            std::thread::sleep(Duration::from_millis(4));
            if step == 50 {
                let log = world.status()["log"].take();
                let [appended, unsynced] =
                    ["appended_records", "unsynced_records"].map(|it| log[it].as_u64().unwrap());
                on_disk = (appended - unsynced) as usize;
            }
        }
        if kill % 20 == 5 {
            world.stream.split(&world.stream.open_shards()[kill / 20]).unwrap();
        }
        let killed = run.kill();
        assert_eq!(killed.status.code(), None, "it had stopped by itself: {}", killed.stderr);
        let (live, synced) = (live.finish().data(), synced.map(|it| it.finish().data()));
        // This one is never interrupted, so it shows exactly what the log holds.
        audited.extend(world.ok("consume --cursor audit").data());
        let kept: HashSet<_> = audited.iter().collect();
        assert!(kept.len() >= on_disk, "status counted {on_disk} on disk, and {} are", kept.len());
        assert!(synced.iter().flatten().all(|data| kept.contains(data)));
        ahead += usize::from(live.iter().any(|data| !kept.contains(data)));
        followed.extend(live);
        kill += 1;
    }

    let run = world.run("--max-disk 32MiB");
    let left = world.sent.len() - audited.len();
    audited.extend(world.ok(&format!("consume --cursor audit --limit {left}")).data());
    // After many kills this one can be behind the log's start, and then it needs Kinesis.
    let live = world.start("consume --cursor live");
    until("the live cursor to catch up", || world.status()["cursors"][1]["lag_records"] == 0);
    followed.extend(live.kill().data());
    run.stop();
    audited.extend(world.ok("consume --cursor audit").data());
    world.check(&audited);

    followed.extend(world.ok("consume --cursor live").data());
    let mut seen = HashSet::new();
    followed.retain(|data| seen.insert(data.clone()));
    world.check(&followed);
    println!("{kill} kills, {ahead} of them before a sync, {} records", world.sent.len());
}
