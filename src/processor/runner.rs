//! A processor that is open, and running it.

use std::fmt;
use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::call::{Call, Failure};
use super::handler::{Function, Handler};
use super::running::RunningProcessor;
use super::shards::{Ending, Shards};
use super::state::ProcessorState;
use super::table::{Listing, Processors};
use crate::Result;
use crate::cursor::Cursor;

/// An open cursor, and the rules for running a handler on it; see
/// [`Consumer::processor`](crate::Consumer::processor).
pub struct Processor {
    pub(super) processors: Arc<Processors>,
    pub(super) cursor: Cursor,
    pub(super) processor: Arc<ProcessorState>,
    /// If set, it is cancelled when a successor can start beside this processor's last calls.
    pub(crate) made_way: Option<CancellationToken>,
}

impl Processor {
    /// Calls `handler` until the consumer is shut down or, offline, the log's end.
    ///
    /// Shards, and the lanes of a shard, call it at the same time. An error, a panic and a timeout
    /// are all failures of that call. The timeout can cut a call short only where it awaits.
    ///
    /// # Errors
    ///
    /// Ingest or the log has failed for good or, offline, a gap or damage keeps a shard from its
    /// end. The handler's failures are not errors: they show in [status](crate::Consumer::status).
    ///
    /// # Cancel safety
    ///
    /// Dropping the future stops the calls in progress, whose records then come again.
    pub async fn run<F, Done>(self, handler: F) -> Result<()>
    where
        F: Fn(Call) -> Done + Send + Sync + 'static,
        Done: Future<Output = Result<(), Failure>> + Send,
    {
        self.run_handler(Function(handler)).await
    }

    /// As [`run`](Self::run), for a handler with state for each shard.
    ///
    /// # Errors
    ///
    /// Also if it leaves records pending while a shard has several lanes.
    pub async fn run_handler(self, handler: impl Handler) -> Result<()> {
        let Self { processors, mut cursor, processor, made_way } = self;
        let (handler, throughput) = (Arc::new(handler), processor.live.clone());
        let running = RunningProcessor::new(processor.clone(), handler.clone());
        let _listed = processors.list(&processor.name, Listing::Running(running.into()));
        // However this ends, replays and redrives end with it.
        let _stops = processor.stopping.clone().drop_guard();
        match Shards::new(processor, handler, throughput).run(&mut cursor, made_way).await? {
            Ending::Obstacle(error) => Err(error),
            Ending::Exhausted | Ending::Stopped => Ok(()),
        }
    }
}

impl fmt::Debug for Processor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Processor").field(&self.cursor.name()).finish()
    }
}
