//! fanlog as a library, read through processors.

use std::sync::Arc;
use std::time::Duration;

use fanlog::ConsumerBuilder;
use fanlog::processor::{Call, Failure};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio::task::JoinSet;

use super::common;
use crate::clock;
use crate::outcome::Outcome;
use crate::tally::Tally;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Processors {
    pub count: usize,
    pub lanes: usize,
    /// What the handler takes for each record.
    pub per_record: Duration,
}

impl Default for Processors {
    fn default() -> Self {
        Self { count: 1, lanes: 1, per_record: Duration::ZERO }
    }
}

/// One processor's handler.
struct Handler {
    per_record: Duration,
    /// The tally, or the first thing that was wrong.
    outcome: Mutex<Result<Tally, String>>,
    done: Notify,
}

impl Handler {
    async fn handle(self: Arc<Self>, call: Call) -> Result<(), Failure> {
        let now = clock::now();
        if !self.per_record.is_zero() {
            tokio::time::sleep(self.per_record * call.len() as u32).await;
        }
        let mut outcome = self.outcome.lock();
        if let Ok(tally) = &mut *outcome
            && let Err(error) = tally.note(call.records().map(|record| record.data()), now)
        {
            *outcome = Err(error.to_string());
        }
        if outcome.as_ref().map_or(true, Tally::is_complete) {
            self.done.notify_one();
        }
        Ok(())
    }
}

impl Processors {
    /// Each has a tally of its own. Gives them merged.
    pub async fn read(self, builder: ConsumerBuilder, tally: Tally) -> Outcome<Tally> {
        let Self { count, lanes, per_record } = self;
        let (consumer, mut running, mut handlers) =
            (builder.start().await?, JoinSet::new(), Vec::new());
        for number in 0..count {
            let outcome = Mutex::new(Ok(tally.clone()));
            let handler = Arc::new(Handler { per_record, outcome, done: Notify::new() });
            handlers.push(handler.clone());
            let processor = consumer.processor(format!("bench-{number}")).parallelism(lanes);
            running.spawn(processor.open().await?.run(move |call| handler.clone().handle(call)));
        }
        common::ready(tally.load)?;
        for handler in &handlers {
            handler.done.notified().await;
        }
        consumer.shutdown().await?;
        running.join_all().await.into_iter().collect::<Result<(), _>>()?;
        let mut tallies = handlers.iter().map(|handler| handler.outcome.lock().clone());
        let mut merged = tallies.next().ok_or("no processors")??;
        for other in tallies {
            merged.merge(other?);
        }
        Ok(merged)
    }
}
