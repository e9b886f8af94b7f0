//! SIGKILL, again and again. `FANLOG_KILLS` sets how often.

use std::collections::HashSet;
use std::time::Duration;

use super::{World, until};

#[test]
fn killing_run_at_any_moment_loses_and_doubles_nothing() {
    let kills = std::env::var("FANLOG_KILLS").map_or(12, |count| count.parse().unwrap());
    let mut world = World::new(3);
    // The log is small, so that kills also land in rotations and deletions.
    let command = "run --stream orders --max-disk 32MiB";
    let run = world.run("--max-disk 32MiB");
    world.ok("consume --cursor audit --limit 0");
    world.ok("consume --cursor live --limit 0");
    run.kill();

    let (mut audited, mut followed) = (Vec::new(), Vec::new());
    for kill in 0..kills {
        let run = world.start(command);
        let live = world.start("consume --cursor live");
        for _ in 0..fastrand::u32(..100) {
            world.put_padded(10, 1000);
            std::thread::sleep(Duration::from_millis(4));
        }
        if kill % 20 == 5 {
            world.stream.split(&world.stream.open_shards()[kill / 20]).unwrap();
        }
        let killed = run.kill();
        assert_eq!(killed.status.code(), None, "it had stopped by itself: {}", killed.stderr);
        followed.extend(live.finish().data());
        // This one is never interrupted, so it shows exactly what the log holds.
        audited.extend(world.ok("consume --cursor audit").data());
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
    println!("{kills} kills, {} records", world.sent.len());
}
