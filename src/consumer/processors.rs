//! A consumer's processors, and their dead letters.

use std::num::NonZeroU32;

use super::Consumer;
use crate::Result;
use crate::processor::{DeadLetters, ProcessorBuilder};

impl Consumer {
    /// Sets up a [processor](crate::processor) on the cursor called `name`.
    pub fn processor(&self, name: impl Into<String>) -> ProcessorBuilder {
        ProcessorBuilder::new(self.0.processors.clone(), self.cursor(name))
    }

    /// Changes a running processor's
    /// [`max_records_per_second`](ProcessorBuilder::max_records_per_second), until it is started
    /// again. `None` lifts the limit.
    ///
    /// # Errors
    ///
    /// The processor is not running.
    pub fn limit_processor(&self, name: &str, per_second: Option<NonZeroU32>) -> Result<()> {
        self.0.processors.limit(&name.parse()?, per_second)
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
