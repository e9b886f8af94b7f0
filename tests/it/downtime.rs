//! Time that passes while nothing runs.

#![allow(clippy::unwrap_used)]

use std::path::Path;
use std::time::Duration;

use fanlog::sim::SimStream;
use fanlog_storage::{Directory, Options, Progress};

/// Lets time pass for Kinesis and for the closed log in `dir`, which goes by the system's clock.
/// Ageing the stream alone is not enough: one heartbeat tells the log that it was whole just now.
pub fn pass(stream: &SimStream, dir: &Path, time: Duration) {
    stream.age(time);
    let log = Directory::lock(dir, Options::default()).unwrap().open().unwrap();
    for (id, shard) in log.state(|state| state.shards.clone()) {
        if !shard.ended {
            let time = shard.progress.time - time;
            log.advance(&id, Progress { time, ..shard.progress }).unwrap();
        }
    }
    log.close().unwrap();
}
