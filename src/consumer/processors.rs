//! A consumer's processors, and their dead letters.

use std::num::NonZeroU32;
use std::ops::Range;
use std::time::SystemTime;

use super::Consumer;
use crate::Result;
use crate::processor::{DeadLetters, ProcessorBuilder, Replay};

impl Consumer {
    /// Sets up a [processor](crate::processor) on the cursor called `name`.
    pub fn processor(&self, name: impl Into<String>) -> ProcessorBuilder {
        ProcessorBuilder::new(self.0.processors.clone(), self.cursor(name), self.host().clone())
    }

    /// Changes a running processor's
    /// [`max_records_per_second`](ProcessorBuilder::max_records_per_second), until it is started
    /// again. `None` lifts the limit. An operator's [limit](Self::limit_cursor) wins over it.
    ///
    /// # Errors
    ///
    /// The processor is not running.
    pub fn limit_processor(&self, name: &str, per_second: Option<NonZeroU32>) -> Result<()> {
        self.0.processors.limit(&name.parse()?, per_second)
    }

    /// Gives the records that arrived in `range` to the cursor's running processor, or to its pull
    /// clients, again. They come beside its live records, and even while it is paused. The cursor
    /// does not move. The limit is `per_second`, or else the processor's.
    ///
    /// # Errors
    ///
    /// The processor is not running or has a replay already, or the range is empty, ends in the
    /// future or starts with records that have left both the log and Kinesis.
    pub async fn replay(
        &self,
        name: &str,
        range: Range<SystemTime>,
        per_second: Option<NonZeroU32>,
    ) -> Result<Replay> {
        let name = name.parse()?;
        self.learn_shards().await;
        Replay::start(&self.0.processors, &name, range.start.into()..range.end.into(), per_second)
            .await
    }

    /// The dead letters of the cursor called `name`.
    ///
    /// # Errors
    ///
    /// The name is not valid.
    pub fn dead_letters(&self, name: &str) -> Result<DeadLetters> {
        Ok(DeadLetters::new(self.0.processors.clone(), name.parse()?, self.0.clone()))
    }
}
