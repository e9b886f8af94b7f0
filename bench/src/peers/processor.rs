//! fanlog as a library, read through a processor.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use fanlog::Consumer;
use fanlog::processor::{Call, Failure};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::payload::Tally;
use crate::server::STREAM;
use crate::{Outcome, clock};

pub async fn read(
    tally: Tally,
    dir: PathBuf,
    lanes: usize,
    per_record: Duration,
    beside_stuck: bool,
) -> Outcome<Tally> {
    let consumer = Consumer::builder(STREAM, dir).start().await?;
    if beside_stuck {
        let stuck = consumer.processor("stuck").open().await?;
        tokio::spawn(stuck.run(|_| async { Err(Failure::new("stuck")) }));
    }
    let shared = Arc::new((Mutex::new(tally), Notify::new()));
    let handler = shared.clone();
    let processor = consumer.processor("bench").parallelism(lanes).open().await?;
    let running = tokio::spawn(processor.run(move |call: Call| {
        let (shared, now) = (handler.clone(), clock::now());
        async move {
            if !per_record.is_zero() {
                tokio::time::sleep(per_record * call.len() as u32).await;
            }
            let mut tally = shared.0.lock();
            let noted = tally.note(call.records().map(|record| record.data()), now);
            if noted.is_err() || tally.is_complete() {
                shared.1.notify_one();
            }
            Ok(noted?)
        }
    }));
    shared.1.notified().await;
    consumer.shutdown().await?;
    running.await??;
    let tally = std::mem::replace(&mut *shared.0.lock(), Tally::new(0, 0)?);
    if tally.is_complete() { Ok(tally) } else { Err("a record came twice".into()) }
}
