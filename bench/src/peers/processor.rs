//! fanlog as a library, read through a processor.

use std::sync::Arc;
use std::time::Duration;

use fanlog::ConsumerBuilder;
use fanlog::processor::{Call, Failure};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::tally::Tally;
use crate::{Outcome, clock};

pub async fn read(
    builder: ConsumerBuilder,
    tally: Tally,
    lanes: usize,
    per_record: Duration,
    beside_stuck: bool,
) -> Outcome<Tally> {
    let (consumer, load) = (builder.start().await?, tally.load);
    if beside_stuck {
        let stuck = consumer.processor("stuck").open().await?;
        tokio::spawn(stuck.run(|_| async { Err(Failure::new("stuck")) }));
    }
    let shared = Arc::new((Mutex::new(Ok(tally)), Notify::new()));
    let handler = shared.clone();
    let processor = consumer.processor("bench").parallelism(lanes).open().await?;
    let running = tokio::spawn(processor.run(move |call: Call| {
        let (shared, now) = (handler.clone(), clock::now());
        async move {
            if !per_record.is_zero() {
                tokio::time::sleep(per_record * call.len() as u32).await;
            }
            let mut outcome = shared.0.lock();
            if let Ok(tally) = &mut *outcome
                && let Err(error) = tally.note(call.records().map(|record| record.data()), now)
            {
                *outcome = Err(error.to_string());
            }
            if outcome.as_ref().map_or(true, Tally::is_complete) {
                shared.1.notify_one();
            }
            Ok(())
        }
    }));
    super::ready(load)?;
    shared.1.notified().await;
    consumer.shutdown().await?;
    running.await??;
    let outcome = shared.0.lock().clone();
    Ok(outcome?)
}
